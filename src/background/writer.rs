//! A store that is open for writing, and the steps of its background core.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::gate::Gate;
use super::shortage::Shortage;
use super::{Checkpointer, Derived, Keeper, Shelf, heal};
use crate::commit_log::{Log, Mark, Rules, Scan};
use crate::error::{Error, Result};
use crate::format::names;
use crate::io::{WriterLock, prefetch_run};
use crate::settings::BrokerRole;
use crate::sync::{AtomicU64, Mutex, MutexGuard, Ordering};

/// Dispatch lets go of its lock and frees tail buffer after this much.
const DISPATCH_SLICE_BYTES: u64 = 1 << 20;
/// A checkpoint starts at half of the lag that holds the log back, or already this far behind if it
/// has rested several times as long as the last one took.
const RESTED_LAG_BYTES: u64 = 256 << 20;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// How often the background looks for work that nothing announces.
pub(super) const TICK: Duration = Duration::from_millis(250);

/// Wakes the background's threads.
pub struct Alarms {
    pub checkpointer: Waker,
    pub keeper: Waker,
}

pub struct Writer {
    pub shelf: Arc<Shelf>,
    pub log: Arc<Log>,
    /// Taken before the shelf's locks.
    pub checkpointer: Mutex<Checkpointer>,
    /// Taken before the checkpointer.
    pub keeper: Mutex<Keeper>,
    pub lock: Mutex<Option<Box<dyn WriterLock>>>,
    /// Taken after the checkpointer by a slave that cuts its log, and before the shelf's locks.
    pub gate: Gate,
    pub(super) alarms: Alarms,
    pub dispatch_nanos: AtomicU64,
    pub checkpoint_nanos: AtomicU64,
    /// When the checkpointer counts as rested.
    rested_at_nanos: AtomicU64,
}

