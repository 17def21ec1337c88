//! A store's directory on a [`Disk`]: whole transfers, errors that name their file, and the orders
//! of writing, syncing and renaming that survive a power cut.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Access, DirEntry, Disk, File, Holder, Stat, SyncScope};
use crate::error::{Error, IoContext, Result, if_present};
use crate::format::names;

/// Above this many files, one sync of the file system beats a sync of each.
const SINGLE_SYNCS_MAX: usize = 256;

#[derive(Clone)]
pub struct Files {
    pub disk: Arc<dyn Disk>,
    pub root: PathBuf,
}

impl Files {
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    pub fn open(&self, path: PathBuf, access: Access) -> Result<Handle> {
        let action = if access == Access::Create { "create" } else { "open" };
        Ok(Handle { file: self.disk.open(&path, access).doing(action, &path)?, path })
    }

    /// Who writes to the store now.
    pub fn holder(&self) -> Result<Holder> {
        let lock = self.path(names::LOCK);
        Ok(if_present(self.disk.holder(&lock).doing("examine", &lock))?.unwrap_or(Holder::Nobody))
    }

    /// A directory's entries by name. A missing directory has none.
    pub fn list(&self, dir: &Path) -> Result<Vec<DirEntry>> {
        let mut entries = if_present(self.disk.list(dir).doing("list", dir))?.unwrap_or_default();
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// The starts of the segment or queue files in `dir`, in order.
    pub fn list_offsets(&self, dir: &Path) -> Result<Vec<u64>> {
        let files = self.list(dir)?.into_iter().filter(|entry| !entry.is_dir);
        Ok(files.filter_map(|entry| names::parse_offset_name(&entry.name)).collect())
    }

    pub fn stat(&self, path: &Path) -> Result<Option<Stat>> {
        if_present(self.disk.stat(path).doing("examine", path))
    }

    /// All of a file of at most `limit` bytes, or `None` if it is missing.
    pub fn read(&self, path: PathBuf, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(handle) = if_present(self.open(path, Access::Read))? else { return Ok(None) };
        let size = handle.size()?;
        if size > limit {
            return Err(Error::damaged(handle.path, limit, "the file is implausibly long"));
        }
        let mut bytes = vec![0; size as usize];
        handle.read(&mut bytes, 0)?;
        Ok(Some(bytes))
    }

    /// Makes `dir` and its missing parents. Adds each parent that gained an entry to `changed`.
    pub fn create_dirs(&self, dir: &Path, changed: &mut impl Extend<PathBuf>) -> Result<()> {
        let mut made = self.disk.create_dir(dir);
        let Some(parent) = dir.parent() else { return Ok(()) };
        if made.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            self.create_dirs(parent, changed)?;
            made = self.disk.create_dir(dir);
        }
        match made {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made.doing("create", dir).map(|()| changed.extend([parent.to_owned()])),
        }
    }

    /// Makes a directory in the root, and its name durable even if it was there.
    pub fn ensure_dir(&self, name: &str) -> Result<PathBuf> {
        let dir = self.path(name);
        self.create_dirs(&dir, &mut Vec::new())?;
        self.sync_dir(&self.root)?;
        Ok(dir)
    }

    /// Builds and syncs a file under a temporary name, where RocketMQ does not look. Renaming it then
    /// shows it whole or not at all. Each concurrent caller needs a `name` of its own.
    pub fn stage(&self, name: &str, fill: impl FnOnce(&Handle) -> Result<()>) -> Result<PathBuf> {
        let path = self.staging_path(name);
        let staged = self.open(path.clone(), Access::Create).and_then(|handle| {
            fill(&handle)?;
            handle.sync()
        });
        if staged.is_err() {
            // A failed allocation can hold on to all the free space.
            let _ = self.remove_file(&path);
        }
        staged.map(|()| path)
    }

    pub fn staging_path(&self, name: &str) -> PathBuf {
        self.root.join(names::STAGING).join(name)
    }

