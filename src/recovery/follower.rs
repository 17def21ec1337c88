//! Opening a store read-only, and keeping up with whoever writes to it.
//!
//! A follower dispatches in memory from the checkpoint on. Beside a ringstore it stops at the visible
//! mark of the live page. Otherwise it syncs the log's valid prefix and serves that.

use std::cell::Cell;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use super::plan::{self, Needs};
use super::replay::{self, Stopped};
use super::survey::{self, Survey};
use super::{layout, tail_file, torn_tail};
use crate::background::Shelf;
use crate::commit_log::{LivePage, Marks, Overlay, Recent};
use crate::error::{Error, Result};
use crate::format::names;
use crate::format::record::Flaw;
use crate::io::{Files, Holder};
use crate::metadata;
use crate::settings::Settings;

/// What shows that a ringstore's log has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Signs {
    holder: Holder,
    stamped: bool,
    marks: Marks,
    writer: u64,
}

impl Signs {
    fn read(files: &Files) -> Result<Self> {
        let holder = files.holder()?;
        let stamped = holder == Holder::Ringstore || metadata::is_stamped(files)?;
        let (marks, writer) =
            if stamped { LivePage::read_with_writer(files)? } else { Default::default() };
        Ok(Self { holder, stamped, marks, writer })
    }
}

#[derive(Default)]
pub struct View {
    /// The end of the log, from the last block that the segments are sure to have.
    pub overlay: Overlay,
    /// Where that block's durable part ends.
    settled: u64,
    signs: Option<Signs>,
    /// Entries have piled up, which the writer's newer checkpoint probably covers.
    is_stale: bool,
    /// The memory that entries took right after loading.
    loaded_bytes: u64,
}

pub struct Follower {
    pub shelf: Arc<Shelf>,
    view: RwLock<View>,
}

impl Follower {
    pub fn open(files: Files, settings: Arc<Settings>) -> Result<Self> {
        settings.check_ranges()?;
        survey::check_settings(&files, &settings)?;
        layout::check_is_store(&files, false)?;
        let survey = Survey::take(&files, &settings)?;
        let shelf = Shelf::without_config(settings, survey.state.sizes, survey.segments);
        let follower = Self { shelf: Arc::new(shelf), view: RwLock::default() };
        follower.reload(false)?;
        Ok(follower)
    }

