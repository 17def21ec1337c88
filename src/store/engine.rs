//! What all handles of one store share, and the ways that writing and following differ for a read.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;

use super::offload::Pool;
use super::park;
use super::put::start_flush;
use super::threads::Threads;
use crate::background::{Shelf, Writer};
use crate::commit_log::{Fetched, Mark, Overlay, Recent};
use crate::error::{Error, Result};
use crate::io::Files;
use crate::reactor::Placement;
use crate::recovery::Follower;
use crate::replication::Replicator;
use crate::settings::{BrokerRole, Settings};
use crate::sync::{AtomicBool, AtomicU64, Mutex, Ordering};

/// A rebuild reads the whole log, so readers that are stuck at damage must not start one each time.
const INCURABLE_MAX: usize = 1024;

pub enum Role {
    Writer(Arc<Writer>),
    Follower(Follower),
}

pub struct Engine {
    pub shelf: Arc<Shelf>,
    pub role: Role,
    pub pool: Pool,
    pub replicator: Replicator,
    /// Held while closing, so that a second close returns only when the first has.
    threads: Mutex<Option<Threads>>,
    placement: Option<Placement>,
    closed: AtomicBool,
    /// How often the queues were rebuilt, and the faults that a rebuild did not cure.
    rebuilds: AtomicU64,
    incurable: Mutex<VecDeque<String>>,
}

/// Why an attempt to read failed.
pub enum Fault {
    /// Queue or index disagrees with the log. It may have changed under the read, or be damaged.
    Mismatch(Error),
    Final(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Damaged { .. } => Self::Mismatch(error),
            _ if error.is_not_found() => Self::Mismatch(error),
            _ => Self::Final(error),
        }
    }
}

/// One attempt's access to a store that is up to date.
pub struct Reading<'a> {
    pub shelf: &'a Shelf,
    tail: Tail<'a>,
    /// Whether it may wait for the disk. If not, it gives up instead.
    pub may_block: bool,
}

enum Tail<'a> {
    Of(&'a Writer),
    Copied(&'a Overlay),
}

impl Reading<'_> {
    /// Where the readable log ends.
    pub fn log_end(&self) -> u64 {
        match self.tail {
            Tail::Of(writer) => writer.log.mark(Mark::Visible),
            Tail::Copied(overlay) => overlay.range().end,
        }
    }

    /// As [`Backlog::probe`](crate::commit_log::Backlog::probe).
    #[inline]
    pub fn probe(&self, offset: u64) -> Option<Bytes> {
        let settled_end = match self.tail {
            Tail::Of(writer) => writer.log.settled_end(),
            Tail::Copied(overlay) => overlay.range().start,
        };
        self.shelf.backlog.probe(offset, settled_end)
    }

    /// As [`Backlog::fetch`](crate::commit_log::Backlog::fetch).
    #[inline]
    pub fn fetch<T>(
        &self,
        wanted: &[Range<u64>],
        check: impl FnMut(&mut Vec<T>, u64, usize, &[u8]),
    ) -> Result<Option<Fetched<T>>> {
        let (backlog, may_block) = (&self.shelf.backlog, self.may_block);
        match (&self.tail, wanted.first()) {
            (_, None) => Ok(Some(Fetched::default())),
            (Tail::Of(writer), Some(first)) => {
                backlog.fetch(wanted, writer.log.view(first.start), may_block, check)
            }
            (Tail::Copied(overlay), _) => {
                backlog.fetch(wanted, Overlay::clone(overlay), may_block, check)
            }
        }
    }
}

impl Engine {
    pub fn open(files: Files, settings: Settings) -> Result<Self> {
        let (writer, threads) = Threads::open(files, Arc::new(settings))?;
        let (io, placement) = (&writer.shelf.segments.io, Some(threads.placement.clone()));
        if io.fallback.is_some() {
            tracing::warn!("running on {io}, with the same durability");
        }
        let engine = Self { placement, ..Self::new(Role::Writer(Arc::clone(&writer))) };
        *engine.threads.lock() = Some(threads);
        match Replicator::start(&writer) {
            Ok(replicator) => Ok(Self { replicator, ..engine }),
            Err(error) => engine.close().and(Err(error)),
        }
    }

    pub fn open_read_only(files: Files, settings: Settings) -> Result<Self> {
        Ok(Self::new(Role::Follower(Follower::open(files, Arc::new(settings))?)))
    }

