//! The tail buffer: the newest bytes of the log, in a ring that many threads fill at once.
//!
//! Log offset `n` lives at byte `n % capacity`. A [`Claim`] is the only access to its range until it
//! is published. A [`Pinned`] range is published and is not claimed again until it is unpinned.
//! Both point into the memory without owning it, so a [`Tail`] that is dropped before them leaks it.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::memory::{Mapping, prefetch, prefetch_for_writing};

/// How far ahead of itself a writer asks for cache lines.
const PREFETCH_BYTES: usize = 4096;

/// A range of log offsets in one ring.
#[derive(Debug)]
struct Span {
    base: *mut u8,
    capacity: u64,
    range: Range<u64>,
}

// SAFETY: a span is a loan of plain bytes, exclusive in a `Claim` and read-only in a `Pinned`.
unsafe impl Send for Span {}

impl Span {
    /// The memory of `len` bytes at log offset `at`: up to the ring's end, and from its start.
    #[inline]
    fn parts(&self, at: u64, len: usize) -> [*mut [u8]; 2] {
        assert!(self.range.start <= at && at <= self.range.end);
        assert!(len as u64 <= self.range.end - at);
        let index = at & (self.capacity - 1);
        let first = len.min((self.capacity - index) as usize);
        [
            std::ptr::slice_from_raw_parts_mut(self.base.wrapping_add(index as usize), first),
            std::ptr::slice_from_raw_parts_mut(self.base, len - first),
        ]
    }
}

/// The right to fill a range.
#[derive(Debug)]
pub struct Claim(Span);

impl Claim {
    pub fn start(&self) -> u64 {
        self.0.range.start
    }

    /// Lets `fill` write all `len` bytes at log offset `at`.
    #[inline(always)]
    pub fn write(&mut self, at: u64, len: usize, fill: impl FnOnce(&mut [u8])) {
        // SAFETY: the parts are disjoint and inside this claim, which nothing else may touch.
        let [first, second] = self.0.parts(at, len).map(|part| unsafe { &mut *part });
        // The device has read this memory since it was last written, so each line is a cache miss.
        for line in (0..len.min(PREFETCH_BYTES)).step_by(64) {
            prefetch_for_writing(first.as_ptr().wrapping_add(len.max(PREFETCH_BYTES) + line));
        }
        if second.is_empty() {
            return fill(first);
        }
        fill_across_the_end(first, second, fill);
    }
}

#[cold]
fn fill_across_the_end(first: &mut [u8], second: &mut [u8], fill: impl FnOnce(&mut [u8])) {
    let mut joined = vec![0; first.len() + second.len()];
    fill(&mut joined);
    let (head, rest) = joined.split_at(first.len());
    first.copy_from_slice(head);
    second.copy_from_slice(rest);
}

/// The right to read a range.
#[derive(Debug)]
pub struct Pinned(Span);

impl Pinned {
    pub fn range(&self) -> Range<u64> {
        self.0.range.clone()
    }

    /// The `len` bytes at log offset `at`. The second part is empty unless the ring wraps there.
    #[inline]
    pub fn parts(&self, at: u64, len: usize) -> [&[u8]; 2] {
        // SAFETY: the parts are inside this pin, so they are published and nothing writes to them.
        self.0.parts(at, len).map(|part| unsafe { &*part })
    }

    /// All of a range that does not wrap.
    pub fn contiguous(&self) -> &[u8] {
        let Range { start, end } = self.0.range;
        let [whole, wrapped] = self.parts(start, (end - start) as usize);
        assert!(wrapped.is_empty());
        whole
    }

    #[inline]
    pub fn prefetch(&self, at: u64) {
        prefetch(self.0.base.wrapping_add((at & (self.0.capacity - 1)) as usize));
    }
}

/// The books of one ring.
#[derive(Debug)]
pub struct Tail {
    memory: Arc<Mapping>,
    start: u64,
    /// Everything before this is published.
    filled: u64,
    claimed: u64,
    /// The ends of the claims from `filled` on, and whether each is published.
    open: VecDeque<(u64, bool)>,
    /// The starts of the pinned ranges.
    pins: Vec<u64>,
}