    /// Catches up with the log, and holds off further changes while the caller reads.
    pub fn current(&self) -> Result<RwLockReadGuard<'_, View>> {
        let read = || self.view.read().unwrap_or_else(PoisonError::into_inner);
        let signs = Signs::read(&self.shelf.files)?;
        let (unchanged, is_stale) = {
            let view = read();
            // A slave may have cut its log, or changed which records have a whole-record CRC.
            let is_new_writer = signs.stamped
                && view.signs.is_some_and(|seen| seen.stamped && seen.writer != signs.writer);
            (signs.stamped && view.signs == Some(signs), view.is_stale || is_new_writer)
        };
        if is_stale {
            self.reload(false)?;
        } else if !unchanged {
            let mut view = self.view.write().unwrap_or_else(PoisonError::into_inner);
            if !matches!(self.advance(&mut view), Ok(Stopped::At(..))) {
                // Retention may have overtaken us. If the fault is real, this meets it again.
                drop(view);
                self.reload(false)?;
            }
        }
        Ok(read())
    }

    /// Starts again from the files, or with `rebuild_queues` from the log alone. On an error, what
    /// could be read before still can.
    pub fn reload(&self, rebuild_queues: bool) -> Result<()> {
        let mut view = self.view.write().unwrap_or_else(PoisonError::into_inner);
        let before = std::mem::take(&mut *self.shelf.derived.lock());
        match self.load_beside_retention(rebuild_queues) {
            Ok(loaded) => *view = loaded,
            Err(error) => {
                *self.shelf.derived.lock() = before;
                return Err(error);
            }
        }
        self.shelf.close_readers();
        Ok(())
    }

    /// A writer's retention can delete the segments under a load, which then starts again.
    fn load_beside_retention(&self, rebuild_queues: bool) -> Result<View> {
        let first_segment = || Ok(self.shelf.segments.list()?.first().copied());
        let mut first = first_segment()?;
        loop {
            let loaded = self.load(rebuild_queues);
            if loaded.is_ok() || std::mem::replace(&mut first, first_segment()?) == first {
                return loaded;
            }
        }
    }

    fn load(&self, rebuild_queues: bool) -> Result<View> {
        let shelf = &*self.shelf;
        let holder = Signs::read(&shelf.files)?.holder;
        let survey = Survey::take(&shelf.files, &Settings::clone(&shelf.settings).without_sizes())?;
        survey.check_segments()?;
        shelf.segments.expire_before(survey.segments.start());
        if survey.ours {
            shelf.segments.adopt(&survey.state.encoded);
        } else {
            shelf.segments.disown_from(survey.state.durable);
        }
        let beside_java = holder == Holder::Java;
        let needs = Needs { read_only: true, beside_java, rebuild_queues, log_end: None };
        let starting_point = plan::starting_point(&survey, shelf, needs)?;
        let mut view = View { settled: starting_point.dispatched(), ..View::default() };
        *shelf.derived.lock() = starting_point;
        match self.advance(&mut view)? {
            Stopped::Gap(error) if rebuild_queues => return Err(error),
            Stopped::Gap(_) => return self.load(true),
            Stopped::At(end, Some(flaw)) if holder == Holder::Nobody => {
                let last_ms = shelf.derived.lock().latest.stored_ms;
                let judged = torn_tail::judge(&survey, end, flaw, last_ms, false);
                // A writer that has started meanwhile puts new records where ours end.
                if judged.is_err() && Some(Signs::read(&shelf.files)?) == view.signs {
                    judged?;
                }
            }
            Stopped::At(..) => {}
        }
        shelf.derived.lock().queues.finish_rebuild(shelf.segments.start());
        let loaded_bytes = shelf.derived.lock().unfiled_bytes();
        Ok(View { is_stale: false, loaded_bytes, ..view })
    }

    fn advance(&self, view: &mut View) -> Result<Stopped> {
        let (shelf, segments) = (&*self.shelf, &*self.shelf.segments);
        if shelf.files.stat(&segments.path(segments.start()))?.is_none() {
            segments.expire_before(segments.list()?.first().copied().unwrap_or(0));
        }
        // The writer removes these files some time after their segments.
        shelf.derived.lock().keys.files.retain(|file| file.end_offset >= segments.start());
        let shed = Cell::new(false);
        let mut relieve = |position| {
            shed.set(true);
            self.shed(position)
        };
        tail_file::retry(segments, || {
            let signs = Signs::read(&shelf.files)?;
            let Marks { durable, visible } = signs.marks;
            let is_live = signs.holder == Holder::Ringstore;
            let dispatched = shelf.derived.lock().dispatched();
            if !signs.stamped && view.signs.is_some_and(|before| before.stamped) {
                segments.disown_from(dispatched);
            }
            // A failed sync leaves cached bytes that the device will never get.
            if signs.stamped
                && !is_live
                && view.signs != Some(signs)
                && shelf.files.stat(&shelf.files.path(names::ABORT))?.is_some()
            {
                segments.sync(durable.max(segments.start())..u64::MAX, true)?;
                // The next writer replaces the segments beyond the log's end.
                segments.close_readers();
            }
            let range =
                if is_live { dispatched.min(durable)..durable } else { view.settled..u64::MAX };
            let (settled, flaw) = match replay::replay(shelf, range.clone(), &mut relieve)? {
                Stopped::At(settled, flaw) => (settled, flaw),
                gap => return Ok(Some(gap)),
            };
            if settled < durable {
                return Err(segments.damaged(settled, flaw.unwrap_or(Flaw::Missing)));
            }
            let rescued = tail_file::rescue(segments, settled, visible)?;
            let end = settled + rescued.len() as u64;
            if end < dispatched || is_live && end < visible {
                return Ok(None);
            }
            if view.signs.is_none() || end > view.overlay.range().end {
                if !is_live {
                    segments.sync(range.start.max(durable)..settled, false)?;
                }
                view.overlay = replay::overlay_at(shelf, settled, &rescued)?;
                // The segments under these records may have expired by now.
                let stopped =
                    replay::replay_from(shelf, view.overlay.clone(), settled..end, &mut relieve)?;
                if let Stopped::Gap(_) = stopped {
                    return Ok(Some(stopped));
                }
            }
            (view.settled, view.signs) = (settled, Some(signs));
            let grown_bytes =
                shelf.derived.lock().unfiled_bytes().saturating_sub(view.loaded_bytes);
            view.is_stale |= shed.get() || grown_bytes >= shelf.settings.entry_bytes_max();
            Ok(Some(Stopped::At(settled, flaw.filter(|_| rescued.is_empty()))))
        })
    }

    /// Frees memory without writing: drops the queue entries that the files hold too, and leaves the
    /// keys to a scan.
    fn shed(&self, position: u64) -> Result<()> {
        let mut derived = self.shelf.derived.lock();
        let (mut runs, _) = derived.queues.freeze(position);
        runs.retain(|run| self.shelf.queue_files.holds(run));
        derived.queues.release(&runs, 0);
        if derived.keys_until < position {
            let unindexed = &derived.keys.unindexed;
            let start = if unindexed.is_empty() { derived.keys_until } else { unindexed.start };
            (derived.keys.unindexed, derived.keys_until) = (start..position, position);
            derived.keys.unfiled.truncate(0);
        }
        let limit = 2 * self.shelf.settings.memory_budget;
        if derived.unfiled_bytes() > limit {
            let what = "the memory for queue entries that the files lack".into();
            let remedy = "open the store for writing once, or raise memoryBudget";
            return Err(Error::LimitReached { what, limit, remedy });
        }
        Ok(())
    }
}