impl Writer {
    pub fn new(
        shelf: Arc<Shelf>,
        log: Arc<Log>,
        checkpointer: Checkpointer,
        keeper: Keeper,
        lock: Box<dyn WriterLock>,
        alarms: Alarms,
    ) -> Self {
        Self {
            gate: Gate::new(shelf.settings.role == BrokerRole::Slave),
            shelf,
            log,
            checkpointer: Mutex::new(checkpointer),
            keeper: Mutex::new(keeper),
            lock: Mutex::new(Some(lock)),
            alarms,
            dispatch_nanos: AtomicU64::new(0),
            checkpoint_nanos: AtomicU64::new(0),
            rested_at_nanos: AtomicU64::new(0),
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.shelf.files.disk.now()
    }

    fn count_time(&self, nanos: &AtomicU64, since: Duration) -> Duration {
        let took = self.now() - since;
        nanos.fetch_add(took.as_nanos() as u64, Ordering::Relaxed);
        took
    }

    /// The most segments from the checkpoint's on. RocketMQ 5.5.1 replays no more than ten.
    pub(super) fn segments_ahead_max(&self) -> u64 {
        ((4 << 30) / self.shelf.segments.bytes).clamp(2, 8)
    }

    /// Dispatches everything that is visible now. The dispatcher does so ahead of time; a reader that
    /// would have to wait for it does the rest itself.
    pub fn catch_up(&self) -> Result<()> {
        let target = self.log.mark(Mark::Visible);
        loop {
            let derived = self.shelf.derived.lock();
            // A slave's log can have shrunk meanwhile.
            let is_behind = |mark| derived.dispatched() < mark;
            if !is_behind(target) || self.gate.is_shut() || !is_behind(self.log.mark(Mark::Visible))
            {
                return Ok(());
            }
            self.dispatch_slice(derived).inspect_err(|error| self.log.fail(error.clone()))?;
        }
    }

    fn dispatch_slice(&self, mut derived: MutexGuard<'_, Derived>) -> Result<()> {
        let (shelf, started, start) = (&*self.shelf, self.now(), derived.dispatched());
        let view = self.log.view(start);
        let end = view.pinned().range().end.min(start + DISPATCH_SLICE_BYTES);
        let mut scan = Scan::new(&shelf.segments, view, start..end, Rules::Trusted);
        scan.each_record(|record| {
            // Another core wrote these lines, and parsing alone would fetch them one at a time.
            let properties = record.properties();
            if properties.len() > 128 {
                prefetch_run(properties.as_ptr(), 0..properties.len());
            }
            let dispatched = derived.dispatch(&record, &shelf.settings.delay_levels);
            dispatched.map_err(|gap| shelf.gap_error(&record, gap))
        })?;
        derived.reach(scan.position(), self.log.mark(Mark::Durable));
        drop(scan);
        self.report(&derived);
        let (pressing, has_topics) =
            (self.is_pressing(&derived), !derived.queues.unlisted.is_empty());
        let woken = std::mem::take(&mut derived.woken);
        drop(derived);

        woken.into_iter().for_each(Waker::wake);
        if pressing {
            self.alarms.checkpointer.wake_by_ref();
        }
        if has_topics {
            self.alarms.keeper.wake_by_ref();
        }
        self.count_time(&self.dispatch_nanos, started);
        Ok(())
    }

    /// Tells the log what the dispatcher no longer needs, and whether memory is short.
    pub fn report(&self, derived: &Derived) {
        if self.gate.is_shut() {
            return;
        }
        let throttled = derived.unfiled_bytes() >= self.shelf.settings.entry_bytes_max();
        self.log.set_dispatched(derived.dispatched(), throttled, !derived.watchers.is_empty());
    }

    /// Whether to write a checkpoint without waiting for its time.
    pub(super) fn is_pressing(&self, derived: &Derived) -> bool {
        let lag = derived.dispatched().saturating_sub(derived.queues_until);
        let lag_max = self.segments_ahead_max() / 2 * self.shelf.segments.bytes;
        let is_rested =
            || self.now().as_nanos() as u64 >= self.rested_at_nanos.load(Ordering::Relaxed);
        lag >= lag_max
            || lag >= RESTED_LAG_BYTES && is_rested()
            || derived.unfiled_bytes() >= self.shelf.settings.entry_bytes_max() / 2
    }

    /// The dispatcher's step.
    pub fn dispatch_step(&self) {
        if self.catch_up().is_ok() {
            self.report(&self.shelf.derived.lock());
        }
    }

    /// The checkpointer's step. Returns how long it may sleep.
    pub fn checkpoint_step(&self) -> Duration {
        let mut checkpointer = self.checkpointer.lock();
        if self.log.failure().is_some() || self.catch_up().is_err() {
            return TICK;
        }
        let derived = self.shelf.derived.lock();
        let (before, behind) = (derived.queues_until, derived.dispatched() > derived.queues_until);
        let pressing = self.is_pressing(&derived);
        drop(derived);

        let retry = self.log.is_checkpoint_blocked();
        let mut step = || {
            if retry || pressing || behind && self.now() >= checkpointer.due_at {
                self.checkpoint(&mut checkpointer)?;
            }
            checkpointer.heal_if_needed(&self.shelf)
        };
        // Entries can wait in memory for a descriptor, until they press.
        let blocked = self.judge(step()).filter(|&short| pressing || short == Shortage::Space);
        self.log.set_checkpoint_blocked(blocked.map(Shortage::refusal));
        // Retention is what can make room on a full disk, so it runs in any case.
        let retained = self.apply_retention(&mut checkpointer);
        let pause = *retained.as_ref().unwrap_or(&TICK);
        self.judge(retained.map(drop));

        let derived = self.shelf.derived.lock();
        match self.is_pressing(&derived) && blocked.is_none() {
            true if derived.queues_until > before => Duration::ZERO,
            // Under `ASYNC_FLUSH` the log may have to become durable first.
            true => Duration::from_millis(1),
            false => pause,
        }
    }

    pub fn checkpoint(&self, checkpointer: &mut Checkpointer) -> Result<bool> {
        // After one that failed partway, another could undo index entries that the table counts.
        self.check_sound()?;
        let started = self.now();
        let written = checkpointer.run(&self.shelf, self.log.mark(Mark::Durable));
        // With many queues a checkpoint is slow. Unhurried ones take a small share of the time.
        let took = self.count_time(&self.checkpoint_nanos, started);
        self.rested_at_nanos.store((self.now() + 5 * took).as_nanos() as u64, Ordering::Relaxed);
        checkpointer.due_at =
            self.now() + (20 * took).clamp(CHECKPOINT_INTERVAL, 30 * CHECKPOINT_INTERVAL);
        self.report(&self.shelf.derived.lock());
        self.alarms.keeper.wake_by_ref();
        written
    }

    /// Fails if the store has.
    fn check_sound(&self) -> Result<()> {
        self.log.failure().map_or(Ok(()), |failure| Err(Error::Failed(failure)))
    }

    /// Judges a background job. A shortage is waited out; any other failure fails the store.
    pub(super) fn judge(&self, outcome: Result<()>) -> Option<Shortage> {
        let error = outcome.err()?;
        let shortage = Shortage::behind(&error);
        match shortage {
            None => self.log.fail(error),
            Some(Shortage::Descriptors) => tracing::warn!("{error}; it will be tried again"),
            Some(Shortage::Space) => {}
        }
        shortage
    }

    /// Judges a job done for a caller, who also hears of a shortage. A failed sync may have dropped
    /// pages that still read back, so it fails the store whoever asked for it.
    fn judged(&self, outcome: Result<()>) -> Result<()> {
        if let Err(error @ Error::Io { .. }) = &outcome {
            self.judge(Err(error.clone()));
        }
        outcome
    }

    /// The checkpointer, for a caller outside the background, if the store may still change files.
    pub fn maintain(&self) -> Result<MutexGuard<'_, Checkpointer>> {
        let checkpointer = self.checkpointer.lock();
        if checkpointer.retired {
            return Err(Error::Closed);
        }
        self.check_sound().map(|()| checkpointer)
    }

