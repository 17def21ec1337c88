//! Opening a store for writing.

use std::sync::Arc;

use super::plan::{self, Needs};
use super::replay::{self, Stopped};
use super::survey::{self, Survey};
use super::torn_tail::{self, TornTail};
use super::{layout, tail_file};
use crate::background::{Alarms, Checkpointer, Debt, Keeper, Shelf, Writer};
use crate::commit_log::{Bells, LivePage, Log, LogStart};
use crate::error::{Error, IoContext, Result};
use crate::format::names;
use crate::format::queue_entry::SCHEDULE_TOPIC;
use crate::format::record::Flaw;
use crate::format::state::{QueueRow, State};
use crate::io::{Access, Files, Mapping, WriterLock};
use crate::metadata::{self, History, StateFile};
use crate::settings::{BrokerRole, FlushMode, Settings};

/// How many queues an open checks against their files. Reads check the others.
const QUEUES_CHECKED: usize = 256;

/// Checks the directory, creates it if need be, and takes the writer's lock.
pub fn lock_for_writing(files: &Files, settings: &Settings) -> Result<Box<dyn WriterLock>> {
    settings.check_for_writing()?;
    survey::check_settings(files, settings)?;
    layout::check_is_store(files, true)?;
    layout::check_is_supported(files)?;
    files.create_dirs(&files.root, &mut Vec::new())?;
    files.disk.lock(&files.path(names::LOCK))
}

/// Locks, recovers and opens. The caller provides the threads that `bells` and `alarms` wake.
pub fn open_writer(
    files: Files,
    settings: Arc<Settings>,
    bells: Bells,
    alarms: Alarms,
) -> Result<Writer> {
    let lock = lock_for_writing(&files, &settings)?;
    let survey = Survey::take(&files, &settings)?;
    survey.check_segments()?;
    let shelf = Arc::new(Shelf::new(
        Arc::clone(&settings),
        survey.state.sizes,
        Arc::clone(&survey.segments),
    )?);
    let segments = &*shelf.segments;
    prepare_directory(&survey)?;

    let mut checkpointer = Checkpointer::default();
    let (end, torn_tail, rebuilt) = recover(&survey, &shelf, &mut checkpointer)?;
    let mut state = State { durable: end, closed: false, ..survey.state.clone() };
    // A slave learns from its master what its records will carry.
    if settings.role != BrokerRole::Slave {
        state.encoded.begin_at(end);
        segments.own_from(end);
    }
    let state = StateFile::open(&files, state)?;

    let partial_block = partial_block(&shelf, end)?;
    let (tail, tail_is_file) = make_tail(&shelf)?;
    let derived = shelf.derived.lock();
    let start = LogStart {
        end,
        partial_block,
        stored_ms: derived.latest.stored_ms,
        next_offsets: derived.queues.iter().map(|(key, queue)| (key.clone(), queue.next)).collect(),
        tail,
        tail_is_file,
        live_page: LivePage::open(&files)?,
    };
    drop(derived);
    let log = Arc::new(Log::new(Arc::clone(&shelf.segments), settings, start, bells));
    lock.announce().doing("lock", &files.path(names::LOCK))?;
    lower_offsets(&shelf);

    let keeper = Keeper::new(state, debt(&survey, torn_tail, rebuilt));
    let writer = Writer::new(shelf, log, checkpointer, keeper, lock, alarms);
    writer.keeper_step();
    match writer.log.failure() {
        Some(failure) => Err(Error::clone(&failure)),
        None => Ok(writer),
    }
}

/// The bytes of the last block before `end`.
pub(super) fn partial_block(shelf: &Shelf, end: u64) -> Result<Vec<u8>> {
    let last_block = replay::overlay_at(shelf, end, &[])?.bytes;
    Ok(last_block[last_block.len() - (end % shelf.segments.io.block_bytes()) as usize..].to_vec())
}

