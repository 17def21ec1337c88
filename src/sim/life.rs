//! One writer from its open to its end, with its threads' jobs taken in turn on this thread.
//!
//! A job runs only when its waker has fired or its timeout has passed, and a put is polled only when
//! its waker has fired, so a lost wake-up shows as a hang.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use super::calls::Call;
use super::disk::{Process, SimDisk};
use super::machine::with_interlude;
use super::model::Offsets;
use super::queries::QUEUES;
use super::world::World;
use crate::background::{Alarms, Writer};
use crate::commit_log::{Bells, Committer, Mark, Overlay};
use crate::error::Result;
use crate::store::{Engine, Role};
use crate::sync::{AtomicBool, Ordering};
use crate::{FlushMode, Settings, Store, reactor, recovery};

pub const GROUPS: [&str; 2] = ["billing", "search"];
/// Jobs that take this many steps in one instant are waking each other for nothing.
const STEPS_AT_ONCE_MAX: u32 = 20_000;

/// A waker that records.
pub struct Signal(AtomicBool);

impl Signal {
    /// It starts fired, since everything runs once unasked.
    pub fn new() -> Arc<Self> {
        Arc::new(Self(AtomicBool::new(true)))
    }

    pub fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

enum Duty {
    Reactor(Box<RefCell<Committer>>),
    Dispatcher,
    Checkpointer,
    Keeper,
}

struct Job {
    duty: Duty,
    signal: Arc<Signal>,
    deadline: Cell<Option<Duration>>,
}

impl Job {
    fn has_io(&self) -> bool {
        matches!(&self.duty, Duty::Reactor(committer) if !committer.borrow().is_idle())
    }

    fn is_ready(&self, now: Duration, is_stalled: bool) -> bool {
        self.signal.0.load(Ordering::Relaxed)
            || self.deadline.get().is_some_and(|deadline| deadline <= now)
            || self.has_io() && !is_stalled
    }
}

/// Who is waiting for the disk while others run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiter {
    Nobody,
    /// One of the writer's threads, which may hold the keeper's and the checkpointer's locks.
    Writer,
    Follower,
}

pub struct Life {
    pub world: Rc<World>,
    pub store: Store,
    pub writer: Arc<Writer>,
    pub settings: Arc<Settings>,
    jobs: Vec<Job>,
    pub calls: RefCell<Vec<Call>>,
    pub waiter: Cell<Waiter>,
    /// Whether others run while a job waits for the disk.
    pub interleaves: Cell<bool>,
    /// Where the log ended when it was opened.
    pub opened_at: u64,
    /// The visible mark when the log failed.
    failed_at: Cell<Option<u64>>,
}

impl Life {
    /// Recovers the store, and checks what it found.
    pub fn open(world: &Rc<World>, settings: Settings) -> Result<Rc<Self>> {
        let (settings, count) =
            (Arc::new(settings.clone()), settings.reactors.unwrap_or(1) as usize);
        let signals: Vec<_> = (0..count + 3).map(|_| Signal::new()).collect();
        let waker = |index: usize| Waker::from(Arc::clone(&signals[index]));
        let reactors = (3..count + 3).map(waker).collect();
        let bells = Bells { reactors, dispatcher: waker(0), keeper: waker(2) };
        let alarms = Alarms { checkpointer: waker(1), keeper: waker(2) };
        let files = SimDisk::files(&world.machine, Process::Writer);
        let writer = Arc::new(recovery::open_writer(files, Arc::clone(&settings), bells, alarms)?);

        let mut duties = vec![Duty::Dispatcher, Duty::Checkpointer, Duty::Keeper];
        for index in 0..count {
            let (log, segments) = (&writer.log, &writer.shelf.segments);
            let made = reactor::committer(log, segments, &settings, None, None, (index, count))?;
            duties.push(Duty::Reactor(Box::new(made.into())));
        }
        let job = |(duty, signal)| Job { duty, signal, deadline: Cell::new(None) };
        let life = Rc::new(Self {
            world: Rc::clone(world),
            store: Store::of(Engine::new(Role::Writer(Arc::clone(&writer)))),
            opened_at: writer.log.mark(Mark::Visible),
            writer,
            settings,
            jobs: duties.into_iter().zip(signals).map(job).collect(),
            calls: RefCell::default(),
            waiter: Cell::new(Waiter::Nobody),
            interleaves: Cell::new(false),
            failed_at: Cell::new(None),
        });
        if !world.is_dead() {
            life.check_recovery();
        }
        Ok(life)
    }

