//! What the log itself says of each queue, and which of its stretches are lost.
//!
//! No checksum covers the header of RocketMQ's records. A damaged one shows only by a queue offset
//! that does not fit between its neighbours, and would otherwise displace intact messages.

use std::ops::Range;

use hashbrown::HashMap;

use super::plan::Hole;
use crate::consume_queue::Deletions;
use crate::format::names::{QueueKey, QueueRef};
use crate::format::record::{FIXED_BYTES, Record};
use crate::inspect::walk::{Met, is_filler};

/// A wider gap in a queue, with too little log to have held those messages, is a damaged header.
const UNEXPLAINED_GAP_MAX: u64 = 1 << 20;

/// One queue's intact records.
pub struct Survivors {
    pub first: u64,
    pub first_at: u64,
    pub next: u64,
    pub last_at: u64,
    /// The missing offsets, and the stretch of log between the records around them.
    pub gaps: Vec<(Range<u64>, Range<u64>)>,
    /// A record that is out of step, until the next one shows whether it is right.
    suspect: Option<Suspect>,
}

struct Suspect {
    offset: u64,
    record: Range<u64>,
    stored_ms: i64,
}

impl Survivors {
    fn new(offset: u64, at: u64) -> Self {
        Self {
            first: offset,
            first_at: at,
            next: offset + 1,
            last_at: at,
            gaps: Vec::new(),
            suspect: None,
        }
    }

    /// Accepts the suspect, or returns it as a hole. `following` is the next record's offset.
    fn resolve(&mut self, following: Option<u64>) -> Option<Hole> {
        let Suspect { offset, record, stored_ms } = self.suspect.take()?;
        let room = (record.start - self.last_at) / FIXED_BYTES as u64;
        let is_wrong = offset.saturating_sub(self.next) > room.max(UNEXPLAINED_GAP_MAX)
            || following.map_or(offset < self.next, |it| it == self.next || it == self.next + 1);
        // RocketMQ starts a topic that it has deleted at 0 again.
        if is_wrong && offset > 0 {
            let reason =
                format!("the record has queue offset {offset} where its queue is at {}", self.next);
            return Some(Hole::new(record, reason, stored_ms));
        }
        if offset > self.next {
            self.gaps.push((self.next..offset, self.last_at..record.start));
        } else if offset <= self.first {
            *self = Self::new(offset, record.start);
        } else {
            // As in the queue itself, the later record wins.
            self.gaps.retain_mut(|(gap, _)| {
                gap.end = gap.end.min(offset);
                !gap.is_empty()
            });
        }
        (self.next, self.last_at) = (offset + 1, record.start);
        None
    }
}

pub struct Ledger {
    pub queues: HashMap<QueueKey, Survivors>,
    pub holes: Vec<Hole>,
    pub deletions: Deletions,
    pub messages: u64,
    stored_ms: Option<i64>,
}

impl Ledger {
    pub fn new(deletions: Deletions) -> Self {
        Self { queues: HashMap::new(), holes: Vec::new(), deletions, messages: 0, stored_ms: None }
    }

    pub fn take(&mut self, met: Met<'_>) {
        let record = match met {
            Met::Damage(range, flaw) => {
                return self.holes.push(Hole::new(range, flaw, self.stored_ms.unwrap_or(0)));
            }
            Met::Record(record) if is_filler(&record) => return,
            Met::Record(record) => record,
        };
        if self.stored_ms.replace(record.stored_ms()).is_none() {
            self.holes.iter_mut().for_each(|hole| hole.stored_ms = record.stored_ms());
        }
        if record.deletes_topic() {
            let topic = String::from_utf8_lossy(record.topic()).into_owned();
            self.queues.retain(|key, _| *key.topic != topic);
            self.deletions.note(&topic, record.log_offset());
        } else if !self.deletions.cover(record.topic(), record.log_offset()) {
            self.messages += 1;
            if record.transaction().is_queued() {
                self.enqueue(&record);
            }
        }
    }

    fn enqueue(&mut self, record: &Record<'_>) {
        let (at, offset) = (record.log_offset(), record.queue_offset());
        let name = QueueRef { topic: record.topic(), queue: record.queue() };
        let Some(queue) = self.queues.get_mut(&name) else {
            self.queues.insert(name.to_key(), Survivors::new(offset, at));
            return;
        };
        if let Some(hole) = queue.resolve(Some(offset)) {
            self.holes.push(hole);
            self.messages -= 1;
        }
        if offset == queue.next {
            (queue.next, queue.last_at) = (offset + 1, at);
        } else {
            queue.suspect =
                Some(Suspect { offset, record: at..record.end(), stored_ms: record.stored_ms() });
        }
    }

    pub fn finish(&mut self) {
        for hole in self.queues.values_mut().filter_map(|queue| queue.resolve(None)) {
            self.holes.push(hole);
            self.messages -= 1;
        }
    }
}
