//! The state that producers, committers and the background core share, and the marks they wait on.
//!
//! One mutex guards it all, and nothing slow happens under it: all but the smallest records are
//! encoded outside, and all are copied and written there. Whoever changes the state ends with
//! [`Log::settle`], which publishes the marks and wakes exactly those who can now go on.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::BytesMut;
use smallvec::SmallVec;

use super::admission::Admission;
use super::append::NextOffsets;
use super::commit::{Commit, Limits};
use super::copying::EdgeWatchers;
use super::counters::Counters;
use super::live_page::{LivePage, Marks};
use super::loops::Loops;
use super::quorum::Quorum;
use super::waiters::{Relay, Sleeper, Waiters};
use super::{Segments, floor};
use crate::error::{Error, Result};
use crate::io::{Handle, Mapping, Tail};
use crate::settings::{BrokerRole, FlushMode, Settings, SyncMethod};
use crate::sync::{AtomicU64, Mutex, MutexGuard, Ordering, Padded};

/// With nobody waiting for messages, the dispatcher sleeps until this much is visible.
const DISPATCH_BATCH_BYTES: u64 = 1 << 20;

/// A position in the log that callers wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Acknowledged and readable: durable under `SYNC_FLUSH`, in the tail file under `ASYNC_FLUSH`.
    Visible = 0,
    Durable = 1,
}

/// Wakes the threads that serve the log.
pub struct Bells {
    pub reactors: Vec<Waker>,
    pub dispatcher: Waker,
    pub keeper: Waker,
}

/// The recovered end of the log, from which a writer goes on.
pub struct LogStart {
    pub end: u64,
    /// The bytes of the last block before `end`, which the next write rewrites.
    pub partial_block: Vec<u8>,
    pub stored_ms: i64,
    pub next_offsets: NextOffsets,
    pub tail: Mapping,
    /// Whether `tail` outlives the process, so that puts need not wait for the disk.
    pub tail_is_file: bool,
    pub live_page: LivePage,
}

pub(super) type Wakers = SmallVec<Waker, 4>;

pub(super) struct State {
    pub tail: Tail,
    pub commit: Commit,
    pub next_offsets: NextOffsets,
    pub admission: Admission,
    pub stored_ms: i64,
    /// The end of the segment in which the next claim starts.
    pub segment_end: u64,
    /// The segments from the one being synced on, by their start.
    pub segments: VecDeque<(u64, Handle)>,
    /// No claim goes past this.
    pub prepared_end: u64,
    /// The tail buffer keeps everything from here on for the dispatcher.
    pub dispatched: u64,
    /// Too many entries wait for a checkpoint.
    pub throttled: bool,
    /// The shortage that keeps the next segment from being made.
    pub no_segment: Option<Error>,
    /// The shortage that keeps a checkpoint from being written.
    pub no_checkpoint: Option<Error>,
    /// Why nothing more is appended: the store is closing or has failed.
    pub refusal: Option<Error>,
    pub failure: Option<Arc<Error>>,
    /// Sync this far now, however little that is.
    pub flush_to: u64,
    /// Under `commitDelay`, when the waiting group may go.
    pub group_at: Option<Duration>,
    /// A blocking caller has the committer's role.
    pub caller_committing: bool,
    /// Waits for that caller, in order to close the store.
    pub closer: Option<Waker>,
    /// One bit for each reactor that sleeps and could take more work.
    pub reactors_free: u64,
    /// A reactor was woken and has not looked yet.
    pub reactor_called: bool,
    pub loops: Loops,
    /// Dispatch this far now: a reader waits, or a new topic must be listed.
    pub dispatch_to: u64,
    pub has_watchers: bool,
    dispatcher_called: bool,
    keeper_called: bool,
    pub marks: Marks,
    /// By mark.
    pub waiters: [Waiters; 2],
    pub edge_watchers: EdgeWatchers,
    /// For the copy of the partial block, unless a write has it.
    pub spare_block: Option<BytesMut>,
    pub counters: Counters,
}

