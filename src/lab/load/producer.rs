//! One producer's loop, blocking or with a window of puts in flight.
//!
//! The clock is read before puts start and after acknowledgements are seen, so reading it once for
//! several puts can only overstate their latency.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::{Context, Poll};

use super::schedule::Schedule;
use crate::lab::meter::Recorder;

/// After this many rounds of sending, a producer lets the others on its thread run.
const ROUNDS_PER_TURN: usize = 16;

/// A put as a producer orders it.
pub struct Order {
    pub put: u64,
    pub messages: Range<u64>,
    /// What its latency counts from.
    pub since: u64,
}

/// The store and the clock, as producers see them. Calls that put return the bytes of bodies too.
pub trait Target {
    type Ack;

    fn now(&self) -> u64;
    /// May return early.
    fn sleep_until(&self, time: u64);
    fn put(&mut self, order: Order) -> (ringstore::Result<()>, u64);
    fn start(&mut self, order: Order) -> (Self::Ack, u64);
    fn poll(&self, ack: &mut Self::Ack, context: &mut Context<'_>) -> Poll<ringstore::Result<()>>;
}

pub fn run_blocking(mut target: impl Target, schedule: &Schedule, mut recorder: Recorder<'_>) {
    let mut now = target.now();
    while let Some(Range { start: put, .. }) = schedule.claim(1, now) {
        while let Some(due) = schedule.due(put).filter(|&due| due > now && !schedule.is_stopped()) {
            target.sleep_until(due);
            now = target.now();
        }
        let (messages, since) = (schedule.messages_of(put), schedule.depart(put, now));
        let count = messages.end - messages.start;
        let (outcome, bytes) = target.put(Order { put, messages, since });
        now = target.now();
        match outcome {
            Ok(()) => {
                recorder.count(count, bytes);
                recorder.record(since, now, 1);
            }
            Err(error) => schedule.fail(&error),
        }
    }
}

struct Flight<Ack> {
    ack: Ack,
    since: u64,
    messages: u64,
    bytes: u64,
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
    window: VecDeque<Flight<T::Ack>>,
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
                let messages = self.schedule.messages_of(put);
                let (count, since) =
                    (messages.end - messages.start, self.schedule.depart(put, now));
                let (ack, bytes) = self.target.start(Order { put, messages, since });
                self.window.push_back(Flight { ack, since, messages: count, bytes });
            }
        }
        Pause::Yield
    }

    /// Records the puts that are acknowledged, which are the oldest, and returns the time.
    #[inline]
    fn reap(&mut self, context: &mut Context<'_>) -> u64 {
        while let Some(flight) = self.window.front_mut() {
            match self.target.poll(&mut flight.ack, context) {
                Poll::Pending => break,
                Poll::Ready(Err(error)) => self.schedule.fail(&error),
                Poll::Ready(Ok(())) => {
                    self.recorder.count(flight.messages, flight.bytes);
                    match self.reaped.last_mut() {
                        Some((since, count)) if *since == flight.since => *count += 1,
                        _ => self.reaped.push((flight.since, 1)),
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
