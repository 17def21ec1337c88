//! The real disk.

use std::fs::{self, OpenOptions};
use std::io::{self, IoSlice};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::fs::{Advice, AtFlags, CWD, FallocateFlags, StatxFlags};
use rustix::io::{Errno, ReadWriteFlags};
use rustix::time::{ClockId, clock_gettime};

use super::blocking::BlockingDriver;
use super::lock::{self, FileLock};
use super::memory::is_counted_as_cached;
use super::uring::{self, UringDriver};
use super::{
    Access, DirEntry, Disk, Driver, DriverOptions, File, HUGE_PAGE_BYTES, Holder, MappedFile,
    Mapping, Stat, SyncScope, WriterLock,
};
use crate::error::Result;

pub struct LinuxDisk {
    started: Instant,
}

impl LinuxDisk {
    pub fn shared() -> Arc<dyn Disk> {
        Arc::new(Self { started: Instant::now() })
    }
}

fn open(path: &Path, access: Access) -> io::Result<fs::File> {
    let direct = matches!(access, Access::ReadDirect | Access::WriteDirect);
    OpenOptions::new()
        .read(true)
        .write(!matches!(access, Access::Read | Access::ReadDirect))
        .create(access == Access::Create)
        .truncate(access == Access::Create)
        .custom_flags(if direct { libc::O_DIRECT } else { 0 })
        .open(path)
}

