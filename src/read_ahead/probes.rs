//! Look-ups: small reads all over a file, each of which waits for the one before.
//!
//! A stretch that they keep coming back to is loaded whole, and one that is very busy is then read
//! through a mapping, since a system call costs several times what the look-up itself does.

use std::ops::Range;
use std::sync::OnceLock;
use std::time::Duration;

use super::{Loader, STRETCH_BYTES, TRUSTED_FOR};
use crate::io::{Handle, MappedFile, prefetch_run};
use crate::sync::{AtomicU64, Mutex, Ordering};

/// Reads that are further apart than this do not add up.
const COUNTED_FOR: Duration = Duration::from_secs(8);
/// A stretch is mapped once it has had this many reads within [`TRUSTED_FOR`].
const BUSY_READS: u32 = 32;
/// Small pages double the cost of a read and of populating. A stretch that may have those is
/// read again as a huge page when it is populated this often.
const POPULATIONS_TO_ENLARGE: u32 = 3;

#[derive(Default)]
struct Stretch {
    reads: u32,
    since: Duration,
    is_huge: bool,
    populations: u32,
    /// It could not be mapped, and finding that out takes too long to repeat at once.
    refused_until: Duration,
}

/// The look-ups of one file.
pub struct Probes {
    file_bytes: u64,
    /// After how many reads a stretch is worth loading, up to [`BUSY_READS`].
    reads_to_load: u32,
    stretches: Box<[Mutex<Stretch>]>,
    /// For each stretch, the millisecond until which touching its pages is unlikely to reach the
    /// device, or 0. It changes under the stretch's lock.
    mapped_until: Box<[AtomicU64]>,
    mapping: OnceLock<Option<MappedFile>>,
}

impl Probes {
    pub fn new(file_bytes: u64, reads_to_load: u32) -> Self {
        let numbers = 0..file_bytes.div_ceil(STRETCH_BYTES);
        Self {
            file_bytes,
            reads_to_load,
            stretches: numbers.clone().map(|_| Mutex::default()).collect(),
            mapped_until: numbers.map(|_| AtomicU64::new(0)).collect(),
            mapping: OnceLock::new(),
        }
    }

    /// Hints that `len` bytes at `at` are about to be read.
    #[inline]
    pub fn expect(&self, at: u64, len: usize) {
        if let Some(Some(mapping)) = self.mapping.get() {
            prefetch_run(mapping.address(), at as usize..at as usize + len);
        }
    }

    /// Counts a read at `at`. If that needs no system call, returns the file's mapping and how many
    /// bytes from `at` on may be copied from it. `open` gives the file, unless the whole stretch may
    /// not be read yet.
    #[inline]
    pub fn mapped(
        &self,
        at: u64,
        (loader, now): (&Loader, Duration),
        open: impl Fn() -> Option<Handle>,
    ) -> Option<(&MappedFile, usize)> {
        let (number, start) = ((at / STRETCH_BYTES) as usize, at - at % STRETCH_BYTES);
        let end = self.file_bytes.min(start + STRETCH_BYTES);
        if self.mapped_until.get(number)?.load(Ordering::Acquire) <= now.as_millis() as u64 {
            self.map_if_busy(number, start..end, loader, now, open)?;
        }
        Some((self.mapping.get()?.as_ref()?, end.checked_sub(at)? as usize))
    }

    #[cold]
    fn map_if_busy(
        &self,
        number: usize,
        range: Range<u64>,
        loader: &Loader,
        now: Duration,
        open: impl Fn() -> Option<Handle>,
    ) -> Option<()> {
        let (mut stretch, mapped_until) =
            (self.stretches[number].lock(), &self.mapped_until[number]);
        let until = Duration::from_millis(mapped_until.load(Ordering::Acquire));
        if now < until {
            return Some(());
        }
        mapped_until.store(0, Ordering::Release);
        if until.is_zero() || until + TRUSTED_FOR <= now {
            let (reads, took) = stretch.count(now);
            let is_due = [self.reads_to_load, BUSY_READS].contains(&reads);
            let file = (is_due && stretch.refused_until <= now).then(&open)??;
            let is_cached = || file.file.cached_share(range.clone()) == 1.0;
            // Commits would wait for so large a read.
            if !is_cached() && loader.piece_bytes().is_none() {
                stretch.is_huge = loader.cache(&file, range.clone(), true);
            }
            stretch.refused_until = now + TRUSTED_FOR;
            if !loader.may_map || !is_cached() {
                return None;
            } else if reads < BUSY_READS || took > TRUSTED_FOR {
                stretch.refused_until = now;
                return None;
            }
            self.mapping.get_or_init(|| file.file.map_for_reading());
        }
        let (mapping, pages) =
            (self.mapping.get()?.as_ref()?, range.start as usize..range.end as usize);
        stretch.populations = stretch.populations.saturating_add(1);
        if stretch.populations == POPULATIONS_TO_ENLARGE && !stretch.is_huge {
            mapping.release(pages.clone());
            loader.enlarge(&open()?, range);
        }
        mapping.populate(pages).ok()?;
        mapped_until.store((now + TRUSTED_FOR).as_millis() as u64, Ordering::Release);
        Some(())
    }
}

impl Stretch {
    /// Counts a read. Returns how many there have been lately, and over how long.
    fn count(&mut self, now: Duration) -> (u32, Duration) {
        if self.reads.is_multiple_of(BUSY_READS) || now >= self.since + COUNTED_FOR {
            (self.reads, self.since) = (0, now);
        }
        self.reads += 1;
        (self.reads, now.saturating_sub(self.since))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::{Access, Files, LinuxDisk};

    /// How many of `count` reads, `pause` apart, came from the mapping.
    fn mapped_reads(count: u32, pause: Duration, may_map: bool, file_bytes: u64) -> usize {
        let dir = tempfile::tempdir().unwrap();
        let files = Files { disk: LinuxDisk::shared(), root: dir.path().into() };
        let content = Vec::from_iter((0..8192).map(|at| (at % 251) as u8));
        std::fs::write(files.path("file"), &content).unwrap();
        let (probes, loader) =
            (Probes::new(file_bytes, 4), Loader::new(files.disk.clone(), may_map));
        let read = |&number: &u32| {
            let (mut bytes, at) = ([0; 20], number as usize * 7);
            let open = || files.open(files.path("file"), Access::Read).ok();
            let mapped = probes.mapped(at as u64, (&loader, pause * number), open);
            let Some((mapping, room)) = mapped else { return false };
            mapping.copy_to(&mut bytes, at);
            assert_eq!((&bytes[..], room), (&content[at..at + 20], 8192 - at));
            true
        };
        (0..count).filter(read).count()
    }

    #[test]
    fn only_a_busy_stretch_of_a_whole_file_is_mapped() {
        let (fast, slow) = (TRUSTED_FOR / 100, TRUSTED_FOR / 10);
        assert_eq!(mapped_reads(500, fast, true, 8192), 500 - 31);
        assert_eq!(mapped_reads(500, slow, true, 8192), 0);
        assert_eq!(mapped_reads(500, fast, false, 8192), 0, "mappedReads is off");
        assert_eq!(mapped_reads(500, fast, true, 16384), 0, "the file is short");
    }
}
