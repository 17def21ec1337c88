//! The simulated machine: its files, its clocks, its one source of chance, and its planned faults.
//!
//! A crash does not unwind. The writer is marked dead, its mappings are detached and its later calls
//! fail without effect, so whatever it still does leaves no trace.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::content::{SECTOR_BYTES, sectors};
use super::tree::{Inode, Node, Tree};
use crate::sync::{Mutex, MutexGuard};

pub const ROOT: &str = "/data/store";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The writer dies instead of making a change.
    Crash,
    /// One change fails with `EIO`.
    FailChange,
    /// The next read fails with `EIO`.
    FailRead,
    /// There is no free space until [`State::is_full`] is cleared.
    Fill,
}

/// A write that the device has been given and has not completed.
pub struct Flight {
    pub number: u64,
    pub inode: Inode,
    pub at: usize,
    pub bytes: Vec<u8>,
}

/// What has befallen the present writer.
#[derive(Clone, Copy, Default)]
pub struct Troubles {
    pub is_dead: bool,
    pub had_error: bool,
    /// That error was in a write or a sync.
    pub lost_write: bool,
    pub was_full: bool,
}

pub struct State {
    pub rng: Rng,
    pub tree: Tree,
    pub now: Duration,
    /// The wall clock when `now` was zero.
    pub epoch_ms: i64,
    pub boot_id: u64,
    pub has_fua: bool,
    pub is_full: bool,
    /// The device completes nothing that was submitted.
    pub is_stalled: bool,
    /// Transfers are never short or interrupted, and no fault strikes.
    pub is_calm: bool,
    pub troubles: Troubles,
    /// How many changes writers have asked for, and at which counts faults strike.
    pub changes: u64,
    faults: Vec<(u64, Fault)>,
    pub read_fails: bool,
    pub bytes_read: u64,
    pub is_announced: bool,
    pub mapped: Vec<Inode>,
    /// The files that are open for writing, by the address of their handle.
    pub descriptors: Vec<(usize, Inode)>,
    pub flights: Vec<Flight>,
    pub submissions: u64,
    /// While a submitted sync runs: how many of its file's writes had completed before it.
    pub sync_covers: Option<u64>,
    /// The timeout of the latest wait for completions.
    pub timeout: Option<Duration>,
    pub is_traced: bool,
}

impl State {
    pub fn wall_ms(&self) -> i64 {
        self.epoch_ms + self.now.as_millis() as i64
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub fn trace(&self, event: fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{:>9.3?} {event}", self.now);
        }
    }

    /// Lets `fault` strike after this many more changes.
    pub fn plan(&mut self, changes: u64, fault: Fault) {
        self.faults.push((self.changes + changes, fault));
    }

    pub fn is_planned(&self, fault: Fault) -> bool {
        self.faults.iter().any(|planned| planned.1 == fault)
    }

    /// Counts a change, and says whether it is to fail.
    pub fn count_change(&mut self) -> bool {
        let mut fails = false;
        while let Some(due) = self.faults.iter().position(|fault| fault.0 <= self.changes) {
            let (_, fault) = self.faults.remove(due);
            self.trace(format_args!("{fault:?}"));
            match fault {
                Fault::Crash => self.kill(),
                Fault::FailChange => fails = true,
                Fault::FailRead => self.read_fails = true,
                Fault::Fill => (self.is_full, self.troubles.was_full) = (true, true),
            }
        }
        self.changes += 1;
        fails
    }

    /// Direct writes are whole blocks. Buffered ones may share a page, but no byte.
    pub fn check_no_overlap(&self, inode: Inode, new: &Range<usize>) {
        for flight in self.flights.iter().filter(|flight| flight.inode == inode) {
            let old = flight.at..flight.at + flight.bytes.len();
            let is_apart = old.end <= new.start || new.end <= old.start;
            assert!(is_apart, "two writes to one block are in flight: bytes {old:?} and {new:?}");
        }
    }

    /// Writes any subset of these sectors.
    pub fn write_torn(&mut self, inode: Inode, bytes: &[u8], at: usize) {
        for sector in sectors(&(at..at + bytes.len())).filter(|_| self.rng.bool()) {
            let start = at.max(sector * SECTOR_BYTES);
            let end = (at + bytes.len()).min((sector + 1) * SECTOR_BYTES);
            self.tree.file(inode).write(&bytes[start - at..end - at], start);
        }
    }

