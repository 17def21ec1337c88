//! The I/O seam's blocking calls, on the simulated machine.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use rustix::io::Errno;

use super::content::{Content, SECTOR_BYTES};
use super::driver::SimDriver;
use super::machine::{Machine, ROOT, State, play_interlude};
use super::tree::{Inode, Node};
use crate::error::{IoContext, Result};
use crate::io::{
    Access, DirEntry, Disk, Driver, DriverOptions, File, Files, Holder, Mapping, Stat, SyncScope,
    WriterLock,
};
use crate::sync::MutexGuard;

/// The process that makes a call. Faults strike only the writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    Writer,
    Reader,
}

#[derive(Clone)]
pub struct SimDisk {
    pub machine: Machine,
    pub process: Process,
}

type Guard<'a> = MutexGuard<'a, State>;

impl SimDisk {
    pub fn files(machine: &Machine, process: Process) -> Files {
        Files { disk: Arc::new(Self { machine: machine.clone(), process }), root: ROOT.into() }
    }

    fn look(&self) -> io::Result<Guard<'_>> {
        if self.process == Process::Reader {
            play_interlude();
            return Ok(self.machine.state());
        }
        let state = self.machine.state();
        if state.troubles.is_dead { Err(Errno::IO.into()) } else { Ok(state) }
    }

    /// Begins a change, and says whether it is to fail.
    fn attempt(&self, what: fmt::Arguments<'_>) -> io::Result<(Guard<'_>, bool)> {
        play_interlude();
        let mut state = self.machine.state();
        let is_writer = self.process == Process::Writer;
        let fails = is_writer && !state.troubles.is_dead && state.count_change();
        if is_writer && state.troubles.is_dead {
            return Err(Errno::IO.into());
        }
        state.trace(format_args!("    {:?}: {what}", self.process));
        state.troubles.had_error |= fails;
        Ok((state, fails))
    }

    /// Begins a change that has no effect if it fails.
    fn change(&self, what: fmt::Arguments<'_>) -> io::Result<Guard<'_>> {
        assert_eq!(self.process, Process::Writer, "a reader changes nothing: {what}");
        let (state, fails) = self.attempt(what)?;
        if fails { Err(Errno::IO.into()) } else { Ok(state) }
    }
}

fn lose_write<T>(state: &mut State) -> io::Result<T> {
    state.troubles.lost_write = true;
    Err(Errno::IO.into())
}

fn check_space(state: &State) -> io::Result<()> {
    if state.is_full { Err(Errno::NOSPC.into()) } else { Ok(()) }
}

impl Disk for SimDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        let mut state = match access {
            Access::Create => self.change(format_args!("create {path:?}"))?,
            _ => self.look()?,
        };
        let inode = match (state.tree.find(path), access) {
            (Ok(inode), Access::Create) => {
                *state.tree.file(inode) = Content::default();
                inode
            }
            (Err(_), Access::Create) => {
                // An empty file often fits on a full disk.
                if state.rng.bool() {
                    check_space(&state)?;
                }
                state.tree.create(path, Node::File(Content::default()))?
            }
            (found, _) => found?,
        };
        let file = Arc::new(SimFile { disk: self.clone(), inode, access });
        if file.is_writable() {
            state.trace(format_args!("    file {inode} is {path:?}"));
            state.descriptors.push((Arc::as_ptr(&file).addr(), inode));
        }
        Ok(file)
    }

    fn map(&self, path: &Path) -> io::Result<Mapping> {
        let mut state = self.change(format_args!("map {path:?}"))?;
        let inode = state.tree.find(path)?;
        state.mapped.push(inode);
        let content = state.tree.file(inode);
        assert!(content.has_space_for(&(0..content.bytes().len())), "a mapped file is sparse");
        Ok(content.map())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let tree = &mut self.look()?.tree;
        let entries = tree.directory(dir)?.entries.clone().into_iter();
        let is_dir = |inode| matches!(tree.node(inode), Node::Directory(_));
        Ok(entries.map(|(name, inode)| DirEntry { name, is_dir: is_dir(inode) }).collect())
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let tree = &self.look()?.tree;
        Ok(match tree.node(tree.find(path)?) {
            Node::File(file) => {
                Stat { len: file.bytes().len() as u64, modified_ms: file.modified_ms }
            }
            Node::Directory(_) => Stat { len: 0, modified_ms: 0 },
        })
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        if self.look()?.tree.find(dir).is_ok() {
            return Err(Errno::EXIST.into());
        }
        let mut state = self.change(format_args!("make {dir:?}"))?;
        check_space(&state)?;
        state.tree.create(dir, Node::Directory(Default::default())).map(drop)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(format_args!("rename {from:?} to {to:?}"))?.tree.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.change(format_args!("remove {path:?}"))?.tree.remove(path)
    }

    fn remove_tree(&self, dir: &Path) -> io::Result<()> {
        self.remove_file(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let (mut state, fails) = self.attempt(format_args!("sync {dir:?}"))?;
        if fails { lose_write(&mut state) } else { state.tree.directory(dir).map(|dir| dir.sync()) }
    }

    fn sync_file_system(&self, _: &Path) -> io::Result<()> {
        self.change(format_args!("sync the file system")).map(|mut state| state.tree.sync_all())
    }

    fn direct_block_bytes(&self, _: &Path) -> Option<u64> {
        Some(SECTOR_BYTES as u64)
    }

    fn lock(&self, path: &Path) -> Result<Box<dyn WriterLock>> {
        if self.stat(path).is_err() {
            self.open(path, Access::Create).doing("open", path)?;
        }
        Ok(Box::new(SimLock(self.clone())))
    }

    fn holder(&self, _: &Path) -> io::Result<Holder> {
        Ok(if self.look()?.is_announced { Holder::Ringstore } else { Holder::Nobody })
    }

    fn check_uring(&self) -> Result<(), String> {
        Ok(())
    }

    fn driver(&self, options: DriverOptions<'_>) -> io::Result<Box<dyn Driver>> {
        Ok(Box::new(SimDriver::new(self.clone(), options.uring)))
    }

    fn boot_id(&self) -> u64 {
        self.machine.state().boot_id
    }

    fn wall_ms(&self) -> i64 {
        self.machine.state().wall_ms()
    }

    fn now(&self) -> Duration {
        self.machine.state().now
    }
}

