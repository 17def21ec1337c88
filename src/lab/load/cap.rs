//! Holds producers back when expiry in the background cannot keep the log within `--max-disk`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ringstore::{LogOffset, Metrics, Store};

use crate::lab::options::Options;

/// For a store that was empty when it was opened, and whose messages are numbered from 0.
pub struct DiskCap {
    /// How far the log's end may be from its start.
    span_bytes: u64,
    segment_bytes: u64,
    record_bytes: u64,
    /// The most messages that can be appended and not yet acknowledged.
    window: u64,
    /// Messages with lower numbers are sure to fit.
    fitting: AtomicU64,
    held: Mutex<Duration>,
}

impl DiskCap {
    pub fn new(options: &Options, span_bytes: u64, segment_bytes: u64) -> Self {
        Self {
            span_bytes,
            segment_bytes,
            record_bytes: options.record_bytes_max(),
            window: options.producers * options.in_flight() * options.batch,
            fitting: AtomicU64::new(0),
            held: Mutex::default(),
        }
    }

    /// Returns when there is room for the messages before number `end`.
    #[inline]
    pub fn admit(&self, store: &Store, end: u64) {
        if end > self.fitting.load(Relaxed) {
            self.find_room(store, end);
        }
    }

    /// How long producers were held since the last call.
    pub fn take_held(&self) -> Duration {
        std::mem::take(&mut self.held.lock().unwrap_or_else(PoisonError::into_inner))
    }

    #[cold]
    fn find_room(&self, store: &Store, end: u64) {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        let metrics = store.metrics();
        if end <= self.allow(metrics.messages.saturating_sub(self.window), &metrics) {
            return;
        }
        let started = Instant::now();
        let expired = store.flush().and_then(|()| {
            let until = store.metrics().visible.0 + 2 * self.segment_bytes;
            store.delete_before(LogOffset(until.saturating_sub(self.span_bytes)))
        });
        // The put goes ahead either way: a segment is free now, or the store will refuse it.
        match expired {
            Ok(_) => _ = self.allow(metrics.messages, &store.metrics()),
            Err(error) => tracing::debug!("cannot expire segments: {error}"),
        }
        *held += started.elapsed();
    }

    /// Raises and returns the number that fit, given that `visible` messages are visible in `metrics`.
    fn allow(&self, visible: u64, metrics: &Metrics) -> u64 {
        let room = (metrics.log_start.0 + self.span_bytes).saturating_sub(metrics.visible.0);
        // Each segment may end in a gap of almost a record.
        let more = (room / self.record_bytes).saturating_sub(room.div_ceil(self.segment_bytes));
        self.fitting.fetch_max(visible + more, Relaxed).max(visible + more)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use ringstore::{Message, Settings};

    use super::*;

    #[test]
    fn the_log_stays_within_its_span_with_no_help_from_retention() {
        let (dir, segment_bytes) = (tempfile::tempdir().unwrap(), 1 << 20);
        let store = Store::open(dir.path(), Settings::new().segment_bytes(segment_bytes)).unwrap();
        let options = Options::parse_from(["--size", "100KiB", "--blocking"]);
        let cap = DiskCap::new(&options, 3 * segment_bytes, segment_bytes);
        let body = vec![0; 100 << 10];
        for end in 1..=80 {
            cap.admit(&store, end);
            store.put(&Message::new("topic", 0, &body[..])).unwrap();
            let Metrics { log_start, visible, .. } = store.metrics();
            assert!(visible.0 - log_start.0 <= 3 * segment_bytes, "after {end}");
            assert!(end > 20 || cap.take_held().is_zero(), "held with room to spare at {end}");
        }
        assert!(!cap.take_held().is_zero());
    }
}
