//! Moving the end of a slave's log while it is open: back to where it agrees with its master, or,
//! if it is empty, to where its master's log starts.
//!
//! The table goes first, then the durable marks, then the log from its end backwards. After a crash
//! at any step the store opens with some prefix of its old log, and the next handshake goes on.

use std::ops::Range;
use std::path::PathBuf;
use std::task::Waker;

use super::survey::Survey;
use super::{tail_file, torn_tail, writing};
use crate::background::{Checkpointer, Keeper, Shelf, Writer};
use crate::commit_log::{LivePage, Mark, Segments};
use crate::consume_queue::Run;
use crate::error::{Error, Result};
use crate::format::index::Entry;
use crate::format::names::{self, QueueKey};
use crate::format::queue_entry::QueueEntry;
use crate::format::state::{IndexRow, QueueRow, Table};
use crate::io::{Access, Files};
use crate::metadata;

/// What a crash leaves half erased must pass for a torn tail.
const ERASE_BYTES: u64 = 8 << 20;

/// Sets the log aside from the record boundary `cut` on, and returns where. It must be durable.
pub fn cut_back(writer: &Writer, cut: u64) -> Result<PathBuf> {
    let (shelf, end) = (&*writer.shelf, writer.log.mark(Mark::Durable));
    let kept = torn_tail::set_aside(&shelf.segments, cut..end)?;
    move_end(
        writer,
        cut,
        |table| table_before(shelf, table, cut),
        || erase(&shelf.segments, cut..end),
    )?;
    Ok(kept)
}

/// Makes an empty log start at `start`, with `queues` at the offsets that they have there.
pub fn start_at(writer: &Writer, start: u64, queues: Vec<QueueRow>) -> Result<()> {
    let segments = &*writer.shelf.segments;
    let replace_segments = || {
        torn_tail::remove_from(segments, 0)?;
        segments.restart_at(start);
        segments.prepare(start)
    };
    move_end(writer, 0, |_| Ok(Table { queues, ..Table::default() }), replace_segments)
}

/// Lowers the marks to `low`, changes table and segments, and recovers what that leaves.
fn move_end(
    writer: &Writer,
    low: u64,
    change_table: impl FnOnce(Table) -> Result<Table>,
    change_log: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (shelf, files) = (&*writer.shelf, &writer.shelf.files);
    let mut keeper = writer.keeper.lock();
    let mut checkpointer = writer.maintain()?;
    writer.catch_up()?;
    writer.checkpoint(&mut checkpointer)?;
    let mut table = change_table(metadata::read_table(files)?.unwrap_or_default())?;

    let moved = writer.gate.shut_for(|| {
        let expired = mark_expired(&mut table);
        metadata::write_table(files, &table)?;
        shelf.queue_files.write(&expired, &[])?;
        shelf.queue_files.trim(&table.queues)?;
        lower_marks(writer, &mut keeper, low)?;
        // The kernel keeps pages that are mapped, and the page cache must not hold the new tail.
        shelf.close_readers();
        change_log()?;
        shelf.close_readers();
        resume(writer, &mut checkpointer)
    });
    moved.inspect_err(|error| writer.log.fail(error.clone()))?;
    let mut derived = shelf.derived.lock();
    writer.report(&derived);
    let woken = std::mem::take(&mut derived.woken);
    drop((derived, checkpointer, keeper));
    woken.into_iter().for_each(Waker::wake);
    Ok(())
}

fn restart_log(writer: &Writer, end: u64) -> Result<()> {
    writer.log.restart(end, &writing::partial_block(&writer.shelf, end)?);
    Ok(())
}

/// A stored mark beyond the log's end would be taken for damage.
fn lower_marks(writer: &Writer, keeper: &mut Keeper, low: u64) -> Result<()> {
    let files = &writer.shelf.files;
    restart_log(writer, low)?;
    files.open(files.path(names::LIVE_PAGE), Access::Write)?.sync()?;
    keeper.state.state.durable = low;
    keeper.state.save()
}