pub struct Log {
    pub(super) state: Padded<Mutex<State>>,
    marks: Padded<[AtomicU64; 2]>,
    pub(super) segments: Arc<Segments>,
    pub(super) settings: Arc<Settings>,
    pub(super) limits: Limits,
    /// Where the tail buffer last began. It holds nothing before that.
    pub(super) tail_began_at: AtomicU64,
    /// Puts are acknowledged from the tail file.
    pub acks_early: bool,
    /// On a `SYNC_MASTER`, what else puts wait for.
    pub quorum: Option<Quorum>,
    live_page: LivePage,
    pub relay: Relay,
    pub(super) bells: Bells,
}

impl Log {
    /// A log that takes nothing until [`Self::add_segment`] gives it the segment that holds its end.
    pub fn new(
        segments: Arc<Segments>,
        settings: Arc<Settings>,
        start: LogStart,
        bells: Bells,
    ) -> Self {
        let LogStart { end, partial_block, .. } = start;
        let block_bytes = segments.io.block_bytes();
        let mut tail = Tail::new(start.tail, end);
        tail.restart(floor(end, block_bytes), &partial_block);
        let acks_early = settings.flush_mode == FlushMode::Async && start.tail_is_file;
        // Zeroing ahead buys latency with bandwidth, and an early acknowledgement has no use for it.
        let zero_ahead_bytes = if acks_early { 0 } else { settings.zero_ahead_bytes };
        let wants_ring = acks_early || settings.sq_poll || settings.registered_buffers;
        let limits = Limits {
            block_bytes,
            segment_bytes: segments.bytes,
            tail_bytes: tail.capacity(),
            write_bytes: settings.write_bytes.next_multiple_of(block_bytes),
            zero_ahead_bytes: zero_ahead_bytes.next_multiple_of(block_bytes),
            plain_bytes: if wants_ring { 0 } else { settings.plain_commit_bytes },
            writes_max: settings.writes_in_flight as usize,
            durable_writes: settings.sync_method == SyncMethod::Dsync,
            durable_lone_writes: settings.sync_method == SyncMethod::Fdatasync
                && segments.io.direct_block_bytes.is_some()
                && segments.files.disk.heeds_durable_writes(&segments.dir()),
        };
        let marks = Marks { visible: end, durable: end };
        start.live_page.publish(marks);
        let state = State {
            tail,
            commit: Commit::new(limits, end),
            next_offsets: start.next_offsets,
            admission: Admission::default(),
            stored_ms: start.stored_ms,
            segment_end: segments.end_of(end),
            segments: VecDeque::new(),
            prepared_end: segments.start_of(end),
            dispatched: end,
            throttled: false,
            no_segment: None,
            no_checkpoint: None,
            refusal: None,
            failure: None,
            flush_to: end,
            group_at: None,
            caller_committing: false,
            closer: None,
            reactors_free: 0,
            reactor_called: false,
            loops: Loops::default(),
            dispatch_to: end,
            has_watchers: false,
            dispatcher_called: false,
            keeper_called: false,
            marks,
            waiters: Default::default(),
            edge_watchers: EdgeWatchers::default(),
            spare_block: None,
            counters: Counters::default(),
        };
        Self {
            state: Padded(Mutex::new(state)),
            marks: Padded([AtomicU64::new(end), AtomicU64::new(end)]),
            tail_began_at: AtomicU64::new(floor(end, block_bytes)),
            acks_early,
            quorum: (settings.role == BrokerRole::SyncMaster).then(Quorum::default),
            segments,
            settings,
            limits,
            live_page: start.live_page,
            relay: Relay::default(),
            bells,
        }
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.0.lock()
    }

    #[inline]
    pub fn mark(&self, mark: Mark) -> u64 {
        self.marks.0[mark as usize].load(Ordering::Acquire)
    }

    #[inline]
    pub fn store_host(&self) -> SocketAddr {
        self.settings.store_host
    }

    pub fn counters(&self) -> Counters {
        self.lock().counters
    }

    pub(super) fn now(&self) -> Duration {
        self.segments.files.disk.now()
    }

