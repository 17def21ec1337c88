//! What the store must hold: one list of messages, and how much of it is promised to survive.
//!
//! Callers cannot know which unacknowledged puts were stored, so the model watches the log grow and
//! accepts only what was sent, once and in order. Every answer of the store follows from that list.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use crate::format::record::Record;
use crate::{Message, Receipt, StoredMessage};

/// A topic and a queue id.
pub type Queue = (&'static str, u32);
/// By group and queue.
pub type Offsets = BTreeMap<(&'static str, Queue), u64>;

#[derive(Clone, Debug, Default)]
pub struct Sent {
    /// Travels as the message's flag.
    pub id: i32,
    pub queue: Queue,
    pub tag: Option<&'static str>,
    pub keys: &'static [&'static str],
    pub body: Bytes,
    pub deletes_topic: bool,
    /// It may have left the line of waiting puts, so that later ones can be stored without it.
    pub may_vanish: bool,
    pub receipt: Option<Receipt>,
}

impl Sent {
    pub fn message(&self) -> Message<'static> {
        if self.deletes_topic {
            return Message::topic_deletion(self.queue.0).flag(self.id);
        }
        let message = Message::new(self.queue.0, self.queue.1, self.body.clone()).flag(self.id);
        let message = self.tag.into_iter().fold(message, Message::tag);
        self.keys.iter().copied().fold(message, Message::key)
    }
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub sent: Sent,
    pub log_offset: u64,
    pub end: u64,
    pub queue_offset: u64,
    pub stored_ms: i64,
}

impl Stored {
    fn check_receipt(&self) {
        if let Some(told) = &self.sent.receipt {
            let told = (told.log_offset.0, told.queue_offset.0, told.stored_ms);
            let actual = (self.log_offset, self.queue_offset, self.stored_ms);
            assert_eq!(told, actual, "the receipt of message {} is wrong", self.sent.id);
        }
    }

    pub fn is(&self, served: &StoredMessage) -> bool {
        let sent = &self.sent;
        (served.flag(), served.log_offset().0, served.queue_offset().0, served.stored_ms())
            == (sent.id, self.log_offset, self.queue_offset, self.stored_ms)
            && (served.topic(), served.queue()) == sent.queue
            && served.tag() == sent.tag
            && served.keys().eq(sent.keys.iter().copied())
            && served.body() == sent.body
    }
}

#[derive(Default)]
pub struct Model {
    /// Every record that has been visible and is not lost, expired ones too.
    pub log: Vec<Stored>,
    /// What was sent after those, in order.
    unseen: VecDeque<Sent>,
    sent: i32,
    /// The log offsets up to which a kill, and a power cut, must lose nothing.
    pub survives_kill: u64,
    pub survives_cut: u64,
    /// No segment beyond this may be deleted.
    pub may_expire: u64,
    pub offsets: Offsets,
    /// The earlier states of `offsets` that a crash may bring back.
    unsaved_offsets: Vec<Offsets>,
}

/// The messages of `topic` since it was last deleted, oldest first.
pub fn of_topic<'a>(log: &'a [Stored], topic: &str) -> impl DoubleEndedIterator<Item = &'a Stored> {
    let deleted = log.iter().rposition(|at| at.sent.deletes_topic && at.sent.queue.0 == topic);
    log[deleted.map_or(0, |index| index + 1)..].iter().filter(move |at| at.sent.queue.0 == topic)
}

pub fn of_queue(log: &[Stored], queue: Queue) -> impl DoubleEndedIterator<Item = &Stored> {
    of_topic(log, queue.0).filter(move |stored| stored.sent.queue.1 == queue.1)
}

impl Model {
    pub fn end(&self) -> u64 {
        self.log.last().map_or(0, |last| last.end)
    }

    /// How many records end at or before a log offset.
    pub fn count_before(&self, log_offset: u64) -> usize {
        self.log.partition_point(|stored| stored.end <= log_offset)
    }

    pub fn next_offset(&self, queue: Queue) -> u64 {
        of_queue(&self.log, queue).next_back().map_or(0, |last| last.queue_offset + 1)
    }

