//! Copying old records out of mapped segments: dense runs, and what busy look-ups lead to.
//!
//! For a queue that has much of the log to itself, this is several times faster than a read for each
//! record. Records are still copied, so that a message keeps no segment alive and cannot change after
//! its checksum has passed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::Segments;
use super::stretches::{SCAN_RECORDS_MIN, TAIL_MARGIN_BYTES};
use crate::format::record::{PREFIX_BYTES, Prefix};
use crate::io::MappedFile;
use crate::read_ahead::{Loader, Probes, STRETCH_BYTES};
use crate::sync::Mutex;

/// Mapping a page costs little, but not so little that records further apart than this gain by it.
const SPACING_BYTES_MAX: u64 = 40 << 10;
/// Pages are mapped and let go in stretches, of which only a few stay resident.
const STRETCHES_MAX: usize = 16;
/// Populating turns a read error into a result instead of a signal, but only for pages that are still
/// there afterwards. So it is repeated, though not for each of the queues that share a stretch.
const POPULATED_FOR: Duration = Duration::from_millis(20);
/// Loading a stretch costs about as much as this many look-ups that go to the device.
const LOOKUPS_PER_STRETCH: u32 = 32;
const PROBED_SEGMENTS_MAX: usize = 32;

struct Stretch {
    /// Log offsets.
    range: Range<u64>,
    segment_start: u64,
    segment: Arc<MappedFile>,
    populated_until: Duration,
}

impl Stretch {
    fn within(&self) -> Range<usize> {
        (self.range.start - self.segment_start) as usize
            ..(self.range.end - self.segment_start) as usize
    }
}

#[derive(Default)]
pub struct Mapped {
    /// The stretches of dense runs, most recently populated first.
    resident: Mutex<VecDeque<Stretch>>,
    /// The segments that look-ups have led to, by their start, newest arrival first.
    probed: Mutex<VecDeque<(u64, Arc<Probes>)>>,
}

impl Mapped {
    /// Whether mapping pays for `wanted`, given that the log before `settled_end` no longer changes.
    pub fn suits(wanted: &[Range<u64>], settled_end: u64) -> bool {
        let [first, .., last] = wanted else { return false };
        wanted.len() >= SCAN_RECORDS_MIN
            // Stretches are mapped whole, once they are loaded.
            && last.end + STRETCH_BYTES <= settled_end
            && last.end - first.start
                <= total_bytes(wanted) + wanted.len() as u64 * SPACING_BYTES_MAX
    }

    /// Maps the pages of the stretch that holds `offset`, and returns its segment. `None` means that
    /// one could not be had; a plain read will say why.
    pub fn populate(
        &self,
        segments: &Segments,
        offset: u64,
        now: Duration,
    ) -> Option<Arc<MappedFile>> {
        let segment_start = segments.start_of(offset);
        let start = segment_start + super::floor(offset - segment_start, STRETCH_BYTES);
        let range = start..(start + STRETCH_BYTES).min(segment_start + segments.bytes);
        let resident = self.resident.lock();
        if let Some(same) = resident.iter().find(|it| it.range == range && now < it.populated_until)
        {
            return Some(Arc::clone(&same.segment));
        }
        let segment = match resident.iter().find(|stretch| stretch.segment_start == segment_start) {
            Some(neighbour) => Arc::clone(&neighbour.segment),
            None => Arc::new(segments.reader(offset).ok()?.file.map_for_reading()?),
        };
        drop(resident);
        let populated_until = now + POPULATED_FOR;
        let stretch =
            Stretch { range, segment_start, segment: Arc::clone(&segment), populated_until };
        if segment.populate(stretch.within()).is_err() {
            segment.release(stretch.within());
            return None;
        }

        let mut resident = self.resident.lock();
        // A mapping would keep an expired segment's space in use.
        if segment_start >= segments.start() {
            resident.retain(|stretch| stretch.range.start != start);
            resident.push_front(stretch);
        }
        let evicted = if resident.len() > STRETCHES_MAX { resident.pop_back() } else { None };
        drop(resident);
        evicted.inspect(|stretch| stretch.segment.release(stretch.within()));
        Some(segment)
    }

    /// Hints that `len` bytes at `offset`, in the segment at `start`, are about to be probed.
    #[inline]
    pub fn expect(&self, start: u64, offset: u64, len: usize) {
        let Some(probed) = self.probed.try_lock() else { return };
        if let Some((_, probes)) = probed.iter().find(|segment| segment.0 == start) {
            probes.expect(offset - start, len);
        }
    }

    /// Counts a look-up of the record at `offset`. If that needs no system call, copies as many
    /// bytes as the record claims to have, if 8 more would still fit its stretch.
    #[inline]
    pub fn probe(
        &self,
        segments: &Segments,
        loader: &Loader,
        offset: u64,
        settled_end: u64,
    ) -> Option<Vec<u8>> {
        if offset + STRETCH_BYTES + TAIL_MARGIN_BYTES > settled_end {
            return None;
        }
        let start = segments.start_of(offset);
        let (probes, at) = (self.probes_of(segments, start)?, offset - start);
        let now = segments.files.disk.coarse_now();
        let mapped = probes.mapped(at, (loader, now), || segments.reader(start).ok());
        let (mapping, room) = mapped.filter(|mapped| mapped.1 >= PREFIX_BYTES)?;
        let mut prefix = [0; PREFIX_BYTES];
        mapping.copy_to(&mut prefix, at as usize);
        // Only this stretch is populated, so the record must fit it as it must fit a segment.
        let Ok(Prefix::Record { size }) = Prefix::parse(&prefix, room as u64) else { return None };
        let mut bytes = Vec::with_capacity(size);
        mapping.append_to(&mut bytes, at as usize..at as usize + size);
        Some(bytes)
    }

    #[inline]
    fn probes_of(&self, segments: &Segments, start: u64) -> Option<Arc<Probes>> {
        let mut probed = self.probed.lock();
        if let Some(segment) = probed.iter().find(|segment| segment.0 == start) {
            return Some(Arc::clone(&segment.1));
        } else if start < segments.start() {
            return None;
        }
        let probes = Arc::new(Probes::new(segments.bytes, LOOKUPS_PER_STRETCH));
        probed.push_front((start, Arc::clone(&probes)));
        // Unmapping takes a while.
        let evicted = (probed.len() > PROBED_SEGMENTS_MAX).then(|| probed.pop_back());
        drop((probed, evicted));
        Some(probes)
    }

    /// Unmaps the segments that start before `offset`.
    pub fn forget_before(&self, offset: u64) {
        self.resident.lock().retain(|stretch| stretch.segment_start >= offset);
        self.probed.lock().retain(|segment| segment.0 >= offset);
    }
}

pub fn total_bytes(wanted: &[Range<u64>]) -> u64 {
    wanted.iter().map(|range| range.end - range.start).sum()
}
