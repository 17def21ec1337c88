//! Copying dense runs of old records out of mapped segments.
//!
//! For a queue that has much of the log to itself, this is several times faster than a read for each
//! record, and the kernel reads ahead in huge pages. Records are still copied, so that a message
//! keeps no segment alive and cannot change after its checksum has passed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::Segments;
use crate::io::MappedFile;
use crate::sync::Mutex;

/// The kernel's read-ahead must not run into blocks that are still being written.
const TAIL_MARGIN_BYTES: u64 = 16 << 20;
/// Mapping a page costs little, but not so little that records further apart than this gain by it.
const SPACING_BYTES_MAX: u64 = 40 << 10;
const RECORDS_MIN: usize = 8;
/// Pages are mapped and let go in stretches, of which only a few stay resident.
const STRETCH_BYTES: u64 = 2 << 20;
const STRETCHES_MAX: usize = 16;
const PREFETCH_RECORDS: usize = 8;

struct Stretch {
    /// Log offsets.
    range: Range<u64>,
    segment_start: u64,
    segment: Arc<MappedFile>,
}

/// The stretches that are resident, most recently used first.
#[derive(Default)]
pub struct Mapped(Mutex<VecDeque<Stretch>>);

impl Mapped {
    /// Whether mapping pays for `wanted`, given that the log before `settled_end` no longer changes.
    pub fn suits(wanted: &[Range<u64>], settled_end: u64) -> bool {
        let [first, .., last] = wanted else { return false };
        wanted.len() >= RECORDS_MIN
            && last.end + TAIL_MARGIN_BYTES <= settled_end
            && last.end - first.start
                <= total_bytes(wanted) + wanted.len() as u64 * SPACING_BYTES_MAX
    }

    /// Copies `wanted` back to back, and calls `copied` with each record while the next are on their
    /// way from memory. `None` means that a page could not be had; a plain read will say why.
    pub fn copy(
        &self,
        segments: &Segments,
        wanted: &[Range<u64>],
        mut copied: impl FnMut(&[u8]),
    ) -> Option<Vec<u8>> {
        let mut buffer = Vec::with_capacity(total_bytes(wanted) as usize);
        let mut rest = wanted;
        while let Some(first) = rest.first() {
            let (segment, base, stretch_end) = self.touch(segments, first.start)?;
            let group =
                rest.split_off(..rest.partition_point(|range| range.start < stretch_end))?;
            let within =
                |range: &Range<u64>| (range.start - base) as usize..(range.end - base) as usize;
            let span = first.start..group.last()?.end;
            let pages = segment.populate(within(&span)).ok()?;
            for (index, range) in group.iter().enumerate() {
                if let Some(later) = group.get(index + PREFETCH_RECORDS) {
                    pages.prefetch(within(later));
                }
                let start = buffer.len();
                pages.append_to(&mut buffer, within(range));
                copied(&buffer[start..]);
            }
            // The last record may reach into further stretches, which must be let go in their turn.
            for at in (stretch_end..span.end).step_by(STRETCH_BYTES as usize) {
                self.touch(segments, at)?;
            }
        }
        Some(buffer)
    }

    /// Marks the stretch that holds `offset` as used. Returns its segment, that one's start, and the
    /// stretch's end.
    fn touch(&self, segments: &Segments, offset: u64) -> Option<(Arc<MappedFile>, u64, u64)> {
        let segment_start = segments.start_of(offset);
        let start = segment_start + super::floor(offset - segment_start, STRETCH_BYTES);
        let end = (start + STRETCH_BYTES).min(segment_start + segments.bytes);
        let mut resident = self.0.lock();
        let segment = match resident.iter().find(|stretch| stretch.segment_start == segment_start) {
            Some(neighbour) => Arc::clone(&neighbour.segment),
            None => Arc::new(segments.reader(offset).ok()?.file.map_for_reading()?),
        };
        // A mapping would keep an expired segment's space in use.
        if segment_start >= segments.start() {
            resident.retain(|stretch| stretch.range.start != start);
            resident.push_front(Stretch {
                range: start..end,
                segment_start,
                segment: Arc::clone(&segment),
            });
        }
        let evicted = if resident.len() > STRETCHES_MAX { resident.pop_back() } else { None };
        drop(resident);
        if let Some(Stretch { range, segment_start, segment }) = evicted {
            segment.release(
                (range.start - segment_start) as usize..(range.end - segment_start) as usize,
            );
        }
        Some((segment, segment_start, end))
    }

    /// Unmaps the segments that start before `offset`.
    pub fn forget_before(&self, offset: u64) {
        self.0.lock().retain(|stretch| stretch.segment_start >= offset);
    }
}

fn total_bytes(wanted: &[Range<u64>]) -> u64 {
    wanted.iter().map(|range| range.end - range.start).sum()
}