    /// An engine with no threads. A writer's steps are then the caller's to run, and so is its end.
    pub fn new(role: Role) -> Self {
        let shelf = match &role {
            Role::Writer(writer) => &writer.shelf,
            Role::Follower(follower) => &follower.shelf,
        };
        shelf.backlog.loader().opened_at(shelf.derived.lock().dispatched());
        Self {
            shelf: Arc::clone(shelf),
            role,
            pool: Pool::default(),
            replicator: Replicator::Off,
            threads: Mutex::default(),
            placement: None,
            closed: AtomicBool::new(false),
            rebuilds: AtomicU64::new(0),
            incurable: Mutex::default(),
        }
    }

    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.closed.load(Ordering::Acquire) { Err(Error::Closed) } else { Ok(()) }
    }

    #[inline]
    pub fn writer(&self) -> Result<&Writer> {
        self.check_open()?;
        match &self.role {
            Role::Writer(writer) => Ok(writer),
            Role::Follower(_) => Err(Error::ReadOnly),
        }
    }

    /// The writer, unless only a master may append to its log.
    #[inline]
    pub fn appender(&self) -> Result<&Writer> {
        let writer = self.writer()?;
        if self.shelf.settings.role == BrokerRole::Slave { Err(Error::Slave) } else { Ok(writer) }
    }

    pub fn settings_in_force(&self) -> Settings {
        let (shelf, sizes) = (&self.shelf, self.shelf.sizes);
        let settings = Settings::clone(&shelf.settings)
            .segment_bytes(sizes.segment_bytes)
            .queue_file_bytes(sizes.queue_file_bytes)
            .index_slots(sizes.index.slots.into())
            .index_entries(sizes.index.entries.into())
            .io_backend(shelf.segments.io.backend);
        let Some(Placement { reactors, background, .. }) = &self.placement else { return settings };
        let settings = settings.reactors(reactors.len() as u64);
        match shelf.settings.pin_threads {
            true => settings.reactor_cpus(reactors.concat()).background_cpu(background[0] as u64),
            false => settings,
        }
    }

    /// Runs `read` once, after everything acknowledged so far has become readable.
    fn attempt<T>(
        &self,
        may_block: bool,
        read: impl FnOnce(&Reading<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let shelf = &*self.shelf;
        self.check_open()?;
        match &self.role {
            Role::Writer(writer) => {
                let _inside = writer.gate.enter(may_block).map_err(Fault::Final)?;
                writer.catch_up().map_err(Fault::Final)?;
                if !writer.log.acks_early {
                    shelf.backlog.loader().committed_to(writer.log.mark(Mark::Durable));
                }
                read(&Reading { shelf, tail: Tail::Of(writer), may_block })
            }
            Role::Follower(follower) => {
                let view = follower.current().map_err(Fault::Final)?;
                shelf.backlog.loader().committed_to(view.overlay.range().end);
                read(&Reading { shelf, tail: Tail::Copied(&view.overlay), may_block })
            }
        }
    }

    /// The result of `read` if it can be had from memory.
    pub fn read_from_memory<T>(
        &self,
        read: impl FnOnce(&Reading<'_>) -> Result<Option<T>, Fault>,
    ) -> Option<T> {
        matches!(self.role, Role::Writer(_)).then(|| self.attempt(false, read).ok()?)?
    }

    /// Runs `read`, again if retention or a deletion changed the files under it.
    pub fn read<T>(
        &self,
        mut read: impl FnMut(&Reading<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut seen = None;
        loop {
            let log_start = self.shelf.segments.start();
            match (self.attempt(true, &mut read), &self.role) {
                (Err(Fault::Mismatch(_)), role) if seen != Some(self.shelf.segments.start()) => {
                    seen = Some(log_start);
                    if let Role::Follower(follower) = role {
                        follower.reload(false).map_err(Fault::Final)?;
                    }
                }
                (outcome, _) => return outcome,
            }
        }
    }

    /// As [`Self::read`], and if a queue still disagrees with the log, rebuilds the queues from it.
    pub fn read_queues<T>(
        &self,
        mut read: impl FnMut(&Reading<'_>) -> Result<T, Fault>,
    ) -> Result<T> {
        let rebuilds = self.rebuilds.load(Ordering::Acquire);
        let fault = match self.read(&mut read) {
            Err(Fault::Mismatch(fault)) if !self.incurable.lock().contains(&fault.to_string()) => {
                fault
            }
            outcome => return outcome.map_err(Fault::into_error),
        };
        // Of readers that meet the damage together, one rebuilds.
        let is_first = || {
            self.rebuilds
                .compare_exchange(rebuilds, rebuilds + 1, Ordering::AcqRel, Ordering::Acquire)
                .is_ok()
        };
        let rebuilt = match &self.role {
            Role::Writer(writer) => writer.heal(is_first),
            Role::Follower(follower) => follower.reload(true),
        };
        match rebuilt {
            Err(Error::Damaged { .. }) => Err(fault),
            rebuilt => rebuilt.and_then(|()| self.read(read).map_err(Fault::into_error)),
        }
        .inspect_err(|error| {
            let mut incurable = self.incurable.lock();
            incurable.push_front(error.to_string());
            incurable.truncate(INCURABLE_MAX);
        })
    }

    pub fn close(&self) -> Result<()> {
        let mut threads = self.threads.lock();
        let closed = match (threads.take(), &self.role) {
            (Some(threads), Role::Writer(writer)) => {
                self.replicator.stop_receiving();
                let flushed = start_flush(&writer.log, true).wait();
                self.refuse_calls();
                self.replicator.stop_sending();
                park::until_ready(None, |waker| writer.log.poll_callers_done(waker));
                writer.log.dismiss_loops();
                threads.stop();
                writer.finish().and(flushed.map(drop))
            }
            _ => {
                self.refuse_calls();
                self.shelf.close();
                Ok(())
            }
        };
        self.pool.close();
        closed
    }

    fn refuse_calls(&self) {
        self.closed.store(true, Ordering::Release);
        let watchers = std::mem::take(&mut self.shelf.derived.lock().watchers);
        watchers.into_values().flatten().map(|watcher| watcher.1).for_each(Waker::wake);
    }
}

impl Fault {
    pub fn into_error(self) -> Error {
        let (Self::Mismatch(error) | Self::Final(error)) = self;
        error
    }
}
