//! The smallest file system in memory, for the fuzz targets and the loom models.
//!
//! Time stands still, files are sparse, and a mapping is fresh memory that its file never sees. Its
//! locks are the standard library's, so loom takes each call as one step.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::error::Result;
use crate::io::{
    Access, DirEntry, Disk, Driver, DriverOptions, File, Files, Holder, LinuxDisk, Mapping, Stat,
    SyncScope, WriterLock,
};

pub const BLOCK_BYTES: u64 = 512;
/// The disk is full beyond this, so that its own memory is never what runs out.
const NAMES_MAX: usize = 512;

/// A directory is `None`.
type Tree = BTreeMap<PathBuf, Option<Arc<MemoryFile>>>;

pub struct MemoryDisk(Mutex<Tree>);

impl MemoryDisk {
    /// The root of a new, empty disk.
    pub fn empty() -> Files {
        let disk = Self(Mutex::new(Tree::from([("/".into(), None)])));
        Files { disk: Arc::new(disk), root: "/".into() }
    }

    fn tree(&self) -> MutexGuard<'_, Tree> {
        self.0.lock().unwrap()
    }

    fn file(&self, path: &Path) -> io::Result<Arc<MemoryFile>> {
        let node = self.tree().get(path).cloned().ok_or(ErrorKind::NotFound)?;
        Ok(node.ok_or(ErrorKind::IsADirectory)?)
    }

    fn insert(&self, path: &Path, node: Option<Arc<MemoryFile>>) -> io::Result<()> {
        let mut tree = self.tree();
        path.parent().and_then(|dir| tree.get(dir)).ok_or(ErrorKind::NotFound)?;
        if tree.len() >= NAMES_MAX {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        tree.insert(path.to_owned(), node);
        Ok(())
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        if access == Access::Create {
            self.insert(path, Some(Arc::default()))?;
        }
        Ok(self.file(path)?)
    }

    fn map(&self, path: &Path) -> io::Result<Mapping> {
        Mapping::anonymous(self.file(path)?.size()?)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let tree = self.tree();
        tree.get(dir).ok_or(ErrorKind::NotFound)?;
        let below = tree.range(dir.to_owned()..).take_while(|node| node.0.starts_with(dir));
        let entries = below.filter(|node| node.0.parent() == Some(dir)).map(|(path, file)| {
            let name = path.file_name().unwrap().to_string_lossy().into_owned();
            DirEntry { name, is_dir: file.is_none() }
        });
        Ok(entries.collect())
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let node = self.tree().get(path).cloned().ok_or(ErrorKind::NotFound)?;
        Ok(Stat { len: node.map_or(Ok(0), |file| file.size())?, modified_ms: self.wall_ms() })
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let exists = self.tree().contains_key(dir);
        if exists { Err(ErrorKind::AlreadyExists.into()) } else { self.insert(dir, None) }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.insert(to, Some(self.file(from)?))?;
        self.remove_file(from)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.tree().remove(path).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn remove_tree(&self, dir: &Path) -> io::Result<()> {
        self.tree().retain(|path, _| !path.starts_with(dir));
        Ok(())
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_file_system(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn direct_block_bytes(&self, _: &Path) -> Option<u64> {
        Some(BLOCK_BYTES)
    }

    fn lock(&self, path: &Path) -> Result<Box<dyn WriterLock>> {
        self.tree().entry(path.to_owned()).or_insert_with(|| Some(Arc::default()));
        Ok(Box::new(NoLock))
    }

    fn holder(&self, _: &Path) -> io::Result<Holder> {
        Ok(Holder::Nobody)
    }

    fn check_uring(&self) -> Result<(), String> {
        Ok(())
    }

    /// The driver without a ring only calls the file.
    fn driver(&self, options: DriverOptions<'_>) -> io::Result<Box<dyn Driver>> {
        LinuxDisk::shared().driver(DriverOptions { uring: false, ..options })
    }

    fn boot_id(&self) -> u64 {
        1
    }

    fn wall_ms(&self) -> i64 {
        1_700_000_000_000
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }
}

struct NoLock;

impl WriterLock for NoLock {
    fn announce(&self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct MemoryFile(Mutex<Content>);

#[derive(Default)]
struct Content {
    len: u64,
    /// By their start. A missing one is zeros.
    blocks: BTreeMap<u64, Vec<u8>>,
}

/// The start of each block that `range` touches, and the part of the block that it covers.
fn blocks_of(range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let Range { start, end } = range;
    (start - start % BLOCK_BYTES..end).step_by(BLOCK_BYTES as usize).map(move |block| {
        (block, start.saturating_sub(block) as usize..BLOCK_BYTES.min(end - block) as usize)
    })
}

impl File for MemoryFile {
    fn read_at(&self, mut buffer: &mut [u8], at: u64) -> io::Result<usize> {
        let content = self.0.lock().unwrap();
        let len = content.len.saturating_sub(at).min(buffer.len() as u64);
        for (start, part) in blocks_of(at..at + len) {
            let to = buffer.split_off_mut(..part.len()).unwrap();
            match content.blocks.get(&start) {
                Some(block) => to.copy_from_slice(&block[part]),
                None => to.copy_from_slice(&[0; BLOCK_BYTES as usize][part]),
            }
        }
        Ok(len as usize)
    }

    fn write_at(&self, bytes: &[u8], at: u64, _: bool) -> io::Result<usize> {
        let mut content = self.0.lock().unwrap();
        let (mut rest, end) = (bytes, at + bytes.len() as u64);
        for (start, part) in blocks_of(at..end) {
            let from = rest.split_off(..part.len()).unwrap();
            let block = content.blocks.entry(start);
            block.or_insert_with(|| vec![0; BLOCK_BYTES as usize])[part].copy_from_slice(from);
        }
        content.len = content.len.max(end);
        Ok(bytes.len())
    }

    fn sync(&self, _: SyncScope) -> io::Result<()> {
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.lock().unwrap().len)
    }

    fn set_size(&self, len: u64) -> io::Result<()> {
        let mut content = self.0.lock().unwrap();
        content.len = content.len.max(len);
        Ok(())
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.set_size(len)
    }

    fn punch(&self, range: Range<u64>) -> io::Result<()> {
        for (&start, block) in &mut self.0.lock().unwrap().blocks {
            let within = |at: u64| at.saturating_sub(start).min(BLOCK_BYTES) as usize;
            block[within(range.start)..within(range.end)].fill(0);
        }
        Ok(())
    }
}