    /// The tail buffer's memory, if a ring could register it.
    pub fn registrable_memory(&self) -> Option<Arc<Mapping>> {
        (!self.acks_early).then(|| self.lock().tail.memory())
    }

    /// Whether `mark` has reached `offset`. If not, `waker` is woken when it does or the log fails.
    pub fn poll_mark(
        &self,
        mark: Mark,
        offset: u64,
        waker: Option<&Waker>,
    ) -> Poll<Result<(), Arc<Error>>> {
        self.poll_mark_as(Sleeper::Task, mark, offset, waker)
    }

    /// As [`Self::poll_mark`] for a blocked thread, which must call [`Relay::pass_on`] in the end.
    pub fn poll_mark_parked(
        &self,
        mark: Mark,
        offset: u64,
        waker: Option<&Waker>,
    ) -> Poll<Result<(), Arc<Error>>> {
        self.poll_mark_as(Sleeper::Thread, mark, offset, waker)
    }

    fn poll_mark_as(
        &self,
        sleeper: Sleeper,
        mark: Mark,
        offset: u64,
        waker: Option<&Waker>,
    ) -> Poll<Result<(), Arc<Error>>> {
        let mut state = self.lock();
        if self.mark(mark) >= offset {
            return Poll::Ready(Ok(()));
        } else if let Some(failure) = &state.failure {
            return Poll::Ready(Err(Arc::clone(failure)));
        }
        if let Some(waker) = waker {
            state.waiters[mark as usize].add(offset, waker.clone(), sleeper);
        }
        Poll::Pending
    }

    /// Publishes what `state` now says, unlocks it, and wakes whoever that concerns.
    #[inline]
    pub(super) fn settle(&self, state: MutexGuard<'_, State>) {
        let mut wakers = Wakers::new();
        self.settle_into(state, &mut wakers);
        if !wakers.is_empty() {
            wakers.drain(..).for_each(Waker::wake);
        }
    }

    /// As [`Self::settle`], but leaves waking the callers in `wakers` for later.
    pub(super) fn settle_into(&self, mut state: MutexGuard<'_, State>, wakers: &mut Wakers) {
        if state.failure.is_none() {
            self.publish_marks(&mut state, wakers);
        } else {
            self.refuse_waiting_puts(&mut state, wakers);
        }
        state.release_edge_watchers(wakers);

        let reactor = self.call_committer(&mut state, wakers);
        let dispatcher = !state.dispatcher_called && self.has_dispatcher_work(&state);
        state.dispatcher_called |= dispatcher;
        let keeper = !state.keeper_called && self.needs_segment(&state);
        state.keeper_called |= keeper;
        drop(state);

        if reactor.is_some() || dispatcher || keeper {
            let dispatcher = dispatcher.then_some(&self.bells.dispatcher);
            let keeper = keeper.then_some(&self.bells.keeper);
            [reactor, dispatcher, keeper].into_iter().flatten().for_each(Waker::wake_by_ref);
        }
    }

    #[inline]
    fn publish_marks(&self, state: &mut State, wakers: &mut Wakers) {
        let durable = state.commit.durable();
        let visible = if self.acks_early { state.tail.filled() } else { durable };
        let marks = Marks { visible, durable };
        if marks == state.marks {
            return;
        }
        state.counters.commits += u64::from(durable > state.marks.durable);
        state.marks = marks;
        // Other processes first: they must see every put that has been acknowledged.
        self.live_page.publish(marks);
        for (mark, offset) in [(Mark::Visible, visible), (Mark::Durable, durable)] {
            // A thread that sees the mark must find its part of the relay.
            state.waiters[mark as usize].serve(offset, &self.relay, wakers);
            self.marks.0[mark as usize].store(offset, Ordering::Release);
        }
    }

    #[inline]
    fn has_dispatcher_work(&self, state: &State) -> bool {
        let backlog = state.marks.visible - state.dispatched;
        let wanted = state.has_watchers || state.dispatch_to > state.dispatched;
        backlog >= DISPATCH_BATCH_BYTES.min(self.limits.tail_bytes / 8)
            || backlog > 0 && (wanted || !state.admission.is_empty())
    }

