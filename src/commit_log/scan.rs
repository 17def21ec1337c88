//! Walking the log record by record, from any source of its bytes.

use std::ops::Range;

use super::Segments;
use crate::error::Result;
use crate::format::record::{
    self, Check, Flaw, HEADER_BYTES_MAX, MAGIC_PREFIX, POSITION_BYTES, PREFIX_BYTES, Prefix, Record,
};

const UNCONFIRMED_BYTES_MAX: usize = 1 << 20;

/// Bytes of the log, asked for in rising order.
pub trait Source {
    /// The `len` bytes at `at`, all in one segment, or `None` if this source lacks them.
    fn bytes(&mut self, at: u64, len: usize) -> Result<Option<&[u8]>>;

    /// Hints that a record will probably start at `at`.
    fn expect(&self, _at: u64) {}
}

/// Which checksums a scan checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rules {
    /// The bytes are this writer's own, in memory.
    Trusted,
    /// Whichever each record's writer guarantees.
    Stored,
}

pub enum Step<'a> {
    Record(Record<'a>),
    /// The scan is at its limit.
    End,
    /// No record starts at the scan's position.
    Flaw(Flaw),
}

pub struct Scan<'a, S> {
    pub source: S,
    segments: &'a Segments,
    rules: Rules,
    /// A record boundary.
    at: u64,
    segment_end: u64,
    /// A record that starts before this is returned.
    pub limit: u64,
}

impl<'a, S: Source> Scan<'a, S> {
    pub fn new(segments: &'a Segments, source: S, range: Range<u64>, rules: Rules) -> Self {
        let segment_end = segments.end_of(range.start);
        Self { source, segments, rules, at: range.start, segment_end, limit: range.end }
    }

    pub fn position(&self) -> u64 {
        self.at
    }

    fn seek(&mut self, at: u64) {
        (self.at, self.segment_end) = (at, self.segments.end_of(at));
    }

    /// The next record, past any blank marker.
    #[inline(always)]
    pub fn step(&mut self) -> Result<Step<'_>> {
        match self.next_size()? {
            Ok(size) => {
                self.with_record(size, |record| Ok(record.map_or_else(Step::Flaw, Step::Record)))
            }
            Err(step) => Ok(step),
        }
    }

    /// Visits the records of a stretch that is known to be whole, so that a flaw is damage. Handing
    /// each over is much faster than returning it, which goes through memory.
    #[inline(always)]
    pub fn each_record(&mut self, mut visit: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        loop {
            let size = self.next_size()?;
            let (segments, at) = (self.segments, self.at);
            match size {
                Ok(size) => self.with_record(size, |record| match record {
                    Ok(record) => visit(record),
                    Err(flaw) => Err(segments.damaged(at, flaw)),
                })?,
                Err(Step::Flaw(flaw)) => return Err(segments.damaged(at, flaw)),
                Err(_) => return Ok(()),
            }
        }
    }

    /// Moves past blank markers. Returns the size of the record there, or why there is none.
    #[inline(always)]
    fn next_size(&mut self) -> Result<Result<usize, Step<'static>>> {
        while self.at < self.limit {
            let left = self.segment_end - self.at;
            let prefix = self.source.bytes(self.at, PREFIX_BYTES.min(left as usize))?;
            match prefix.map_or(Err(Flaw::Missing), |prefix| Prefix::parse(prefix, left)) {
                Ok(Prefix::Record { size }) => return Ok(Ok(size)),
                Ok(Prefix::EndOfSegment) => self.seek(self.segment_end),
                Err(flaw) => return Ok(Err(Step::Flaw(flaw))),
            }
        }
        Ok(Err(Step::End))
    }

    #[inline(always)]
    fn with_record<'s, T>(
        &'s mut self,
        size: usize,
        take: impl FnOnce(Result<Record<'s>, Flaw>) -> Result<T>,
    ) -> Result<T> {
        // A damaged size must not make us buffer most of a segment.
        if size > UNCONFIRMED_BYTES_MAX {
            let header = self.source.bytes(self.at, HEADER_BYTES_MAX)?;
            if header.is_some_and(|header| !record::bears_out_size(header, size)) {
                return take(Err(Flaw::Lengths));
            }
        }
        let check = match self.rules {
            Rules::Trusted => Check::Trusted,
            Rules::Stored => self.segments.check_for(self.at),
        };
        // Each record's place depends on the size before it, so guess that sizes repeat.
        self.source.expect(self.at + 8 * size as u64);
        let Some(bytes) = self.source.bytes(self.at, size)? else {
            return take(Err(Flaw::Missing));
        };
        let record = Record::parse(bytes, self.at, check);
        self.at += if record.is_ok() { size as u64 } else { 0 };
        take(record)
    }

    /// Moves from a flaw to the next place where a record could start, or else to the limit. Such a
    /// place has a record's magic and holds its own log offset; [`Self::step`] checks the rest.
    pub fn skip_flaw(&mut self) -> Result<()> {
        const WINDOW_BYTES: u64 = 256 << 10;
        let mut from = self.at + 1;
        while from < self.limit {
            let segment_end = self.segments.end_of(from);
            let len = WINDOW_BYTES.min(segment_end - from);
            let window = self.source.bytes(from, len as usize)?;
            let found = window.and_then(|window| {
                let starts = memchr::memmem::find_iter(window.get(4..)?, &MAGIC_PREFIX);
                starts
                    .into_iter()
                    .find(|&at| record::claims_position(&window[at..], from + at as u64))
            });
            match found {
                Some(at) => {
                    self.seek(self.limit.min(from + at as u64));
                    return Ok(());
                }
                None if from + len == segment_end => from = segment_end,
                None => from += len - POSITION_BYTES as u64,
            }
        }
        self.seek(self.limit.max(self.at));
        Ok(())
    }
}
