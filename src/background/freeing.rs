//! Giving a removed segment's space back without holding commits up.
//!
//! Freed at once, as closing the file does, the space keeps a device that discards busy for a tenth
//! of a second or more, and commits wait behind that. So it goes a slice at a time.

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
    log_end_before: u64,
    freed_bytes: u64,
}

impl Race {
    /// How much more space is in use than at the start.
    fn arrears(&self, log_end: u64) -> u64 {
        log_end.saturating_sub(self.log_end_before + self.freed_bytes)
    }

    /// A slice waits in the device behind the writes in flight, so on a busy one small slices would
    /// let the disk fill.
    fn slice_bytes(&self, log_end: u64) -> u64 {
        (self.arrears(log_end) / CATCH_UP_PARTS).max(1).next_multiple_of(SLICE_BYTES)
    }
}

impl Writer {
    /// Keeps the space of the segment at `start` in use past its removal, if it has several slices.
    pub(super) fn hold_space(&self, start: u64) -> Option<Handle> {
        let segments = &self.shelf.segments;
        let open = || segments.files.open(segments.path(start), Access::Write).ok();
        (segments.bytes > SLICE_BYTES).then(open)?
    }

    /// Whatever this leaves goes when `removed` is closed.
    pub(super) fn free_gently(
        &self,
        removed: Handle,
        checkpointer: &mut Checkpointer,
    ) -> Result<()> {
        let (bytes, log_end) = (self.shelf.segments.bytes, || self.log.mark(Mark::Visible));
        let start = Race { log_end_before: log_end(), freed_bytes: 0 };
        let mut race = checkpointer.race.unwrap_or(start);
        checkpointer.race = Some(Race { freed_bytes: race.freed_bytes + bytes, ..race });
        // Under another name, such as a backup's hard link, the bytes are somebody else's.
        if !removed.file.is_nameless() {
            return Ok(());
        }
        let mut at = 0;
        while at < bytes {
            let (started, slice) = (self.now(), race.slice_bytes(log_end()).min(bytes - at));
            if removed.punch(at..at + slice).is_err() {
                break;
            }
            (at, race.freed_bytes) = (at + slice, race.freed_bytes + slice);
            // Commits, if any, get as much time again.
            if log_end() > start.log_end_before && race.arrears(log_end()) == 0 {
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
            let (mut race, mut log_end) = (Race { log_end_before: 77, freed_bytes: 0 }, 77);
            for _ in 0..1000 {
                race.freed_bytes += race.slice_bytes(log_end);
                log_end += growth;
                assert!(race.arrears(log_end) <= CATCH_UP_PARTS * growth);
            }
            assert_eq!(race.slice_bytes(log_end), expected_slice);
        }
    }
}
