//! Copying records into one buffer, back to back, and checking each while the next are on their way
//! from memory.

use std::ops::Range;

use bytes::Bytes;

use crate::commit_log::mapped::total_bytes;
use crate::io::{prefetch, prefetch_run};

/// How many records ahead the processor is asked for all lines, and for the first one, which has
/// its address translated.
const NEAR_RECORDS: usize = 4;
const FAR_RECORDS: usize = 8;

pub struct Packing<'a> {
    wanted: &'a [Range<u64>],
    buffer: Vec<u8>,
    /// How many records are whole, and how much of the next is there. One can span stretches.
    whole: usize,
    partial_bytes: u64,
}

impl<'a> Packing<'a> {
    pub fn new(wanted: &'a [Range<u64>]) -> Self {
        let buffer = Vec::with_capacity(total_bytes(wanted) as usize);
        Self { wanted, buffer, whole: 0, partial_bytes: 0 }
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
        check: &mut impl FnMut(u64, usize, &[u8]),
    ) {
        let within = |start: u64, end: u64| (start - base) as usize..(end - base) as usize;
        let in_span = |index: usize| self.wanted.get(index).filter(|range| range.start < span.end);
        let ahead = |index: usize| in_span(index).map_or(0..0, |it| within(it.start, it.end));
        while let Some(range) = in_span(self.whole) {
            let (start, place) =
                (range.start + self.partial_bytes, self.buffer.len() - self.partial_bytes as usize);
            append(&mut self.buffer, within(start, range.end.min(span.end)));
            if range.end > span.end {
                return self.partial_bytes = span.end - range.start;
            }
            // These lines come while the check keeps the processor busy.
            prefetch(address.wrapping_add(ahead(self.whole + FAR_RECORDS).start));
            prefetch_run(address, ahead(self.whole + NEAR_RECORDS));
            (self.whole, self.partial_bytes) = (self.whole + 1, 0);
            check(range.start, place, &self.buffer[place..]);
        }
    }

    pub fn finish(self) -> Bytes {
        self.buffer.into()
    }
}
