//! Ringstore's state and its checkpoint table, and the frame that holds them and its other files.
//!
//! A frame is a magic, the format version, the payload's length, a postcard payload, and the CRC-32
//! of all that. Any change to these structs is a new format version.

use std::ops::Range;

use bytes::{Buf, BufMut};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::index::Geometry;
use super::names;
use super::queue_entry::ENTRY_BYTES;

pub const FORMAT_VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"ringstor";

/// The state file holds two slots, written in turn and in place, so that saving it needs no free
/// space and a torn save leaves the other.
pub const STATE_SLOT_BYTES: usize = 4096;
/// As many ranges as always fit a slot.
const RANGES_MAX: usize = 190;

/// The sizes of a store's files, fixed when it is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sizes {
    pub segment_bytes: u64,
    pub queue_file_bytes: u64,
    pub index: Geometry,
}

impl Sizes {
    pub fn are_sane(&self) -> bool {
        let java_int = |low: u64, value: u64| (low..=i32::MAX as u64).contains(&value);
        java_int(128, self.segment_bytes)
            && java_int(ENTRY_BYTES, self.queue_file_bytes)
            && self.queue_file_bytes.is_multiple_of(ENTRY_BYTES)
            && self.index.slots >= 1
            && self.index.entries >= 2
            && java_int(0, self.index.file_bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// Counts saves. The slot with the higher one is current.
    pub sequence: u64,
    pub sizes: Sizes,
    /// A record boundary up to which the log is known to be durable.
    pub durable: u64,
    /// Whether the last writer closed the store.
    pub closed: bool,
    pub encoded: Encoded,
}

/// The log ranges that ringstore wrote, in which every record has a whole-record CRC.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Encoded(Vec<Range<u64>>);

impl Encoded {
    #[inline]
    pub fn contains(&self, log_offset: u64) -> bool {
        let range = self.0.iter().rev().find(|range| range.start <= log_offset);
        range.is_some_and(|range| log_offset < range.end)
    }

    /// Where the range starts that has no end yet, if there is one.
    pub fn open_from(&self) -> Option<u64> {
        self.0.last().filter(|last| last.end == u64::MAX).map(|last| last.start)
    }

    pub fn is_sane(&self) -> bool {
        self.0.len() <= RANGES_MAX && self.0.iter().flat_map(|it| [it.start, it.end]).is_sorted()
    }

    /// Disowns everything from `end` on.
    pub fn end_at(&mut self, end: u64) {
        self.0.retain_mut(|range| {
            range.end = range.end.min(end);
            !range.is_empty()
        });
    }

    /// Claims everything from `start` on. Beyond [`RANGES_MAX`] the oldest range is forgotten, and
    /// its records are checked as RocketMQ's are.
    pub fn begin_at(&mut self, start: u64) {
        self.end_at(start);
        match self.0.last_mut() {
            Some(last) if last.end == start => last.end = u64::MAX,
            _ => self.0.push(start..u64::MAX),
        }
        self.0.drain(..self.0.len().saturating_sub(RANGES_MAX));
    }
}

/// How far queues and index are durable. Recovery replays the log from there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// Every record before this boundary has its queue entry in the files.
    pub queues_until: u64,
    /// And before this one its keys.
    pub keys_until: u64,
    /// The latest store time so far, which later records never go below.
    pub stored_ms: i64,
    pub queues: Vec<QueueRow>,
    /// Oldest first.
    pub index_files: Vec<IndexRow>,
    /// Topics, and the log offset of their latest deletion.
    pub deleted: Vec<(String, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueRow {
    pub topic: String,
    pub queue: u32,
    /// The files hold the entries `base..next`.
    pub base: u64,
    pub next: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexRow {
    pub name: u64,
    pub next_entry: u32,
    pub begin_ms: i64,
    pub end_ms: i64,
    /// Where the last entry's record starts.
    pub end_offset: u64,
}

impl Table {
    pub fn is_sane(&self) -> bool {
        let row_is_sane = |row: &QueueRow| {
            names::is_safe_topic(row.topic.as_bytes()) && row.base <= row.next && row.next < 1 << 58
        };
        let in_range = self.queues_until.max(self.keys_until) < 1 << 63 && self.stored_ms >= 0;
        let file_is_sane = |row: &IndexRow| row.name < 1 << 63 && row.next_entry >= 1;
        in_range && self.index_files.iter().all(file_is_sane) && self.queues.iter().all(row_is_sane)
    }
}

/// Why a frame cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Damaged,
    /// A whole frame of another format version.
    Version(u32),
}

pub fn encode_frame(value: &impl Serialize) -> Vec<u8> {
    let payload = postcard::to_vec(value).expect("plain structs serialise");
    let mut frame = MAGIC.to_vec();
    frame.put_u32(FORMAT_VERSION);
    frame.put_u32(payload.len() as u32);
    frame.put_slice(&payload);
    frame.put_u32(libdeflater::crc32(&frame));
    frame
}

/// Decodes the frame at the start of `bytes`.
pub fn decode_frame<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    let open = || {
        let mut rest = bytes.strip_prefix(MAGIC)?;
        let (version, len) = (rest.try_get_u32().ok()?, rest.try_get_u32().ok()?);
        let (payload, mut rest) = rest.split_at_checked(len as usize)?;
        let covered = &bytes[..bytes.len() - rest.len()];
        (rest.try_get_u32().ok()? == libdeflater::crc32(covered)).then_some((version, payload))
    };
    match open().ok_or(Unreadable::Damaged)? {
        (FORMAT_VERSION, payload) => postcard::from_bytes(payload).map_err(|_| Unreadable::Damaged),
        (version, _) => Err(Unreadable::Version(version)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_state_fits_its_slot_and_damage_is_noticed() {
        let mut encoded = Encoded::default();
        for swap in 0..500 {
            encoded.begin_at((1 << 63) + swap * 10);
            encoded.end_at((1 << 63) + swap * 10 + 5);
        }
        let index = Geometry { slots: u32::MAX, entries: u32::MAX };
        let sizes = Sizes { segment_bytes: u64::MAX, queue_file_bytes: u64::MAX, index };
        let state = State { sequence: u64::MAX, sizes, durable: u64::MAX, closed: true, encoded };
        let mut frame = encode_frame(&state);
        assert!(frame.len() <= STATE_SLOT_BYTES);
        assert_eq!(decode_frame(&frame), Ok(state));
        frame[9] ^= 1;
        assert_eq!(decode_frame::<State>(&frame), Err(Unreadable::Damaged));
    }

    #[test]
    fn ranges_skip_what_another_writer_appended() {
        let mut encoded = Encoded::default();
        encoded.begin_at(0);
        encoded.end_at(100);
        encoded.begin_at(300);
        encoded.begin_at(400);
        assert_eq!(encoded, Encoded(vec![0..100, 300..u64::MAX]));
        assert!(encoded.contains(99) && !encoded.contains(100) && encoded.contains(300));
    }
}
