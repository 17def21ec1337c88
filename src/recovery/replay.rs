//! Dispatching records from the segments, as opening and following both do.

use std::ops::Range;

use crate::background::Shelf;
use crate::commit_log::{Overlay, Rules, Scan, Source, Step, Stream};
use crate::error::{Error, Result};
use crate::format::record::Flaw;

/// Where and why a replay stopped.
pub enum Stopped {
    /// At the end of its range, or else at a flaw.
    At(u64, Option<Flaw>),
    /// At a record that skips queue offsets: the starting point was wrong, or the record is.
    Gap(Error),
}

/// Dispatches the records of `range` that are not dispatched yet. Calls `relieve` with the position
/// whenever entries have piled up in memory.
pub fn replay(
    shelf: &Shelf,
    range: Range<u64>,
    relieve: impl FnMut(u64) -> Result<()>,
) -> Result<Stopped> {
    replay_from(shelf, Stream::new(&shelf.segments, Overlay::default(), range.end), range, relieve)
}

/// As [`replay`], from other bytes than the segments'.
pub fn replay_from(
    shelf: &Shelf,
    source: impl Source,
    range: Range<u64>,
    mut relieve: impl FnMut(u64) -> Result<()>,
) -> Result<Stopped> {
    let (segments, settings) = (&*shelf.segments, &*shelf.settings);
    let mut scan = Scan::new(segments, source, range, Rules::Stored);
    loop {
        let mut derived = shelf.derived.lock();
        let enough_bytes = derived.unfiled_bytes() + settings.entry_bytes_max();
        let stopped = loop {
            match scan.step()? {
                Step::Record(record) if record.log_offset() < derived.dispatched() => {}
                Step::Record(record) => {
                    if let Err(gap) = derived.dispatch(&record, &settings.delay_levels) {
                        return Ok(Stopped::Gap(shelf.gap_error(&record, gap)));
                    }
                    if derived.unfiled_bytes() >= enough_bytes {
                        break None;
                    }
                }
                Step::End => break Some(None),
                Step::Flaw(flaw) => break Some(Some(flaw)),
            }
        };
        let end = scan.position().max(derived.dispatched());
        derived.reach(end, end);
        drop(derived);
        match stopped {
            Some(flaw) => return Ok(Stopped::At(scan.position(), flaw)),
            None => relieve(end)?,
        }
    }
}

/// The bytes of the last block before `end`, followed by `beyond`.
pub fn overlay_at(shelf: &Shelf, end: u64, beyond: &[u8]) -> Result<Overlay> {
    // Buffered reads are in whole pages, whatever this opener's own block size is.
    let block_bytes = shelf.segments.io.direct_block_bytes.unwrap_or(4096);
    let start = crate::commit_log::floor(end, block_bytes).max(shelf.segments.start_of(end));
    let mut bytes = Vec::new();
    Stream::new(&shelf.segments, Overlay::default(), end).visit(start..end, |_, part| {
        bytes.extend_from_slice(part);
        Ok(())
    })?;
    if bytes.len() as u64 != end - start {
        return Err(shelf.segments.damaged(start, Flaw::Missing));
    }
    bytes.extend_from_slice(beyond);
    Ok(Overlay { start, bytes: bytes.into() })
}
