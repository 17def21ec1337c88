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

    /// Brings `range`, which lies within one aligned stretch, into the page cache.
    pub fn cache(&self, file: &Handle, range: Range<u64>) {
        let len = range.end - range.start;
        if self.piece_bytes().is_some() {
            let _ = self.read(file, &mut vec![0; len as usize], range.start);
        // A huge page is the fastest to read and to map, but cannot stop short of the log's tail.
        } else if !(len == STRETCH_BYTES
            && self.timed(|| file.file.load_huge_page(range.start, 0.25)))
        {
            file.file.will_need(range);
        }
    }

    /// Reads a whole stretch that is cached again, as one huge page, unless commits would wait.
    pub fn enlarge(&self, file: &Handle, range: Range<u64>) {
        let is_due = range.end - range.start == STRETCH_BYTES && self.piece_bytes().is_none();
        if is_due && !self.timed(|| file.file.load_huge_page(range.start, 1.0)) {
            file.file.will_need(range);
        }
    }

    fn timed<T>(&self, read: impl FnOnce() -> T) -> T {
        let started = self.disk.now();
        let outcome = read();
        self.pace.lock().note_read(self.disk.now().saturating_sub(started));
        outcome
    }
}