struct SimLock(SimDisk);

impl WriterLock for SimLock {
    fn announce(&self) -> io::Result<()> {
        self.0.look().map(|mut state| state.is_announced = true)
    }
}

impl Drop for SimLock {
    fn drop(&mut self) {
        self.0.machine.state().is_announced = false;
    }
}

struct SimFile {
    disk: SimDisk,
    inode: Inode,
    access: Access,
}

impl SimFile {
    fn is_writable(&self) -> bool {
        !matches!(self.access, Access::Read | Access::ReadDirect)
    }

    fn is_direct(&self) -> bool {
        matches!(self.access, Access::ReadDirect | Access::WriteDirect)
    }

    /// Checks a transfer, and decides how many of its bytes this call moves.
    fn portion(&self, state: &mut State, buffer: &[u8], at: usize) -> io::Result<usize> {
        let parts = [at, buffer.len(), buffer.as_ptr().addr()];
        let is_aligned = parts.iter().all(|part| part.is_multiple_of(SECTOR_BYTES));
        assert!(is_aligned || !self.is_direct(), "misaligned direct I/O: {parts:?}");
        if state.is_calm || !state.one_in(16) {
            return Ok(buffer.len());
        }
        match state.rng.usize(..=buffer.len()) {
            0 => Err(Errno::INTR.into()),
            len => Ok(buffer.len().min((at + len).next_multiple_of(SECTOR_BYTES) - at)),
        }
    }
}

impl File for SimFile {
    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        let mut state = self.disk.look()?;
        if self.disk.process == Process::Writer && state.read_fails && !state.is_calm {
            (state.read_fails, state.troubles.had_error) = (false, true);
            return Err(Errno::IO.into());
        }
        let len = self.portion(&mut state, buffer, at as usize)?;
        state.bytes_read += len as u64;
        Ok(state.tree.file(self.inode).read(&mut buffer[..len], at as usize, self.is_direct()))
    }

    fn write_at(&self, bytes: &[u8], at: u64, durable: bool) -> io::Result<usize> {
        assert!(self.is_writable() && self.disk.process == Process::Writer);
        let (inode, at, len) = (self.inode, at as usize, bytes.len());
        let what = format_args!("write {len} at {at} of file {inode}, durable: {durable}");
        let (mut state, fails) = self.disk.attempt(what)?;
        state.check_no_overlap(inode, &(at..at + len));
        if fails {
            state.write_torn(inode, bytes, at);
            return lose_write(&mut state);
        }
        let range = at..at + self.portion(&mut state, bytes, at)?;
        if !state.tree.file(inode).has_space_for(&range) {
            check_space(&state)?;
        }
        // Without FUA, a durable direct write flushes the device's whole cache.
        let (wall_ms, flushes) = (state.wall_ms(), self.is_direct() && !state.has_fua);
        let content = state.tree.file(inode);
        content.write(&bytes[..range.len()], at);
        content.modified_ms = wall_ms;
        match (durable, flushes) {
            (true, true) => content.sync(u64::MAX),
            (true, false) => content.sync_range(&range),
            (false, _) => {}
        }
        Ok(range.len())
    }

    fn sync(&self, _: SyncScope) -> io::Result<()> {
        let (mut state, fails) = self.disk.attempt(format_args!("sync file {}", self.inode))?;
        let State { tree, rng, sync_covers, .. } = &mut *state;
        if fails {
            tree.file(self.inode).fail_sync(rng);
            return lose_write(&mut state);
        }
        tree.file(self.inode).sync(sync_covers.unwrap_or(u64::MAX));
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.look()?.bytes(self.inode).len() as u64)
    }

    fn set_size(&self, len: u64) -> io::Result<()> {
        let mut state = self.disk.change(format_args!("size file {}", self.inode))?;
        state.tree.file(self.inode).grow(len as usize);
        Ok(())
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        let mut state = self.disk.change(format_args!("allocate file {}", self.inode))?;
        if !state.tree.file(self.inode).has_space_for(&(0..len as usize)) {
            check_space(&state)?;
        }
        state.tree.file(self.inode).reserve(&(0..len as usize));
        Ok(())
    }

    fn punch(&self, range: Range<u64>) -> io::Result<()> {
        let mut state = self.disk.change(format_args!("punch {range:?} of file {}", self.inode))?;
        state.tree.file(self.inode).punch(range.start as usize..range.end as usize);
        Ok(())
    }

    fn forget_cache(&self) {
        if let Ok(mut state) = self.disk.look() {
            state.tree.file(self.inode).forget_cache();
        }
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        if self.is_writable() {
            let address = std::ptr::from_ref(self).addr();
            self.disk.machine.state().descriptors.retain(|open| open.0 != address);
        }
    }
}