impl Tail {
    /// An empty ring whose first claim starts at log offset `start`.
    pub fn new(memory: Mapping, start: u64) -> Self {
        assert!(memory.size().is_power_of_two());
        let (open, pins) = (VecDeque::new(), Vec::new());
        Self { memory: Arc::new(memory), start, filled: start, claimed: start, open, pins }
    }

    /// Empties a ring that nobody holds part of, and fills it with `bytes` from `start` on.
    pub fn restart(&mut self, start: u64, bytes: &[u8]) {
        assert!(self.open.is_empty() && self.pins.is_empty());
        (self.start, self.filled, self.claimed) = (start, start, start);
        if !bytes.is_empty() {
            let mut claim = self.claim(start + bytes.len() as u64);
            claim.write(start, bytes.len(), |to| to.copy_from_slice(bytes));
            self.publish(claim);
        }
    }

    pub fn memory(&self) -> Arc<Mapping> {
        Arc::clone(&self.memory)
    }

    #[inline]
    pub fn capacity(&self) -> u64 {
        self.memory.size() as u64
    }

    #[inline]
    pub fn filled(&self) -> u64 {
        self.filled
    }

    #[inline]
    pub fn claimed(&self) -> u64 {
        self.claimed
    }

    /// The oldest log offset that is still here.
    pub fn oldest(&self) -> u64 {
        self.start.max(self.claimed.saturating_sub(self.capacity()))
    }

    /// How far claims may reach and spare everything from `keep` on.
    #[inline]
    pub fn claim_limit(&self, keep: u64) -> u64 {
        self.pins.iter().fold(keep.min(self.filled), |keep, &pin| keep.min(pin)) + self.capacity()
    }

    fn span(&self, range: Range<u64>) -> Span {
        Span { base: self.memory.base(), capacity: self.capacity(), range }
    }

    /// Claims everything from the last claim up to `end`.
    #[inline(always)]
    pub fn claim(&mut self, end: u64) -> Claim {
        assert!(self.claimed < end && end <= self.claim_limit(u64::MAX));
        let start = std::mem::replace(&mut self.claimed, end);
        self.open.push_back((end, false));
        Claim(self.span(start..end))
    }

    #[inline(always)]
    pub fn publish(&mut self, Claim(span): Claim) {
        assert_eq!(span.base, self.memory.base());
        if self.open.len() == 1 && self.claimed == span.range.end {
            self.open.clear();
            self.filled = self.claimed;
        } else {
            self.publish_among_others(span.range.end);
        }
    }

    #[inline(never)]
    fn publish_among_others(&mut self, end: u64) {
        let open = self.open.iter_mut().find(|open| open.0 == end);
        open.expect("a claim is published once").1 = true;
        while let Some(&(end, true)) = self.open.front() {
            self.filled = end;
            self.open.pop_front();
        }
    }

    pub fn pin(&mut self, range: Range<u64>) -> Pinned {
        assert!(self.oldest() <= range.start && range.start <= range.end);
        assert!(range.end <= self.filled);
        self.pins.push(range.start);
        Pinned(self.span(range))
    }

    pub fn unpin(&mut self, Pinned(span): Pinned) {
        assert_eq!(span.base, self.memory.base());
        let index = self.pins.iter().position(|&pin| pin == span.range.start);
        self.pins.swap_remove(index.expect("a range is unpinned once"));
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        if !self.open.is_empty() || !self.pins.is_empty() {
            std::mem::forget(self.memory());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_publish_in_any_order_wrap_and_respect_pins() {
        let mut tail = Tail::new(Mapping::anonymous(4096).unwrap(), 4000);
        let (mut first, second) = (tail.claim(4200), tail.claim(4300));
        tail.publish(second);
        assert_eq!(tail.filled(), 4000);
        first.write(4000, 200, |bytes| bytes.iter_mut().zip(0..).for_each(|(b, n)| *b = n));
        tail.publish(first);
        assert_eq!(tail.filled(), 4300);

        let pinned = tail.pin(4000..4200);
        assert_eq!(pinned.parts(4000, 200).concat(), (0..200).collect::<Vec<u8>>());
        assert_eq!(tail.claim_limit(u64::MAX), 4000 + 4096);
        tail.unpin(pinned);
        assert_eq!(tail.claim_limit(u64::MAX), 4300 + 4096);
    }
}
