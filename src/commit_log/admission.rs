//! The line of puts that wait for room.
//!
//! A put joins the line when it is called, and a reactor or a later put appends it when its turn
//! comes, so order does not depend on how futures are polled. While anyone waits, nobody passes. The
//! line holds only what callers are still waiting for: a dropped put leaves it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::append::{Appended, Stop};
use super::log::{Log, Mark, State, Wakers};
use super::waiters::Sleeper;
use crate::error::{Error, Result};
use crate::format::message::Message;
use crate::format::record::Placement;
use crate::io::Claim;
use crate::sync::MutexGuard;

/// A thread appends about this much from the line before it goes back to its own work.
const TURN_BYTES: u64 = 1 << 20;

pub type Placements = SmallVec<Placement, 1>;

/// A place in the line.
#[derive(Debug)]
pub struct Ticket(u64);

#[derive(Default)]
pub(super) struct Admission {
    tickets: u64,
    line: BTreeMap<u64, Waiting>,
    /// Those that have left the line, until their callers ask.
    outcomes: HashMap<u64, Result<Placements>>,
}

struct Waiting {
    /// `None` while the caller is still copying them. A flush has none at all.
    messages: Option<Arc<[Message<'static>]>>,
    /// How many of `messages` are placed.
    done: usize,
    placed: Placements,
    waker: Option<Waker>,
}

impl Admission {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.line.is_empty()
    }
}

impl Log {
    fn join(
        &self,
        state: &mut State,
        messages: Option<Arc<[Message<'static>]>>,
        placed: Placements,
    ) -> Ticket {
        if state.admission.is_empty() {
            state.counters.stalling.enter(self.now());
        }
        let admission = &mut state.admission;
        admission.tickets += 1;
        admission
            .line
            .insert(admission.tickets, Waiting { messages, done: 0, placed, waker: None });
        Ticket(admission.tickets)
    }

    fn leave(&self, state: &mut State, ticket: u64) -> Option<Waiting> {
        let waiting = state.admission.line.remove(&ticket)?;
        if state.admission.is_empty() {
            state.counters.stalling.leave(self.now());
        }
        Some(waiting)
    }

    /// Puts the messages that have no placement yet in the line, and encodes the others.
    pub(super) fn enqueue(
        &self,
        mut state: MutexGuard<'_, State>,
        messages: &[Message<'_>],
        placed: Placements,
        mut claim: Option<Claim>,
    ) -> Ticket {
        let ticket = self.join(&mut state, None, placed.clone());
        drop(state);
        if let Some(claim) = &mut claim {
            self.encode(claim, messages, &placed);
        }
        let rest = messages[placed.len()..].iter().map(Message::to_owned).collect();

        let mut state = self.lock();
        claim.into_iter().for_each(|claim| state.tail.publish(claim));
        if let Some(waiting) = state.admission.line.get_mut(&ticket.0) {
            waiting.messages = Some(rest);
        }
        self.settle(state);
        ticket
    }

    /// Starts making everything durable that earlier calls brought, also what waits in the line. The
    /// one placement that results is empty and marks where that ends. With `last`, later puts are
    /// refused.
    pub fn flush(&self, last: bool) -> Result<Appended> {
        let mut state = self.lock();
        if let Some(refusal) = &state.refusal {
            return Err(refusal.clone());
        }
        if last {
            state.refusal = Some(Error::Closed);
        }
        let flushed = match state.admission.is_empty() {
            true => Appended::Placed(flush_now(&mut state)),
            false => {
                Appended::Waiting(self.join(&mut state, Some(Arc::new([])), Placements::new()))
            }
        };
        self.settle(state);
        Ok(flushed)
    }

    /// The placements of a put that has left the line. If it has not, `waker` is woken later.
    pub fn poll_ticket(&self, ticket: &Ticket, waker: &Waker) -> Poll<Result<Placements>> {
        // Dropping a waker can drop a task and its puts, so the old one outlives the lock.
        let mut waker = Some(waker.clone());
        let admission = &mut self.lock().admission;
        match admission.line.get_mut(&ticket.0) {
            Some(waiting) => {
                std::mem::swap(&mut waiting.waker, &mut waker);
                Poll::Pending
            }
            None => {
                Poll::Ready(admission.outcomes.remove(&ticket.0).expect("polled to its end once"))
            }
        }
    }

    /// Forgets a put whose caller no longer waits.
    pub fn cancel(&self, ticket: &Ticket) {
        let mut state = self.lock();
        let _dropped_after_unlock = self.leave(&mut state, ticket.0);
        state.admission.outcomes.remove(&ticket.0);
        self.settle(state);
    }

    /// Whether the first in line can move, if only to be refused.
    #[inline]
    pub(super) fn can_admit(&self, state: &State) -> bool {
        let Some((_, waiting)) = state.admission.line.first_key_value() else { return false };
        // A failed log appends nothing: settling it refuses the whole line.
        waiting.messages.as_ref().filter(|_| state.failure.is_none()).is_some_and(|messages| {
            let next = messages.get(waiting.done);
            next.is_none_or(|next| !matches!(self.obstacle_to(state, next), Some(Stop::NoRoom)))
        })
    }

    /// A new put first serves those ahead of it. Were that left to reactors, a producer that is
    /// faster than they are would keep the line alive, and pay for a copy of every message.
    #[cold]
    pub(super) fn shorten_line<'a>(
        &'a self,
        state: MutexGuard<'a, State>,
    ) -> MutexGuard<'a, State> {
        if !self.can_admit(&state) {
            return state;
        }
        let mut wakers = Wakers::new();
        self.settle_into(self.admit(state, &mut wakers), &mut wakers);
        wakers.into_iter().for_each(Waker::wake);
        self.lock()
    }

