//! One store's machine and model, which outlive its writers.

use std::cell::{Cell, RefCell};
use std::fmt;

use super::disk::{Process, SimDisk};
use super::machine::Machine;
use super::model::Model;
use super::queries::Sight;
use crate::commit_log::{Overlay, Rules, Scan, Segments, Stream};
use crate::error::{Error, Result};
use crate::store::{Engine, Role};
use crate::{Settings, Store};

pub struct World {
    pub machine: Machine,
    pub model: RefCell<Model>,
    /// A read-only opener in another process. It outlives kills.
    pub follower: RefCell<Option<Store>>,
    /// Queue or index files have been damaged at some time.
    pub is_damaged: Cell<bool>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            machine: Machine::new(seed),
            model: RefCell::default(),
            follower: RefCell::default(),
            is_damaged: Cell::new(false),
        }
    }

    pub fn trace(&self, event: fmt::Arguments<'_>) {
        self.machine.state().trace(event);
    }

    pub fn is_dead(&self) -> bool {
        self.machine.troubles().is_dead
    }

    /// The value of a writer's call, if it lived to get one. It may fail only for a reason.
    #[track_caller]
    pub fn outcome<T>(&self, result: Result<T>) -> Option<T> {
        let troubles = self.machine.troubles();
        if let Err(error) = &result {
            let cause = if let Error::OutcomeUnknown(cause) = error { cause } else { error };
            let lacks_space = cause.is_out_of_space() || matches!(cause, Error::DiskFull);
            let is_fair =
                troubles.is_dead || troubles.had_error || troubles.was_full && lacks_space;
            assert!(is_fair, "a call failed for no reason: {error}");
        }
        result.ok().filter(|_| !troubles.is_dead)
    }

    /// Shows the model the records that are new to it, up to the end of `tail`.
    pub fn watch_log(&self, segments: &Segments, tail: Overlay) {
        let mut model = self.model.borrow_mut();
        let range = model.end()..tail.start + tail.bytes.len() as u64;
        let stream = Stream::new(segments, tail, range.end);
        // A whole segment can expire after its last record was seen, and before its end was.
        let range = range.start.max(segments.start())..range.end;
        let mut scan = Scan::new(segments, stream, range, Rules::Stored);
        self.machine.calmly(|| {
            let seen = scan.each_record(|record| {
                model.see(&record);
                Ok(())
            });
            seen.expect("the visible log is whole");
        });
    }

    /// Restarts the machine of a dead writer. Each unsynced thing survives with this many eighths.
    pub fn cut_power(&self, eighths: u8) {
        self.follower.take();
        self.machine.state().cut_power(eighths);
        let mut model = self.model.borrow_mut();
        model.survives_kill = model.survives_cut;
    }

    pub fn open_follower(&self) -> Result<Store> {
        self.trace(format_args!("a follower opens"));
        let files = SimDisk::files(&self.machine, Process::Reader);
        Engine::open_read_only(files, Settings::new()).map(Store::of)
    }

    /// The follower, which is opened now if there is none.
    pub fn follower(&self) -> Store {
        let kept = self.follower.borrow().clone();
        let follower = kept.unwrap_or_else(|| self.open_follower().expect("a follower opens"));
        self.follower.replace(Some(follower.clone()));
        follower
    }

    /// Reads the store as its dead writer left it. With `is_durable`, all that this sees must last.
    pub fn follow_the_dead(&self, is_durable: bool) {
        let store = self.follower();
        let Role::Follower(follower) = &store.engine().role else {
            unreachable!("it is read-only")
        };
        let tail = follower.current().expect("a follower catches up").overlay.clone();
        let (end, segments) = (tail.start + tail.bytes.len() as u64, &follower.shelf.segments);
        self.model.borrow().check_end(end);
        self.watch_log(segments, tail);
        let records = self.model.borrow().count_before(end);
        if is_durable {
            self.model.borrow_mut().promise(end, true);
        }
        let query = self.random_query();
        let start = segments.start();
        let answer = query.ask(&store).expect("a follower reads");
        let sight = Sight { records: records..=records, start: start..=segments.start() };
        query.check(&answer, &self.model.borrow(), &sight, false);
    }
}
