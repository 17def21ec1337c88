//! Loading a stretch: at once on an idle device, and piece by piece beside commits.

use std::ops::Range;
use std::sync::Arc;

use super::STRETCH_BYTES;
use super::pace::Pace;
use crate::error::Result;
use crate::io::{Disk, Handle};
use crate::sync::{AtomicU64, Mutex, Ordering};

pub struct Loader {
    disk: Arc<dyn Disk>,
    /// Whether readers may copy out of mapped files.
    pub may_map: bool,
    log_end: AtomicU64,
    pace: Mutex<Pace>,
    /// Held for each paced read.
    turn: Mutex<()>,
}

impl Loader {
    pub fn new(disk: Arc<dyn Disk>, may_map: bool) -> Self {
        let (pace, turn) = (Mutex::default(), Mutex::default());
        Self { disk, may_map, log_end: AtomicU64::new(0), pace, turn }
    }

    /// Says where the log ended when it was opened.
    pub fn opened_at(&self, log_end: u64) {
        *self.pace.lock() = Pace::new(log_end, self.disk.now());
        self.committed_to(log_end);
    }

    /// Says how far the commits have come that producers wait for.
    pub fn committed_to(&self, log_end: u64) {
        self.log_end.store(log_end, Ordering::Relaxed);
    }

    /// The most that a reader should ask of the device at once, if there is a limit.
    pub fn piece_bytes(&self) -> Option<u64> {
        self.pace.lock().piece_bytes(self.log_end.load(Ordering::Relaxed), self.disk.now())
    }

    /// Fills `buffer` from `at` on.
    pub fn read(&self, file: &Handle, buffer: &mut [u8], at: u64) -> Result<()> {
        let Some(piece_bytes) = self.piece_bytes() else {
            return self.timed(|| file.read(buffer, at));
        };
        let places = (at..).step_by(piece_bytes as usize);
        buffer.chunks_mut(piece_bytes as usize).zip(places).try_for_each(|(piece, at)| {
            let _turn = self.turn.lock();
            self.timed(|| file.read(piece, at))
        })
    }

    /// Brings `range`, which lies within one aligned stretch, into the page cache. Says whether it came
    /// as a huge page.
    pub fn cache(&self, file: &Handle, range: Range<u64>, may_be_huge: bool) -> bool {
        if self.piece_bytes().is_some() {
            let _ = self.read(file, &mut vec![0; (range.end - range.start) as usize], range.start);
            return false;
        }
        self.cache_at_once(file, range, may_be_huge.then_some(0.25))
    }

    /// Reads a stretch that is cached again, as a huge page, unless commits would wait for that.
    pub fn enlarge(&self, file: &Handle, range: Range<u64>) {
        if self.piece_bytes().is_none() {
            self.cache_at_once(file, range, Some(1.0));
        }
    }

    /// Tries for a huge page if it is given the share of small pages that may be dropped for one.
    fn cache_at_once(&self, file: &Handle, range: Range<u64>, droppable: Option<f64>) -> bool {
        // A huge page is the fastest to read and to map.
        let load = |droppable| self.timed(|| file.file.load_huge_page(range.start, droppable));
        let is_huge = range.end - range.start == STRETCH_BYTES && droppable.is_some_and(load);
        if !is_huge {
            file.file.will_need(range);
        }
        is_huge
    }

    fn timed<T>(&self, read: impl FnOnce() -> T) -> T {
        let started = self.disk.now();
        let outcome = read();
        self.pace.lock().note_read(self.disk.now().saturating_sub(started));
        outcome
    }
}
