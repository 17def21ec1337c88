//! Giving a removed segment's space back without holding commits up.
//!
//! Freed at once, as closing the file does, the space keeps a device that discards busy for a tenth
//! of a second or more, and commits wait behind that. So it goes a slice at a time.

use super::{Checkpointer, Writer};
use crate::commit_log::Mark;
use crate::io::{Access, Handle};

const SLICE_BYTES: u64 = 2 << 20;
const SLICE_BYTES_MAX: u64 = 16 << 20;

impl Writer {
    /// Keeps the space of the segment at `start` in use past its removal, if it has several slices.
    pub(super) fn hold_space(&self, start: u64) -> Option<Handle> {
        let segments = &self.shelf.segments;
        let open = || segments.files.open(segments.path(start), Access::Write).ok();
        (segments.bytes > SLICE_BYTES).then(open)?
    }

    pub(super) fn free_gently(&self, removed: &Handle, checkpointer: &mut Checkpointer) {
        // Under another name, such as a backup's hard link, the bytes are somebody else's.
        if !removed.file.is_nameless() {
            return;
        }
        let (bytes, durable_before) = (self.shelf.segments.bytes, self.log.mark(Mark::Durable));
        let written = || self.log.mark(Mark::Durable).saturating_sub(durable_before);
        let mut freed = 0;
        while freed < bytes {
            let (started, slice) = (self.now(), slice_bytes(written(), freed));
            if removed.punch(freed..bytes.min(freed + slice)).is_err() {
                return;
            }
            freed += slice;
            // Commits, if any, get as much time again.
            if written() > 0 && arrears(written(), freed) == 0 {
                std::thread::sleep(self.now() - started);
            }
            // Puts would soon wait for a checkpoint. One that fails may need all of the space.
            let is_pressing = self.is_pressing(&self.shelf.derived.lock());
            if is_pressing && self.log.failure().is_none() {
                let checkpointed = self.checkpoint(checkpointer).map(drop);
                if self.judge(checkpointed).is_some() {
                    return;
                }
            }
        }
    }
}

/// How far freeing is behind. It keeps a little ahead of the log's growth, or the disk would fill.
fn arrears(written: u64, freed: u64) -> u64 {
    (written + written / 8).saturating_sub(freed)
}

/// A slice waits in the device behind the writes in flight, so on a busy one small slices are too slow.
fn slice_bytes(written: u64, freed: u64) -> u64 {
    arrears(written, freed).next_multiple_of(SLICE_BYTES).clamp(SLICE_BYTES, SLICE_BYTES_MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_grow_until_freeing_outruns_the_log() {
        for (written_per_slice, largest_mib) in [(0, 2), (1 << 20, 2), (3 << 20, 4), (12 << 20, 14)]
        {
            let (mut written, mut freed, mut largest) = (0, 0, 0);
            while freed < 1 << 30 {
                let slice = slice_bytes(written, freed);
                (written, freed) = (written + written_per_slice, freed + slice);
                largest = slice.max(largest);
            }
            assert!(written < freed, "{written} written and {freed} freed");
            assert_eq!(largest >> 20, largest_mib);
        }
        assert_eq!(slice_bytes(1 << 30, 0), SLICE_BYTES_MAX);
    }
}
