//! Which puts are made and when, and how long each took.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;

use crate::Options;

/// One call to the peer: a message, or a batch for one queue.
pub struct Put {
    pub messages: Range<u64>,
    pub queue: u64,
    /// Latency counts from here. At a fixed rate it is the planned time, even if the put is late.
    pub due: Instant,
}

/// Hands out the puts of one phase to any number of producers.
pub struct Schedule {
    start: Instant,
    deadline: Option<Instant>,
    messages: Range<u64>,
    next: AtomicU64,
    batch: u64,
    queues: u64,
    rate: Option<u64>,
}

impl Schedule {
    pub(crate) fn warmup(options: &Options) -> Self {
        Self::new(options, 0, None, options.warmup)
    }

    pub(crate) fn timed(options: &Options, first: u64) -> Self {
        Self::new(options, first, options.messages, options.duration)
    }

    fn new(options: &Options, first: u64, count: Option<u64>, duration: Duration) -> Self {
        let at_rate = |rate| (rate as f64 * duration.as_secs_f64()).ceil() as u64;
        let count = count.or(options.rate.map(at_rate));
        let start = Instant::now();
        Self {
            start,
            deadline: count.is_none().then(|| start + duration),
            messages: first..first.saturating_add(count.unwrap_or(u64::MAX)),
            next: AtomicU64::new(first),
            batch: options.batch,
            queues: options.queues,
            rate: options.rate,
        }
    }

    /// The next put, which the caller must make once it is due.
    pub fn claim(&self) -> Option<Put> {
        let now = Instant::now();
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            return None;
        }
        let first = self.next.fetch_add(self.batch, Relaxed);
        let planned = |rate| {
            self.start + Duration::from_secs_f64((first - self.messages.start) as f64 / rate as f64)
        };
        (first < self.messages.end).then(|| Put {
            messages: first..self.messages.end.min(first + self.batch),
            queue: first / self.batch % self.queues,
            due: self.rate.map_or(now, planned),
        })
    }

    /// The number after the last message that was claimed.
    pub(crate) fn end(&self) -> u64 {
        self.next.load(Relaxed).min(self.messages.end)
    }
}

/// Times from due to acknowledged, one for each put.
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are in range"))
    }
}

impl Latencies {
    /// Notes that `put` was acknowledged just now.
    pub fn record(&mut self, put: &Put) {
        self.0 += put.due.elapsed().as_nanos() as u64;
    }

    pub fn merge(&mut self, other: &Self) {
        self.0 += &other.0;
    }

    pub(crate) fn quantile_us(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1e3
    }
}

/// Runs `schedule` with a thread for each of `producers`. `put` returns on the acknowledgement.
pub fn on_threads<S: Send>(
    schedule: &Schedule,
    producers: &mut [S],
    put: impl Fn(&mut S, &Put) -> Result<()> + Sync,
) -> Result<Latencies> {
    let produce = |producer: &mut S| -> Result<Latencies> {
        let mut latencies = Latencies::default();
        while let Some(next) = schedule.claim() {
            if schedule.rate.is_some() {
                thread::sleep(next.due.saturating_duration_since(Instant::now()));
            }
            put(producer, &next)?;
            latencies.record(&next);
        }
        Ok(latencies)
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            producers.iter_mut().map(|producer| scope.spawn(|| produce(producer))).collect();
        let mut all = Latencies::default();
        for thread in threads {
            all.merge(&thread.join().expect("a producer panicked")?);
        }
        Ok(all)
    })
}
