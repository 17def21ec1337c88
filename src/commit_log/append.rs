//! Appending: reserve offsets under the lock, encode outside it, publish.
//!
//! The caller's own thread encodes, straight into the memory that the device reads, so producers
//! checksum in parallel and a message is copied once.

use hashbrown::HashMap;

use super::admission::{Placements, Ticket};
use super::log::{Log, State};
use super::loops::LoopId;
use crate::error::{Error, Result};
use crate::format::message::Message;
use crate::format::names::{QueueKey, QueueRef};
use crate::format::properties::{self, DELETE_TOPIC};
use crate::format::record::{self, PREFIX_BYTES, Placement, Transaction};
use crate::io::Claim;
use crate::sync::MutexGuard;

/// Up to this size, encoding a record under the lock costs less than taking the lock twice.
const QUICK_RECORD_BYTES: u32 = 512;
const PAGE_BYTES: u64 = 4096;

/// The offset that each queue's next message gets.
pub type NextOffsets = HashMap<QueueKey, u64>;

/// What to do with messages for which there is no room yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Wait,
    Refuse,
}

/// What the appending thread does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// It waits for the acknowledgement, so it may as well commit.
    Blocks,
    Continues,
    /// It goes on, and then gives its event loop a turn.
    Turns(LoopId),
}

pub enum Appended {
    /// Every message is in the tail buffer.
    Placed(Placements),
    /// Some wait for room.
    Waiting(Ticket),
}

/// Why [`Log::reserve`] stopped before the last message.
pub(super) enum Stop {
    NoRoom,
    Refused(Box<Error>),
}

impl Log {
    #[inline]
    fn size_of(&self, message: &Message<'_>) -> u64 {
        record::encoded_size(message, &self.settings.store_host) as u64
    }

    /// As [`Self::append`] for one message, if nothing is in its way. Most puts end here, so it
    /// carries nothing that only batches and errors need.
    #[inline(always)]
    pub fn append_at_once(&self, message: &Message<'_>, caller: Caller) -> Option<Placement> {
        // The record's CRC must wait for this one, and here the CPU has other work to do meanwhile.
        let body_crc = record::crc(message.body());
        let (mut state, is_busy) = self.lock_for_put(caller);
        if state.refusal.is_some() || !state.admission.is_empty() {
            return None;
        }
        let (at, tail_limit) = (state.tail.claimed(), self.tail_limit(&state));
        let placement = self.place(&mut state, message, at, tail_limit, None).ok()?;
        let mut claim = state.tail.claim(placement.end());
        // A page fault under the lock could stop readers, so the page must have been written to just now.
        let is_quick = self.acks_early
            && is_busy
            && placement.size <= QUICK_RECORD_BYTES
            && state.tail.filled() == at
            && at.wrapping_sub(1) / PAGE_BYTES == placement.end() / PAGE_BYTES;
        let kept = is_quick.then_some(state);
        self.encode_one(&mut claim, at, message, body_crc, &placement);
        self.publish(kept.unwrap_or_else(|| self.lock()), claim, placement.end(), caller);
        Some(placement)
    }

