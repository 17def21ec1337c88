//! Which queue and index files to trust, and so where the replay of the log starts.

use super::survey::Survey;
use crate::background::{Derived, Shelf};
use crate::commit_log::{Overlay, Rules, Scan, Step, Stream};
use crate::error::Result;
use crate::format::state::{IndexRow, Table};
use crate::metadata;

/// Before 5.5.1, RocketMQ's checkpoint runs ahead of its queue files, which it syncs once a minute.
const JAVA_QUEUE_LAG_MS: i64 = 120_000;

/// What an opener wants of its starting point.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// It changes no file, so it scans for keys that the index lacks instead of indexing them.
    pub read_only: bool,
    /// A Java broker is running, so its files are as good as after a clean stop.
    pub beside_java: bool,
    /// The queue files have proved wrong.
    pub rebuild_queues: bool,
    /// Index files that point to here or beyond are wrong.
    pub log_end: Option<u64>,
}

/// The derived state that the files vouch for.
pub fn starting_point(survey: &Survey, shelf: &Shelf, needs: Needs) -> Result<Derived> {
    let log_start = shelf.segments.start();
    let stored = metadata::read_table(&shelf.files)?;
    let last_name = stored.as_ref().and_then(|table| table.index_files.last()).map(|row| row.name);
    let is_trusted = survey.ours && stored.is_some();
    let mut table = match stored {
        Some(table) if survey.ours => check_index_files(shelf, table)?,
        // RocketMQ's files do not show which topics we deleted, and the log still has their records.
        stale => Table {
            deleted: stale.map(|stale| stale.deleted).unwrap_or_default(),
            ..table_from_files(survey, shelf, needs)?
        },
    };
    let rebuild = needs.rebuild_queues || table.queues_until <= log_start;
    if rebuild {
        table.queues_until = log_start;
    }
    table.keys_until = table.keys_until.max(log_start);
    let mut unindexed = 0..0;
    if needs.read_only && table.keys_until < table.queues_until {
        unindexed = table.keys_until..table.queues_until;
        table.keys_until = table.queues_until;
    }
    let from = match table.keys_until < table.queues_until {
        true => shelf.segments.start_of(table.keys_until),
        false => table.queues_until,
    };
    let mut derived = Derived::new(table, from);
    (derived.keys.unindexed, derived.keys.last_name) = (unindexed, last_name.unwrap_or(0));
    if rebuild {
        derived.queues.rebuild();
    }
    if rebuild || !is_trusted {
        derived.queues.lost_ends = shelf.queue_files.ends()?;
        derived.queues.lost_ends.retain(|end| end.2.is_lost());
    }
    derived.queues.lost_ends.extend(metadata::read_lost_ends(&shelf.files)?);
    Ok(derived)
}

/// Drops the first index file that is not as the table says, and all after it.
fn check_index_files(shelf: &Shelf, mut table: Table) -> Result<Table> {
    let mut kept = Vec::new();
    for row in std::mem::take(&mut table.index_files) {
        match shelf.index_files.describe(row.name)? {
            Some(found) if found.next_entry >= row.next_entry => kept.push(row),
            _ if kept.is_empty() && row.end_offset < shelf.segments.start() => {}
            _ => {
                table.keys_until = table.keys_until.min(indexed_until(&kept));
                break;
            }
        }
    }
    Ok(Table { index_files: kept, ..table })
}

/// The last record in `files` may have more keys in the next file, so it is indexed again.
fn indexed_until(files: &[IndexRow]) -> u64 {
    files.last().map_or(0, |file| file.end_offset)
}

/// A table for a directory that RocketMQ wrote last, or whose own table is gone.
fn table_from_files(survey: &Survey, shelf: &Shelf, needs: Needs) -> Result<Table> {
    let log_start = shelf.segments.start();
    let settled = !survey.ours && (survey.closed || needs.beside_java);
    let mut queues_until = match survey.ours || needs.rebuild_queues {
        true => log_start,
        false => java_replay_start(survey, shelf, settled, needs.read_only)?,
    };
    let (mut queues, whole) = shelf.queue_files.survey(queues_until)?;
    if !whole && queues_until > log_start {
        queues_until = log_start;
        queues = shelf.queue_files.survey(log_start)?.0;
    }

    // After a crash RocketMQ itself deletes the index files that its checkpoint does not cover.
    let is_sound = |file: &IndexRow| {
        !survey.ours
            && (settled || file.end_ms <= survey.java.index_ms.get())
            && needs.log_end.is_none_or(|end| file.end_offset < end)
    };
    let names = shelf.index_files.list()?;
    let mut index_files = Vec::new();
    for &name in &names {
        let Some(file) = shelf.index_files.describe(name)?.filter(is_sound) else { break };
        index_files.push(file);
    }
    // An unsynced file can look empty, and a crash can come before the next file has a name.
    let open_ended =
        |last: &IndexRow| last.next_entry > 1 && last.next_entry < shelf.sizes.index.entries;
    let complete = index_files.len() == names.len()
        && index_files.last().is_some_and(|last| settled || open_ended(last));
    let keys_until = indexed_until(&index_files).max(if complete { queues_until } else { 0 });
    Ok(Table { queues_until, keys_until, queues, index_files, ..Table::default() })
}

/// A record before which every queue entry is in RocketMQ's files.
fn java_replay_start(
    survey: &Survey,
    shelf: &Shelf,
    settled: bool,
    read_only: bool,
) -> Result<u64> {
    let last_queued = shelf.queue_files.ends()?.iter().map(|end| end.2.log_offset()).max();
    let segments = &*shelf.segments;
    let Some(last_queued) = last_queued else { return Ok(segments.start()) };
    let stored_ms_at = |offset: u64| -> Result<Option<i64>> {
        let stream = Stream::new(segments, Overlay::default(), offset);
        Ok(match Scan::new(segments, stream, offset..offset + 1, Rules::Stored).step()? {
            Step::Record(record) => Some(record.stored_ms()),
            Step::End | Step::Flaw(_) => None,
        })
    };
    // A writer replays a whole segment, as RocketMQ would. That also finds queues that are missing.
    if settled
        && read_only
        && last_queued >= segments.start()
        && stored_ms_at(last_queued)?.is_some()
    {
        return Ok(last_queued);
    }
    let java = &survey.java;
    let is_covered = |start: u64, stored_ms: i64| {
        let by_offset = java.queues_offset == 0 || start <= java.queues_offset.get();
        settled || by_offset && stored_ms <= java.queues_ms.get().saturating_sub(JAVA_QUEUE_LAG_MS)
    };
    for &start in survey.starts.iter().rev().filter(|&&start| start <= last_queued) {
        if stored_ms_at(start)?.is_some_and(|stored_ms| is_covered(start, stored_ms)) {
            return Ok(start);
        }
    }
    Ok(segments.start())
}