/// Makes our directories, and whatever a killed writer or RocketMQ left in the page cache durable.
fn prepare_directory(survey: &Survey) -> Result<()> {
    let (segments, files) = (&*survey.segments, &survey.segments.files);
    let staging = files.path(names::STAGING);
    for dir in [&staging, &segments.dir(), &files.path(names::CONSUME_QUEUE)] {
        files.create_dirs(dir, &mut Vec::new())?;
    }
    files
        .list(&staging)?
        .iter()
        .try_for_each(|left| files.remove_file(&staging.join(&left.name)))?;
    if !survey.ours {
        files.remove_file(&files.path(names::LIVE_PAGE))?;
        if survey.starts.is_empty() {
            sync_ancestors(files)?;
        } else {
            files.disk.sync_file_system(&files.root).doing("sync", &files.root)?;
        }
    }
    // A close saves the offsets last, so even a closed store's may be only in the page cache.
    files.sync_all([].iter(), [files.path(names::CONFIG)].iter())?;
    if !(survey.ours && survey.closed) {
        let dirs = [segments.dir(), files.path(names::INDEX), files.root.clone()];
        files.sync_all([].iter(), dirs.iter())?;
        let unsure = if survey.ours { survey.state.durable } else { survey.extent().end };
        segments.sync(unsure.max(segments.start())..survey.extent().end, true)?;
    }
    Ok(())
}

/// Makes a new store's path durable, also the part that a killed writer made.
fn sync_ancestors(files: &Files) -> Result<()> {
    use std::io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    files.root.ancestors().skip(1).try_for_each(|dir| match files.disk.sync_dir(dir) {
        // No writer made an entry in such a directory.
        Err(cause)
            if matches!(cause.kind(), InvalidInput | PermissionDenied | ReadOnlyFilesystem) =>
        {
            Ok(())
        }
        synced => synced.doing("sync", dir),
    })
}

/// Replays the log and finds its end. Also says whether the queues were rebuilt.
pub(super) fn recover(
    survey: &Survey,
    shelf: &Shelf,
    checkpointer: &mut Checkpointer,
) -> Result<(u64, TornTail, bool)> {
    let segments = &*shelf.segments;
    let visible = LivePage::read(&shelf.files)?.visible;
    let mut needs = Needs::default();
    loop {
        *checkpointer = Checkpointer::default();
        let starting_point = plan::starting_point(survey, shelf, needs)?;
        let rebuilt = starting_point.queues_until == segments.start();
        checkpointer.lost_ends.clone_from(&starting_point.queues.lost_ends);
        shelf.derived.lock().replace_with(starting_point);
        // With no room for a checkpoint, the entries stay in memory.
        let mut relieve = |position| match checkpointer.run(shelf, position) {
            Err(error) if !error.is_out_of_space() => Err(error),
            _ => Ok(()),
        };
        let stopped = loop {
            let from = shelf.derived.lock().dispatched();
            let stopped = replay::replay(shelf, from..u64::MAX, &mut relieve)?;
            let Stopped::At(end, _) = stopped else { break stopped };
            let rescued = tail_file::rescue(segments, end, visible)?;
            if rescued.is_empty() {
                break stopped;
            }
            segments.overwrite(end, &rescued)?;
        };
        let (end, flaw) = match stopped {
            Stopped::At(end, flaw) => (end, flaw.unwrap_or(Flaw::Missing)),
            Stopped::Gap(error) if rebuilt => return Err(error),
            Stopped::Gap(_) => {
                needs.rebuild_queues = true;
                continue;
            }
        };
        let mut derived = shelf.derived.lock();
        let thorough = !(survey.ours && survey.closed);
        let torn_tail = torn_tail::judge(survey, end, flaw, derived.latest.stored_ms, thorough)?;
        if end < derived.queues_until {
            return Err(segments.damaged(end, format!("{flaw}, before the checkpoint")));
        }
        // RocketMQ never trims its index, so after it has cut its log, entries point past the end.
        let overshoots =
            derived.keys.files.iter().any(|file| file.next_entry > 1 && file.end_offset >= end);
        if overshoots && needs.log_end.replace(end).is_none() {
            continue;
        }
        derived.keys_until = derived.keys_until.min(end);
        derived.queues.finish_rebuild(segments.start());
        if shelf.settings.role == BrokerRole::Slave {
            derived.queues.accept_gaps();
        }
        return Ok((end, torn_tail, rebuilt));
    }
}

