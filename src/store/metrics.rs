//! A snapshot of a store's positions and work.

use std::time::Duration;

use super::Store;
use super::engine::Role;
use crate::commit_log::Mark;
use crate::error::Error;
use crate::position::LogOffset;
use crate::sync::{AtomicU64, Ordering};

/// Positions now, and counts and times since the store was opened.
///
/// A stage's time is how long it had work in hand, the present stretch included, so the stage that
/// stalls is the one whose time grows as fast as the clock. A read-only store reports only positions
/// as of its last read, and reads.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Metrics {
    /// Where the retained log starts.
    pub log_start: LogOffset,
    /// How far puts are acknowledged and readable.
    pub visible: LogOffset,
    /// How far the log survives a power cut.
    pub durable: LogOffset,
    /// How far queue entries and keys are built.
    pub dispatched: LogOffset,
    /// How far they are durable. Recovery replays the log from here.
    pub checkpointed: LogOffset,
    /// Messages appended.
    pub messages: u64,
    /// How often the durable mark moved.
    pub commits: u64,
    /// Log writes by the store's reactor threads.
    pub reactor_writes: u64,
    /// Log syncs by those threads. A write that is [durable by itself](crate::SyncMethod) has none.
    pub reactor_syncs: u64,
    /// Log writes by blocking callers that found the log idle.
    pub caller_writes: u64,
    /// Log syncs by such callers.
    pub caller_syncs: u64,
    /// Log writes by event loops that have a [`Reactor`](crate::Reactor).
    pub loop_writes: u64,
    /// Log syncs by such loops.
    pub loop_syncs: u64,
    /// Bytes written to segments, with padding, rewritten blocks and zeroing ahead.
    pub log_bytes_written: u64,
    /// Time that puts were waiting for room.
    pub stall_time: Duration,
    /// Time with a log write in flight.
    pub write_time: Duration,
    /// Time with a log sync in flight.
    pub sync_time: Duration,
    /// Time spent building queue entries and keys.
    pub dispatch_time: Duration,
    /// Time spent in finished checkpoints.
    pub checkpoint_time: Duration,
    /// Records that reads took from memory.
    pub reads_from_tail: u64,
    /// Records that reads took from segments.
    pub reads_from_backlog: u64,
    /// Why puts are refused, if they are. On a full disk, small ones may still fit the last segment.
    pub refusal: Option<Error>,
}

impl Metrics {
    /// How many visible bytes of log are not dispatched yet.
    pub fn dispatch_lag_bytes(&self) -> u64 {
        self.visible.0.saturating_sub(self.dispatched.0)
    }

    /// The mean size of a commit's group.
    pub fn messages_per_commit(&self) -> f64 {
        self.messages as f64 / self.commits.max(1) as f64
    }
}

impl Store {
    /// Takes a snapshot. It is cheap, and does no I/O.
    pub fn metrics(&self) -> Metrics {
        let engine = self.engine();
        let (shelf, count) = (&engine.shelf, |counter: &AtomicU64| counter.load(Ordering::Relaxed));
        let derived = shelf.derived.lock();
        let (dispatched, checkpointed) = (derived.dispatched().into(), derived.queues_until.into());
        drop(derived);
        let common = Metrics {
            log_start: shelf.segments.start().into(),
            visible: dispatched,
            durable: dispatched,
            dispatched,
            checkpointed,
            reads_from_tail: count(&shelf.backlog.records_from_memory),
            reads_from_backlog: count(&shelf.backlog.records_from_segments),
            refusal: Some(Error::ReadOnly),
            ..Metrics::default()
        };
        let Role::Writer(writer) = &engine.role else { return common };
        let (counters, now) = (writer.log.counters(), shelf.files.disk.now());
        let [reactor_writes, caller_writes, loop_writes] = counters.writes;
        let [reactor_syncs, caller_syncs, loop_syncs] = counters.syncs;
        Metrics {
            durable: writer.log.mark(Mark::Durable).into(),
            visible: writer.log.mark(Mark::Visible).into(),
            messages: counters.messages,
            commits: counters.commits,
            reactor_writes,
            reactor_syncs,
            caller_writes,
            caller_syncs,
            loop_writes,
            loop_syncs,
            log_bytes_written: counters.device_bytes,
            stall_time: counters.stalling.total(now),
            write_time: counters.writing.total(now),
            sync_time: counters.syncing.total(now),
            dispatch_time: Duration::from_nanos(count(&writer.dispatch_nanos)),
            checkpoint_time: Duration::from_nanos(count(&writer.checkpoint_nanos)),
            refusal: writer.log.refusal(),
            ..common
        }
    }
}
