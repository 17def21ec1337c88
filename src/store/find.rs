//! Look-up by key. The index only narrows the search: every hit is checked against its record.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use compact_str::CompactString;

use super::engine::{Engine, Fault, Reading};
use super::log_read::{Next, SCAN_WINDOW_BYTES};
use super::read::check_readable;
use super::{Store, StoredMessage};
use crate::error::Result;
use crate::format::index::key_hash;
use crate::format::record::{Check, Record, Transaction};
use crate::format::state::IndexRow;

/// A page ends once it holds this much.
const PAGE_BYTES_MAX: u64 = 16 << 20;

/// Which messages to look up.
#[derive(Clone, Debug)]
pub struct FindRequest {
    topic: CompactString,
    key: CompactString,
    stored_ms: RangeInclusive<i64>,
    max_messages: usize,
    raw: bool,
    cursor: FindCursor,
}

impl FindRequest {
    /// Up to 64 messages of `topic` that have `key` among their keys or as their `UNIQ_KEY`.
    pub fn new(topic: &str, key: &str) -> Self {
        Self {
            topic: topic.into(),
            key: key.into(),
            stored_ms: i64::MIN..=i64::MAX,
            max_messages: 64,
            raw: false,
            cursor: FindCursor { before: u64::MAX, resume: None },
        }
    }

    /// Takes only messages stored within these Unix milliseconds.
    #[must_use]
    pub fn stored_ms(mut self, range: RangeInclusive<i64>) -> Self {
        self.stored_ms = range;
        self
    }

    /// The most messages in a page, at least one. A page also ends at 16 MiB.
    #[must_use]
    pub fn max_messages(mut self, count: usize) -> Self {
        self.max_messages = count.max(1);
        self
    }

    /// Leaves compressed bodies as they are stored.
    #[must_use]
    pub fn raw(mut self) -> Self {
        self.raw = true;
        self
    }

    /// Goes on where an earlier page of the same request ended.
    #[must_use]
    pub fn after(mut self, cursor: FindCursor) -> Self {
        self.cursor = cursor;
        self
    }

    fn matches(&self, record: &Record<'_>) -> bool {
        record.topic() == self.topic.as_bytes()
            && self.stored_ms.contains(&record.stored_ms())
            && record.transaction() != Transaction::Rollback
            && record.routing().indexed().any(|key| key == self.key.as_bytes())
    }
}

/// Where a page of a look-up ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FindCursor {
    before: u64,
    /// An index file and the next entry of its chain, which saves walking it again.
    resume: Option<(u64, u32)>,
}

/// One page of a look-up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Found {
    /// Newest first.
    pub messages: Vec<StoredMessage>,
    /// Set if older matches may follow. Pass it to [`FindRequest::after`].
    pub more: Option<FindCursor>,
}

/// A look-up that moves down the log.
struct Search<'a> {
    reading: &'a Reading<'a>,
    request: &'a FindRequest,
    hash: u32,
    cursor: FindCursor,
    messages: Vec<StoredMessage>,
    bytes: u64,
}

