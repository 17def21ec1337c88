//! Fetching records by position: from memory at the tail, through the page cache behind it.
//!
//! Only blocks that will never be written again are read from the segments, so the page cache never
//! holds the tail. Reads go without the kernel's read-ahead, which could run into that tail.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::mapped::Mapped;
use super::{Overlay, Segments};
use crate::error::{Error, IoContext, Result, if_present};
use crate::format::record::Flaw;
use crate::io::{Action, Channel, Op};
use crate::sync::{AtomicU64, Mutex, Ordering};

/// Copying a gap up to this size costs less than another read.
const GAP_BYTES_MAX: u64 = 2 << 10;
const CHANNELS_MAX: usize = 8;
const CHANNEL_DEPTH: usize = 63;

/// Read-ahead works in stretches of this size.
const STRETCH_BYTES: u64 = 2 << 20;
/// A stretch from which readers have taken this much is worth reading whole, with the next ones.
const DENSE_BYTES: u64 = 64 << 10;
const STRETCHES_AHEAD: u64 = 4;
const STRETCHES_TRACKED: usize = 1024;

/// The newest visible bytes of the log, in memory.
pub trait Recent {
    fn range(&self) -> Range<u64>;
    fn copy(&self, at: u64, to: &mut [u8]);
}

/// What a fetch may use, beside all that comes before it here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    /// It never blocks, and answers `None` instead.
    Memory,
    Reads,
    Mappings,
}

#[derive(Clone, Copy, Default)]
struct Stretch {
    number: u64,
    taken_bytes: u64,
    requested: bool,
}

pub struct Backlog {
    segments: Arc<Segments>,
    /// Idle channels, and how many there are in all.
    channels: Mutex<(Vec<Channel>, usize)>,
    stretches: Mutex<Vec<Stretch>>,
    pub records_from_memory: AtomicU64,
    pub records_from_segments: AtomicU64,
}

impl Backlog {
    pub fn new(segments: Arc<Segments>) -> Self {
        Self {
            segments,
            channels: Mutex::default(),
            stretches: Mutex::new(vec![Stretch::default(); STRETCHES_TRACKED]),
            records_from_memory: AtomicU64::new(0),
            records_from_segments: AtomicU64::new(0),
        }
    }

    /// The bytes of each of `wanted`, with what `check` makes of them. The ranges are in rising order,
    /// each inside one segment and below the end of `recent`. Memory is copied and `recent` dropped
    /// before the disk is touched.
    #[inline]
    pub fn fetch<T>(
        &self,
        wanted: &[Range<u64>],
        recent: impl Recent,
        means: Means,
        mut check: impl FnMut(u64, &[u8]) -> T,
    ) -> Result<Option<Vec<(Bytes, T)>>> {
        let memory_start = recent.range().start;
        let from_segments = wanted.partition_point(|range| range.start < memory_start);
        if from_segments > 0 && means == Means::Memory {
            return Ok(None);
        }
        self.records_from_memory
            .fetch_add((wanted.len() - from_segments) as u64, Ordering::Relaxed);
        self.records_from_segments.fetch_add(from_segments as u64, Ordering::Relaxed);

        let records = if means == Means::Mappings && Mapped::suits(wanted, memory_start) {
            drop(recent);
            let mut checked = Vec::with_capacity(wanted.len());
            let copied = |bytes: &[u8]| checked.push(check(wanted[checked.len()].start, bytes));
            if let Some(buffer) = self.segments.mapped.copy(&self.segments, wanted, copied) {
                let mut buffer = Bytes::from(buffer);
                let records =
                    wanted.iter().map(|range| buffer.split_to((range.end - range.start) as usize));
                return Ok(Some(records.zip(checked).collect()));
            }
            self.gather(wanted, Overlay { start: memory_start, bytes: Bytes::new() })?
        } else {
            self.gather(wanted, recent)?
        };
        let checked = |(bytes, range): (Bytes, &Range<u64>)| {
            let checked = check(range.start, &bytes);
            (bytes, checked)
        };
        Ok(Some(records.into_iter().zip(wanted).map(checked).collect()))
    }

    fn gather(&self, wanted: &[Range<u64>], recent: impl Recent) -> Result<Vec<Bytes>> {
        let memory_start = recent.range().start;
        // One buffer holds the runs back to back, and every record is a slice of it.
        let mut runs: Vec<Range<u64>> = Vec::new();
        let mut places = Vec::with_capacity(wanted.len());
        let (mut len, mut segment_end) = (0, 0);
        for range in wanted {
            match runs.last_mut() {
                Some(run)
                    if (run.end..=run.end + GAP_BYTES_MAX).contains(&range.start)
                        && range.start < segment_end =>
                {
                    len += (range.end - std::mem::replace(&mut run.end, range.end)) as usize;
                }
                _ => {
                    len += (range.end - range.start) as usize;
                    segment_end = self.segments.end_of(range.start);
                    runs.push(range.clone());
                }
            }
            places.push(len - (range.end - range.start) as usize..len);
        }
        let mut buffer = BytesMut::zeroed(len);
        let mut reads = Vec::new();
        let mut filled = 0;
        for run in &runs {
            let split = memory_start.clamp(run.start, run.end);
            let on_disk = filled + (split - run.start) as usize;
            filled += (run.end - run.start) as usize;
            if split > run.start {
                reads.push((run.start..split, on_disk));
            }
            if split < run.end {
                recent.copy(split, &mut buffer[on_disk..filled]);
            }
        }
        drop(recent);

        if !reads.is_empty() {
            self.read_ahead(wanted, memory_start);
            buffer = self.read(&reads, buffer)?;
        }
        let buffer = buffer.freeze();
        Ok(places.into_iter().map(|place| buffer.slice(place)).collect())
    }