impl Disk for LinuxDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        let file = open(path, access)?;
        if access == Access::Read {
            let _ = rustix::fs::fadvise(&file, 0, None, Advice::Random);
        }
        let mapped =
            (access == Access::WriteMapped).then(|| Mapping::of_file(&file)).transpose()?;
        Ok(Arc::new(LinuxFile { file, mapped: mapped.map(Mutex::new) }))
    }

    fn map(&self, path: &Path) -> io::Result<Mapping> {
        Mapping::of_file(&open(path, Access::Write)?)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            let kind = entry.file_type()?;
            let is_dir = kind.is_dir() || kind.is_symlink() && entry.path().is_dir();
            Ok(DirEntry { name: entry.file_name().to_string_lossy().into_owned(), is_dir })
        };
        fs::read_dir(dir)?.map(describe).collect()
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let metadata = fs::metadata(path)?;
        let modified_ms = metadata.mtime() * 1000 + metadata.mtime_nsec() / 1_000_000;
        Ok(Stat { len: metadata.len(), modified_ms })
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_tree(&self, dir: &Path) -> io::Result<()> {
        fs::remove_dir_all(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn sync_file_system(&self, dir: &Path) -> io::Result<()> {
        let dir = fs::File::open(dir)?;
        rustix::fs::syncfs(&dir)?;
        // Without a journal, ext4 writes metadata after `syncfs` has flushed the device's cache.
        dir.sync_all()
    }

    fn direct_block_bytes(&self, path: &Path) -> Option<u64> {
        let file = open(path, Access::ReadDirect).ok()?;
        let file_system = rustix::fs::fstatfs(&file).ok()?;
        // tmpfs takes the flag and ignores it.
        if file_system.f_type == libc::TMPFS_MAGIC {
            return None;
        }
        let reported = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::DIOALIGN)
            .ok()
            .filter(|stat| stat.stx_mask & StatxFlags::DIOALIGN.bits() != 0)
            .map(|stat| u64::from(stat.stx_dio_offset_align.max(stat.stx_dio_mem_align)));
        // Network file systems report their transfer size as the block size.
        let block = (file_system.f_bsize as u64).clamp(4096, 65536).next_power_of_two();
        (reported != Some(0)).then(|| block.max(reported.unwrap_or(0)))
    }

    /// FUSE, for one, can leave the flag to a server that ignores it.
    fn heeds_durable_writes(&self, dir: &Path) -> bool {
        let kind = rustix::fs::statfs(dir).map(|file_system| file_system.f_type);
        matches!(kind, Ok(libc::EXT4_SUPER_MAGIC | libc::XFS_SUPER_MAGIC))
    }

    fn lock(&self, path: &Path) -> Result<Box<dyn WriterLock>> {
        Ok(Box::new(FileLock::take(path)?))
    }

    fn holder(&self, path: &Path) -> io::Result<Holder> {
        lock::holder(path)
    }

    fn check_uring(&self) -> Result<(), String> {
        uring::check_available()
    }

    fn driver(&self, options: DriverOptions<'_>) -> io::Result<Box<dyn Driver>> {
        Ok(match options.uring {
            true => Box::new(UringDriver::new(options)?),
            false => Box::new(BlockingDriver::new(options.bell)),
        })
    }

    fn boot_id(&self) -> u64 {
        libdeflater::crc32(&fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()).into()
    }

    fn wall_ms(&self) -> i64 {
        super::clock::wall_ms()
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn coarse_now(&self) -> Duration {
        let now = clock_gettime(ClockId::MonotonicCoarse);
        Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
    }
}

struct LinuxFile {
    file: fs::File,
    /// Under the `mmap` back end, where writes go.
    mapped: Option<Mutex<Mapping>>,
}

impl LinuxFile {
    /// `fallocate`, or zeros where the file system has none.
    fn fallocate(&self, flags: FallocateFlags, range: Range<u64>) -> io::Result<()> {
        const CHUNK_BYTES: u64 = 1 << 20;
        let len = range.end - range.start;
        match rustix::io::retry_on_intr(|| {
            rustix::fs::fallocate(&self.file, flags, range.start, len)
        }) {
            Err(Errno::OPNOTSUPP) => {
                let zeros = vec![0; CHUNK_BYTES as usize];
                range.clone().step_by(zeros.len()).try_for_each(|at| {
                    self.file.write_all_at(&zeros[..CHUNK_BYTES.min(range.end - at) as usize], at)
                })
            }
            other => Ok(other?),
        }
    }
}

impl File for LinuxFile {
    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        self.file.read_at(buffer, at)
    }

    fn write_at(&self, bytes: &[u8], at: u64, durable: bool) -> io::Result<usize> {
        self.write_parts_at(&[IoSlice::new(bytes)], at, durable)
    }

    fn write_parts_at(&self, parts: &[IoSlice<'_>], at: u64, durable: bool) -> io::Result<usize> {
        if let Some(mapped) = &self.mapped {
            let mut mapped = mapped.lock().expect("a copy does not panic");
            let mut len = 0;
            for part in parts {
                mapped.write(part, at as usize + len);
                len += part.len();
            }
            if durable {
                mapped.sync(at as usize, len)?;
            }
            return Ok(len);
        }
        match parts {
            _ if durable => Ok(rustix::io::pwritev2(&self.file, parts, at, ReadWriteFlags::DSYNC)?),
            [only] => self.file.write_at(only, at),
            _ => Ok(rustix::io::pwritev(&self.file, parts, at)?),
        }
    }

    fn sync(&self, scope: SyncScope) -> io::Result<()> {
        match (scope, &self.mapped) {
            (SyncScope::All, _) => self.file.sync_all(),
            (SyncScope::Data, None) => self.file.sync_data(),
            (SyncScope::Data, Some(mapped)) => {
                let mapped = mapped.lock().expect("a copy does not panic");
                mapped.sync(0, mapped.size())
            }
        }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn set_size(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, len) {
            Err(Errno::OPNOTSUPP | Errno::INTR) => {
                let size = self.size()?;
                if size < len { self.fallocate(FallocateFlags::empty(), size..len) } else { Ok(()) }
            }
            other => Ok(other?),
        }
    }

    fn punch(&self, range: Range<u64>) -> io::Result<()> {
        self.fallocate(FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, range)
    }

    fn is_nameless(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    fn will_need(&self, range: Range<u64>) {
        // The kernel cuts each request down to the device's read-ahead, which is this by default.
        const STEP_BYTES: u64 = 128 << 10;
        for at in range.clone().step_by(STEP_BYTES as usize) {
            let len = NonZeroU64::new(STEP_BYTES.min(range.end - at));
            let _ = rustix::fs::fadvise(&self.file, at, len, Advice::WillNeed);
        }
    }

    fn load_huge_page(&self, at: u64, droppable: f64) -> bool {
        let len = HUGE_PAGE_BYTES as u64;
        let Ok(page) = MappedFile::of(&self.file, at..at + len) else { return false };
        if page.cached_share().is_ok_and(|share| 0.0 < share && share <= droppable) {
            let _ = rustix::fs::fadvise(&self.file, at, NonZeroU64::new(len), Advice::DontNeed);
        }
        page.populate(0..1).is_ok() && self.cached_share(at..at + len) == 1.0
    }

    fn cached_share(&self, range: Range<u64>) -> f64 {
        if !range.is_empty() && is_counted_as_cached(&self.file, &range) {
            return 1.0;
        }
        // Of another user's file, `mincore` may call every page cached.
        let user = rustix::process::geteuid();
        if !user.is_root() && !self.file.metadata().is_ok_and(|it| it.uid() == user.as_raw()) {
            return 0.0;
        }
        MappedFile::of(&self.file, range).and_then(|part| part.cached_share()).unwrap_or(0.0)
    }

    fn forget_cache(&self) {
        let _ = rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed);
    }

    fn map_for_reading(&self) -> Option<MappedFile> {
        MappedFile::of(&self.file, 0..self.size().ok()?).ok()
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.file.as_fd())
    }
}
