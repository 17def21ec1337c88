//! The committer's role: turning the plan of [`Commit`](super::commit::Commit) into operations.
//!
//! A reactor usually holds it, through its ring. A blocking caller that finds the log idle takes it
//! for its own group and uses plain system calls, which saves two thread hops. So does a caller's
//! event loop, with a ring of its own.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::commit::Work;
use super::floor;
use super::log::{Log, State, Wakers};
use super::loops::{LoopId, PATIENCE};
use crate::error::{Error, Result};
use crate::io::{Action, Channel, Op, Source, SyncScope, aligned};
use crate::settings::SyncMethod;
use crate::sync::{AtomicBool, MutexGuard, Ordering};

const BY_REACTOR: usize = 0;
const BY_CALLER: usize = 1;
const BY_LOOP: usize = 2;

impl Log {
    /// Whether a group that is smaller than a full write should go now.
    #[inline]
    fn group_is_due(&self, state: &State) -> bool {
        let submitted = state.commit.submitted();
        if state.flush_to > submitted || !state.admission.is_empty() {
            true
        } else if self.acks_early {
            let unsynced = state.tail.filled() - submitted;
            !state.commit.is_syncing() && unsynced >= self.settings.flush_pages * 4096
        } else {
            self.settings.commit_delay.is_zero()
        }
    }

    #[inline]
    fn next_work(&self, state: &State) -> Option<Work> {
        let work = state.commit.peek(state.tail.filled(), self.group_is_due(state));
        work.filter(|_| state.failure.is_none())
    }

    /// Whether a group has begun that `commitDelay` holds back, and no reactor is timing it yet.
    #[inline]
    fn has_untimed_group(&self, state: &State) -> bool {
        !self.settings.commit_delay.is_zero()
            && !self.acks_early
            && state.group_at.is_none()
            && state.tail.filled() > state.commit.submitted().max(state.flush_to)
    }

    #[inline]
    fn has_reactor_work(&self, state: &State) -> bool {
        self.can_admit(state)
            || self.has_untimed_group(state)
            || !state.caller_committing && self.next_work(state).is_some()
    }

    /// Calls on somebody for the work there is. Returns the bell of a reactor thread that must wake.
    #[inline]
    pub(super) fn call_committer(&self, state: &mut State, wakers: &mut Wakers) -> Option<&Waker> {
        match state.loops.favourite {
            Some(id) if !state.loops.is_called(id) && self.has_reactor_work(state) => {
                wakers.push(state.loops.call(id));
                state.loops.start_watch().then(|| &self.bells.reactors[0])
            }
            None if !state.reactor_called
                && state.reactors_free != 0
                && self.has_reactor_work(state) =>
            {
                state.reactor_called = true;
                Some(&self.bells.reactors[state.reactors_free.trailing_zeros() as usize])
            }
            _ => None,
        }
    }

    /// Puts `work` in flight as far as the books go, and builds its operation.
    fn begin(
        &self,
        state: &mut State,
        work: &Work,
        path: usize,
        now: Duration,
        wakers: &mut Wakers,
    ) -> Op {
        if !matches!(work, Work::Sync(_)) {
            self.restore_spare(state).unwrap_or_else(|error| state.fail(error, wakers));
        }
        let filled = state.tail.filled();
        let durable = state.commit.begin(work, filled, path == BY_CALLER);
        let (start, tag, action) = match work {
            Work::Sync(range) => {
                let full = self.settings.sync_method == SyncMethod::Fsync;
                let scope = if full { SyncScope::All } else { SyncScope::Data };
                (range.start, range.end, Action::Sync(scope))
            }
            Work::Blocks(range) => {
                let source = Source { blocks: state.tail.pin(range.clone()), last: None, zeros: 0 };
                (range.start, range.end, Action::Write { source, durable })
            }
            Work::Padded { data, end } => {
                let source = self.padded(state, data, *end);
                (data.start, data.end, Action::Write { source, durable })
            }
        };
        let counters = &mut state.counters;
        if let Action::Write { source, .. } = &action {
            counters.writes[path] += 1;
            counters.device_bytes += source.len() as u64;
            counters.writing.enter(now);
        } else {
            counters.syncs[path] += 1;
            counters.syncing.enter(now);
        }
        let segment = state.segments.iter().rfind(|segment| segment.0 <= start);
        let (segment_start, segment) = segment.expect("claims stay within prepared segments");
        Op::new(
            Arc::clone(&segment.file),
            start - segment_start,
            self.limits.block_bytes,
            action,
            tag,
        )
    }

    /// Before the first write to a segment, makes it again if it has lost its name. A RocketMQ broker
    /// that is started beside us deletes empty segments before it notices the lock.
    fn restore_spare(&self, state: &mut State) -> Result<()> {
        let start = state.commit.submitted();
        if let Some((_, spare)) = state.segments.iter_mut().find(|segment| segment.0 == start)
            && self.segments.files.stat(&spare.path)?.is_none()
        {
            self.segments.prepare(start)?;
            *spare = self.segments.open_for_commits(start)?;
        }
        Ok(())
    }