    /// Whether to make the next segment now. RocketMQ allows one empty segment, so the last one must
    /// hold something first; and a store that stays small never needs a second.
    #[inline]
    fn needs_segment(&self, state: &State) -> bool {
        let segment_bytes = self.limits.segment_bytes;
        let left = state.prepared_end.saturating_sub(state.tail.claimed());
        let low = left < (segment_bytes / 8 * 7).max(2 * self.settings.record_bytes_max());
        low && state.marks.durable + segment_bytes > state.prepared_end || state.segments.is_empty()
    }

    /// The start of the segment to prepare now, if one is needed.
    pub fn wanted_segment(&self) -> Option<u64> {
        let mut state = self.lock();
        state.keeper_called = self.needs_segment(&state);
        (state.keeper_called && state.failure.is_none()).then_some(state.prepared_end)
    }

    /// Hands over the segment that [`Self::wanted_segment`] asked for, or what puts get without it.
    pub fn add_segment(&self, segment: Result<Handle>) {
        let mut state = self.lock();
        state.no_segment = segment.as_ref().err().cloned();
        if let Ok(segment) = segment {
            let start = state.prepared_end;
            state.segments.push_back((start, segment));
            state.prepared_end += self.limits.segment_bytes;
            state.keeper_called = false;
        }
        self.settle(state);
    }

    /// Reports that everything before `dispatched` has its entries, whether producers must wait for a
    /// checkpoint to free memory, and whether readers wait, so that every commit needs dispatching.
    pub fn set_dispatched(&self, dispatched: u64, throttled: bool, watched: bool) {
        let mut state = self.lock();
        (state.dispatched, state.throttled, state.has_watchers) = (dispatched, throttled, watched);
        state.dispatcher_called = false;
        self.settle(state);
    }

    pub fn is_checkpoint_blocked(&self) -> bool {
        self.lock().no_checkpoint.is_some()
    }

    /// While checkpoints meet a shortage, appends get `refusal`.
    pub fn set_checkpoint_blocked(&self, refusal: Option<Error>) {
        let mut state = self.lock();
        state.no_checkpoint = refusal;
        self.settle(state);
    }

    /// Acknowledges nothing more, and fails every put that waits.
    pub fn fail(&self, cause: Error) {
        let mut state = self.lock();
        let mut wakers = Wakers::new();
        state.fail(cause, &mut wakers);
        self.settle_into(state, &mut wakers);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Why puts are refused, if they are.
    pub fn refusal(&self) -> Option<Error> {
        let state = self.lock();
        let largest_end = state.tail.claimed() + self.settings.record_bytes_max();
        state.refusal.as_ref().or(state.shortage(largest_end)).cloned()
    }

    pub fn failure(&self) -> Option<Arc<Error>> {
        self.lock().failure.clone()
    }

    /// Closes the descriptors, once no committer is left.
    pub fn close_segments(&self) {
        self.lock().segments.clear();
    }
}

impl State {
    /// The lack of space or descriptors that keeps the log from growing to `end`.
    #[inline]
    pub(super) fn shortage(&self, end: u64) -> Option<&Error> {
        self.no_checkpoint.as_ref().or(self.no_segment.as_ref().filter(|_| end > self.prepared_end))
    }

    /// Makes all that is claimed due for a sync.
    pub(super) fn flush_claimed(&mut self) {
        self.flush_to = self.tail.claimed();
        self.commit.require_boundary(self.flush_to);
    }

    pub(super) fn fail(&mut self, cause: Error, wakers: &mut Wakers) {
        if self.failure.is_none() {
            tracing::error!("the store refuses writes until it is reopened: {cause}");
            let cause = Arc::new(cause);
            self.refusal = Some(Error::Failed(Arc::clone(&cause)));
            self.failure = Some(cause);
            wakers.extend(self.waiters.iter_mut().flat_map(Waiters::take_all));
        }
    }
}
