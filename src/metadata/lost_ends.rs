//! The ends of queues whose last messages a repair marked as lost. Only queue files show them, so
//! while a recovery replaces those, this file stands in.

use super::control::{TABLE_BYTES_MAX, decode};
use crate::error::Result;
use crate::format::names::{LOST_ENDS, QueueKey};
use crate::format::queue_entry::QueueEntry;
use crate::format::state;
use crate::io::Files;

/// A queue, its next offset and its last entry.
pub type LostEnd = (QueueKey, u64, QueueEntry);

/// Topic, queue, next offset, and the last entry's log offset and size.
type Row = (String, u32, u64, u64, u32);

/// What an interrupted recovery saved.
pub fn read_lost_ends(files: &Files) -> Result<Vec<LostEnd>> {
    let Some(bytes) = files.read(files.path(LOST_ENDS), TABLE_BYTES_MAX)? else {
        return Ok(Vec::new());
    };
    let end = |(topic, queue, next, log_offset, size): Row| {
        (QueueKey::new(&topic, queue), next, QueueEntry::new(log_offset, size, 0).as_lost())
    };
    Ok(decode::<Vec<Row>>(&bytes, files.path(LOST_ENDS))?.into_iter().flatten().map(end).collect())
}

pub fn write_lost_ends(files: &Files, ends: &[LostEnd]) -> Result<()> {
    let row = |(key, next, last): &LostEnd| {
        (key.topic.to_string(), key.queue, *next, last.log_offset(), last.size())
    };
    let rows: Vec<Row> = ends.iter().map(row).collect();
    files.install(&files.path(LOST_ENDS), |file| file.write(&state::encode_frame(&rows), 0))
}

/// Removes the file, once the queue files show those ends again.
pub fn forget_lost_ends(files: &Files) -> Result<()> {
    files.remove_durably(LOST_ENDS)
}