    /// Appends checked messages, next to each other and after all that earlier calls brought.
    pub fn append(
        &self,
        messages: &[Message<'_>],
        when_full: WhenFull,
        caller: Caller,
    ) -> Result<Appended> {
        let mut placed = Placements::with_capacity(messages.len());
        let (mut state, _) = self.lock_for_put(caller);
        if !state.admission.is_empty() {
            state = self.shorten_line(state);
        }
        if let Some(refusal) = &state.refusal {
            return Err(refusal.clone());
        }
        let (claim, stop) = match state.admission.is_empty() {
            true => self.reserve(&mut state, messages, &mut placed),
            false => (None, Some(Stop::NoRoom)),
        };
        match (claim, stop) {
            (Some(mut claim), None) => {
                drop(state);
                self.encode(&mut claim, messages, &placed);
                self.publish(self.lock(), claim, placed.last().map_or(0, Placement::end), caller);
                Ok(Appended::Placed(placed))
            }
            (None, None) => Ok(Appended::Placed(placed)),
            (None, Some(Stop::Refused(error))) => Err(*error),
            (None, Some(Stop::NoRoom)) if when_full == WhenFull::Refuse => {
                // What holds the room may be a group that is too small to be due.
                state.flush_claimed();
                state.dispatch_to = state.flush_to;
                self.settle(state);
                Err(Error::Busy)
            }
            (claim, Some(_)) => Ok(Appended::Waiting(self.enqueue(state, messages, placed, claim))),
        }
    }

    /// Also says whether another put came within this millisecond.
    #[inline(always)]
    fn lock_for_put(&self, caller: Caller) -> (MutexGuard<'_, State>, bool) {
        let wall_ms = self.segments.files.disk.wall_ms();
        let mut state = self.lock();
        let is_busy = state.stored_ms == wall_ms;
        state.note_time(wall_ms);
        state.loops.favour(if let Caller::Turns(id) = caller { Some(id) } else { None });
        (state, is_busy)
    }

    #[inline(always)]
    fn publish<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        claim: Claim,
        end: u64,
        caller: Caller,
    ) {
        state.tail.publish(claim);
        self.hand_on(state, end, caller);
    }

