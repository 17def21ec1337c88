//! Collects the latency of every operation from many threads, second by second.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use super::result::{Latencies, Second};

pub const NANOS_PER_SEC: u64 = 1_000_000_000;
/// A recorder hands its samples over when it has this many, or after this long.
const SAMPLES_HELD_MAX: usize = 512;
const HOLD_NANOS: u64 = 5_000_000;

/// Nanoseconds on the one clock that all threads share.
#[inline]
pub fn now() -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    nanos(ORIGIN.elapsed())
}

#[inline]
pub fn nanos(span: Duration) -> u64 {
    span.as_secs() * NANOS_PER_SEC + u64::from(span.subsec_nanos())
}

pub fn seconds(nanos: u64) -> f64 {
    nanos as f64 / NANOS_PER_SEC as f64
}

pub fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub latencies: Latencies,
    pub messages: u64,
    /// Of bodies.
    pub bytes: u64,
}

impl Tally {
    fn add(&mut self, other: &Self) {
        self.latencies.add(&other.latencies);
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}

#[derive(Default)]
pub struct Meter(Mutex<Tally>);

impl Meter {
    pub fn recorder(&self) -> Recorder<'_> {
        Recorder { meter: self, samples: Vec::new(), messages: 0, bytes: 0, hand_over_at: 0 }
    }

    fn lock(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What was recorded since the last call.
    pub fn take(&self) -> Tally {
        let empty = Tally::default();
        std::mem::replace(&mut self.lock(), empty)
    }

    /// Runs `work`, and shows `observe` the series so far after each whole second.
    pub fn watch<T>(
        &self,
        mut observe: impl FnMut(&[Second]) + Send,
        work: impl FnOnce() -> T,
    ) -> (T, Tally, Vec<Second>) {
        let (working, finished) = mpsc::channel::<()>();
        let start = now();
        let sample = move || {
            let (mut total, mut series, mut from) = (Tally::default(), Vec::new(), 0);
            loop {
                let next = start + (from / NANOS_PER_SEC + 1) * NANOS_PER_SEC;
                let waited =
                    finished.recv_timeout(Duration::from_nanos(next.saturating_sub(now())));
                let (tally, until) = (self.take(), now() - start);
                total.add(&tally);
                series.push(Second::of(&tally, from..until));
                if waited != Err(RecvTimeoutError::Timeout) {
                    return (total, series);
                }
                observe(&series);
                from = until;
            }
        };
        thread::scope(|scope| {
            let sampler = scope.spawn(sample);
            let outcome = work();
            drop(working);
            let (total, series) = join(sampler);
            (outcome, total, series)
        })
    }
}

/// One thread's way into a meter. It takes the lock once for many samples.
pub struct Recorder<'a> {
    meter: &'a Meter,
    /// Nanoseconds, and how many operations took that long.
    samples: Vec<(u64, u64)>,
    messages: u64,
    bytes: u64,
    hand_over_at: u64,
}

impl Recorder<'_> {
    /// Counts what the operations in the next [`Self::record`] carried.
    #[inline]
    pub fn count(&mut self, messages: u64, bytes: u64) {
        self.messages += messages;
        self.bytes += bytes;
    }

    #[inline]
    pub fn record(&mut self, since: u64, now: u64, operations: u64) {
        self.samples.push((now.saturating_sub(since), operations));
        if self.samples.len() >= SAMPLES_HELD_MAX || now >= self.hand_over_at {
            self.hand_over();
            self.hand_over_at = now + HOLD_NANOS;
        }
    }

    fn hand_over(&mut self) {
        let mut tally = self.meter.lock();
        self.samples.drain(..).for_each(|(nanos, count)| tally.latencies.record(nanos, count));
        tally.messages += std::mem::take(&mut self.messages);
        tally.bytes += std::mem::take(&mut self.bytes);
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        self.hand_over();
    }
}
