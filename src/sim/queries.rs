//! The questions that readers ask, and the model's answers to them.

use std::ops::RangeInclusive;

use super::model::{Model, Queue, Stored, of_queue, of_topic};
use super::world::World;
use crate::error::Result;
use crate::{Boundary, FindRequest, LogOffset, ReadRequest, Store, StoredMessage};

pub const QUEUES: [Queue; 3] = [("orders", 0), ("orders", 1), ("audit", 0)];
/// Tags and keys. The first two share a hash.
pub static WORDS: [&str; 3] = ["Aa", "BB", "other"];

#[derive(Clone, Copy, Debug)]
pub enum Query {
    Queue { queue: Queue, from: u64, count: usize, tag: Option<&'static str> },
    Key { topic: &'static str, key: &'static str, page: usize },
    Time { queue: Queue, stored_ms: i64 },
    Log { from: u64, count: usize },
}

#[derive(Default)]
pub struct Answer {
    messages: Vec<StoredMessage>,
    /// A queue's first and end offsets, or the lower and upper offsets for a time.
    offsets: (u64, u64),
}

/// What a reader may have seen: how many records, and which start of the log.
#[derive(Debug)]
pub struct Sight {
    pub records: RangeInclusive<usize>,
    pub start: RangeInclusive<u64>,
}

impl World {
    pub fn random_query(&self) -> Query {
        let (machine, model) = (&self.machine, self.model.borrow());
        let (queue, word) = (machine.pick(&QUEUES), machine.pick(&WORDS));
        let count = machine.pick(&[1, 3, 1000]);
        let any = model.log.get(machine.below(model.log.len() as u64 + 1) as usize);
        match machine.below(8) {
            0 | 1 => Query::Key { topic: queue.0, key: word, page: count },
            2 => Query::Time { queue, stored_ms: any.map_or(0, |any| any.stored_ms) },
            3 => Query::Log { from: any.map_or(0, |any| any.log_offset), count },
            _ => {
                let from = machine.below(model.next_offset(queue) + 1);
                Query::Queue { queue, from, count, tag: machine.one_in(3).then_some(word) }
            }
        }
    }
}

impl Query {
    /// Whether it takes one call, and so sees one state of a store that keeps changing.
    pub fn is_atomic(&self) -> bool {
        !matches!(self, Self::Time { .. } | Self::Key { page: ..1000, .. })
    }

    pub fn ask(&self, store: &Store) -> Result<Answer> {
        let mut answer = Answer::default();
        match *self {
            Self::Queue { queue, from, count, tag } => {
                let request = ReadRequest::new(queue.0, queue.1, from).max_messages(count);
                let request = request.tags(tag.unwrap_or("*").parse()?);
                let mut batch = store.read(&request)?;
                answer.offsets = (batch.first.0, batch.end.0);
                // A batch ends early at a damaged entry, and the next read mends that.
                while !batch.messages.is_empty() {
                    answer.messages.append(&mut batch.messages);
                    if answer.messages.len() < count && batch.next.0 < answer.offsets.1 {
                        let rest = request.clone().max_messages(count - answer.messages.len());
                        batch = store.read(&rest.at(batch.next))?;
                        answer.offsets.1 = batch.end.0;
                    }
                }
            }
            Self::Key { topic, key, page } => {
                let mut request = Some(FindRequest::new(topic, key).max_messages(page));
                while let Some(asked) = request {
                    let found = store.find(&asked)?;
                    answer.messages.extend(found.messages);
                    request = found.more.map(|cursor| asked.after(cursor));
                }
            }
            Self::Time { queue, stored_ms } => {
                let at = |boundary| store.offset_at_time(queue.0, queue.1, stored_ms, boundary);
                answer.offsets = (at(Boundary::Lower)?.0, at(Boundary::Upper)?.0);
            }
            Self::Log { from, count } => {
                answer.messages = store.read_log(LogOffset(from), count, u64::MAX)?.messages;
            }
        }
        Ok(answer)
    }

    /// The right answer for a log that is retained from `start` on.
    fn expect<'a>(&self, log: &'a [Stored], start: u64) -> (Vec<&'a Stored>, (u64, u64)) {
        let is_retained = |stored: &&Stored| stored.log_offset >= start;
        let count_where = |queue, holds: &dyn Fn(&Stored) -> bool| {
            of_queue(log, queue).filter(|stored| holds(stored)).count() as u64
        };
        let first = |queue| count_where(queue, &|stored| stored.log_offset < start);
        match *self {
            Self::Queue { queue, from, count, tag } => {
                let wanted = of_queue(log, queue).skip(from as usize).filter(is_retained);
                let wanted = wanted.filter(|stored| tag.is_none() || stored.sent.tag == tag);
                (wanted.take(count).collect(), (first(queue), count_where(queue, &|_| true)))
            }
            Self::Key { topic, key, .. } => {
                let retained = of_topic(log, topic).rev().filter(is_retained);
                (retained.filter(|stored| stored.sent.keys.contains(&key)).collect(), (0, 0))
            }
            Self::Time { queue, stored_ms } => {
                let lower = count_where(queue, &|stored| stored.stored_ms < stored_ms);
                let upper = count_where(queue, &|stored| stored.stored_ms <= stored_ms);
                (Vec::new(), (lower.max(first(queue)), upper.saturating_sub(1).max(first(queue))))
            }
            Self::Log { from, count } => {
                let is_live = |stored: &&Stored| {
                    let oldest = of_topic(log, stored.sent.queue.0).next();
                    oldest.is_some_and(|oldest| oldest.log_offset <= stored.log_offset)
                };
                let wanted = log.iter().filter(|stored| stored.log_offset >= from.max(start));
                (wanted.filter(is_live).take(count).collect(), (0, 0))
            }
        }
    }

    /// With `may_stop_early`, the read may have met an error or an expired segment, which ends a
    /// batch, so the answer need only begin as it should.
    pub fn check(&self, answer: &Answer, model: &Model, sight: &Sight, may_stop_early: bool) {
        let (oldest, newest) = (*sight.start.start(), *sight.start.end());
        assert!(newest <= model.may_expire, "the log before {newest} was deleted unasked");
        let fits = |records: usize, start: u64| {
            let (expected, offsets) = self.expect(&model.log[..records], start);
            let (served, due) = (answer.messages.len(), expected.len());
            offsets == answer.offsets
                && (served == due || served < due && may_stop_early)
                && expected.iter().zip(&answer.messages).all(|(due, served)| due.is(served))
        };
        let between =
            model.log.iter().map(|at| at.log_offset).filter(|at| (oldest..newest).contains(at));
        let is_exact = (between.chain([newest]))
            .any(|start| sight.records.clone().any(|records| fits(records, start)));
        // An answer from several calls can begin before segments expire and end after.
        let is_genuine = |served| model.log.iter().any(|stored| stored.is(served));
        let is_pieced = oldest < newest
            && (!answer.messages.is_empty() || matches!(self, Self::Time { .. }))
            && answer.messages.iter().all(is_genuine);
        if !is_exact && !is_pieced {
            let (expected, offsets) = self.expect(&model.log[..*sight.records.end()], newest);
            let expected: Vec<_> = expected.iter().map(|at| (at.sent.id, at.log_offset)).collect();
            let served = answer.messages.iter().map(|at| (at.flag(), at.log_offset().0));
            panic!(
                "a wrong answer to {self:?} with {sight:?}:\n     got {:?} {:?}\nexpected {offsets:?} {expected:?}",
                answer.offsets,
                served.collect::<Vec<_>>()
            );
        }
    }
}