    /// Sees to it that what has been published up to `end` is committed.
    #[inline(always)]
    pub(super) fn hand_on<'a>(&'a self, state: MutexGuard<'a, State>, end: u64, caller: Caller) {
        match caller {
            Caller::Blocks if !self.acks_early => self.commit_if_idle(state, end),
            _ => self.settle(state),
        }
    }

    /// Where `message` would start and end if it came at `at`.
    #[inline]
    fn fit(&self, message: &Message<'_>, at: u64, segment_end: u64) -> (u64, u64) {
        let size = self.size_of(message);
        let start = if at + size + PREFIX_BYTES as u64 > segment_end { segment_end } else { at };
        (start, start + size)
    }

    /// What keeps a record that ends at `end` out of the log, if anything does.
    #[inline]
    pub(super) fn obstacle(&self, state: &State, end: u64, tail_limit: u64) -> Option<Stop> {
        if let Some(shortage) = state.shortage(end) {
            Some(Stop::Refused(Box::new(shortage.clone())))
        } else {
            (state.throttled || end > state.prepared_end.min(tail_limit)).then_some(Stop::NoRoom)
        }
    }

    #[inline]
    pub(super) fn tail_limit(&self, state: &State) -> u64 {
        let keep = state.commit.durable().min(state.dispatched);
        state.tail.claim_limit(keep & !(self.limits.block_bytes - 1))
    }

    /// What would stop `message` if it came next.
    pub(super) fn obstacle_to(&self, state: &State, message: &Message<'_>) -> Option<Stop> {
        let (_, end) = self.fit(message, state.tail.claimed(), state.segment_end);
        self.obstacle(state, end, self.tail_limit(state))
    }

    /// Gives log and queue offsets to as many of `messages` as have room, and claims their bytes.
    /// This is the only step of an append that producers take one at a time.
    #[inline]
    pub(super) fn reserve(
        &self,
        state: &mut State,
        messages: &[Message<'_>],
        placed: &mut Placements,
    ) -> (Option<Claim>, Option<Stop>) {
        let tail_limit = self.tail_limit(state);
        let mut at = state.tail.claimed();
        let place_run = |run: &[Message<'_>]| {
            let (first, mut queue_offset) = (placed.len(), None);
            let outcome = run.iter().try_for_each(|message| {
                let placement = self.place(state, message, at, tail_limit, queue_offset)?;
                placed.push(placement);
                (at, queue_offset) = (placement.end(), Some(placement.queue_offset + 1));
                Ok(())
            });
            if let Some(next) = queue_offset.filter(|_| placed.len() > first + 1) {
                *state.next_offsets.get_mut(&queue_of(&run[0])).expect("its first is placed") =
                    next;
            }
            outcome
        };
        // Finding the queue is most of this step, so a run of messages for one queue does it once.
        let stop = messages.chunk_by(share_a_queue).try_for_each(place_run).err();
        ((at > state.tail.claimed()).then(|| state.tail.claim(at)), stop)
    }

    /// Gives offsets to a message that comes at `at`. A caller that knows the `queue_offset` also
    /// keeps the queue's books.
    #[inline(always)]
    fn place(
        &self,
        state: &mut State,
        message: &Message<'_>,
        at: u64,
        tail_limit: u64,
        queue_offset: Option<u64>,
    ) -> Result<Placement, Stop> {
        let (log_offset, end) = self.fit(message, at, state.segment_end);
        if let Some(stop) = self.obstacle(state, end, tail_limit) {
            return Err(stop);
        }
        let queue_offset = match queue_offset {
            None => self.take_queue_offset(state, message, end),
            known => known,
        };
        let queue_offset = queue_offset.ok_or_else(|| {
            Stop::Refused(Box::new(Error::LimitReached {
                what: "the number of queues".into(),
                limit: self.settings.max_queues,
                remedy: "raise maxQueues",
            }))
        })?;
        if log_offset == state.segment_end {
            state.segment_end += self.limits.segment_bytes;
            state.commit.note_boundary(log_offset);
        }
        state.commit.note_boundary(end);
        state.counters.messages += 1;
        let size = (end - log_offset) as u32;
        Ok(Placement { log_offset, queue_offset, stored_ms: state.stored_ms, size })
    }

    /// `None` if the message needs a new queue and there are too many.
    #[inline(always)]
    fn take_queue_offset(&self, state: &mut State, message: &Message<'_>, end: u64) -> Option<u64> {
        let topic = message.topic.as_bytes();
        if !message.transaction.is_queued() {
            let marker = message.transaction == Transaction::Rollback;
            if marker && properties::get(&message.properties, DELETE_TOPIC).is_some() {
                state.next_offsets.retain(|key, _| key.topic.as_bytes() != topic);
            }
            return Some(0);
        }
        let queue = queue_of(message);
        if let Some(next) = state.next_offsets.get_mut(&queue) {
            *next += 1;
            return Some(*next - 1);
        }
        ((state.next_offsets.len() as u64) < self.settings.max_queues).then(|| {
            state.next_offsets.insert(queue.to_key(), 1);
            state.dispatch_to = end;
            0
        })
    }

    /// Fills `claim` with the records of the messages that have placements.
    pub(super) fn encode(&self, claim: &mut Claim, messages: &[Message<'_>], placed: &[Placement]) {
        let mut at = claim.start();
        for (message, placement) in messages.iter().zip(placed) {
            self.encode_one(claim, at, message, record::crc(message.body()), placement);
            at = placement.end();
        }
    }

    /// Writes a record, and from `at` on a blank marker if the record starts a segment.
    #[inline(always)]
    fn encode_one(
        &self,
        claim: &mut Claim,
        at: u64,
        message: &Message<'_>,
        body_crc: u32,
        placement: &Placement,
    ) {
        if placement.log_offset > at {
            claim.write(at, (placement.log_offset - at) as usize, record::encode_blank);
        }
        claim.write(placement.log_offset, placement.size as usize, |bytes| {
            record::encode_with(message, body_crc, placement, &self.settings.store_host, bytes);
        });
    }
}

#[inline]
fn queue_of<'a>(message: &'a Message<'_>) -> QueueRef<'a> {
    QueueRef { topic: message.topic.as_bytes(), queue: message.queue }
}

#[inline]
fn share_a_queue(one: &Message<'_>, next: &Message<'_>) -> bool {
    one.queue == next.queue
        && (std::ptr::eq(&*one.topic, &*next.topic) || one.topic == next.topic)
        && one.transaction.is_queued()
        && next.transaction.is_queued()
}

impl State {
    /// Recovery and look-ups by time both rely on store times that never decrease.
    #[inline]
    pub(super) fn note_time(&mut self, wall_ms: i64) {
        self.stored_ms = self.stored_ms.max(wall_ms);
    }
}
