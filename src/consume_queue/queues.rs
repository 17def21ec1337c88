//! Every queue's offsets, and its entries that are not in its files yet.

use hashbrown::HashMap;

use super::{Deletions, Run};
use crate::format::names::{QueueKey, QueueRef};
use crate::format::queue_entry::QueueEntry;
use crate::format::record::FIXED_BYTES;
use crate::format::state::QueueRow;
use crate::unfiled::Unfiled;

/// The most consecutive messages that a queue can be missing. A wider gap is a damaged offset.
const GAP_MAX: u64 = 1 << 24;
/// A gap wider than this must also fit the log before it. No CRC covers the queue offset of
/// RocketMQ's records, and one flipped bit must not cost hundreds of megabytes of entries.
pub const GAP_ALWAYS_PLAUSIBLE: u64 = 1 << 16;

#[derive(Debug, Default)]
pub struct Queue {
    /// The files hold the entries `base..filed`, and memory `filed..next`.
    pub base: u64,
    pub filed: u64,
    pub next: u64,
    unfiled: Unfiled<QueueEntry>,
    /// The first retained message, and the start of the log that this holds for.
    pub first: Option<(u64, u64)>,
    /// The offsets stand only until the log shows a message of this queue.
    provisional: bool,
    /// The files that exist belong to an earlier life of the queue.
    restarted: bool,
}

impl Queue {
    /// The entries in memory from `offset` on.
    pub fn unfiled_from(&self, offset: u64) -> impl Iterator<Item = QueueEntry> {
        self.unfiled.iter().skip((offset - self.filed) as usize).copied()
    }

    pub fn row(&self, key: &QueueKey, next: u64) -> QueueRow {
        QueueRow { topic: key.topic.to_string(), queue: key.queue, base: self.base, next }
    }

    #[inline]
    fn push(&mut self, entry: QueueEntry) {
        self.unfiled.push(entry);
        self.next += 1;
    }
}

#[derive(Debug)]
pub enum Listing {
    Created(QueueKey),
    Deleted(String),
}

/// A record's queue offset is further on than its queue.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub expected: u64,
}

#[derive(Debug, Default)]
pub struct Queues {
    map: HashMap<QueueKey, Queue>,
    deleted: Deletions,
    /// Deleted topics whose files are still there.
    doomed: Vec<String>,
    /// What `topics.json` may not show yet, in log order.
    pub unlisted: Vec<Listing>,
    /// Queues whose last messages a repair marked as lost, which no replay shows: their next offsets
    /// and last entries.
    pub lost_ends: Vec<(QueueKey, u64, QueueEntry)>,
    unfiled_entries: u64,
    /// Whether a gap means lost messages, which is so only if the whole log is being read.
    accepts_gaps: bool,
}

impl Queues {
    pub fn new(rows: Vec<QueueRow>, deleted: Vec<(String, u64)>) -> Self {
        let queue = |QueueRow { topic, queue, base, next }| {
            (QueueKey::new(&topic, queue), Queue { base, filed: next, next, ..Queue::default() })
        };
        let map = rows.into_iter().map(queue).collect();
        Self { map, deleted: Deletions(deleted.into_iter().collect()), ..Self::default() }
    }

    /// Lets a queue start anywhere, and skip what its master has lost. For a slave, which may have
    /// never seen a queue's first messages.
    pub fn accept_gaps(&mut self) {
        self.accepts_gaps = true;
    }

    /// Prepares for a replay of the whole log. Queues with no message left in it keep their offsets.
    pub fn rebuild(&mut self) {
        self.accepts_gaps = true;
        self.map.values_mut().for_each(|queue| queue.provisional = true);
    }

    /// Ends a replay of the log that starts at `log_start`.
    pub fn finish_rebuild(&mut self, log_start: u64) {
        for queue in self.map.values_mut().filter(|queue| queue.provisional) {
            // All its messages have expired, which its files may be too damaged to show.
            (queue.provisional, queue.first) = (false, Some((log_start, queue.next)));
        }
        for (key, next, last) in std::mem::take(&mut self.lost_ends) {
            if self.map.contains_key(&key)
                && !self.is_deleted(key.topic.as_bytes(), last.log_offset())
            {
                self.pad(key.as_ref(), next, last);
            }
        }
    }

    pub fn get(&self, queue: QueueRef<'_>) -> Option<&Queue> {
        self.map.get(&queue)
    }

    pub fn get_mut(&mut self, queue: QueueRef<'_>) -> Option<&mut Queue> {
        self.map.get_mut(&queue)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&QueueKey, &Queue)> {
        self.map.iter()
    }

    pub fn unfiled_entries(&self) -> u64 {
        self.unfiled_entries
    }

