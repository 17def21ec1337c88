//! The seam under all I/O, its back ends, and raw memory. The home of `unsafe`.
//!
//! [`Disk`] and [`File`] are the blocking calls that run off the commit path. The log's writes and
//! syncs and the backlog's reads are [`Op`]s, submitted to a [`Channel`] and completed in any order.

mod bell;
mod blocking;
mod clock;
pub mod cpu;
mod files;
mod linux;
mod lock;
mod memory;
mod op;
mod tail;
mod uring;

use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use self::bell::Bell;
pub use self::files::{Files, Handle};
pub use self::linux::LinuxDisk;
pub use self::memory::{
    HUGE_PAGE_BYTES, MappedFile, Mapping, SharedPage, aligned, huge, prefetch, prefetch_run,
};
pub use self::op::{Action, Channel, Driver, Op, Source, joined};
pub use self::tail::{Claim, Pinned, Tail};
use crate::error::Result;

/// How a file is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Buffered reads without the kernel's read-ahead.
    Read,
    ReadDirect,
    Write,
    WriteDirect,
    /// Writes are copies into a mapping.
    WriteMapped,
    /// As `Write`, on a new or emptied file.
    Create,
}

/// What a sync covers beside the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncScope {
    /// The metadata that reading the data back needs: `fdatasync`.
    Data,
    /// All metadata: `fsync`.
    All,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirEntry {
    pub name: String,
    pub is_dir: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub len: u64,
    pub modified_ms: i64,
}

/// Who writes to a store, as another process sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// Nobody, or a ringstore that is still recovering.
    Nobody,
    /// A ringstore that publishes its marks in the live page.
    Ringstore,
    Java,
}

/// How to build a [`Driver`].
#[derive(Clone, Default)]
pub struct DriverOptions<'a> {
    /// io_uring, or plain system calls.
    pub uring: bool,
    /// The most operations in flight.
    pub depth: usize,
    /// Interrupts a wait. A driver with a bell stays on the thread that made it.
    pub bell: Option<Arc<Bell>>,
    pub sq_poll: bool,
    /// Memory to register.
    pub buffer: Option<Arc<Mapping>>,
    /// Stays held until the driver's last write has landed, even if the process is killed.
    pub lock: Option<&'a dyn WriterLock>,
}

/// A file system and its clocks.
pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>>;
    /// Maps all of a file, shared and writable.
    fn map(&self, path: &Path) -> io::Result<Mapping>;
    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>>;
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Removes a directory with all that it holds.
    fn remove_tree(&self, dir: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Syncs the whole file system that holds `dir`.
    fn sync_file_system(&self, dir: &Path) -> io::Result<()>;
    /// The block size for direct I/O on files like this one, or `None` where there is none.
    fn direct_block_bytes(&self, path: &Path) -> Option<u64>;
    /// Whether a write with `RWF_DSYNC` under `dir` is known to be as safe as `fdatasync`.
    fn heeds_durable_writes(&self, _dir: &Path) -> bool {
        true
    }

    /// Takes the writer's lock on `path`, which it creates if need be.
    fn lock(&self, path: &Path) -> Result<Box<dyn WriterLock>>;
    fn holder(&self, path: &Path) -> io::Result<Holder>;
    /// Whether drivers can use io_uring, with the likely cause and cure if not.
    fn check_uring(&self) -> Result<(), String>;
    fn driver(&self, options: DriverOptions<'_>) -> io::Result<Box<dyn Driver>>;

    /// Changes when the machine restarts, and the page cache is lost with it.
    fn boot_id(&self) -> u64;
    /// Unix milliseconds. They may jump either way, so nothing is scheduled by them.
    fn wall_ms(&self) -> i64;
    /// Monotonic time since some start.
    fn now(&self) -> Duration;
    /// Monotonic time since another start. It is cheaper to read, and may lag by 10 ms.
    fn coarse_now(&self) -> Duration {
        self.now()
    }
}

/// An open file. Transfers may be short.
pub trait File: Send + Sync {
    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize>;
    /// With `durable`, the bytes written are durable on return, and no others.
    fn write_at(&self, bytes: &[u8], at: u64, durable: bool) -> io::Result<usize>;
    /// As [`Self::write_at`], for bytes that lie in several places.
    fn write_parts_at(&self, parts: &[IoSlice<'_>], at: u64, durable: bool) -> io::Result<usize> {
        self.write_at(&joined(parts), at, durable)
    }
    fn sync(&self, scope: SyncScope) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    /// Grows the file without reserving space.
    fn set_size(&self, len: u64) -> io::Result<()>;
    /// Grows the file and reserves its space.
    fn allocate(&self, len: u64) -> io::Result<()>;
    /// Makes a range read as zeros, and gives up its space.
    fn punch(&self, range: Range<u64>) -> io::Result<()>;
    /// Whether the file is known to have no name left, in any directory.
    fn is_nameless(&self) -> bool {
        true
    }
    /// Starts reading a range into the page cache.
    fn will_need(&self, _range: Range<u64>) {}
    /// Reads the huge page at `at` into the page cache, and says whether all of it is there now. Small
    /// pages would keep it out, so they are dropped unless they hold more than `droppable` of it.
    fn load_huge_page(&self, _at: u64, _droppable: f64) -> bool {
        false
    }
    /// How much of a range that starts on a page is known to be in the page cache, from 0 to 1.
    fn cached_share(&self, _range: Range<u64>) -> f64 {
        0.0
    }
    /// Drops the file's clean pages from the page cache, so that reads show what the device has.
    fn forget_cache(&self) {}
    fn map_for_reading(&self) -> Option<MappedFile> {
        None
    }
    /// For io_uring.
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// The one writer's hold on a store. Dropping it lets go.
pub trait WriterLock: Send + Sync {
    /// Tells other processes that the live page is valid from now on.
    fn announce(&self) -> io::Result<()>;
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
