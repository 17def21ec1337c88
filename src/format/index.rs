//! An IndexFile: a header, hash slots, and entries chained newest first.

use serde::{Deserialize, Serialize};
use zerocopy::big_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::java_hash;

pub const HEADER_BYTES: u64 = 40;
pub const SLOT_BYTES: u64 = 4;
pub const ENTRY_BYTES: u64 = 20;

/// RocketMQ's `maxHashSlotNum` and `maxIndexNum`. The file does not record them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Geometry {
    pub slots: u32,
    /// Entry 0 is never used, so a file holds one fewer.
    pub entries: u32,
}

impl Geometry {
    pub fn file_bytes(&self) -> u64 {
        self.entry_at(self.entries)
    }

    #[inline]
    pub fn slot_of(&self, hash: u32) -> u32 {
        hash % self.slots
    }

    pub fn slot_at(&self, slot: u32) -> u64 {
        HEADER_BYTES + u64::from(slot) * SLOT_BYTES
    }

    pub fn entry_at(&self, number: u32) -> u64 {
        self.slot_at(self.slots) + u64::from(number) * ENTRY_BYTES
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Header {
    pub begin_ms: I64,
    pub end_ms: I64,
    /// Where the records of the first and the last entry start.
    pub begin_offset: U64,
    pub end_offset: U64,
    pub slots_used: U32,
    pub next_entry: U32,
}

const _: () = assert!(size_of::<Header>() as u64 == HEADER_BYTES);

impl Header {
    /// The number of the next entry. A new file may hold 0 for 1.
    pub fn next(&self) -> u32 {
        self.next_entry.get().cast_signed().max(1).cast_unsigned()
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Entry {
    pub hash: U32,
    pub log_offset: U64,
    /// Whole seconds since the file's begin time, clamped at 0.
    pub seconds: U32,
    /// The slot's next older entry, or 0.
    pub previous: U32,
}

const _: () = assert!(size_of::<Entry>() as u64 == ENTRY_BYTES);

/// The hash of `<topic>#<key>`.
#[inline]
pub fn key_hash(topic: &[u8], key: &[u8]) -> u32 {
    let hash = java_hash(java_hash(java_hash(0, topic), b"#"), key);
    hash.checked_abs().unwrap_or(0).cast_unsigned()
}

/// An index file is named by the 17 digits of its creation time.
pub fn parse_name(name: &str) -> Option<u64> {
    name.parse().ok().filter(|&number| name == file_name(number))
}

pub fn file_name(number: u64) -> String {
    format!("{number:017}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_and_sizes_match_rocketmq() {
        let geometry = Geometry { slots: 5_000_000, entries: 20_000_000 };
        assert_eq!(geometry.file_bytes(), 420_000_040);
        assert_eq!(key_hash(b"orders", b"k1"), 390_723_708);
        assert_eq!(geometry.slot_of(390_723_708), 723_708);
    }
}
