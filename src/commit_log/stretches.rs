//! The backlog in stretches: which to load whole, into what, and how far ahead.
//!
//! A cold stretch that a scan wants is read directly into a window, where the consumers of the other
//! queues find it. That takes no new memory, and a backlog that is read once evicts nothing. A
//! stretch that is wanted again goes into the page cache.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;

use super::Segments;
use crate::io::{Access, aligned, huge};
use crate::read_ahead::{Demand, Helper, Loader, STRETCH_BYTES, Window, Windows};
use crate::settings::Settings;
use crate::sync::Mutex;

/// A stretch of which readers have taken one part in this many is worth loading whole.
const DENSE_ONE_IN: u64 = 32;
const AHEAD_MAX: u64 = 6;
/// They are searched one by one.
const WINDOWS_MAX: u64 = 256;
/// Fewer small records than this are a look-up, not a scan.
pub const SCAN_RECORDS_MIN: usize = 8;
/// A later read of a huge page can start the kernel's read-ahead, which must not reach blocks that
/// are still being written. So huge pages keep this far from those.
pub const TAIL_MARGIN_BYTES: u64 = 16 << 20;

/// How to load the stretches of one fetch.
#[derive(Clone, Copy)]
pub struct Plan {
    pub now: Duration,
    /// The log before this no longer changes.
    pub settled_end: u64,
    pub may_go_direct: bool,
}

pub struct Stretches {
    segments: Arc<Segments>,
    pub loader: Loader,
    demand: Mutex<Demand>,
    windows: Windows,
}

impl Stretches {
    pub fn new(segments: Arc<Segments>, settings: &Settings) -> Self {
        let is_direct = segments.io.direct_block_bytes.is_some();
        let window_bytes = if is_direct { settings.window_bytes_max() } else { 0 };
        let windows = (window_bytes / STRETCH_BYTES.min(segments.bytes)).min(WINDOWS_MAX);
        Self {
            loader: Loader::new(Arc::clone(&segments.files.disk), settings.mapped_reads),
            demand: Mutex::default(),
            windows: Windows::new(windows as usize),
            segments,
        }
    }

    fn per_segment(&self) -> u64 {
        self.segments.bytes.div_ceil(STRETCH_BYTES)
    }

    pub fn number_of(&self, offset: u64) -> u64 {
        let segment_bytes = self.segments.bytes;
        offset / segment_bytes * self.per_segment() + offset % segment_bytes / STRETCH_BYTES
    }

    /// Where a stretch lies in the log.
    pub fn range_of(&self, number: u64) -> Range<u64> {
        let per_segment = self.per_segment();
        let start =
            number / per_segment * self.segments.bytes + number % per_segment * STRETCH_BYTES;
        start..self.segments.end_of(start).min(start + STRETCH_BYTES)
    }

    /// The stretches that `wanted` touches before `settled_end`, with the bytes wanted of each.
    fn shares(&self, wanted: &[Range<u64>], settled_end: u64) -> Vec<(u64, u64)> {
        let (mut shares, mut stretch_end) = (Vec::new(), 0);
        for range in wanted {
            let (mut at, end) = (range.start, range.end.min(settled_end));
            while at < end {
                if at >= stretch_end {
                    let number = self.number_of(at);
                    stretch_end = self.range_of(number).end;
                    shares.push((number, 0));
                }
                let from = std::mem::replace(&mut at, end.min(stretch_end));
                shares.last_mut().expect("just pushed").1 += at - from;
            }
        }
        shares
    }

