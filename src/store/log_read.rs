//! Reads by log offset and by message id.

use std::ops::Range;

use bytes::Bytes;

use super::engine::{Engine, Fault, Reading};
use super::{Store, StoredMessage};
use crate::commit_log::{Rules, Scan, Source, Step};
use crate::error::{Error, Result};
use crate::format::record::{Flaw, PREFIX_BYTES};
use crate::position::{LogOffset, MessageId};
use crate::sync::Ordering;

/// Most records are smaller, so that one read fetches them whole.
const RECORD_WINDOW_BYTES: u64 = 1536;
const GUESSED_WINDOW_BYTES_MAX: u64 = 16 << 10;
pub(super) const SCAN_WINDOW_BYTES: u64 = 1 << 20;

/// What a read of the log found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LogBatch {
    /// In log order, from all topics, with prepared and rolled-back messages.
    pub messages: Vec<StoredMessage>,
    /// Where to go on reading.
    pub next: LogOffset,
    /// Where the retained log starts.
    pub first: LogOffset,
    /// Where the readable log ends.
    pub end: LogOffset,
}

/// The readable log, fetched a window at a time.
pub(super) struct Windows<'a> {
    reading: &'a Reading<'a>,
    window_bytes: u64,
    start: u64,
    bytes: Bytes,
}

impl Windows<'_> {
    /// Bytes of the current window. Taking all of it saves the allocation that sharing it needs.
    #[inline]
    fn take(&mut self, at: u64, len: usize) -> Bytes {
        let start = (at - self.start) as usize;
        match len == self.bytes.len() {
            true => std::mem::take(&mut self.bytes),
            false => self.bytes.slice(start..start + len),
        }
    }
}

impl Source for Windows<'_> {
    #[inline]
    fn bytes(&mut self, at: u64, len: usize) -> Result<Option<&[u8]>> {
        if at < self.start || at + len as u64 > self.start + self.bytes.len() as u64 {
            let limit = self.reading.log_end().min(self.reading.shelf.segments.end_of(at));
            if at + len as u64 > limit {
                return Ok(None);
            }
            let window = at..limit.min(at + self.window_bytes.max(len as u64));
            // A scan asks for each record's prefix first.
            let is_lookup = len == PREFIX_BYTES && window.end - at <= GUESSED_WINDOW_BYTES_MAX;
            self.bytes = match is_lookup.then(|| self.reading.probe(at)).flatten() {
                Some(record) => record,
                None => {
                    self.reading.fetch::<()>(&[window], |_, _, _, _| ())?.expect("it may block").0
                }
            };
            self.start = at;
        }
        Ok(Some(&self.bytes[(at - self.start) as usize..][..len]))
    }
}

/// The next thing in the log.
pub(super) enum Next {
    Message(StoredMessage),
    End,
    /// No record starts here. Either the offset is wrong or the header is damaged.
    NoRecord(Error),
}

impl<'a> Reading<'a> {
    pub(super) fn scan(&'a self, range: Range<u64>, window_bytes: u64) -> Scan<'a, Windows<'a>> {
        let windows = Windows { reading: self, window_bytes, start: 0, bytes: Bytes::new() };
        Scan::new(&self.shelf.segments, windows, range, Rules::Stored)
    }

    /// The scan's next message that does not belong to a deleted topic. Its body is as stored.
    #[inline(always)]
    pub(super) fn next_message(&self, scan: &mut Scan<'_, Windows<'_>>) -> Result<Next> {
        loop {
            let (at, size, layout) = match scan.step()? {
                Step::Record(record) => {
                    if self
                        .shelf
                        .derived
                        .lock()
                        .queues
                        .is_deleted(record.topic(), record.log_offset())
                    {
                        continue;
                    }
                    (record.log_offset(), record.bytes.len(), record.layout)
                }
                Step::End => return Ok(Next::End),
                Step::Flaw(flaw) => {
                    let damage = self.shelf.segments.damaged(scan.position(), flaw);
                    let is_record = matches!(flaw, Flaw::BodyCrc | Flaw::RecordCrc | Flaw::Address);
                    return if is_record { Err(damage) } else { Ok(Next::NoRecord(damage)) };
                }
            };
            return Ok(Next::Message(StoredMessage::new(scan.source.take(at, size), layout)));
        }
    }

