//! RocketMQ's `checkpoint` file, which tells a Java broker where to start after a crash.

use zerocopy::big_endian::{I64, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const FILE_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct JavaCheckpoint {
    /// Every record stored up to this time is durable.
    pub log_ms: I64,
    /// And so is its queue entry.
    pub queues_ms: I64,
    /// After a crash RocketMQ deletes the index files that end later than this.
    pub index_ms: I64,
    replication: [u8; 16],
    /// From 5.5.1: the start of the last record with a durable queue entry, or 0.
    pub queues_offset: U64,
}

const _: () = assert!(size_of::<JavaCheckpoint>() == 48);