/// The tail buffer, and whether it is a file. The old file has given up its records by now.
fn make_tail(shelf: &Shelf) -> Result<(Mapping, bool)> {
    let (segments, files) = (&*shelf.segments, &shelf.files);
    let path = segments.tail_path();
    if files.stat(&path)?.is_some() {
        files.remove_file(&path)?;
        files.sync_dir(&segments.dir())?;
    }
    let bytes = shelf.settings.tail_bytes(segments.bytes, segments.io.block_bytes());
    if shelf.settings.flush_mode == FlushMode::Async {
        match tail_file::create(segments, bytes) {
            Err(error) if error.is_out_of_space() => {
                tracing::warn!("{error}; until the store is reopened, puts wait for the disk");
            }
            created => return created.map(|tail| (tail, true)),
        }
    }
    Ok((Mapping::anonymous(bytes).doing("get memory for the tail of", &files.root)?, false))
}

/// A group that had consumed a lost suffix would skip the messages that take its place.
pub(super) fn lower_offsets(shelf: &Shelf) {
    let end_of = |topic: &str, queue| {
        let name = names::QueueRef { topic: topic.as_bytes(), queue };
        shelf.derived.lock().queues.get(name).map_or(0, |queue| queue.next)
    };
    for queue in shelf.delay_offsets.read(|offsets| offsets.queues()) {
        let end = end_of(SCHEDULE_TOPIC, queue);
        shelf.delay_offsets.change(|offsets| offsets.get(queue) > end && offsets.set(queue, end));
    }
    let is_beyond = |topic: &str, queue, offset| offset > end_of(topic, queue);
    for at in shelf.offsets.read(|offsets| offsets.those(is_beyond)) {
        let (group, topic, queue, offset) = (at.group, at.topic, at.queue, at.offset);
        let end = end_of(&topic, queue);
        tracing::warn!(
            "group {group} was at {offset} in {topic}/{queue}, which ends at {end}; moved there"
        );
        shelf.offsets.change(|offsets| offsets.set(&group, &topic, queue, end));
    }
}

/// Gives a master's new life an epoch, also if it serves no slave: a later one must see the change.
fn update_history(shelf: &Shelf, ours: bool, end: u64) -> Result<()> {
    let (files, settings) = (&shelf.files, &shelf.settings);
    if !ours {
        History::forget(files)?;
    }
    match History::read(files)? {
        _ if settings.role == BrokerRole::Slave => Ok(()),
        None if settings.ha_listen_port.is_none() => Ok(()),
        None => History::new().write(files),
        Some(mut history) => {
            history.begin_epoch(end);
            history.write(files)
        }
    }
}

fn debt(survey: &Survey, torn_tail: TornTail, rebuilt: bool) -> Debt {
    let (ours, closed) = (survey.ours, survey.closed);
    Box::new(move |writer| {
        let (shelf, files) = (&*writer.shelf, &writer.shelf.files);
        files.open(files.path(names::ABORT), Access::Create)?.sync()?;
        files.sync_dir(&files.root)?;
        torn_tail.cut(&shelf.segments)?;
        update_history(shelf, ours, torn_tail.0.start)?;

        let mut checkpointer = writer.checkpointer.lock();
        let derived = shelf.derived.lock();
        let is_behind = derived.queues_until.min(derived.keys_until) < derived.dispatched()
            || derived.unfiled_bytes() > 0;
        drop(derived);
        if is_behind || rebuilt || !(ours && closed) {
            writer.checkpoint(&mut checkpointer)?;
        }
        checkpointer.lost_ends.clear();
        metadata::forget_lost_ends(files)?;
        // Our own queue files never run ahead of the durable log. They do if a cut took damage for a
        // torn tail, and RocketMQ's do after any crash.
        let must_trim = !ours || rebuilt || !torn_tail.0.is_empty();
        let derived = shelf.derived.lock();
        let queues =
            derived.queues.iter().take(if must_trim { usize::MAX } else { QUEUES_CHECKED });
        let mut rows: Vec<QueueRow> =
            queues.map(|(key, queue)| queue.row(key, queue.filed)).collect();
        drop(derived);
        rows.sort_unstable_by(|a, b| (&a.topic, a.queue).cmp(&(&b.topic, b.queue)));
        if must_trim {
            shelf.queue_files.trim(&rows)?;
        }
        let whole = rows.iter().take(QUEUES_CHECKED).all(|row| shelf.queue_files.looks_whole(row));
        checkpointer.needs_heal |= !whole;
        checkpointer.heal_if_needed(shelf)?;
        shelf.save_config()?;
        // A killed writer's stamp may be only in the page cache.
        if ours && closed { Ok(()) } else { metadata::stamp(files) }
    })
}
