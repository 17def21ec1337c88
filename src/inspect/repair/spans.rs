//! Which offsets each queue had, so that those of lost messages are listed and never used again.

use std::collections::BTreeMap;
use std::ops::Range;

use super::LostMessages;
use super::ledger::Ledger;
use super::plan::entry_at;
use crate::commit_log::{Overlay, Rules, Scan, Step};
use crate::consume_queue::{Deletions, QueueFiles};
use crate::error::Result;
use crate::format::names::{self, QueueKey, QueueRef};
use crate::format::queue_entry::QueueEntry;
use crate::format::record::FIXED_BYTES;
use crate::format::state::QueueRow;
use crate::inspect::walk::Snapshot;

/// The offsets that each queue is known to have had, by any evidence but its intact records.
#[derive(Default)]
pub struct Spans(BTreeMap<QueueKey, Range<u64>>);

impl Spans {
    pub fn claim(&mut self, key: QueueKey, offsets: Range<u64>) {
        let span = self.0.entry(key).or_insert(offsets.clone());
        *span = span.start.min(offsets.start)..span.end.max(offsets.end);
    }

    /// Takes in our table, and the queue files as far as their entries make sense.
    pub fn claim_filed(
        &mut self,
        snapshot: &Snapshot,
        files: &QueueFiles,
        filed: &[QueueRow],
        deletions: &Deletions,
        damage: &[Range<u64>],
    ) {
        let (survey, log_start) = (&snapshot.survey, snapshot.segments().start());
        let table = snapshot.table.as_ref();
        let until = table.map_or(0, |table| table.queues_until);
        let listed = table.filter(|_| survey.ours).map_or(&[][..], |table| &table.queues);
        let rows = listed.iter().map(|row| (row, true)).chain(filed.iter().map(|row| (row, false)));
        for (row, is_checksummed) in rows.filter(|(row, _)| row.next > row.base) {
            let key = QueueKey::new(&row.topic, row.queue);
            let is_orphan = |offset| {
                entry_at(files, &key, offset).is_some_and(|entry| {
                    snapshot.explains(&entry, damage)
                        && !deletions.cover(row.topic.as_bytes(), entry.log_offset())
                })
            };
            let is_expired =
                |_, entry: QueueEntry| Ok(entry.is_used() && entry.log_offset() < log_start);
            let first = match log_start {
                0 => Some(row.base),
                _ => files.partition_point(&key, row.base..row.next, is_expired).ok(),
            };
            let is_current = is_checksummed && !deletions.cover(row.topic.as_bytes(), until);
            let first = first.filter(|&first| {
                is_current && log_start == 0 || first < row.next && is_orphan(first)
            });
            match (first, is_current || is_orphan(row.next - 1)) {
                (first, true) => self.claim(key, first.unwrap_or(row.next)..row.next),
                (Some(first), false) => self.claim(key, first..first + 1),
                (None, false) => {}
            }
        }
    }

    /// Past the checkpoint, a queue's last message is known only by its own header. That counts if it
    /// is just what the queue expects next.
    pub fn claim_damaged(
        &mut self,
        snapshot: &Snapshot,
        ledger: &Ledger,
        damage: &[Range<u64>],
    ) -> Result<()> {
        let until = match &snapshot.table {
            Some(table) if snapshot.survey.ours => table.queues_until,
            _ => 0,
        };
        for range in damage.iter().filter(|range| range.end > until) {
            let source = snapshot.scan(range.clone(), Overlay::default()).source;
            let mut scan = Scan::new(snapshot.segments(), source, range.clone(), Rules::Trusted);
            loop {
                let record = match scan.step()? {
                    Step::Record(record) => record,
                    Step::End => break,
                    Step::Flaw(_) => {
                        scan.skip_flaw()?;
                        continue;
                    }
                };
                let (topic, at, offset) =
                    (record.topic(), record.log_offset(), record.queue_offset());
                let key = QueueRef { topic, queue: record.queue() }.to_key();
                let next = ledger
                    .queues
                    .get(&key)
                    .map(|queue| queue.next)
                    .max(self.0.get(&key).map(|span| span.end));
                let is_plausible = names::check_topic(&key.topic).is_ok()
                    && key.queue <= names::QUEUE_ID_MAX
                    && record.transaction().is_queued()
                    && !ledger.deletions.cover(topic, at);
                if is_plausible && at >= until && offset == next.unwrap_or(0) {
                    self.claim(key, offset..offset + 1);
                }
            }
        }
        Ok(())
    }

    /// Each queue's span with its intact records, and what is newly missing from it.
    pub fn settle(
        mut self,
        snapshot: &Snapshot,
        files: &QueueFiles,
        ledger: &Ledger,
        damage: &[Range<u64>],
    ) -> (Vec<QueueRow>, Vec<LostMessages>) {
        let is_damaged = |log: &Range<u64>| {
            let next = damage.partition_point(|range| range.end <= log.start);
            damage.get(next).is_some_and(|range| range.start < log.end)
        };
        for (key, queue) in &ledger.queues {
            // A log that has never expired had every queue from offset 0.
            let lacks_start = snapshot.segments().start() == 0
                && is_damaged(&(0..queue.first_at))
                && queue.first <= queue.first_at / FIXED_BYTES as u64;
            self.claim(key.clone(), if lacks_start { 0 } else { queue.first }..queue.next);
        }
        let (mut rows, mut lost) = (Vec::new(), Vec::new());
        for (key, span) in self.0 {
            let gaps = match ledger.queues.get(&key) {
                Some(queue) => [(span.start..queue.first, 0..queue.first_at)]
                    .into_iter()
                    .chain(queue.gaps.iter().cloned())
                    .chain([(queue.next..span.end, queue.last_at..u64::MAX)])
                    .collect(),
                None => vec![(span.clone(), 0..u64::MAX)],
            };
            for (mut offsets, log) in gaps.into_iter().filter(|(offsets, _)| !offsets.is_empty()) {
                // What an earlier repair marked as lost is not lost again.
                let is_marked =
                    |offset| entry_at(files, &key, offset).is_some_and(|entry| entry.is_lost());
                if is_marked(offsets.start) && is_marked(offsets.end - 1) && !is_damaged(&log) {
                    continue;
                }
                if snapshot.survey.closed {
                    while !offsets.is_empty() && is_marked(offsets.start) {
                        offsets.start += 1;
                    }
                    while !offsets.is_empty() && is_marked(offsets.end - 1) {
                        offsets.end -= 1;
                    }
                }
                let (topic, queue_offsets) =
                    (key.topic.to_string(), offsets.start.into()..offsets.end.into());
                lost.extend((!offsets.is_empty()).then_some(LostMessages {
                    topic,
                    queue: key.queue,
                    queue_offsets,
                }));
            }
            rows.push(QueueRow {
                topic: key.topic.to_string(),
                queue: key.queue,
                base: span.start,
                next: span.end,
            });
        }
        (rows, lost)
    }
}
