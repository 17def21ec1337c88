//! The log as bytes, for replication: taking them out on a master and putting them in on a slave.

use std::ops::Range;
use std::task::Waker;

use super::append::{Caller, Stop};
use super::commit::Commit;
use super::log::{Log, State, Wakers};
use super::{Marks, Overlay, Stream, floor};
use crate::error::{Error, Result};
use crate::format::record::Flaw;
use crate::sync::Ordering;

/// An end of the log. Each is a record boundary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// What is encoded, whether or not the device has it.
    Filled,
    Visible,
    Durable,
}

/// Replication's threads that wait for an edge to pass an offset.
#[derive(Default)]
pub(super) struct EdgeWatchers(Vec<(Edge, u64, Waker)>);

impl State {
    fn edge(&self, edge: Edge) -> u64 {
        match edge {
            Edge::Filled => self.tail.filled(),
            Edge::Visible => self.marks.visible,
            Edge::Durable => self.marks.durable,
        }
    }

    #[inline]
    pub(super) fn release_edge_watchers(&mut self, wakers: &mut Wakers) {
        if !self.edge_watchers.0.is_empty() {
            let mut watchers = std::mem::take(&mut self.edge_watchers.0);
            let passed = watchers.extract_if(.., |watcher| self.edge(watcher.0) > watcher.1);
            wakers.extend(passed.map(|watcher| watcher.2));
            self.edge_watchers.0 = watchers;
        }
    }
}

impl Log {
    /// Where `edge` is, unless the log has failed.
    pub fn edge(&self, edge: Edge) -> Result<u64> {
        let state = self.lock();
        state.failure.clone().map_or(Ok(state.edge(edge)), |cause| Err(Error::Failed(cause)))
    }

    /// Whether `edge` is beyond `offset`. If not, `waker` is woken when it is, and for no earlier wish.
    pub fn watch_edge(&self, edge: Edge, offset: u64, waker: &Waker) -> bool {
        let mut state = self.lock();
        state.edge_watchers.0.retain(|watcher| !watcher.2.will_wake(waker));
        let is_beyond = state.edge(edge) > offset;
        if !is_beyond {
            state.edge_watchers.0.push((edge, offset, waker.clone()));
        }
        is_beyond
    }

    pub fn unwatch_edge(&self, waker: &Waker) {
        self.lock().edge_watchers.0.retain(|watcher| !watcher.2.will_wake(waker));
    }

    /// Makes all that the log holds due for a sync and for dispatch.
    pub fn hurry(&self) {
        let mut state = self.lock();
        state.flush_claimed();
        state.dispatch_to = state.flush_to;
        self.settle(state);
    }

    /// The most bytes that [`Self::append_copy`] is sure to find room for.
    pub fn copy_bytes_max(&self) -> u64 {
        self.limits.tail_bytes / 2 - self.limits.block_bytes
    }

    /// Appends checked `records` of one segment as they are, and says whether there was room.
    /// Nothing writes them before [`Self::commit_copies`]. Only one thread may append this way.
    pub fn append_copy(&self, bytes: &[u8], records: u64) -> Result<bool> {
        let mut state = self.lock();
        if let Some(refusal) = &state.refusal {
            return Err(refusal.clone());
        }
        let end = state.tail.claimed() + bytes.len() as u64;
        match self.obstacle(&state, end, self.tail_limit(&state)) {
            Some(Stop::Refused(error)) => return Err(*error),
            Some(Stop::NoRoom) => return Ok(false),
            None => {}
        }
        state.commit.note_boundary(end);
        state.counters.messages += records;
        let mut claim = state.tail.claim(end);
        drop(state);
        claim.write(claim.start(), bytes.len(), |to| to.copy_from_slice(bytes));
        self.lock().tail.publish(claim);
        Ok(true)
    }

    pub fn commit_copies(&self, caller: Caller) {
        let state = self.lock();
        let end = state.tail.filled();
        self.hand_on(state, end, caller);
    }