    /// The partial block goes out from a copy, because producers go on filling it and a buffer must
    /// not change under the device. Only one such write is in flight, so one buffer serves all.
    fn padded(&self, state: &mut State, data: &Range<u64>, end: u64) -> Source {
        let block_bytes = self.limits.block_bytes;
        let whole_end = floor(data.end, block_bytes);
        let fresh = || aligned(block_bytes as usize, block_bytes as usize);
        let mut last = state.spare_block.take().unwrap_or_else(fresh);
        let partial = state.tail.pin(whole_end..data.end);
        last.clear();
        last.extend_from_slice(partial.contiguous());
        last.resize(last.len().next_multiple_of(block_bytes as usize), 0);
        state.tail.unpin(partial);
        let zeros = (end - whole_end) as usize - last.len();
        Source { blocks: state.tail.pin(data.start..whole_end), last: Some(last), zeros }
    }

    fn complete(
        &self,
        state: &mut State,
        op: Op,
        outcome: io::Result<()>,
        now: Duration,
        wakers: &mut Wakers,
    ) {
        let is_sync = matches!(op.action, Action::Sync(_));
        if let Action::Write { source: Source { blocks, last, .. }, .. } = op.action {
            state.tail.unpin(blocks);
            state.spare_block = last.or(state.spare_block.take());
        }
        state.commit.is_followed = state.tail.claimed() > op.tag;
        let counters = &mut state.counters;
        if is_sync { &mut counters.syncing } else { &mut counters.writing }.leave(now);
        match outcome {
            Ok(()) if is_sync => state.commit.synced_to(op.tag),
            Ok(()) => state.commit.wrote(op.tag),
            Err(cause) => {
                let action = if is_sync { "sync" } else { "write" };
                state.fail(Error::io(action, &self.segments.path(op.tag - 1), cause), wakers);
            }
        }
        while state.segments.get(1).is_some_and(|next| next.0 <= state.commit.durable()) {
            state.segments.pop_front();
        }
    }

    /// Ready once no blocking caller is inside a write or a sync. Even on a failed log, such a write
    /// must land before the lock is freed, or it could land on the next writer's records.
    pub fn poll_callers_done(&self, waker: &Waker) -> Poll<()> {
        let mut state = self.lock();
        if !state.caller_committing {
            return Poll::Ready(());
        }
        state.closer = Some(waker.clone());
        Poll::Pending
    }

    /// Commits up to `end` on this thread if nothing is in flight, and settles the state either way.
    pub(super) fn commit_if_idle<'a>(&'a self, mut state: MutexGuard<'a, State>, end: u64) {
        let allowed = self.settings.caller_commits;
        if !allowed || state.caller_committing || state.reactor_called || !state.commit.is_idle() {
            return self.settle(state);
        }
        let mut wakers = Wakers::new();
        let mut now = self.now();
        state.caller_committing = true;
        // Several full writes are better in flight together, which takes a ring.
        while state.commit.durable() < end
            && end.saturating_sub(state.commit.submitted()) <= self.limits.write_bytes
            && let Some(work) = self.next_work(&state)
        {
            let mut op = self.begin(&mut state, &work, BY_CALLER, now, &mut wakers);
            drop(state);
            let outcome = op.run();
            now = self.now();
            state = self.lock();
            self.complete(&mut state, op, outcome, now, &mut wakers);
        }
        state.caller_committing = false;
        wakers.extend(state.closer.take());
        self.settle_into(state, &mut wakers);
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// One reactor's part in committing.
pub struct Committer {
    log: Arc<Log>,
    channel: Channel,
    index: usize,
    /// The most operations that this reactor has in flight.
    share: usize,
    /// Its latest operation is part of so small a commit that it goes alone.
    is_light: bool,
    /// Under `ASYNC_FLUSH`, when the first reactor next syncs whatever there is.
    tick_at: Option<Duration>,
    /// When the first reactor next looks for event loops that have stopped turning.
    watch_at: Option<Duration>,
    finished: Vec<(Op, io::Result<()>)>,
    wakers: Wakers,
}

impl Committer {
    /// How many operations each of `reactors` takes. Plain system calls come one at a time.
    pub fn share(log: &Log, reactors: usize) -> usize {
        if log.segments.io.uses_uring() {
            (log.limits.writes_max + 1).div_ceil(reactors)
        } else {
            1
        }
    }

    pub fn new(log: Arc<Log>, channel: Channel, index: usize, reactors: usize) -> Self {
        let tick_at = (log.acks_early && index == 0).then(|| next_tick(&log, log.now()));
        let share = Self::share(&log, reactors);
        let (finished, wakers) = (Vec::new(), Wakers::new());
        let (is_light, watch_at) = (false, None);
        Self { log, channel, index, share, is_light, tick_at, watch_at, finished, wakers }
    }

    pub fn is_idle(&self) -> bool {
        self.channel.in_flight() == 0 && self.finished.is_empty()
    }

    /// Readable when the ring has completions.
    pub fn readiness(&self) -> Option<BorrowedFd<'_>> {
        self.channel.readiness()
    }