    /// The message that starts exactly at `log_offset`.
    #[inline(always)]
    pub(super) fn message_at(&self, log_offset: u64) -> Result<Next> {
        if !(self.shelf.segments.start()..self.log_end()).contains(&log_offset) {
            return Ok(Next::End);
        }
        self.shelf.backlog.expect(log_offset);
        // Bytes beyond the record cost a copy, and too few a second read. Sizes tend to repeat.
        let usual = &self.shelf.backlog.usual_record_bytes;
        let usual_bytes = usual.load(Ordering::Relaxed);
        let window_bytes = match usual_bytes {
            0 => RECORD_WINDOW_BYTES,
            _ => (usual_bytes + usual_bytes / 4).min(GUESSED_WINDOW_BYTES_MAX),
        };
        let next = self.next_message(&mut self.scan(log_offset..log_offset + 1, window_bytes))?;
        if let Next::Message(message) = &next {
            usual.store(message.weight().max(usual_bytes - usual_bytes / 16), Ordering::Relaxed);
        }
        Ok(next)
    }

    #[inline(always)]
    pub(super) fn expand(&self, message: StoredMessage) -> Result<StoredMessage> {
        message.expand(self.shelf.settings.max_expanded_bytes, &self.shelf.segments)
    }

    fn read_log(&self, offset: u64, max_messages: usize, mut bytes_left: u64) -> Result<LogBatch> {
        let (first, end) = (self.shelf.segments.start(), self.log_end());
        let mut next = offset.max(first);
        let expected_bytes =
            (max_messages as u64).saturating_mul(RECORD_WINDOW_BYTES).min(bytes_left);
        let mut scan = self.scan(next.min(end)..end, expected_bytes.min(SCAN_WINDOW_BYTES));
        let mut messages = Vec::new();
        while messages.len() < max_messages {
            let found = self.next_message(&mut scan).and_then(|found| match found {
                Next::Message(message) => self.expand(message).map(Some),
                Next::End => Ok(None),
                Next::NoRecord(error) => Err(error),
            });
            match found {
                Ok(Some(message)) if messages.is_empty() || message.weight() <= bytes_left => {
                    bytes_left = bytes_left.saturating_sub(message.weight());
                    next = scan.position();
                    messages.push(message);
                }
                Ok(None) => {
                    next = next.max(scan.position());
                    break;
                }
                Err(error) if messages.is_empty() => return Err(error),
                Ok(Some(_)) | Err(_) => break,
            }
        }
        Ok(LogBatch { messages, next: next.into(), first: first.into(), end: end.into() })
    }
}

impl Engine {
    fn read_log(&self, offset: LogOffset, max_messages: usize, max_bytes: u64) -> Result<LogBatch> {
        self.read(|reading| Ok(reading.read_log(offset.0, max_messages, max_bytes)?))
            .map_err(Fault::into_error)
    }

    fn record_at(&self, offset: LogOffset) -> Result<Option<StoredMessage>> {
        let find = |reading: &Reading<'_>| match reading.message_at(offset.0)? {
            Next::Message(message) => Ok(Some(message)),
            _ => Ok(None),
        };
        self.read(find).map_err(Fault::into_error)
    }

    fn find_id(&self, id: MessageId) -> Result<Option<StoredMessage>> {
        let (found, shelf) = (self.record_at(id.log_offset)?, &self.shelf);
        let expand =
            |it: StoredMessage| it.expand(shelf.settings.max_expanded_bytes, &shelf.segments);
        found.filter(|message| message.id() == id).map(expand).transpose()
    }
}

impl Store {
    /// Reads the log itself, from the record at `offset` or from its start if that has expired. The
    /// first message comes whatever its size.
    ///
    /// # Errors
    ///
    /// [`Damaged`](Error::Damaged) also if no record starts at `offset`.
    pub fn read_log(
        &self,
        offset: LogOffset,
        max_messages: usize,
        max_bytes: u64,
    ) -> Result<LogBatch> {
        self.engine().read_log(offset, max_messages, max_bytes)
    }

    /// [`Store::read_log`].
    pub async fn read_log_async(
        &self,
        offset: LogOffset,
        max_messages: usize,
        max_bytes: u64,
    ) -> Result<LogBatch> {
        self.offload(move |engine| engine.read_log(offset, max_messages, max_bytes)).await
    }

    /// The message whose record starts at `offset`, if there is one, with its body as stored.
    pub fn record_at(&self, offset: LogOffset) -> Result<Option<StoredMessage>> {
        self.engine().record_at(offset)
    }

    /// [`Store::record_at`].
    pub async fn record_at_async(&self, offset: LogOffset) -> Result<Option<StoredMessage>> {
        self.offload(move |engine| engine.record_at(offset)).await
    }

    /// The message with this id, if the store has it.
    pub fn find_id(&self, id: MessageId) -> Result<Option<StoredMessage>> {
        self.engine().find_id(id)
    }

    /// [`Store::find_id`].
    pub async fn find_id_async(&self, id: MessageId) -> Result<Option<StoredMessage>> {
        self.offload(move |engine| engine.find_id(id)).await
    }
}