    /// Gives a message its id, just before it is put.
    pub fn send(&mut self, sent: Sent) -> (i32, Message<'static>) {
        self.sent += 1;
        self.unseen.push_back(Sent { id: self.sent, ..sent });
        (self.sent, self.unseen.back().expect("just pushed").message())
    }

    pub fn acknowledge(&mut self, id: i32, receipt: Receipt, is_durable: bool) {
        self.promise(receipt.log_offset.0 + u64::from(receipt.size), is_durable);
        if let Some(sent) = self.unseen.iter_mut().find(|sent| sent.id == id) {
            (sent.receipt, sent.may_vanish) = (Some(receipt), false);
        } else {
            let stored = self.log.iter_mut().rfind(|stored| stored.sent.id == id);
            let stored = stored.expect("an acknowledged message is missing from the log");
            stored.sent.receipt = Some(receipt);
            stored.check_receipt();
        }
    }

    pub fn promise(&mut self, log_offset: u64, is_durable: bool) {
        self.survives_kill = self.survives_kill.max(log_offset);
        self.survives_cut = self.survives_cut.max(if is_durable { log_offset } else { 0 });
    }

    /// The store said that it has not stored this message.
    pub fn refuse(&mut self, id: i32) {
        self.unseen.retain(|sent| sent.id != id);
        assert!(self.log.iter().all(|at| at.sent.id != id), "refused message {id} is stored");
    }

    pub fn allow_to_vanish(&mut self, is_chosen: impl Fn(i32) -> bool) {
        let open = self.unseen.iter_mut().filter(|sent| sent.receipt.is_none());
        open.for_each(|sent| sent.may_vanish |= is_chosen(sent.id));
    }

    /// Takes in the log's next record.
    pub fn see(&mut self, record: &Record<'_>) {
        let (id, log_offset) = (record.flag(), record.log_offset());
        let index = self.unseen.iter().position(|sent| sent.id == id).unwrap_or_else(|| {
            panic!("message {id} at {log_offset} came back after it was cut, refused or passed")
        });
        if let Some(skipped) = self.unseen.drain(..index).find(|sent| !sent.may_vanish) {
            panic!("the log has a gap: message {id} is stored and {} is not", skipped.id);
        }
        let sent = self.unseen.pop_front().expect("just found");
        let (queue_offset, stored_ms) = (record.queue_offset(), record.stored_ms());
        if !sent.deletes_topic {
            assert_eq!(queue_offset, self.next_offset(sent.queue), "the offset of message {id}");
        }
        assert!(self.log.last().is_none_or(|last| last.stored_ms <= stored_ms), "time ran back");
        let stored = Stored { sent, log_offset, end: record.end(), queue_offset, stored_ms };
        stored.check_receipt();
        self.log.push(stored);
    }

    pub fn check_end(&self, end: u64) {
        let promised = self.survives_kill;
        assert!(
            end >= promised,
            "acknowledged messages are lost: the log ends at {end}, not {promised}"
        );
    }

    /// A writer found the log to end here, and all records before that have been seen.
    pub fn recover(&mut self, end: u64) {
        self.log.truncate(self.count_before(end));
        self.unseen.clear();
        self.promise(end, true);
    }

    pub fn change_offsets(&mut self, change: impl FnOnce(&mut Offsets)) {
        self.unsaved_offsets.push(self.offsets.clone());
        change(&mut self.offsets);
    }

    /// Counts the changes so far, for [`Self::offsets_saved`].
    pub fn offsets_version(&self) -> usize {
        self.unsaved_offsets.len()
    }

    pub fn offsets_saved(&mut self, version: usize) {
        self.unsaved_offsets.drain(..version);
    }

    /// After a crash the offsets are as they once were, with none beyond its queue's end.
    pub fn recover_offsets(&mut self, found: Offsets) {
        let lowered = |offsets: &Offsets| -> Offsets {
            offsets.iter().map(|(&key, &at)| (key, at.min(self.next_offset(key.1)))).collect()
        };
        let (unsaved, latest) = (&self.unsaved_offsets, &self.offsets);
        let is_known = unsaved.iter().chain([latest]).any(|offsets| lowered(offsets) == found);
        assert!(is_known, "the offsets are {found:?}, and not {latest:?} or one of {unsaved:?}");
        self.change_offsets(|offsets| *offsets = found);
    }
}