impl Search<'_> {
    fn is_full(&self) -> bool {
        self.messages.len() >= self.request.max_messages || self.bytes >= PAGE_BYTES_MAX
    }

    fn consider(&mut self, log_offset: u64) -> Result<()> {
        if log_offset >= self.cursor.before || self.is_full() {
            return Ok(());
        }
        match self.reading.message_at(log_offset)? {
            Next::Message(message) if self.request.matches(&message.view()) => {
                let message =
                    if self.request.raw { message } else { self.reading.expand(message)? };
                self.bytes += message.weight();
                self.cursor.before = log_offset;
                self.messages.push(message);
            }
            // RocketMQ's index keeps entries for records that it has cut. Ours has no such entries.
            Next::NoRecord(damage)
                if self.reading.shelf.segments.check_for(log_offset) == Check::Whole =>
            {
                return Err(damage);
            }
            _ => {}
        }
        Ok(())
    }

    /// Searches the keys in memory. Returns what lies below them, as of the same moment.
    fn in_memory(&mut self) -> Result<(Range<u64>, Vec<IndexRow>)> {
        let at_once = self.request.max_messages.clamp(16, 4096);
        let mut before = self.cursor.before;
        loop {
            let derived = self.reading.shelf.derived.lock();
            let matches = derived.keys.unfiled_matches(self.hash, before, &self.request.stored_ms);
            let offsets: Vec<u64> = matches.take(at_once).collect();
            let (filed_until, unindexed) = (derived.keys_until, derived.keys.unindexed.clone());
            let files = derived.keys.files.clone();
            drop(derived);
            offsets.iter().try_for_each(|&offset| self.consider(offset))?;
            if offsets.len() < at_once || self.is_full() {
                // The files may gain entries while we read them, for records that we have seen.
                if !self.is_full() {
                    self.cursor.before = self.cursor.before.min(filed_until);
                }
                return Ok((unindexed, files));
            }
            before = offsets[at_once - 1];
        }
    }

    /// Scans records that have no index, a segment at a time from the newest.
    fn in_log(&mut self, range: Range<u64>) -> Result<()> {
        let segments = &self.reading.shelf.segments;
        let start = range.start.max(segments.start());
        while !self.is_full() && start < range.end.min(self.cursor.before) {
            let end = range.end.min(self.cursor.before);
            let from = segments.start_of(end - 1);
            let mut scan = self.reading.scan(from..end, SCAN_WINDOW_BYTES);
            let (mut newest, mut dropped) = (VecDeque::new(), false);
            scan.each_record(|record| {
                newest.extend(self.request.matches(&record).then(|| record.log_offset()));
                if newest.len() > self.request.max_messages {
                    dropped = newest.pop_front().is_some();
                }
                Ok(())
            })?;
            newest.iter().rev().try_for_each(|&offset| self.consider(offset))?;
            if !self.is_full() {
                self.cursor.before = if dropped { newest[0] } else { from };
            }
        }
        Ok(())
    }

    fn in_files(&mut self, files: &[IndexRow]) -> Result<()> {
        let (shelf, resume) = (self.reading.shelf, self.cursor.resume);
        let resume = resume.filter(|resume| files.iter().any(|file| file.name == resume.0));
        for file in
            files.iter().rev().skip_while(|file| resume.is_some_and(|resume| resume.0 != file.name))
        {
            if self.is_full() {
                break;
            }
            let entry = resume.filter(|resume| resume.0 == file.name).map(|resume| resume.1);
            let (loader, stored_ms) = (shelf.backlog.loader(), self.request.stored_ms.clone());
            let mut chain = shelf.index_files.chain(loader, file, self.hash, stored_ms, entry)?;
            while !self.is_full()
                && let Some(log_offset) = chain.next_offset()?
            {
                self.consider(log_offset)?;
            }
            self.cursor.resume = Some((file.name, chain.next));
        }
        Ok(())
    }
}

impl Engine {
    fn find(&self, request: &FindRequest) -> Result<Found> {
        check_readable(&request.topic)?;
        let hash = key_hash(request.topic.as_bytes(), request.key.as_bytes());
        self.shelf.index_files.expect(hash);
        let find = |reading: &Reading<'_>| {
            let mut search = Search {
                reading,
                request,
                hash,
                cursor: request.cursor,
                // Allocating now is free, since the slots are on their way.
                messages: Vec::with_capacity(1),
                bytes: 0,
            };
            let (unindexed, files) = search.in_memory()?;
            search.in_log(unindexed)?;
            search.in_files(&files)?;
            Ok(Found { more: search.is_full().then_some(search.cursor), messages: search.messages })
        };
        self.read(find).map_err(Fault::into_error)
    }
}

impl Store {
    /// Looks messages up by key, exactly, a page at a time from the newest.
    pub fn find(&self, request: &FindRequest) -> Result<Found> {
        self.engine().find(request)
    }

    /// [`Store::find`].
    pub async fn find_async(&self, request: &FindRequest) -> Result<Found> {
        let request = request.clone();
        self.offload(move |engine| engine.find(&request)).await
    }
}