    /// Makes a log that is durable, and that nobody reads or appends to, go on from `end`.
    /// `partial_block` is as in [`LogStart`](super::LogStart).
    pub fn restart(&self, end: u64, partial_block: &[u8]) {
        let mut state = self.lock();
        assert!(state.commit.is_idle() && state.marks.durable == state.tail.claimed());
        let start = end - partial_block.len() as u64;
        state.tail.restart(start, partial_block);
        self.tail_began_at.store(start, Ordering::Relaxed);
        state.commit = Commit::new(self.limits, end);
        state.segments.clear();
        state.prepared_end = self.segments.start_of(end);
        state.segment_end = self.segments.end_of(end);
        (state.dispatched, state.dispatch_to, state.flush_to) = (end, end, end);
        // Settling publishes marks that differ from these.
        state.marks = Marks { visible: u64::MAX, durable: u64::MAX };
        self.settle(state);
    }
}

/// Reads the log's bytes in rising order, unchecked: from the tail buffer if it can, else from the
/// segments with reads in flight ahead.
pub struct Tap<'a> {
    log: &'a Log,
    /// A stream, and how far the segments were settled when it began to read ahead.
    stream: Option<(Stream<'a>, u64)>,
    copied: Vec<u8>,
}

impl<'a> Tap<'a> {
    pub fn new(log: &'a Log) -> Self {
        Self { log, stream: None, copied: Vec::new() }
    }

    /// Calls `visit` with consecutive parts of `range`, which is filled, until it returns an error.
    pub fn visit<E: From<Error>>(
        &mut self,
        mut range: Range<u64>,
        mut visit: impl FnMut(u64, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (log, segments) = (self.log, &*self.log.segments);
        while !range.is_empty() {
            let mut state = log.lock();
            if range.start >= state.tail.oldest() {
                let pinned = state.tail.pin(range.clone());
                drop(state);
                self.stream = None;
                self.copied.clear();
                let parts = pinned.parts(range.start, (range.end - range.start) as usize);
                parts.into_iter().for_each(|part| self.copied.extend_from_slice(part));
                let mut state = log.lock();
                state.tail.unpin(pinned);
                log.settle(state);
                return visit(range.start, &self.copied);
            }
            let settled = floor(state.commit.durable(), log.limits.block_bytes);
            drop(state);
            self.stream.take_if(|stream| stream.1 <= range.start);
            let fresh = || (Stream::new(segments, Overlay::default(), settled), settled);
            let (stream, horizon) = self.stream.get_or_insert_with(fresh);
            let (end, mut visited) = (range.end.min(*horizon), Ok(()));
            stream.visit(range.start..end, |at, bytes| {
                // Retention may have erased the segment under the read.
                if visited.is_ok() && at == range.start && at >= segments.start() {
                    visited = visit(at, bytes);
                    range.start += bytes.len() as u64;
                }
                Ok(())
            })?;
            visited?;
            if range.start < end {
                return Err(segments.damaged(range.start, Flaw::Missing).into());
            }
        }
        Ok(())
    }

    pub fn read(&mut self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.visit(range, |_, part| {
            bytes.extend_from_slice(part);
            Ok::<_, Error>(())
        })?;
        Ok(bytes)
    }
}

#[cfg(all(test, not(ringstore_loom)))]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::task::Wake;

    use super::*;
    use crate::{Message, Settings, Store};

    struct Flag(AtomicBool);

    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Release);
        }
    }

    /// Replication also looks by the clock, so nothing else would notice a lost wake-up.
    #[test]
    fn a_put_wakes_those_who_watch_each_edge() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(&dir, Settings::new().segment_bytes(1 << 16)).unwrap();
        let log = &store.engine().writer().unwrap().log;
        let flags = [Edge::Filled, Edge::Visible, Edge::Durable].map(|edge| {
            let flag = Arc::new(Flag(false.into()));
            assert!(!log.watch_edge(edge, 0, &Arc::clone(&flag).into()));
            flag
        });
        store.put(&Message::new("t", 0, "x")).unwrap();
        store.close().unwrap();
        assert!(flags.iter().all(|flag| flag.0.load(Ordering::Acquire)));
    }
}