    /// Adds the entry of the message at `offset`.
    #[inline]
    pub fn push(&mut self, name: QueueRef<'_>, offset: u64, entry: QueueEntry) -> Result<(), Gap> {
        match self.map.get_mut(&name) {
            Some(queue) if queue.next == offset && !queue.provisional => queue.push(entry),
            _ => self.realign(name, offset, entry)?.push(entry),
        }
        self.unfiled_entries += 1;
        Ok(())
    }

    /// Makes `offset` a queue's next. The log is right: where offsets repeat, as after RocketMQ has
    /// deleted a topic, the later record wins.
    #[cold]
    fn realign(
        &mut self,
        name: QueueRef<'_>,
        offset: u64,
        entry: QueueEntry,
    ) -> Result<&mut Queue, Gap> {
        let known = self.map.get(&name).map(|queue| (queue.next, queue.provisional));
        let (expected, provisional) = known.unwrap_or((0, self.accepts_gaps));
        let gap_max =
            (entry.log_offset() / FIXED_BYTES as u64).clamp(GAP_ALWAYS_PLAUSIBLE, GAP_MAX);
        if !provisional && offset > expected && (!self.accepts_gaps || offset - expected > gap_max)
        {
            return Err(Gap { expected });
        }
        if known.is_none() {
            self.unlisted.push(Listing::Created(name.to_key()));
        }
        let queue = self.map.entry(name.to_key()).or_default();
        self.unfiled_entries -= queue.next - queue.filed;
        if provisional || offset <= queue.base {
            let restarted = known.is_some() || provisional;
            *queue =
                Queue { base: offset, filed: offset, next: offset, restarted, ..Queue::default() };
        } else if offset < queue.next {
            (queue.filed, queue.next, queue.first) = (queue.filed.min(offset), offset, None);
            queue.unfiled.truncate((offset - queue.filed) as usize);
        }
        (queue.next..offset).for_each(|_| queue.push(entry.as_lost()));
        self.unfiled_entries += queue.next - queue.filed;
        Ok(queue)
    }

    /// Marks a queue's messages up to `next` as lost, so that their offsets are not used again.
    /// `neighbour` is an entry that no earlier one of the queue lies beyond.
    pub fn pad(&mut self, name: QueueRef<'_>, next: u64, neighbour: QueueEntry) {
        let queue = self.map.entry(name.to_key()).or_default();
        let missing = next.saturating_sub(queue.next).min(GAP_MAX);
        (0..missing).for_each(|_| queue.push(neighbour.as_lost()));
        self.unfiled_entries += missing;
    }

    /// Forgets a topic, as of the marker at `log_offset`.
    pub fn delete_topic(&mut self, topic: &str, log_offset: u64) {
        for (_, queue) in self.map.extract_if(|key, _| *key.topic == *topic) {
            self.unfiled_entries -= queue.next - queue.filed;
        }
        self.unlisted.push(Listing::Deleted(topic.to_owned()));
        self.deleted.note(topic, log_offset);
        self.doomed.push(topic.to_owned());
    }

    /// Whether the record at `log_offset` belongs to a topic that was deleted after it.
    #[inline]
    pub fn is_deleted(&self, topic: &[u8], log_offset: u64) -> bool {
        self.deleted.cover(topic, log_offset)
    }

    /// The deletions that concern records from `log_start` on.
    pub fn deletions(&self, log_start: u64) -> Vec<(String, u64)> {
        let recent = self.deleted.0.iter().filter(|deletion| *deletion.1 >= log_start);
        recent.map(|(topic, at)| (topic.clone(), *at)).collect()
    }

    pub fn doomed(&self) -> &[String] {
        &self.doomed
    }

    /// Freezes the entries of the records before `cut`. Returns them, and the table that holds once
    /// they are written.
    pub fn freeze(&mut self, cut: u64) -> (Vec<Run>, Vec<QueueRow>) {
        let (mut runs, mut rows) = (Vec::new(), Vec::with_capacity(self.map.len()));
        for (key, queue) in &mut self.map {
            let (base, start) = (queue.base, queue.filed);
            let entries = queue.unfiled.freeze(|entry| entry.log_offset() < cut);
            let next = start + entries.as_ref().map_or(0, |entries| entries.len() as u64);
            if next > 0 {
                rows.push(queue.row(key, next));
            }
            let restarted = queue.restarted;
            runs.extend(entries.map(|entries| Run {
                key: key.clone(),
                base,
                start,
                entries,
                restarted,
            }));
        }
        (runs, rows)
    }

    /// Drops `runs` from memory, now that the files have them and the first `doomed` topics are gone.
    pub fn release(&mut self, runs: &[Run], doomed: usize) {
        self.doomed.drain(..doomed);
        for run in runs {
            // A queue that was deleted and made again meanwhile has nothing frozen.
            if let Some(queue) = self.map.get_mut(&run.key) {
                let released = queue.unfiled.release() as u64;
                queue.filed += released;
                queue.restarted &= released == 0;
                self.unfiled_entries -= released;
            }
        }
    }
}
