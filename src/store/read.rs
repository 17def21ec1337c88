//! Reads by topic, queue and offset, and finding a queue's offset for a time.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::engine::{Engine, Fault, Reading};
use super::{Position, Store, StoredMessage};
use crate::background::Bounds;
use crate::error::Result;
use crate::format::compression::Codec;
use crate::format::names::{self, QueueKey};
use crate::format::queue_entry::QueueEntry;
use crate::format::record::{FIXED_BYTES, Flaw, Layout, Record};
use crate::format::tags::TagFilter;
use crate::position::QueueOffset;

/// A filtered read returns after this many entries, even with no match.
const ENTRIES_SCANNED_MAX: u64 = 1 << 16;
/// Entries are fetched in pieces of at most this many.
const ENTRIES_AT_ONCE: u64 = 1 << 12;

/// Which messages of a queue to read.
#[derive(Clone, Debug)]
pub struct ReadRequest {
    from: Position,
    max_messages: usize,
    max_bytes: u64,
    tags: TagFilter,
    raw: bool,
    wait: Duration,
}

impl ReadRequest {
    /// Up to 256 messages and 4 MiB from `offset` on, or from the queue's first if that has expired.
    pub fn new(topic: &str, queue: u32, offset: impl Into<QueueOffset>) -> Self {
        Self {
            from: Position::new(topic, queue, offset),
            max_messages: 256,
            max_bytes: 4 << 20,
            tags: TagFilter::default(),
            raw: false,
            wait: Duration::ZERO,
        }
    }

    /// Moves the start, for instance to the last batch's [`Batch::next`].
    #[must_use]
    pub fn at(mut self, offset: impl Into<QueueOffset>) -> Self {
        self.from.offset = offset.into().0;
        self
    }

    /// The most messages to return. With 0 the read only reports the queue's offsets.
    #[must_use]
    pub fn max_messages(mut self, count: usize) -> Self {
        self.max_messages = count;
        self
    }

    /// The most bytes of records and expanded bodies to return. The first message comes whatever its
    /// size.
    #[must_use]
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// Takes only messages with these tags. A batch can then be empty although the queue goes on.
    #[must_use]
    pub fn tags(mut self, tags: TagFilter) -> Self {
        self.tags = tags;
        self
    }

    /// Leaves compressed bodies as they are stored.
    #[must_use]
    pub fn raw(mut self) -> Self {
        self.raw = true;
        self
    }

    /// If there is no message yet, waits up to `timeout` for one.
    #[must_use]
    pub fn wait(mut self, timeout: Duration) -> Self {
        self.wait = timeout;
        self
    }

    fn is_answered_by(&self, batch: &Batch, deadline: Option<Instant>) -> bool {
        !batch.messages.is_empty()
            || self.max_messages == 0
            || self.wait.is_zero()
            || deadline.is_some_and(|deadline| deadline <= Instant::now())
    }
}

/// What a read of a queue found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// In queue order.
    pub messages: Vec<StoredMessage>,
    /// Where to go on reading.
    pub next: QueueOffset,
    /// The queue's first retained message.
    pub first: QueueOffset,
    /// One past its last: the offset that its next message will get.
    pub end: QueueOffset,
}

/// Checks a topic for reading. RocketMQ's brokers make some that a put could not.
pub(super) fn check_readable(topic: &str) -> Result<()> {
    names::check_topic(topic)
        .or_else(|error| names::check_topic(&topic.replace('+', "_")).map_err(|_| error))
}

/// What a read needs to know of a record.
#[derive(Clone, Copy)]
struct Parsed {
    /// Where it starts in the fetch's buffer.
    place: usize,
    /// `None` if it has a flaw, or is not the message that its entry stands for.
    layout: Option<Layout>,
}

