//! The key index: RocketMQ's IndexFiles, and the keys that wait in memory for the next checkpoint.
//!
//! Only a checkpoint changes the files, and only with keys of durable records.

mod files;
mod writer;

use std::ops::{Range, RangeInclusive};

pub use self::files::IndexFiles;
pub use self::writer::IndexWriter;
use crate::format::state::IndexRow;
use crate::unfiled::Unfiled;

/// One key of one record.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub struct Key {
    pub hash: u32,
    pub log_offset: u64,
    pub stored_ms: i64,
}

/// Where the keys of the log are, oldest first: in `files`, nowhere, and in `unfiled`.
#[derive(Debug, Default)]
pub struct Keys {
    pub files: Vec<IndexRow>,
    /// Records that a read-only opener has to scan, since it cannot index them.
    pub unindexed: Range<u64>,
    pub unfiled: Unfiled<Key>,
    /// The highest name in the stored table. A file that replaces a lost one must not take its name,
    /// or after a crash that table would vouch for other entries than it counted.
    pub last_name: u64,
}

impl Keys {
    /// The offsets of the records in memory that may match, newest first, starting below `before`.
    pub fn unfiled_matches(
        &self,
        hash: u32,
        before: u64,
        stored_ms: &RangeInclusive<i64>,
    ) -> impl Iterator<Item = u64> {
        let earlier = self.unfiled.parts().into_iter().rev().flat_map(move |part| {
            part[..part.partition_point(|key| key.log_offset < before)].iter().rev()
        });
        earlier
            .filter(move |key| key.hash == hash && stored_ms.contains(&{ key.stored_ms }))
            .map(|key| key.log_offset)
    }
}