    /// Counts `wanted`, and finds whether readers, alone or together, take enough there for loading
    /// whole stretches. A lone reader of one sparse queue never does, and reads only its own pages.
    /// If they do, this has `helper` load ahead, and returns a plan and the stretches for it.
    pub fn plan(
        self: &Arc<Self>,
        wanted: &[Range<u64>],
        settled_end: u64,
        is_dense: bool,
        helper: &Helper,
    ) -> Option<(Plan, Vec<u64>)> {
        let (now, shares) = (self.segments.files.disk.now(), self.shares(wanted, settled_end));
        let (first, last) = (shares.first()?.0, shares.last()?.0);
        let dense_bytes = STRETCH_BYTES.min(self.segments.bytes) / DENSE_ONE_IN;
        let enough_bytes = if is_dense { 0 } else { dense_bytes };
        let mut demand = self.demand.lock();
        let take = |share: &&(u64, u64)| demand.of(share.0).take(share.1, enough_bytes, now);
        if 2 * shares.iter().filter(take).count() < shares.len() {
            return None;
        }

        // The windows must hold the fetch until the other queues have had their turn, and more ahead.
        let (capacity, span) = (self.windows.capacity as u64, last - first + 1);
        let is_scan = wanted.len() >= SCAN_RECORDS_MIN
            || shares.iter().map(|share| share.1).sum::<u64>() >= dense_bytes;
        let may_go_direct = is_scan
            && span <= capacity * 2 / 3
            && wanted.last().is_some_and(|range| range.end <= settled_end);
        let plan = Plan { now, settled_end, may_go_direct };
        // Smaller segments are not worth a thread.
        if self.segments.bytes >= STRETCH_BYTES && self.loader.piece_bytes().is_none() {
            let room = if may_go_direct { capacity / 4 } else { AHEAD_MAX };
            let ahead = demand.run_before(last, AHEAD_MAX.min(room));
            let later = shares[1..].iter().map(|share| share.0).chain(last + 1..=last + ahead);
            for number in later.take_while(|&number| self.range_of(number).start < settled_end) {
                if demand.of(number).request(now) {
                    let stretches = Arc::clone(self);
                    helper.offer(move || drop(stretches.load(number, plan)));
                }
            }
        }
        Some((plan, shares.into_iter().map(|share| share.0).collect()))
    }

    /// Makes sure that a stretch is in memory: in the window returned, or else in the page cache.
    pub fn load(&self, number: u64, plan: Plan) -> Option<Arc<Window>> {
        let tally = *self.demand.lock().of(number);
        if tally.is_cached(plan.now) {
            return None;
        } else if plan.may_go_direct
            && let Some(window) = self.windows.find(number, plan.now)
        {
            return Some(window);
        }
        let Range { start, end } = self.range_of(number);
        let (file, base) = (self.segments.reader(start).ok()?, self.segments.start_of(start));
        let settled = start - base..end.min(plan.settled_end) - base;
        let cached_share = file.file.cached_share(settled.clone());
        // One more load is granted to consumers that have drifted apart, and want different records.
        let is_wanted_again =
            tally.direct_loads >= 2 || tally.direct_bytes >= (end - start) / 4 * 3;
        if plan.may_go_direct && cached_share < 0.5 && !is_wanted_again && end <= plan.settled_end {
            return Some(self.windows.load(number, plan.now, |spare| self.read(number, spare)));
        } else if cached_share < 1.0 {
            let may_be_huge = end + TAIL_MARGIN_BYTES <= plan.settled_end;
            self.loader.cache(&file, settled, may_be_huge);
        }
        self.demand.lock().of(number).note_cached(plan.now);
        None
    }

    fn read(&self, number: u64, spare: Option<BytesMut>) -> Option<BytesMut> {
        let (segments, Range { start, end }) = (&*self.segments, self.range_of(number));
        let len = (end - start) as usize;
        let mut buffer = spare.filter(|spare| spare.len() == len).unwrap_or_else(|| {
            let is_whole = end - start == STRETCH_BYTES;
            if is_whole { huge(len) } else { aligned(len, segments.io.block_bytes() as usize) }
        });
        self.demand.lock().of(number).direct_loads += 1;
        let file = segments.files.open(segments.path(start), Access::ReadDirect).ok()?;
        self.loader.read(&file, &mut buffer, start % segments.bytes).ok()?;
        Some(buffer)
    }

    /// Counts what a reader has taken from a stretch's window.
    pub fn note_served(&self, number: u64, window: &Window, bytes: usize) {
        window.note_served(bytes);
        self.demand.lock().of(number).direct_bytes += bytes as u64;
    }

    pub fn forget_windows(&self) {
        self.windows.clear();
    }
}