impl Reading<'_> {
    /// `None` if it would have to block and may not.
    fn read_queue(&self, request: &ReadRequest) -> Result<Option<Batch>, Fault> {
        let (shelf, key) = (self.shelf, &request.from.key);
        let Some(Bounds { first, end }) = shelf.bounds(key, self.may_block)? else {
            return Ok(None);
        };
        let start = request.from.offset.max(first);
        let scan_end =
            end.min(start.saturating_add(ENTRIES_SCANNED_MAX.max(request.max_messages as u64)));
        let mut batch = Batch {
            messages: Vec::new(),
            next: start.into(),
            first: first.into(),
            end: end.into(),
        };
        let (mut bytes_left, mut at_once) = (request.max_bytes, ENTRIES_AT_ONCE);
        while batch.next.0 < scan_end && batch.messages.len() < request.max_messages {
            let (next, room) = (batch.next.0, (request.max_messages - batch.messages.len()) as u64);
            let count =
                if request.tags.takes_all() { room } else { room.saturating_mul(8).max(256) };
            let count = count.min(at_once).min(scan_end - next);
            match self.read_entries(request, next..next + count, &mut batch, &mut bytes_left) {
                Ok(Some(true)) => {}
                Ok(Some(false)) => break,
                Ok(None) => return Ok(None),
                // A file that ends early fails a whole fetch. Smaller ones close in on the place.
                Err(Fault::Mismatch(_)) if count > 1 => at_once = count / 2,
                // What comes before the damage is good. The next read starts at it and fails.
                Err(_) if !batch.messages.is_empty() => break,
                Err(fault) => return Err(fault),
            }
        }
        Ok(Some(batch))
    }

    /// Adds the messages at some of `offsets` to `batch`, and says whether it has room for more.
    fn read_entries(
        &self,
        request: &ReadRequest,
        offsets: Range<u64>,
        batch: &mut Batch,
        bytes_left: &mut u64,
    ) -> Result<Option<bool>, Fault> {
        let (shelf, key) = (self.shelf, &request.from.key);
        let Some(entries) = shelf.entries(key, offsets.clone(), self.may_block)? else {
            return Ok(None);
        };
        let mut readable = shelf.segments.start()..self.log_end();
        let expected = entries.len().min(request.max_messages);
        let (mut wanted, mut wanted_offsets) =
            (Vec::with_capacity(expected), Vec::with_capacity(expected));
        let mut wanted_bytes = 0;
        let mut examined = offsets.start;
        let mut has_room = !entries.is_empty();
        for entry in &entries {
            if !entry.is_lost() {
                match self.check_entry(entry, &readable) {
                    Ok(()) => readable.start = entry.end(),
                    Err(_) if examined > offsets.start => break,
                    Err(reason) => {
                        return Err(shelf.queue_files.damaged(key, examined, reason).into());
                    }
                }
                if request.tags.may_match(entry.tag_code()) {
                    let taken = batch.messages.len() + wanted.len();
                    wanted_bytes += u64::from(entry.size());
                    if taken == request.max_messages || taken > 0 && wanted_bytes > *bytes_left {
                        // Tags that share a hash may yet make room.
                        has_room = !wanted.is_empty();
                        break;
                    }
                    wanted.push(entry.log_offset()..entry.end());
                    wanted_offsets.push(examined);
                }
            }
            examined += 1;
        }
        let all_fit = self.read_records(request, &wanted, &wanted_offsets, batch, bytes_left)?;
        if all_fit == Some(true) {
            batch.next = examined.into();
        }
        Ok(all_fit.map(|all_fit| all_fit && has_room))
    }

    /// Adds the messages that lie at `wanted` in the log and at `offsets` in the queue to `batch`, and
    /// says whether all fit. If not, or after a fault, `batch.next` is the first that is left.
    fn read_records(
        &self,
        request: &ReadRequest,
        wanted: &[Range<u64>],
        offsets: &[u64],
        batch: &mut Batch,
        bytes_left: &mut u64,
    ) -> Result<Option<bool>, Fault> {
        let (shelf, segments, key) = (self.shelf, &*self.shelf.segments, &request.from.key);
        let mut all_are_ready = request.tags.takes_all();
        // All that looks at a record's bytes happens here, while they are in the processor's cache.
        // Returning the result would pass it through the stack, which costs as much as the checksum.
        let parse = |notes: &mut Vec<Parsed>, at, place, bytes: &[u8]| match Record::parse(
            bytes,
            at,
            segments.check_for(at),
        ) {
            Ok(record)
                if record.queue() == key.queue
                    && record.queue_offset() == offsets[notes.len()]
                    && record.topic() == key.topic.as_bytes()
                    && record.transaction().is_queued() =>
            {
                all_are_ready &= request.raw || matches!(Codec::of(record.sys_flag()), Ok(None));
                notes.push(Parsed { place, layout: Some(record.layout) });
            }
            _ => {
                all_are_ready = false;
                notes.push(Parsed { place, layout: None });
            }
        };
        let Some((buffer, notes)) = self.fetch(wanted, parse)? else { return Ok(None) };
        let records = notes.iter().zip(wanted).map(|(parsed, range)| {
            let len = (range.end - range.start) as usize;
            (buffer.slice(parsed.place..parsed.place + len), parsed.layout)
        });
        // Usually all are wanted as they are.
        let record_bytes: u64 = wanted.iter().map(|range| range.end - range.start).sum();
        if all_are_ready && record_bytes <= *bytes_left {
            *bytes_left -= record_bytes;
            batch.messages.extend(
                records.map(|(bytes, layout)| {
                    StoredMessage::new(bytes, layout.expect("all are ready"))
                }),
            );
            return Ok(Some(true));
        }
        for (((bytes, layout), range), &offset) in records.zip(wanted).zip(offsets) {
            batch.next = offset.into();
            let Some(layout) = layout else {
                return Err(self.blame(&bytes, range.start, key, offset));
            };
            let mut message = StoredMessage::new(bytes, layout);
            if request.tags.takes_all() || request.tags.matches(message.tag()) {
                if !request.raw {
                    let expanded =
                        message.expand(shelf.settings.max_expanded_bytes, &shelf.segments);
                    message = expanded.map_err(Fault::Final)?;
                }
                if message.weight() > *bytes_left && !batch.messages.is_empty() {
                    return Ok(Some(false));
                }
                *bytes_left = bytes_left.saturating_sub(message.weight());
                batch.messages.push(message);
            }
        }
        Ok(Some(true))
    }

    #[inline]
    fn check_entry(&self, entry: &QueueEntry, readable: &Range<u64>) -> Result<(), &'static str> {
        if (entry.size() as usize) < FIXED_BYTES {
            Err("the entry is empty")
        } else if entry.log_offset() < readable.start
            || entry.end()
                > readable.end.min(self.shelf.segments.end_of(entry.log_offset().min(readable.end)))
        {
            Err("the entry points outside the log")
        } else {
            Ok(())
        }
    }

    /// The fault when an entry leads to a record with a flaw, or else to another message.
    #[cold]
    fn blame(&self, bytes: &[u8], log_offset: u64, key: &QueueKey, offset: u64) -> Fault {
        let check = self.shelf.segments.check_for(log_offset);
        let Err(flaw) = Record::parse(bytes, log_offset, check) else {
            let reason = format!("the entry points at another message, at log offset {log_offset}");
            return self.shelf.queue_files.damaged(key, offset, &reason).into();
        };
        let damage = self.shelf.segments.damaged(log_offset, flaw);
        // With size, magic and position right, the entry is not to blame. Retention may be: a
        // removed segment turns to zeros under whoever still has it open.
        let segment = self.shelf.segments.path(log_offset);
        let is_retained = || !matches!(self.shelf.files.stat(&segment), Ok(None));
        if matches!(flaw, Flaw::BodyCrc | Flaw::RecordCrc) && is_retained() {
            Fault::Final(damage)
        } else {
            damage.into()
        }
    }

    /// The queue's bounds, and the first offset whose message was stored at or after `stored_ms`.
    fn search_time(&self, mut probe: ReadRequest, stored_ms: i64) -> Result<(Bounds, u64), Fault> {
        let bounds = self.shelf.bounds(&probe.from.key, true)?.unwrap_or_default();
        let (mut low, mut high) = (bounds.first, bounds.end);
        while low < high {
            let middle = low.midpoint(high);
            probe = probe.at(middle);
            match self.read_queue(&probe)?.and_then(|mut batch| batch.messages.pop()) {
                Some(message) if message.stored_ms() < stored_ms => {
                    low = message.queue_offset().0 + 1
                }
                _ => high = middle,
            }
        }
        Ok((bounds, low.min(bounds.end)))
    }
}