    /// Writes a checkpoint of all that is durable, unless a shortage prevents it.
    pub fn checkpoint_now(&self) -> Result<()> {
        let mut checkpointer = self.maintain()?;
        self.catch_up()?;
        self.judge(self.checkpoint(&mut checkpointer).map(drop));
        self.check_sound()
    }

    pub fn save_offsets(&self) -> Result<()> {
        // Holding the lock keeps a close from freeing the directory under the save.
        let lock = self.lock.lock();
        if lock.is_some() { self.judged(self.shelf.save_config()) } else { Err(Error::Closed) }
    }

    /// Rewrites the queue files from the log, unless `is_needed` has changed its mind by the time
    /// that no other rewrite runs.
    pub fn heal(&self, is_needed: impl FnOnce() -> bool) -> Result<()> {
        let _checkpointer = self.maintain()?;
        if is_needed() { self.judged(heal::rewrite_queues(&self.shelf)) } else { Ok(()) }
    }

    /// Leaves the directory as a clean stop does, and frees the lock. The log is flushed, and no
    /// reactor or background thread runs.
    pub fn finish(&self) -> Result<()> {
        let finished = self.check_sound().and_then(|()| self.tidy());
        let saved = self.shelf.save_config();
        self.checkpointer.lock().retire();
        self.log.close_segments();
        self.shelf.close();
        self.lock.lock().take();
        finished.and(saved)
    }

    fn tidy(&self) -> Result<()> {
        let (files, segments) = (&self.shelf.files, &self.shelf.segments);
        let end = self.log.mark(Mark::Durable);
        let mut keeper = self.keeper.lock();
        if keeper.debt.is_some() {
            return Ok(());
        }
        // These go first, since the checkpoint may need their space.
        self.log.close_segments();
        files.remove_file(&segments.tail_path())?;
        segments.remove(segments.end_of(end))?;

        self.catch_up()?;
        let mut checkpointer = self.checkpointer.lock();
        let behind =
            self.shelf.derived.lock().queues_until < end || self.log.is_checkpoint_blocked();
        let mut complete = || {
            if behind {
                self.checkpoint(&mut checkpointer)?;
            }
            checkpointer.heal_if_needed(&self.shelf)?;
            self.finish_retention(&mut checkpointer)?;
            self.shelf.list_new_topics()
        };
        match complete() {
            Err(error) if Shortage::behind(&error).is_some() => {
                tracing::warn!(
                    "{error}; no message is lost, and the next open finishes the queues"
                );
                keeper.save_mark(end, false)
            }
            completed => {
                completed?;
                keeper.save_mark(end, true)?;
                files.remove_file(&files.path(names::ABORT))?;
                files.sync_dir(&files.root)
            }
        }
    }
}
