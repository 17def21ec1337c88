//! The second pass of a repair: queues and index from the mended log, with lost offsets padded.

use std::sync::Arc;

use hashbrown::HashMap;

use super::plan::Plan;
use crate::background::{Checkpointer, Derived, Shelf};
use crate::consume_queue::{Deletions, Listing};
use crate::error::Result;
use crate::format::names::{self, QueueKey, QueueRef};
use crate::format::queue_entry::QueueEntry;
use crate::format::state::{QueueRow, Table};
use crate::inspect::Progress;
use crate::inspect::walk::{Met, Snapshot, damage_error, is_filler};
use crate::settings::Settings;

pub fn rebuild(
    snapshot: &Snapshot,
    settings: &Arc<Settings>,
    plan: &Plan,
    progress: impl FnMut(Progress),
) -> Result<()> {
    let (segments, files) = (snapshot.segments(), &snapshot.segments().files);
    files.remove_tree(&files.path(names::CONSUME_QUEUE))?;
    files.remove_tree(&files.path(names::INDEX))?;
    files.ensure_dir(names::CONSUME_QUEUE)?;
    let sizes = snapshot.survey.state.sizes;
    let shelf = Shelf::new(Arc::clone(settings), sizes, Arc::clone(&snapshot.survey.segments))?;
    *shelf.derived.lock() = empty_queues(plan, segments.start());

    let mut checkpointer = Checkpointer::default();
    let mut checkpoint = |end| {
        shelf.derived.lock().reach(end, end);
        checkpointer.run(&shelf, end).map(drop)
    };
    let deletions = Deletions(plan.deleted.iter().cloned().collect());
    let keys = plan.queues.iter().map(|row| (QueueKey::new(&row.topic, row.queue), None));
    let mut last_entries: HashMap<QueueKey, Option<QueueEntry>> = keys.collect();
    let mut filler = None;
    let ending = snapshot.walk_all("rebuilding", progress, |met| {
        let record = match met {
            Met::Record(record) => record,
            Met::Damage(range, flaw) => return Err(damage_error(segments, &range, flaw)),
        };
        let place = QueueEntry::new(record.log_offset(), record.bytes.len() as u32, 0);
        if is_filler(&record) {
            filler = Some(place);
        }
        if record.deletes_topic() {
            return Ok(());
        }
        // Its keys go into the index as they did before, but the topic's queues are not made again.
        let mut derived = shelf.derived.lock();
        let is_deleted = deletions.cover(record.topic(), record.log_offset());
        derived.queues_until = if is_deleted { record.end() } else { derived.queues_until };
        let name = QueueRef { topic: record.topic(), queue: record.queue() };
        if !is_deleted
            && record.transaction().is_queued()
            && let Some(last) = last_entries.get_mut(&name)
        {
            *last = Some(place);
            pad(&mut derived, name, record.queue_offset(), place);
        }
        derived
            .dispatch(&record, &settings.delay_levels)
            .map_err(|gap| shelf.gap_error(&record, gap))?;
        let is_full = derived.unfiled_bytes() >= settings.entry_bytes_max();
        drop(derived);
        if is_full { checkpoint(record.end()) } else { Ok(()) }
    })?;

    let mut derived = shelf.derived.lock();
    for row in &plan.queues {
        let key = QueueKey::new(&row.topic, row.queue);
        // RocketMQ serves whatever an entry points at, so that must not be another topic's message.
        let neighbour = last_entries[&key].or(filler.filter(|_| row.base < row.next));
        pad(&mut derived, key.as_ref(), row.next, neighbour.unwrap_or(QueueEntry::EXPIRED));
    }
    drop(derived);
    checkpoint(ending.end)
}

/// Every queue at its first offset. One whose messages have all expired starts just before its end,
/// since RocketMQ learns the next offset only from an entry.
fn empty_queues(plan: &Plan, log_start: u64) -> Derived {
    let empty = |row: &QueueRow| {
        let first = row.base.min(row.next - 1);
        QueueRow { base: first, next: first, ..row.clone() }
    };
    let queues = plan.queues.iter().map(empty).collect();
    let table = Table { queues, deleted: plan.deleted.clone(), ..Table::default() };
    let mut derived = Derived::new(table, log_start);
    let created = |row: &QueueRow| Listing::Created(QueueKey::new(&row.topic, row.queue));
    derived.queues.unlisted.extend(plan.queues.iter().map(created));
    derived
}

/// Marks a queue's messages up to `next` as lost. One call of the queues' own takes only so many.
#[inline]
fn pad(derived: &mut Derived, name: QueueRef<'_>, next: u64, neighbour: QueueEntry) {
    while derived.queues.get(name).is_some_and(|queue| queue.next < next) {
        derived.queues.pad(name, next, neighbour);
    }
}