fn resume(writer: &Writer, checkpointer: &mut Checkpointer) -> Result<()> {
    let (shelf, files) = (&*writer.shelf, &writer.shelf.files);
    let survey = Survey::take(files, &shelf.settings.as_ref().clone().without_sizes())?;
    let (end, ..) = writing::recover(&survey, shelf, checkpointer)?;
    checkpointer.run(shelf, end)?;
    restart_log(writer, end)?;
    tell_followers(files)?;
    writing::lower_offsets(shelf);
    shelf.save_config()
}

/// Makes read-only openers start again from the files, as they do for a new writer.
pub fn tell_followers(files: &Files) -> Result<()> {
    LivePage::open(files).map(drop)
}

/// What `table` would be had the log ended at `cut`.
fn table_before(shelf: &Shelf, mut table: Table, cut: u64) -> Result<Table> {
    // A deletion has taken its topic's files, so only a replay of the whole log can undo it.
    let undone = table.deleted.extract_if(.., |deletion| deletion.1 >= cut).collect::<Vec<_>>();
    table.queues.retain(|row| undone.iter().all(|deletion| deletion.0 != row.topic));
    let mut must_rebuild = !undone.is_empty();
    for row in &mut table.queues {
        let key = QueueKey::new(&row.topic, row.queue);
        let is_before = |offset, entry: QueueEntry| match entry.is_used() {
            true => Ok(entry.log_offset() < cut),
            false => Err(shelf.queue_files.damaged(&key, offset, "the entry is empty")),
        };
        row.next = match shelf.queue_files.partition_point(&key, row.base..row.next, is_before) {
            Err(Error::Damaged { .. }) => {
                must_rebuild = true;
                row.base
            }
            next => next?,
        };
    }
    table.queues.retain(|row| row.next > 0);
    let rows = table.index_files.iter().map(|&row| index_row_before(shelf, row, cut));
    table.index_files = rows.filter_map(Result::transpose).collect::<Result<_>>()?;
    table.queues_until = if must_rebuild { 0 } else { table.queues_until.min(cut) };
    table.keys_until = table.keys_until.min(cut);
    Ok(table)
}

/// The row that counts only the keys of records before `cut`, if there are any.
fn index_row_before(shelf: &Shelf, mut row: IndexRow, cut: u64) -> Result<Option<IndexRow>> {
    if row.end_offset < cut {
        return Ok(Some(row));
    }
    let file = shelf.files.open(shelf.index_files.path(row.name), Access::Read)?;
    let mut numbers = 1..row.next_entry;
    while !numbers.is_empty() {
        let middle = numbers.start.midpoint(numbers.end);
        let entry: Entry = file.read_value(shelf.sizes.index.entry_at(middle))?;
        match entry.log_offset.get() {
            before if before < cut => (numbers.start, row.end_offset) = (middle + 1, before),
            _ => numbers.end = middle,
        }
    }
    Ok((numbers.start > 1).then_some(IndexRow { next_entry: numbers.start, ..row }))
}

/// Gives each queue that is empty above offset 0 one expired entry, since files show a queue's next
/// offset in no other way.
fn mark_expired(table: &mut Table) -> Vec<Run> {
    let mark = |row: &mut QueueRow| {
        row.base -= 1;
        let (key, entries) =
            (QueueKey::new(&row.topic, row.queue), vec![QueueEntry::EXPIRED].into());
        Run { key, base: row.base, start: row.base, entries, restarted: true }
    };
    table.queues.iter_mut().filter(|row| row.base == row.next && row.base > 0).map(mark).collect()
}

fn erase(segments: &Segments, range: Range<u64>) -> Result<()> {
    tail_file::erase(segments)?;
    let first_end = segments.end_of(range.start);
    torn_tail::remove_from(segments, first_end)?;
    let mut end = range.end.min(first_end);
    let zeros = vec![0; ERASE_BYTES.min(end - range.start) as usize];
    while end > range.start {
        let start = end.saturating_sub(ERASE_BYTES).max(range.start);
        segments.overwrite(start, &zeros[..(end - start) as usize])?;
        end = start;
    }
    segments.sync(range.start..first_end, true)
}