    fn check_recovery(&self) {
        self.world.trace(format_args!("recovered to {}", self.opened_at));
        self.world.model.borrow().check_end(self.opened_at);
        if self.writer.keeper.lock().debt.is_none() {
            super::rocketmq::check_erased(&self.world, self.opened_at);
        }
        self.watch_log();
        let mut model = self.world.model.borrow_mut();
        model.recover(self.opened_at);
        let mut found = Offsets::new();
        for (group, queue) in GROUPS.into_iter().flat_map(|group| QUEUES.map(|at| (group, at))) {
            let offset = self.store.consumer_offset(group, queue.0, queue.1).unwrap();
            found.extend(offset.map(|offset| ((group, queue), offset.0)));
        }
        model.recover_offsets(found);
    }

    pub fn is_sync(&self) -> bool {
        self.settings.flush_mode == FlushMode::Sync
    }

    pub fn mark(&self, mark: Mark) -> u64 {
        self.writer.log.mark(mark)
    }

    pub fn is_healthy(&self) -> bool {
        !self.world.is_dead() && self.writer.log.failure().is_none()
    }

    /// Whether no reactor has anything in hand, or has been called.
    pub fn reactors_rest(&self) -> bool {
        let now = self.world.machine.state().now;
        !self
            .jobs
            .iter()
            .any(|job| matches!(job.duty, Duty::Reactor(_)) && job.is_ready(now, false))
    }

    /// Shows the model all that is visible, and returns how many records that is.
    pub fn watch_log(&self) -> usize {
        let seen = self.world.model.borrow().end();
        if !self.world.is_dead() && seen < self.mark(Mark::Visible) {
            let view = self.writer.log.view(seen);
            let (start, end) = (view.pinned().range().start, view.pinned().range().end);
            let bytes = view.pinned().parts(start, (end - start) as usize).concat();
            drop(view);
            let tail = Overlay { start, bytes: bytes.into() };
            self.world.watch_log(&self.writer.shelf.segments, tail);
        }
        self.world.model.borrow().log.len()
    }

    /// Runs `body`, and lets the others act whenever it waits for the disk.
    pub fn waiting<T>(self: &Rc<Self>, waiter: Waiter, body: impl FnOnce() -> T) -> T {
        if self.waiter.get() != Waiter::Nobody || !self.interleaves.get() {
            return body();
        }
        let life = Rc::clone(self);
        self.waiter.set(waiter);
        let outcome = with_interlude(Some(Rc::new(move || life.interlude())), body);
        self.waiter.set(Waiter::Nobody);
        outcome
    }

