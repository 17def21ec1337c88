//! Group commit as a pure state machine: which write or sync comes next, and what is durable.
//!
//! Its marks keep the order `durable <= synced <= written <= submitted`. At most one write to any
//! block is in flight, and a sync only vouches for writes that had completed when it was planned.

use std::collections::VecDeque;
use std::ops::Range;

use super::{UNSYNCED_BYTES_MAX, floor};

/// The durable mark moves in steps of at least this, or to the end of what is filled.
const BOUNDARY_SPACING_BYTES: u64 = 32 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub block_bytes: u64,
    pub segment_bytes: u64,
    pub tail_bytes: u64,
    pub write_bytes: u64,
    pub zero_ahead_bytes: u64,
    pub plain_bytes: u64,
    pub writes_max: usize,
    /// Every write is durable by itself, so there are no syncs.
    pub durable_writes: bool,
    /// A write that is the whole commit is durable by itself, if it is small or awaited.
    pub durable_lone_writes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    /// Write whole blocks straight from the tail buffer.
    Blocks(Range<u64>),
    /// Write `data`, whose last block is partial, and zeros up to `end`.
    Padded { data: Range<u64>, end: u64 },
    /// Sync the segment in which this range lies.
    Sync(Range<u64>),
}

#[derive(Debug)]
struct Write {
    /// Where its data ends, which also names it.
    end: u64,
    padded: bool,
    /// It needs no sync, and neither does anything before it once that is done.
    durable: bool,
    done: bool,
}

#[derive(Debug)]
pub struct Commit {
    limits: Limits,
    submitted: u64,
    written: u64,
    synced: u64,
    /// The last record boundary at or before `synced`.
    durable: u64,
    /// The segment has been written to up to here, if only with zeros.
    zeroed: u64,
    /// A moving mean of how far a commit moves `synced`.
    commit_bytes: u64,
    /// More puts had come by the time that the latest write or sync ended.
    pub is_followed: bool,
    /// In log order, from the first that is not done.
    writes: VecDeque<Write>,
    /// How far the sync in flight reaches.
    syncing: Option<u64>,
    /// The whole blocks of a group are out, and its partial block is to follow at once.
    closing: bool,
    /// Some of the record boundaries after `durable`, in order.
    boundaries: VecDeque<u64>,
}

impl Commit {
    pub fn new(limits: Limits, end: u64) -> Self {
        Self {
            limits,
            submitted: end,
            written: end,
            synced: end,
            durable: end,
            zeroed: end,
            commit_bytes: 0,
            is_followed: false,
            writes: VecDeque::new(),
            syncing: None,
            closing: false,
            boundaries: VecDeque::new(),
        }
    }

    #[inline]
    pub fn durable(&self) -> u64 {
        self.durable
    }

    #[inline]
    pub fn submitted(&self) -> u64 {
        self.submitted
    }

    pub fn is_syncing(&self) -> bool {
        self.syncing.is_some()
    }