    /// Appends one turn's worth from the front of the line. The caller settles the state.
    pub(super) fn admit<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        wakers: &mut Wakers,
    ) -> MutexGuard<'a, State> {
        state.note_time(self.segments.files.disk.wall_ms());
        let turn_end = state.tail.claimed() + TURN_BYTES;
        let mut to_encode = Vec::new();
        while state.tail.claimed() < turn_end && self.can_admit(&state) {
            let (&ticket, waiting) = state.admission.line.first_key_value().expect("can admit");
            let (messages, done) = (waiting.messages.clone().expect("can admit"), waiting.done);
            let mut placed = Placements::new();
            let (claim, stop) = self.reserve(&mut state, &messages[done..], &mut placed);
            if messages.is_empty() {
                placed = flush_now(&mut state);
            }
            let waiting = state.admission.line.get_mut(&ticket).expect("still first");
            waiting.done += placed.len();
            waiting.placed.extend_from_slice_copy(&placed);
            to_encode.extend(claim.map(|claim| (claim, messages, done, placed)));
            match stop {
                Some(Stop::NoRoom) => break,
                Some(Stop::Refused(error)) => {
                    self.conclude(&mut state, ticket, Some(*error), wakers)
                }
                None => self.conclude(&mut state, ticket, None, wakers),
            }
        }
        drop(state);
        for (claim, messages, done, placed) in &mut to_encode {
            self.encode(claim, &messages[*done..], placed);
        }
        let claims: Vec<Claim> = to_encode.into_iter().map(|work| work.0).collect();
        let mut state = self.lock();
        claims.into_iter().for_each(|claim| state.tail.publish(claim));
        state
    }

    /// Empties the line of a log that has failed.
    #[cold]
    pub(super) fn refuse_waiting_puts(&self, state: &mut State, wakers: &mut Wakers) {
        while let Some(failure) = &state.failure
            && let Some((&ticket, _)) = state.admission.line.first_key_value()
        {
            let error = Error::Failed(Arc::clone(failure));
            self.conclude(state, ticket, Some(error), wakers);
        }
    }

    fn conclude(&self, state: &mut State, ticket: u64, error: Option<Error>, wakers: &mut Wakers) {
        let Waiting { placed, waker, .. } = self.leave(state, ticket).expect("in the line");
        match (waker, placed.last().filter(|last| error.is_none() && last.size > 0)) {
            // There is nothing for the caller to do before its acknowledgement.
            (Some(waker), Some(last)) if last.end() > self.mark(Mark::Visible) => {
                state.waiters[Mark::Visible as usize].add(last.end(), waker, Sleeper::Task);
            }
            (waker, _) => wakers.extend(waker),
        }
        let outcome = match error {
            None => Ok(placed),
            Some(error) if placed.is_empty() => Err(error),
            Some(error) => Err(Error::OutcomeUnknown(Arc::new(error))),
        };
        state.admission.outcomes.insert(ticket, outcome);
    }
}

fn flush_now(state: &mut State) -> Placements {
    state.flush_claimed();
    Placements::from([Placement { log_offset: state.flush_to, ..Placement::default() }])
}