    /// Creates or replaces `path` in one durable step.
    pub fn install(&self, path: &Path, fill: impl FnOnce(&Handle) -> Result<()>) -> Result<()> {
        let name = path.file_name().expect("a file has a name").to_string_lossy();
        let staged = self.stage(&name, fill)?;
        if let Err(error) = self.rename(&staged, path) {
            let _ = self.remove_file(&staged);
            return Err(error);
        }
        self.sync_dir(path.parent().expect("a file is in a directory"))
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.disk.rename(from, to).doing("create", to)
    }

    /// Removes a file if it is there.
    pub fn remove_file(&self, path: &Path) -> Result<()> {
        if_present(self.disk.remove_file(path).doing("remove", path)).map(drop)
    }

    /// Removes a file in the root, if it is there, so that no crash brings it back.
    pub fn remove_durably(&self, name: &str) -> Result<()> {
        if self.stat(&self.path(name))?.is_none() {
            return Ok(());
        }
        self.remove_file(&self.path(name))?;
        self.sync_dir(&self.root)
    }

    /// Removes a directory and all in it, if it is there.
    pub fn remove_tree(&self, dir: &Path) -> Result<()> {
        if_present(self.disk.remove_tree(dir).doing("remove", dir)).map(drop)
    }

    pub fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.disk.sync_dir(dir).doing("sync", dir)
    }

    /// Makes these files' contents and these directories' entries durable, where they still exist.
    pub fn sync_all<'a>(
        &self,
        files: impl ExactSizeIterator<Item = &'a PathBuf>,
        dirs: impl ExactSizeIterator<Item = &'a PathBuf>,
    ) -> Result<()> {
        if files.len() + dirs.len() > SINGLE_SYNCS_MAX {
            return self.disk.sync_file_system(&self.root).doing("sync", &self.root);
        }
        for path in files {
            if_present(self.open(path.clone(), Access::Write).and_then(|file| file.sync()))?;
        }
        dirs.into_iter().try_for_each(|dir| if_present(self.sync_dir(dir)).map(drop))
    }
}

/// An open file and its path.
#[derive(Clone)]
pub struct Handle {
    pub file: Arc<dyn File>,
    pub path: PathBuf,
}

impl Handle {
    /// Fills `buffer`. A file that ends first is damaged.
    pub fn read(&self, buffer: &mut [u8], at: u64) -> Result<()> {
        let len = buffer.len();
        let read = |done: usize| self.file.read_at(&mut buffer[done..], at + done as u64);
        match transfer(len, read).doing("read", &self.path)? {
            done if done == len => Ok(()),
            done => Err(Error::damaged(&self.path, at + done as u64, "the file ends early")),
        }
    }

    pub fn write(&self, bytes: &[u8], at: u64) -> Result<()> {
        let write = |done: usize| self.file.write_at(&bytes[done..], at + done as u64, false);
        match transfer(bytes.len(), write).doing("write", &self.path)? {
            done if done == bytes.len() => Ok(()),
            _ => Err(Error::io("write", &self.path, io::ErrorKind::WriteZero.into())),
        }
    }

    /// Reads one fixed-size value.
    pub fn read_value<T: zerocopy::FromBytes + zerocopy::IntoBytes>(&self, at: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read(value.as_mut_bytes(), at)?;
        Ok(value)
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync(SyncScope::Data).doing("sync", &self.path)
    }

    pub fn size(&self) -> Result<u64> {
        self.file.size().doing("examine", &self.path)
    }

    pub fn set_size(&self, len: u64) -> Result<()> {
        self.file.set_size(len).doing("size", &self.path)
    }

    pub fn allocate(&self, len: u64) -> Result<()> {
        self.file.allocate(len).doing("allocate", &self.path)
    }

    pub fn punch(&self, range: Range<u64>) -> Result<()> {
        self.file.punch(range).doing("erase part of", &self.path)
    }
}

/// Repeats `step` until `len` bytes are done or it moves none, and returns how many are.
fn transfer(len: usize, mut step: impl FnMut(usize) -> io::Result<usize>) -> io::Result<usize> {
    let mut done = 0;
    while done < len {
        match step(done) {
            Ok(0) => break,
            Ok(bytes) => done += bytes,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(done)
}