    /// Runs one job that is ready, and says whether there was one.
    pub fn step(self: &Rc<Self>) -> bool {
        let mut state = self.world.machine.state();
        let (now, is_stalled) = (state.now, state.is_stalled);
        let skipped = state.rng.usize(..self.jobs.len());
        drop(state);
        let is_locked_out = |job: &Job| {
            self.waiter.get() == Waiter::Writer
                && matches!(job.duty, Duty::Checkpointer | Duty::Keeper)
        };
        let mut jobs = self.jobs.iter().cycle().skip(skipped).take(self.jobs.len());
        let ready = jobs.find(|job| job.is_ready(now, is_stalled) && !is_locked_out(job));
        let Some(job) = ready.filter(|_| !self.world.is_dead()) else { return false };
        job.signal.take();
        let timeout = match &job.duty {
            Duty::Reactor(committer) => {
                committer.borrow_mut().turn(&AtomicBool::new(false)).unwrap();
                self.world.machine.state().timeout
            }
            Duty::Dispatcher => {
                self.writer.dispatch_step();
                None
            }
            Duty::Checkpointer => {
                self.world.trace(format_args!("the checkpointer runs"));
                self.watch_log();
                self.allow_retention();
                let timeout = self.waiting(Waiter::Writer, || self.writer.checkpoint_step());
                self.allow_retention();
                Some(timeout)
            }
            Duty::Keeper => Some(self.waiting(Waiter::Writer, || self.writer.keeper_step())),
        };
        job.deadline.set(timeout.map(|timeout| now + timeout));
        self.take_stock();
        true
    }

    /// Collects acknowledgements, and checks that the log fails when it must and only then.
    pub fn take_stock(&self) {
        let troubles = self.world.machine.troubles();
        let mut model = self.world.model.borrow_mut();
        if troubles.was_full {
            model.allow_to_vanish(|_| true);
        }
        if troubles.is_dead {
            return;
        }
        let visible = self.mark(Mark::Visible);
        model.promise(self.mark(Mark::Durable), true);
        model.promise(visible, self.is_sync());
        drop(model);
        self.poll_calls();
        match self.writer.log.failure() {
            Some(failure) => {
                assert!(troubles.had_error, "the store failed for no reason: {failure}");
                let failed_at = self.failed_at.replace(Some(visible)).unwrap_or(visible);
                assert_eq!(visible, failed_at, "puts were acknowledged after the log failed");
            }
            None if troubles.lost_write && self.waiter.get() == Waiter::Nobody => {
                assert!(self.jobs.iter().any(Job::has_io), "a failed write or sync was ignored");
            }
            None => {}
        }
    }

    /// Runs jobs and lets time pass, until `is_done` or for at most `limit`. Says whether it is done.
    pub fn run_until(self: &Rc<Self>, limit: Duration, is_done: impl Fn() -> bool) -> bool {
        let end = self.world.machine.state().now + limit;
        let mut steps = 0;
        while !is_done() && !self.world.is_dead() {
            steps += 1;
            assert!(steps < STEPS_AT_ONCE_MAX, "the store's threads spin");
            if !self.step() {
                let next = self.jobs.iter().filter_map(|job| job.deadline.get()).min();
                let next = next.filter(|&next| next <= end);
                self.world.machine.state().now = next.unwrap_or(end);
                if next.is_none() {
                    return false;
                }
                steps = 0;
            }
        }
        true
    }

    pub fn run_for(self: &Rc<Self>, time: Duration) {
        self.run_until(time, || false);
    }

    /// Closes the store as its engine would, unless the writer dies on the way.
    pub fn close(self: &Rc<Self>) {
        self.world.trace(format_args!("close"));
        self.interleaves.set(false);
        self.flush();
        self.await_calls();
        self.stop_reactors();
        self.watch_log();
        self.allow_retention();
        if self.world.outcome(self.writer.finish()).is_some() {
            let mut model = self.world.model.borrow_mut();
            let version = model.offsets_version();
            model.offsets_saved(version);
        }
        self.kill();
    }

    pub fn kill(&self) {
        self.world.trace(format_args!("the writer is gone"));
        self.world.machine.state().kill();
        self.take_stock();
        self.calls.take();
        // The tail buffer is leaked unless every write gives its part back.
        self.stop_reactors();
    }

    fn stop_reactors(&self) {
        for job in &self.jobs {
            while let (true, Duty::Reactor(committer)) = (job.has_io(), &job.duty) {
                committer.borrow_mut().turn(&AtomicBool::new(true)).unwrap();
            }
        }
    }
}
