//! One producer's loop, blocking or with a window of puts in flight.
//!
//! The clock is read before puts start and after acknowledgements are seen, so reading it once for
//! several puts can only overstate their latency.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::{Context, Poll};
use std::thread;
use std::time::Duration;

use super::schedule::{Schedule, Setback};
use crate::lab::meter::{self, Recorder};

/// A sleeping producer looks for a reason to stop this often.
pub const NAP_NANOS_MAX: u64 = 100_000_000;
/// After this many rounds of sending, a producer lets the others on its thread run.
const ROUNDS_PER_TURN: usize = 16;

/// A put as a producer orders it.
pub struct Order {
    pub put: u64,
    pub messages: Range<u64>,
    /// What its latency counts from.
    pub since: u64,
}

impl Order {
    /// What to record once the put, with these bytes of bodies, is acknowledged.
    #[inline]
    pub fn cargo(&self, bytes: u64) -> Cargo {
        Cargo { since: self.since, messages: self.messages.end - self.messages.start, bytes }
    }
}

/// What a put carries.
#[derive(Clone, Copy)]
pub struct Cargo {
    pub messages: u64,
    pub bytes: u64,
    pub since: u64,
}

/// The store or the broker, and the clock, as producers see them.
pub trait Target {
    type Ack;

    #[inline]
    fn now(&self) -> u64 {
        meter::now()
    }

    /// May return early.
    fn sleep_until(&self, time: u64) {
        thread::sleep(Duration::from_nanos(time.saturating_sub(self.now()).min(NAP_NANOS_MAX)));
    }

    fn put(&mut self, order: Order) -> Result<Cargo, Setback>;
    fn start(&mut self, order: Order) -> Self::Ack;
    /// Is given the oldest put. Where answers overtake each other, it may end another in its place.
    fn poll(
        &mut self,
        ack: &mut Self::Ack,
        context: &mut Context<'_>,
    ) -> Poll<Result<Cargo, Setback>>;
}

pub fn run_blocking(mut target: impl Target, schedule: &Schedule, mut recorder: Recorder<'_>) {
    let mut now = target.now();
    while let Some(Range { start: put, .. }) = schedule.claim(1, now) {
        while let Some(due) = schedule.due(put).filter(|&due| due > now && !schedule.is_stopped()) {
            target.sleep_until(due);
            now = target.now();
        }
        let (messages, since) = (schedule.messages_of(put), schedule.depart(put, now));
        let outcome = target.put(Order { put, messages, since });
        now = target.now();
        match outcome {
            Ok(Cargo { messages, bytes, .. }) => {
                recorder.count(messages, bytes);
                recorder.record(since, now, 1);
            }
            Err(setback) => schedule.note(setback),
        }
    }
}

/// Why a producer's turn ended. An acknowledgement always wakes it.
#[derive(Debug, PartialEq, Eq)]
pub enum Pause {
    Finished,
    Yield,
    ForAck,
    Until(u64),
}

pub struct Producer<'a, T: Target> {
    target: T,
    schedule: &'a Schedule,
    recorder: Recorder<'a>,
    in_flight: u64,
    /// The most puts that share a reading of the clock.
    stride: u64,
    window: VecDeque<T::Ack>,
    /// Claimed and not started, or `None` once the schedule has ended.
    claimed: Option<Range<u64>>,
    /// Acknowledged puts that wait for a reading of the clock: their start, and how many share it.
    reaped: Vec<(u64, u64)>,
}

impl<'a, T: Target> Producer<'a, T> {
    pub fn new(
        target: T,
        schedule: &'a Schedule,
        recorder: Recorder<'a>,
        in_flight: u64,
        stride: u64,
    ) -> Self {
        let (window, claimed, reaped) = (VecDeque::new(), Some(0..0), Vec::new());
        Self { target, schedule, recorder, in_flight, stride, window, claimed, reaped }
    }

    pub fn turn(&mut self, context: &mut Context<'_>) -> Pause {
        for _ in 0..ROUNDS_PER_TURN {
            let now = self.reap(context);
            let room = self.in_flight - self.window.len() as u64;
            if room > 0 && self.claimed.as_ref().is_some_and(Range::is_empty) {
                self.claimed = self.schedule.claim(room.min(self.stride), now);
            }
            let puts = match &mut self.claimed {
                None if self.window.is_empty() => return Pause::Finished,
                Some(puts) if room > 0 => puts,
                _ => return Pause::ForAck,
            };
            match self.schedule.due(puts.start) {
                Some(due) if due > now && !self.schedule.is_stopped() => return Pause::Until(due),
                _ => {}
            }
            for put in puts {
                let (messages, since) =
                    (self.schedule.messages_of(put), self.schedule.depart(put, now));
                self.window.push_back(self.target.start(Order { put, messages, since }));
            }
        }
        Pause::Yield
    }

    /// Records the puts that are acknowledged, and returns the time.
    #[inline]
    fn reap(&mut self, context: &mut Context<'_>) -> u64 {
        while let Some(ack) = self.window.front_mut() {
            match self.target.poll(ack, context) {
                Poll::Pending => break,
                Poll::Ready(Err(setback)) => self.schedule.note(setback),
                Poll::Ready(Ok(cargo)) => {
                    self.recorder.count(cargo.messages, cargo.bytes);
                    match self.reaped.last_mut() {
                        Some((since, count)) if *since == cargo.since => *count += 1,
                        _ => self.reaped.push((cargo.since, 1)),
                    }
                }
            }
            self.window.pop_front();
        }
        let now = self.target.now();
        self.reaped.drain(..).for_each(|(since, count)| self.recorder.record(since, now, count));
        now
    }
}