    /// Lets the kernel see the mapped files as they are now.
    pub fn write_back(&mut self, unmap: bool) {
        self.mapped.iter().for_each(|&inode| self.tree.file(inode).absorb_mapping(unmap));
    }

    /// Ends the writer. The page cache stays, and any part of its writes in flight lands.
    pub fn kill(&mut self) {
        self.write_back(true);
        self.mapped.clear();
        for Flight { inode, at, bytes, .. } in std::mem::take(&mut self.flights) {
            match self.rng.bool() {
                true => self.tree.file(inode).write(&bytes, at),
                false => self.write_torn(inode, &bytes, at),
            }
        }
        (self.troubles.is_dead, self.is_announced) = (true, false);
    }

    /// Restarts the machine of a dead writer. Each unsynced thing survives with this many eighths.
    pub fn cut_power(&mut self, eighths: u8) {
        self.trace(format_args!("power cut, keeping {eighths}/8"));
        self.tree.cut_power(0, &mut || self.rng.u8(..8) < eighths);
        self.boot_id += 1;
    }

    /// Makes way for the next writer.
    pub fn revive(&mut self) {
        self.troubles = Troubles { was_full: self.is_full, ..Troubles::default() };
        self.read_fails = false;
        self.faults.clear();
    }

    /// The files under a path in the store, in order.
    pub fn files_under(&self, name: impl AsRef<Path>) -> Vec<(PathBuf, Inode)> {
        let path = Path::new(ROOT).join(name);
        match self.tree.find(&path).map(|inode| (inode, self.tree.node(inode))) {
            Ok((inode, Node::File(_))) => vec![(path, inode)],
            Ok((_, Node::Directory(dir))) => {
                dir.entries.keys().flat_map(|name| self.files_under(path.join(name))).collect()
            }
            Err(_) => Vec::new(),
        }
    }

    pub fn bytes(&self, inode: Inode) -> &[u8] {
        match self.tree.node(inode) {
            Node::File(content) => content.bytes(),
            Node::Directory(_) => &[],
        }
    }
}

#[derive(Clone)]
pub struct Machine(Arc<Mutex<State>>);

impl Machine {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut tree = Tree::new();
        let parent = Path::new(ROOT).parent().expect("the store is not the root");
        tree.create(parent, Node::Directory(Default::default())).expect("the root exists");
        tree.sync_all();
        Self(Arc::new(Mutex::new(State {
            has_fua: rng.bool(),
            rng,
            tree,
            now: Duration::ZERO,
            epoch_ms: 1_800_000_000_000,
            boot_id: 1,
            is_full: false,
            is_stalled: false,
            is_calm: false,
            troubles: Troubles::default(),
            changes: 0,
            faults: Vec::new(),
            read_fails: false,
            bytes_read: 0,
            is_announced: false,
            mapped: Vec::new(),
            descriptors: Vec::new(),
            flights: Vec::new(),
            submissions: 0,
            sync_covers: None,
            timeout: None,
            is_traced: std::env::var_os("SIM_TRACE").is_some(),
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn troubles(&self) -> Troubles {
        self.state().troubles
    }

    pub fn below(&self, count: u64) -> u64 {
        self.state().rng.u64(..count)
    }

    pub fn one_in(&self, count: u32) -> bool {
        self.state().one_in(count)
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// Runs the simulator's own I/O, which nothing disturbs.
    pub fn calmly<T>(&self, body: impl FnOnce() -> T) -> T {
        let was_calm = std::mem::replace(&mut self.state().is_calm, true);
        let outcome = with_interlude(None, body);
        self.state().is_calm = was_calm;
        outcome
    }
}

/// What other threads do while one waits for the disk.
pub type Interlude = Rc<dyn Fn()>;

thread_local! {
    static INTERLUDE: Cell<Option<Interlude>> = const { Cell::new(None) };
}

/// Runs `body`, with `interlude` before each of a writer's changes and each of a reader's calls.
pub fn with_interlude<T>(interlude: Option<Interlude>, body: impl FnOnce() -> T) -> T {
    struct Restore(Option<Interlude>);
    impl Drop for Restore {
        fn drop(&mut self) {
            INTERLUDE.set(self.0.take());
        }
    }
    let _restore = Restore(INTERLUDE.replace(interlude));
    body()
}

pub fn play_interlude() {
    if let Some(interlude) = INTERLUDE.take() {
        interlude();
        INTERLUDE.set(Some(interlude));
    }
}
