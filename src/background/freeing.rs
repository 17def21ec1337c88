//! Giving a removed segment's space back without holding commits up.
//!
//! Freed at once, as closing the file does, the space keeps a device that discards busy for a tenth
//! of a second or more, and commits wait behind that. So it goes a slice at a time.

use std::ops::Range;

use super::shortage::Shortage;
use super::{Checkpointer, Writer};
use crate::commit_log::Mark;
use crate::error::Result;
use crate::io::{Access, Handle};

const SLICE_BYTES: u64 = 2 << 20;
/// A slice makes up one part in this many of the arrears.
const CATCH_UP_PARTS: u64 = 4;

/// Freeing against the log's growth, since retention last found nothing to delete.
#[derive(Clone, Copy)]
pub(super) struct Race {
    /// The space that the log took at the start.
    used_bytes: u64,
}

impl Race {
    /// How much more space is in use than at the start, with `used` not yet freed.
    fn arrears(self, used: Range<u64>) -> u64 {
        used.end.saturating_sub(used.start + self.used_bytes)
    }

    /// A slice waits in the device behind the writes in flight, so on a busy one small slices would
    /// let the disk fill.
    fn slice_bytes(self, used: Range<u64>) -> u64 {
        (self.arrears(used) / CATCH_UP_PARTS).max(1).next_multiple_of(SLICE_BYTES)
    }
}

impl Writer {
    /// Keeps the space of the segment at `start` in use past its removal, if it has several slices.
    pub(super) fn hold_space(&self, start: u64) -> Option<Handle> {
        let segments = &self.shelf.segments;
        let open = || segments.files.open(segments.path(start), Access::Write).ok();
        (segments.bytes > SLICE_BYTES).then(open)?
    }

    /// Frees the segment that was at `start`. Whatever this leaves goes when `removed` is closed.
    pub(super) fn free_gently(
        &self,
        removed: Handle,
        start: u64,
        checkpointer: &mut Checkpointer,
    ) -> Result<()> {
        let (bytes, log_end) = (self.shelf.segments.bytes, || self.log.mark(Mark::Visible));
        let end_before = log_end();
        let used_bytes = end_before.saturating_sub(start);
        let race = *checkpointer.race.get_or_insert(Race { used_bytes });
        // Under another name, such as a backup's hard link, the bytes are somebody else's.
        if !removed.file.is_nameless() {
            return Ok(());
        }
        let mut at = 0;
        while at < bytes {
            let (started, slice) =
                (self.now(), race.slice_bytes(start + at..log_end()).min(bytes - at));
            if removed.punch(at..at + slice).is_err() {
                break;
            }
            at += slice;
            // Commits, if any, get as much time again.
            if log_end() > end_before && race.arrears(start + at..log_end()) == 0 {
                std::thread::sleep(self.now() - started);
            }
            // Puts would soon wait for a checkpoint.
            let is_pressing = self.is_pressing(&self.shelf.derived.lock());
            match is_pressing.then(|| self.checkpoint(checkpointer)) {
                Some(Err(error)) if Shortage::behind(&error).is_some() => break,
                Some(Err(error)) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_grow_until_freeing_keeps_up_with_the_log() {
        for (growth, expected_slice) in
            [(1 << 20, 2 << 20), (4 << 20, 4 << 20), (40 << 20, 40 << 20)]
        {
            let (race, mut used) = (Race { used_bytes: 70 }, 7..77);
            for _ in 0..1000 {
                used.start += race.slice_bytes(used.clone());
                used.end += growth;
                assert!(race.arrears(used.clone()) <= CATCH_UP_PARTS * growth);
            }
            assert_eq!(race.slice_bytes(used), expected_slice);
        }
    }
}