/// Which end of a moment [`Store::offset_at_time`] finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// The first message stored at or after it, or the queue's end if there is none.
    Lower,
    /// The last message stored at or before it, or the queue's first if there is none.
    Upper,
}

impl Engine {
    fn read_now(&self, request: &ReadRequest) -> Result<Batch> {
        self.read_queues(|reading| Ok(reading.read_queue(request)?.expect("it may block")))
    }

    fn offset_at_time(
        &self,
        topic: &str,
        queue: u32,
        stored_ms: i64,
        boundary: Boundary,
    ) -> Result<QueueOffset> {
        check_readable(topic)?;
        let probe = ReadRequest::new(topic, queue, 0).max_messages(1).raw();
        let from_ms = stored_ms.saturating_add((boundary == Boundary::Upper).into());
        let (bounds, offset) =
            self.read_queues(|reading| reading.search_time(probe.clone(), from_ms))?;
        Ok(QueueOffset(match boundary {
            Boundary::Lower => offset,
            Boundary::Upper => offset.saturating_sub(1).max(bounds.first),
        }))
    }
}

impl Store {
    /// Reads one queue. It sees every put that was acknowledged before it began. A queue that does
    /// not exist reads as empty.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) names a record that fails its checks. The messages before
    /// it are returned first.
    pub fn read(&self, request: &ReadRequest) -> Result<Batch> {
        check_readable(&request.from.key.topic)?;
        let deadline = Instant::now().checked_add(request.wait);
        let mut request = request.clone();
        loop {
            let batch = self.engine().read_now(&request)?;
            if request.is_answered_by(&batch, deadline) {
                return Ok(batch);
            }
            request = request.at(batch.next);
            self.engine().wait_for(std::slice::from_ref(&request.from), deadline)?;
        }
    }

