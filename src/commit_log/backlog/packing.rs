//! Copying records into one buffer, back to back, and checking each while the next are on their way
//! from memory.

use std::ops::Range;

use bytes::Bytes;

use crate::commit_log::mapped::total_bytes;
use crate::io::prefetch_run;

const PREFETCH_RECORDS: usize = 8;
/// A record is checked this many copies later, since loading bytes that were only just stored stalls.
const CHECK_LAG_RECORDS: usize = 2;

pub struct Packing<'a> {
    wanted: &'a [Range<u64>],
    buffer: Vec<u8>,
    /// How many records are whole, and how much of the next is there. One can span stretches.
    whole: usize,
    partial_bytes: u64,
    checked: usize,
    checked_bytes: usize,
}

impl<'a> Packing<'a> {
    pub fn new(wanted: &'a [Range<u64>]) -> Self {
        let buffer = Vec::with_capacity(total_bytes(wanted) as usize);
        Self { wanted, buffer, whole: 0, partial_bytes: 0, checked: 0, checked_bytes: 0 }
    }

    pub fn copied_bytes(&self) -> usize {
        self.buffer.len()
    }

    /// From the next byte wanted to the last one in the same stretch.
    pub fn span(&self, stretch_end: impl FnOnce(u64) -> u64) -> Option<Range<u64>> {
        let rest = &self.wanted[self.whole..];
        let start = rest.first()?.start + self.partial_bytes;
        let end = stretch_end(start);
        Some(start..end.min(rest[rest.partition_point(|range| range.start < end) - 1].end))
    }

    /// Takes what is wanted of `span` from a source that has log offset `base` at `address`.
    #[inline]
    pub fn take(
        &mut self,
        span: Range<u64>,
        base: u64,
        address: *const u8,
        append: impl Fn(&mut Vec<u8>, Range<usize>),
        check: &mut impl FnMut(u64, &[u8]),
    ) {
        let within = |start: u64, end: u64| (start - base) as usize..(end - base) as usize;
        let in_span = |index: usize| self.wanted.get(index).filter(|range| range.start < span.end);
        while let Some(range) = in_span(self.whole) {
            if let Some(later) = in_span(self.whole + PREFETCH_RECORDS) {
                prefetch_run(address, within(later.start, later.end));
            }
            let start = range.start + self.partial_bytes;
            append(&mut self.buffer, within(start, range.end.min(span.end)));
            if range.end > span.end {
                return self.partial_bytes = span.end - range.start;
            }
            (self.whole, self.partial_bytes) = (self.whole + 1, 0);
            if self.whole > self.checked + CHECK_LAG_RECORDS {
                self.check_next(check);
            }
        }
    }

    #[inline]
    fn check_next(&mut self, check: &mut impl FnMut(u64, &[u8])) {
        let range = &self.wanted[self.checked];
        let bytes = &self.buffer[self.checked_bytes..][..(range.end - range.start) as usize];
        (self.checked, self.checked_bytes) = (self.checked + 1, self.checked_bytes + bytes.len());
        check(range.start, bytes);
    }

    pub fn finish(mut self, check: &mut impl FnMut(u64, &[u8])) -> Vec<Bytes> {
        (self.checked..self.whole).for_each(|_| self.check_next(check));
        let mut buffer = Bytes::from(self.buffer);
        self.wanted.iter().map(|it| buffer.split_to((it.end - it.start) as usize)).collect()
    }
}
