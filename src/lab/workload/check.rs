//! Reading a run's store back from its files, and comparing it with what was sent.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ringstore::{LogOffset, Store, StoredMessage};

use super::reading::Cursor;
use super::{Run, Sent, Subject};
use crate::lab::interrupt;
use crate::lab::load::{Keys, fingerprint};

/// Reading more queues than this one by one would hop all over the log, so they are read in its order.
const QUEUES_READ_SINGLY_MAX: u64 = 4;
const READ_MESSAGES: u64 = 4096;
const READ_BYTES: u64 = 4 << 20;

/// What has been seen of one topic.
struct Ledger<'a> {
    run: &'a Run<'a>,
    /// For each queue, the offsets still to come.
    unseen: Vec<Range<u64>>,
    /// Independent of order, and changed by a message that is missing, doubled or in another queue.
    digest: u64,
    count: u64,
}

impl Ledger<'_> {
    fn enter(&mut self, message: &StoredMessage) -> Result<()> {
        let (queue, offset) = (message.queue(), message.queue_offset().0);
        let expected = self.unseen.get_mut(queue as usize).and_then(Range::next);
        ensure!(expected == Some(offset), "queue {queue} has offset {offset} out of turn");
        self.digest = self.digest.wrapping_add(fingerprint(message.flag(), queue));
        self.count += 1;
        self.run.compare(message)
    }
}

impl<S: Subject> Run<'_, S> {
    /// `key` gives the flag that the message's key stands for.
    pub(super) fn is_as_sent(&self, flag: i32, body: &[u8], key: impl Fn() -> Option<i32>) -> bool {
        body == self.payloads.body(flag) && (!self.options.keys() || key() == Some(flag))
    }
}

impl Run<'_> {
    /// Returns how many messages it compared: all that have not expired.
    pub(super) fn check(&self, dir: &Path, sent: &[Sent]) -> Result<u64> {
        let store = Store::open_read_only(dir, self.subject.settings.clone())?;
        let check = |&(topic, messages): &Sent| {
            self.check_topic(&store, topic, messages).context("the store fails the read-back check")
        };
        let checked = sent.iter().filter(|sent| sent.1 > 0).map(check).sum();
        interrupt::check().and(checked)
    }

    fn compare(&self, message: &StoredMessage) -> Result<()> {
        let key = || message.keys().next().and_then(Keys::flag_of);
        ensure!(
            self.is_as_sent(message.flag(), message.body(), key),
            "queue {}, offset {} is not the message that was sent",
            message.queue(),
            message.queue_offset().0
        );
        Ok(())
    }

    fn check_topic(&self, store: &Store, topic: &str, messages: u64) -> Result<u64> {
        let queues = self.options.queues;
        let mut retained = vec![0..0; queues as usize];
        for queue in store.queues(Some(topic))? {
            let offsets = retained.get_mut(queue.queue as usize).context("a queue too many")?;
            *offsets = queue.first.0..queue.end.0;
        }
        let mut ledger = Ledger { run: self, unseen: retained.clone(), digest: 0, count: 0 };
        if queues > QUEUES_READ_SINGLY_MAX {
            enter_log(store, topic, &mut ledger)?;
        }
        for (queue, offsets) in (0..).zip(retained) {
            let (end, sent) = (offsets.end, self.queue_end(queue, messages));
            ensure!(end == sent, "queue {queue} ends at {end}, and {sent} messages were put to it");
            let mut cursor = Cursor::new(topic, queue, READ_MESSAGES);
            if queues > QUEUES_READ_SINGLY_MAX && !offsets.is_empty() {
                cursor.next = end - 1;
                self.compare(
                    cursor.read(store)?.first().context("a queue's last message is gone")?,
                )?;
            }
            while !ledger.unseen[queue as usize].is_empty() {
                let read = cursor.read(store)?;
                ensure!(!read.is_empty(), "queue {queue} stops at {} of {end}", cursor.next);
                read.iter().try_for_each(|message| ledger.enter(message))?;
            }
        }
        if store.metrics().log_start.0 == 0 {
            let queue = |number: u64| (number / self.options.batch % queues) as u32;
            let sent = (0..messages).map(|number| fingerprint(number as i32, queue(number)));
            ensure!(
                ledger.count == messages && ledger.digest == sent.fold(0, u64::wrapping_add),
                "it does not hold each of the {messages} messages once"
            );
        }
        Ok(ledger.count)
    }
}

fn enter_log(store: &Store, topic: &str, ledger: &mut Ledger<'_>) -> Result<()> {
    let mut next: LogOffset = store.metrics().log_start;
    loop {
        interrupt::check()?;
        let batch = store.read_log(next, READ_MESSAGES as usize, READ_BYTES)?;
        if batch.next == next {
            return Ok(());
        }
        next = batch.next;
        let mut own = batch.messages.iter().filter(|message| message.topic() == topic);
        own.try_for_each(|message| ledger.enter(message))?;
    }
}

#[cfg(test)]
mod tests {
    use ringstore::Message;

    use super::*;
    use crate::lab::plan::Recipe;
    use crate::lab::workload::TOPIC;

    const MESSAGES: u64 = 20;

    /// A message to store: its queue, its flag, and the numbers that give its body and its key.
    struct Stored {
        queue: u32,
        flag: i32,
        body: i32,
        key: u64,
    }

    /// Checks a store that holds what a run sends, as `spoil` has changed it.
    fn checked(queues: u64, spoil: fn(&mut Vec<Stored>)) -> Result<u64> {
        let mut recipe = Recipe::default();
        for pair in ["keys=true", "max-disk=8MiB", "maxHashSlotNum=100"] {
            recipe.set_pair(pair).unwrap();
        }
        recipe.set("queues", &queues.to_string()).unwrap();
        let (trial, dir) = (recipe.trial().unwrap(), tempfile::tempdir().unwrap());
        let run = Run::new(&trial, dir.path(), &|_, _| {}).unwrap();
        let sent =
            |key| Stored { queue: (key % queues) as u32, flag: key as i32, body: key as i32, key };
        let mut messages = (0..MESSAGES).map(sent).collect();
        spoil(&mut messages);
        let store = run.open().unwrap();
        for Stored { queue, flag, body, key } in messages {
            let message = Message::new(TOPIC, queue, run.payloads.body(body)).flag(flag);
            store.put(&message.key(Keys::new().of(key))).unwrap();
        }
        store.close().unwrap();
        run.check(dir.path(), &[(TOPIC, MESSAGES)])
    }

    #[test]
    fn a_wrong_missing_doubled_or_misplaced_message_fails_the_check() {
        for queues in [2, QUEUES_READ_SINGLY_MAX + 1] {
            assert_eq!(checked(queues, |_| {}).unwrap(), MESSAGES);
            let fails = |cause, spoil| {
                let error = format!("{:#}", checked(queues, spoil).unwrap_err());
                assert!(error.contains(cause), "{queues} queues: {error}");
            };
            fails("not the message that was sent", |all| all[3].body = 4);
            fails("not the message that was sent", |all| all[3].key = 4);
            fails("messages were put to it", |all| _ = all.remove(3));
            fails("a queue too many", |all| all[3].queue = 9);
            fails("once", |all| all[10] = Stored { ..all[0] });
            fails("once", |all| (all[0].queue, all[1].queue) = (1, 0));
        }
    }
}