    /// [`Store::read`]. What is in memory it serves on the caller's thread.
    pub async fn read_async(&self, request: &ReadRequest) -> Result<Batch> {
        check_readable(&request.from.key.topic)?;
        let deadline = Instant::now().checked_add(request.wait);
        let mut request = request.clone();
        loop {
            let batch = match self.engine().read_from_memory(|reading| reading.read_queue(&request))
            {
                Some(batch) => batch,
                None => {
                    let request = request.clone();
                    self.offload(move |engine| engine.read_now(&request)).await?
                }
            };
            if request.is_answered_by(&batch, deadline) {
                return Ok(batch);
            }
            request = request.at(batch.next);
            self.wait_for_async(std::slice::from_ref(&request.from), deadline).await?;
        }
    }

    /// Finds a queue's offset for a store time in Unix milliseconds.
    pub fn offset_at_time(
        &self,
        topic: &str,
        queue: u32,
        stored_ms: i64,
        boundary: Boundary,
    ) -> Result<QueueOffset> {
        self.engine().offset_at_time(topic, queue, stored_ms, boundary)
    }

    /// [`Store::offset_at_time`].
    pub async fn offset_at_time_async(
        &self,
        topic: &str,
        queue: u32,
        stored_ms: i64,
        boundary: Boundary,
    ) -> Result<QueueOffset> {
        let topic = topic.to_owned();
        self.offload(move |engine| engine.offset_at_time(&topic, queue, stored_ms, boundary)).await
    }
}