    /// Whether nothing is in flight.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.writes.is_empty() && self.syncing.is_none()
    }

    /// Whether commits are small, and stay so with the log `claimed` this far.
    pub fn is_light(&self, claimed: u64) -> bool {
        self.commit_bytes.max(claimed - self.synced) <= self.limits.plain_bytes
    }

    /// Notes that a record starts at `offset`, which is beyond all that is filled.
    #[inline]
    pub fn note_boundary(&mut self, offset: u64) {
        if offset >= self.boundaries.back().unwrap_or(&self.durable) + BOUNDARY_SPACING_BYTES {
            self.boundaries.push_back(offset);
        }
    }

    /// Lets the durable mark stop at `offset`, the end of all that is claimed. A flush waits for it,
    /// and the write that carries it may end in the middle of a later record.
    pub fn require_boundary(&mut self, offset: u64) {
        if offset > *self.boundaries.back().unwrap_or(&self.durable) {
            self.boundaries.push_back(offset);
        }
    }

    /// The next thing to do, given that the log is `filled` so far. A group that is smaller than a
    /// full write goes only if it is `due`, and only when no other write is in flight.
    #[inline]
    pub fn peek(&self, filled: u64, due: bool) -> Option<Work> {
        let Limits { block_bytes, segment_bytes, tail_bytes, write_bytes, .. } = self.limits;
        let padded_in_flight = self.writes.back().is_some_and(|write| write.padded && !write.done);
        // A group's last write is short. Waiting for it saves that group a second sync.
        if self.syncing.is_none()
            && self.written > self.synced
            && !(padded_in_flight && self.writes.len() == 1)
        {
            let segment_end = floor(self.synced, segment_bytes) + segment_bytes;
            return Some(Work::Sync(self.synced..self.written.min(segment_end)));
        }

        // Under heavy load the rest grows into a full write while the sync runs, and needs no padding.
        // Under any load, a second small write for the next sync would only hold that sync back.
        let is_heavy = 2 * self.commit_bytes >= write_bytes;
        let is_filling = self.syncing.is_some_and(|end| is_heavy || self.written > end);
        let may_close = self.closing || due && self.writes.is_empty() && !is_filling;
        let blocked = padded_in_flight || self.writes.len() >= self.limits.writes_max;
        if blocked
            || filled == self.submitted
            || !may_close && filled - self.submitted < write_bytes
        {
            return None;
        }
        let start = floor(self.submitted, block_bytes);
        let segment_end = floor(start, segment_bytes) + segment_bytes;
        let reach = (start + write_bytes)
            .min(segment_end)
            .min(floor(start, tail_bytes) + tail_bytes)
            .min(floor(self.durable + UNSYNCED_BYTES_MAX, block_bytes));
        if filled >= reach {
            return (reach > self.submitted).then_some(Work::Blocks(start..reach));
        }
        let mut end = filled.next_multiple_of(block_bytes);
        // Zeroing ahead pays while commits are small, and wastes bandwidth when they are large.
        let zero_ahead_bytes = self.limits.zero_ahead_bytes;
        if end + self.commit_bytes > self.zeroed && 4 * self.commit_bytes <= zero_ahead_bytes {
            // A lone writer is best served by few slow commits, and a steady stream by short ones.
            let least = zero_ahead_bytes / if self.is_followed { 16 } else { 4 };
            let stretch = (16 * self.commit_bytes).clamp(least, zero_ahead_bytes);
            end = (end + stretch).next_multiple_of(block_bytes).min(segment_end);
        }
        Some(Work::Padded { data: start..filled, end })
    }

    /// Records that `work`, from [`Self::peek`] with the same `filled`, is now in flight. Says whether
    /// it is a write that must be durable by itself. `is_awaited` means that the submitter starts
    /// nothing else until it ends.
    pub fn begin(&mut self, work: &Work, filled: u64, is_awaited: bool) -> bool {
        let (data_end, end, padded) = match *work {
            Work::Sync(Range { end, .. }) => {
                self.syncing = Some(end);
                return false;
            }
            Work::Blocks(Range { end, .. }) => (end, end, false),
            Work::Padded { ref data, end } => (data.end, end, true),
        };
        // Such a write does nothing for the bytes before it, so those must be durable already.
        let is_whole_commit = self.synced == self.submitted && data_end == filled;
        let is_lone = is_whole_commit && (is_awaited || self.is_light(filled));
        let durable = self.limits.durable_writes || self.limits.durable_lone_writes && is_lone;
        self.closing = data_end < filled && filled - data_end < self.limits.block_bytes;
        self.submitted = data_end;
        self.zeroed = self.zeroed.max(end);
        self.writes.push_back(Write { end: data_end, padded, durable, done: false });
        if data_end == filled {
            let index = self.boundaries.partition_point(|&boundary| boundary < filled);
            self.boundaries.insert(index, filled);
        }
        durable
    }

    /// Records that the write whose data ends at `end` succeeded.
    pub fn wrote(&mut self, end: u64) {
        let write = self.writes.iter_mut().find(|write| write.end == end);
        write.expect("a write completes once").done = true;
        let mut durable_end = None;
        while let Some(write) = self.writes.pop_front_if(|write| write.done) {
            self.written = write.end;
            durable_end = write.durable.then_some(write.end).or(durable_end);
        }
        if let Some(end) = durable_end {
            self.synced_to(end);
        }
    }

    /// Records that everything before `end` is durable.
    pub fn synced_to(&mut self, end: u64) {
        assert!(self.synced <= end && end <= self.written && self.written <= self.submitted);
        self.syncing = None;
        self.commit_bytes = (7 * self.commit_bytes + (end - self.synced)) / 8;
        self.synced = end;
        while let Some(boundary) = self.boundaries.pop_front_if(|boundary| *boundary <= end) {
            self.durable = boundary;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn commit() -> Commit {
        let limits = Limits {
            block_bytes: 4096,
            segment_bytes: 4 * MIB,
            tail_bytes: 8 * MIB,
            write_bytes: MIB,
            zero_ahead_bytes: 32768,
            plain_bytes: 0,
            writes_max: 8,
            durable_writes: false,
            durable_lone_writes: true,
        };
        Commit::new(limits, 0)
    }

    fn next(commit: &mut Commit, filled: u64) -> Option<Work> {
        commit.peek(filled, true).inspect(|work| _ = commit.begin(work, filled, false))
    }

    #[test]
    fn the_partial_block_is_not_rewritten_while_it_is_in_flight() {
        let mut commit = commit();
        assert_eq!(next(&mut commit, 100), Some(Work::Padded { data: 0..100, end: 12288 }));
        assert_eq!(next(&mut commit, 2 * MIB), None);
        commit.wrote(100);
        assert_eq!(next(&mut commit, 200), Some(Work::Sync(0..100)));
        assert_eq!(next(&mut commit, 200), Some(Work::Padded { data: 0..200, end: 4096 }));
        commit.wrote(200);
        assert_eq!(next(&mut commit, 300), None, "one small write is enough for the next sync");
        commit.synced_to(100);
        assert_eq!(commit.durable(), 100);
    }

    #[test]
    fn only_a_write_that_is_the_whole_commit_goes_without_a_sync() {
        let mut commit = commit();
        let mut write_awaited = |filled, end| {
            let durable = commit.begin(&commit.peek(filled, true).unwrap(), filled, true);
            commit.wrote(end);
            (durable, commit.durable(), commit.peek(end, true))
        };
        assert_eq!(write_awaited(100, 100), (true, 100, None));
        assert_eq!(write_awaited(MIB + 9, MIB), (false, 100, Some(Work::Sync(100..MIB))));

        let rest = Work::Padded { data: MIB..MIB + 9, end: MIB + 4096 };
        assert!(!commit.begin(&rest, MIB + 9, true), "it would leave the first part unsynced");
    }

    #[test]
    fn a_write_that_nobody_stands_by_for_goes_without_a_sync_only_if_it_is_small() {
        for (filled, expected) in [(8192, true), (8193, false)] {
            let mut commit = commit();
            commit.limits.plain_bytes = 8192;
            assert_eq!(commit.begin(&commit.peek(filled, true).unwrap(), filled, false), expected);
        }
    }

    #[test]
    fn zeros_go_in_shorter_stretches_where_puts_wait_behind_each_other() {
        let mut commit = commit();
        assert_eq!(commit.peek(100, true), Some(Work::Padded { data: 0..100, end: 12288 }));
        commit.is_followed = true;
        assert_eq!(commit.peek(100, true), Some(Work::Padded { data: 0..100, end: 8192 }));
    }

    #[test]
    fn a_sync_covers_only_the_gap_free_prefix_and_ends_on_a_record() {
        let mut commit = commit();
        commit.note_boundary(MIB - 7);
        assert_eq!(next(&mut commit, 2 * MIB), Some(Work::Blocks(0..MIB)));
        assert_eq!(next(&mut commit, 2 * MIB), Some(Work::Blocks(MIB..2 * MIB)));
        commit.wrote(2 * MIB);
        assert_eq!(next(&mut commit, 2 * MIB), None);
        commit.wrote(MIB);
        assert_eq!(next(&mut commit, 2 * MIB), Some(Work::Sync(0..2 * MIB)));
        commit.synced_to(MIB);
        assert_eq!(commit.durable(), MIB - 7);
    }
}