    /// Reads each range into `buffer`, so that it ends at the position beside it.
    fn read(&self, reads: &[(Range<u64>, usize)], mut buffer: BytesMut) -> Result<BytesMut> {
        let mut ops = Vec::with_capacity(reads.len());
        let (mut segment, mut taken) = (None, 0);
        for (index, (range, end)) in reads.iter().enumerate() {
            let start = self.segments.start_of(range.start);
            let file = match &segment {
                Some((open, file)) if *open == start => file,
                _ => {
                    let reader = if_present(self.segments.reader(start))?;
                    let missing = || self.segments.damaged(range.start, Flaw::Missing);
                    &segment.insert((start, reader.ok_or_else(missing)?.file)).1
                }
            };
            // Reads fill a prefix of the buffer without gaps, since memory only holds what follows.
            let piece = Action::Read(buffer.split_to(end - std::mem::replace(&mut taken, *end)));
            ops.push(Op::new(Arc::clone(file), range.start - start, 1, piece, index as u64));
        }

        let mut whole = BytesMut::new();
        for (op, outcome) in self.run(ops)? {
            let at = reads[op.tag as usize].0.start;
            match (op.action, outcome) {
                (Action::Read(piece), Ok(())) => whole.unsplit(piece),
                (_, Err(cause)) if cause.kind() != io::ErrorKind::UnexpectedEof => {
                    return Err(Error::io("read", &self.segments.path(at), cause));
                }
                _ => return Err(self.segments.damaged(at, Flaw::Missing)),
            }
        }
        whole.unsplit(buffer);
        Ok(whole)
    }

    /// Runs `ops` together on a ring if one is free, else in turn. The results are in order.
    fn run(&self, ops: Vec<Op>) -> Result<Vec<(Op, io::Result<()>)>> {
        let mut results = Vec::with_capacity(ops.len());
        // A ring costs a lone read more than it saves.
        let Some(mut channel) = (ops.len() > 1).then(|| self.take_channel()).flatten() else {
            for mut op in ops {
                let outcome = op.run();
                results.push((op, outcome));
            }
            return Ok(results);
        };
        ops.into_iter().for_each(|op| channel.submit(op));
        while channel.in_flight() > 0 {
            if let Err(cause) = channel.reap(None, |op, outcome| results.push((op, outcome))) {
                self.channels.lock().1 -= 1;
                return Err(cause).doing("read", &self.segments.dir());
            }
        }
        self.channels.lock().0.push(channel);
        results.sort_by_key(|result| result.0.tag);
        Ok(results)
    }

    fn take_channel(&self) -> Option<Channel> {
        let (idle, count) = &mut *self.channels.lock();
        if idle.is_empty() && *count < CHANNELS_MAX {
            idle.extend(self.segments.channel(CHANNEL_DEPTH).ok());
            *count += idle.len();
        }
        idle.pop()
    }

    /// Asks the kernel for the stretches where readers, alone or together, take much. A lone reader
    /// of one sparse queue never gets there, and reads only its own pages.
    fn read_ahead(&self, wanted: &[Range<u64>], settled_end: u64) {
        let mut to_request = Vec::new();
        let mut stretches = self.stretches.lock();
        for group in wanted.chunk_by(|a, b| a.start / STRETCH_BYTES == b.start / STRETCH_BYTES) {
            let number = group[0].start / STRETCH_BYTES;
            let stretch = Stretch::find(&mut stretches, number);
            let before = stretch.taken_bytes;
            stretch.taken_bytes += group.iter().map(|range| range.end - range.start).sum::<u64>();
            if before < DENSE_BYTES && stretch.taken_bytes >= DENSE_BYTES {
                to_request.extend((number..=number + STRETCHES_AHEAD).filter(|&number| {
                    !std::mem::replace(&mut Stretch::find(&mut stretches, number).requested, true)
                }));
            }
        }
        drop(stretches);
        for start in to_request.into_iter().map(|number| number * STRETCH_BYTES) {
            for piece in self.segments.pieces(start..settled_end.min(start + STRETCH_BYTES)) {
                let base = self.segments.start_of(piece.start);
                if let Ok(reader) = self.segments.reader(base) {
                    reader.file.will_need(piece.start - base..piece.end - base);
                }
            }
        }
    }

    pub fn close(&self) {
        *self.channels.lock() = (Vec::new(), CHANNELS_MAX);
    }
}

impl Stretch {
    fn find(table: &mut [Self], number: u64) -> &mut Self {
        let stretch = &mut table[number as usize % STRETCHES_TRACKED];
        if stretch.number != number {
            *stretch = Self { number, ..Self::default() };
        }
        stretch
    }
}