    /// Books what has completed, starts what can go, and waits for the device, the bell or a timer.
    /// With `stop` set and nothing in flight it does not wait.
    pub fn turn(&mut self, stop: &AtomicBool) -> Result<()> {
        let log = &*Arc::clone(&self.log);
        let now = log.now();
        if self.watch_at.take_if(|at| *at <= now).is_some() {
            log.relieve_overdue_loops();
        }
        let mut state = self.book(log, now);
        let deadline = run_timers(log, &mut state, &mut self.tick_at, now);
        if state.loops.favourite.is_none() {
            state = self.start_work(log, state, BY_REACTOR, now);
        }
        if self.index == 0 && state.loops.watched {
            self.watch_at.get_or_insert(now + PATIENCE);
        }
        let free = self.has_room();
        state.reactors_free =
            state.reactors_free & !(1 << self.index) | u64::from(free) << self.index;
        state.reactor_called = false;
        log.settle_into(state, &mut self.wakers);

        // Waking callers takes a while, so the device gets its next work first.
        if !self.wakers.is_empty() {
            self.channel.start();
            self.wakers.drain(..).for_each(Waker::wake);
        }
        if self.is_idle() && stop.load(Ordering::Acquire) {
            return Ok(());
        }
        // Loops do not commit where there are other timers.
        let timeout = deadline.or(self.watch_at).map(|deadline| deadline.saturating_sub(now));
        self.reap(Wait::AtMost(timeout))
    }

    /// As [`Self::turn`], without waiting. Returns those to wake.
    pub(super) fn turn_for_loop(&mut self, id: LoopId) -> Wakers {
        let log = &*Arc::clone(&self.log);
        let reaped = self.reap(Wait::No);
        let now = log.now();
        let mut state = self.book(log, now);
        reaped.unwrap_or_else(|error| state.fail(error, &mut self.wakers));
        state = self.start_work(log, state, BY_LOOP, now);
        state.reactor_called = false;
        state.loops.turned(id, !self.is_idle());
        if !self.is_idle() && state.loops.start_watch() {
            self.wakers.push(log.bells.reactors[0].clone());
        }
        log.settle_into(state, &mut self.wakers);
        self.channel.start();
        std::mem::take(&mut self.wakers)
    }

    /// Waits for all that is in flight, books it, and starts nothing.
    pub(super) fn drain<'a>(&mut self, log: &'a Log, wakers: &mut Wakers) -> MutexGuard<'a, State> {
        let mut reaped = Ok(());
        while reaped.is_ok() && self.channel.in_flight() > 0 {
            reaped = self.reap(Wait::AtMost(None));
        }
        let mut state = self.book(log, log.now());
        reaped.unwrap_or_else(|error| state.fail(error, wakers));
        wakers.append(&mut self.wakers);
        state
    }

    fn reap(&mut self, wait: Wait) -> Result<()> {
        let finished = |op, outcome| self.finished.push((op, outcome));
        let reaped = match wait {
            Wait::No => self.channel.collect(finished),
            Wait::AtMost(timeout) => self.channel.reap(timeout, finished),
        };
        reaped.map_err(|cause| Error::io("wait for", &self.log.segments.dir(), cause))
    }

    fn book<'a>(&mut self, log: &'a Log, now: Duration) -> MutexGuard<'a, State> {
        let mut state = log.lock();
        for (op, outcome) in self.finished.drain(..) {
            log.complete(&mut state, op, outcome, now, &mut self.wakers);
        }
        state
    }

    fn start_work<'a>(
        &mut self,
        log: &'a Log,
        mut state: MutexGuard<'a, State>,
        path: usize,
        now: Duration,
    ) -> MutexGuard<'a, State> {
        if log.can_admit(&state) {
            state = log.admit(state, &mut self.wakers);
        }
        while self.has_room()
            && !state.caller_committing
            && let Some(work) = log.next_work(&state)
        {
            let mut op = log.begin(&mut state, &work, path, now, &mut self.wakers);
            self.is_light = path == BY_REACTOR
                && self.channel.in_flight() == 0
                && state.commit.is_light(state.tail.claimed());
            op.is_alone = self.is_light;
            self.channel.submit(op);
        }
        state
    }

    fn has_room(&self) -> bool {
        self.channel.in_flight() < if self.is_light { 1 } else { self.share }
    }
}

enum Wait {
    No,
    AtMost(Option<Duration>),
}

fn next_tick(log: &Log, now: Duration) -> Duration {
    now + log.settings.flush_interval / 2
}

/// Makes a group due whose time has come, and returns when to look again.
fn run_timers(
    log: &Log,
    state: &mut State,
    tick_at: &mut Option<Duration>,
    now: Duration,
) -> Option<Duration> {
    if let Some(tick_at) = tick_at {
        if *tick_at <= now {
            state.flush_claimed();
            *tick_at = next_tick(log, now);
        }
        return Some(*tick_at);
    }
    if state.group_at.is_some_and(|at| at <= now) {
        state.flush_claimed();
        state.group_at = None;
    }
    if log.has_untimed_group(state) {
        state.group_at = Some(now + log.settings.commit_delay);
    }
    state.group_at
}
