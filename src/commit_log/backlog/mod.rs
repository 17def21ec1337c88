//! Fetching records by position: from memory at the tail, and from the segments behind it.
//!
//! Only blocks that will never be written again are read from the segments, so the page cache never
//! holds the tail. Reads go without the kernel's read-ahead, which could run into that tail.

mod packing;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use self::packing::Packing;
use super::mapped::Mapped;
use super::stretches::{Plan, Stretches};
use super::{Overlay, Segments};
use crate::error::{Error, IoContext, Result, if_present};
use crate::format::record::Flaw;
use crate::io::{Action, Channel, Op};
use crate::read_ahead::{Helper, Loader};
use crate::settings::Settings;
use crate::sync::{AtomicU64, Mutex, Ordering};

/// Copying a gap up to this size costs less than another read.
const GAP_BYTES_MAX: u64 = 2 << 10;
const CHANNELS_MAX: usize = 8;
const CHANNEL_DEPTH: usize = 63;

/// A small read costs the device about as much as this many bytes of a large one.
const READ_COST_BYTES: u64 = 16 << 10;

/// The newest visible bytes of the log, in memory.
pub trait Recent {
    fn range(&self) -> Range<u64>;
    fn copy(&self, at: u64, to: &mut [u8]);
}

/// One buffer that holds all records of a fetch, and what was noted of each. A lone record fills it.
pub type Fetched<T> = (Bytes, Vec<T>);

pub struct Backlog {
    segments: Arc<Segments>,
    /// Idle channels, and how many there are in all.
    channels: Mutex<(Vec<Channel>, usize)>,
    stretches: Arc<Stretches>,
    helper: Helper,
    /// The size of the larger records that look-ups have found lately.
    pub usual_record_bytes: AtomicU64,
    pub records_from_memory: AtomicU64,
    pub records_from_segments: AtomicU64,
}

impl Backlog {
    pub fn new(segments: Arc<Segments>, settings: &Settings) -> Self {
        Self {
            stretches: Arc::new(Stretches::new(Arc::clone(&segments), settings)),
            segments,
            channels: Mutex::default(),
            helper: Helper::default(),
            usual_record_bytes: AtomicU64::new(0),
            records_from_memory: AtomicU64::new(0),
            records_from_segments: AtomicU64::new(0),
        }
    }

    pub fn loader(&self) -> &Loader {
        &self.stretches.loader
    }

    /// Hints that the record at `offset` is about to be probed.
    #[inline]
    pub fn expect(&self, offset: u64) {
        let usual_bytes = self.usual_record_bytes.load(Ordering::Relaxed) as usize;
        self.segments.mapped.expect(self.segments.start_of(offset), offset, usual_bytes);
    }

    /// The unchecked record at `offset`, if its part of the log is so busy that it is mapped. The log
    /// before `settled_end` no longer changes.
    #[inline]
    pub fn probe(&self, offset: u64, settled_end: u64) -> Option<Bytes> {
        let bytes =
            self.segments.mapped.probe(&self.segments, self.loader(), offset, settled_end)?;
        self.records_from_segments.fetch_add(1, Ordering::Relaxed);
        Some(bytes.into())
    }

    /// Fetches `wanted`, and shows `check` each one's log offset, place in the buffer and bytes. The
    /// ranges are in rising order, each inside one segment and below the end of `recent`. Memory is
    /// copied and `recent` dropped before the disk is touched. Without `may_block` the answer is `None`
    /// if it would have to be. If a copy fails partway, `check` starts again with empty notes.
    #[inline]
    pub fn fetch<T>(
        &self,
        wanted: &[Range<u64>],
        recent: impl Recent,
        may_block: bool,
        mut check: impl FnMut(&mut Vec<T>, u64, usize, &[u8]),
    ) -> Result<Option<Fetched<T>>> {
        let memory_start = recent.range().start;
        let from_segments = wanted.partition_point(|range| range.start < memory_start);
        if from_segments > 0 && !may_block {
            return Ok(None);
        }
        self.records_from_memory
            .fetch_add((wanted.len() - from_segments) as u64, Ordering::Relaxed);
        self.records_from_segments.fetch_add(from_segments as u64, Ordering::Relaxed);

        let (buffer, places) = if wanted.last().is_some_and(|last| last.end <= memory_start) {
            drop(recent);
            let maps = self.loader().may_map && Mapped::suits(wanted, memory_start);
            if let Some((plan, numbers)) =
                self.stretches.plan(wanted, memory_start, maps, &self.helper)
            {
                let has_window =
                    || numbers.iter().any(|&it| self.stretches.load(it, plan).is_some());
                if (maps || has_window())
                    && let Some(records) = self.copy(wanted, plan, maps, &mut check)
                {
                    return Ok(Some(records));
                }
            }
            self.gather(wanted, Overlay { start: memory_start, bytes: Bytes::new() })?
        } else {
            self.gather(wanted, recent)?
        };
        let mut notes = Vec::with_capacity(wanted.len());
        for (range, place) in wanted.iter().zip(places) {
            check(&mut notes, range.start, place.start, &buffer[place]);
        }
        Ok(Some((buffer, notes)))
    }

    /// Copies `wanted` out of whole stretches, and checks each record while the next are on their way
    /// from memory. `None` means that some bytes could not be had; a plain read will say why.
    #[inline]
    fn copy<T>(
        &self,
        wanted: &[Range<u64>],
        plan: Plan,
        maps: bool,
        note: &mut impl FnMut(&mut Vec<T>, u64, usize, &[u8]),
    ) -> Option<Fetched<T>> {
        let mut notes = Vec::with_capacity(wanted.len());
        let check = &mut |at, place, bytes: &[u8]| note(&mut notes, at, place, bytes);
        let (segments, stretches) = (&*self.segments, &*self.stretches);
        let mut copy = Packing::new(wanted);
        while let Some(span) = copy.span(|at| stretches.range_of(stretches.number_of(at)).end) {
            let number = stretches.number_of(span.start);
            if let Some(window) = stretches.load(number, plan) {
                let (bytes, before) = (window.bytes()?, copy.copied_bytes());
                let append = |to: &mut Vec<u8>, range| to.extend_from_slice(&bytes[range]);
                let start = stretches.range_of(number).start;
                copy.take(span, start, bytes.as_ptr(), append, check);
                stretches.note_served(number, &window, copy.copied_bytes() - before);
                continue;
            }
            let base = segments.start_of(span.start);
            if maps {
                let segment = segments.mapped.populate(segments, span.start, plan.now)?;
                let append = |to: &mut Vec<u8>, range| segment.append_to(to, range);
                copy.take(span, base, segment.address(), append, check);
            } else {
                let mut bytes = vec![0; (span.end - span.start) as usize];
                segments.reader(base).ok()?.read(&mut bytes, span.start - base).ok()?;
                let append = |to: &mut Vec<u8>, range| to.extend_from_slice(&bytes[range]);
                copy.take(span.clone(), span.start, bytes.as_ptr(), append, check);
            }
        }
        Some((copy.finish(), notes))
    }

    /// A buffer with all of `wanted`, and the place of each in it.
    fn gather(
        &self,
        wanted: &[Range<u64>],
        recent: impl Recent,
    ) -> Result<(Bytes, Vec<Range<usize>>)> {
        let memory_start = recent.range().start;
        // The runs lie back to back in it.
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
            buffer = self.read(&reads, buffer)?;
        }
        Ok((buffer.freeze(), places))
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
        let depth = self.loader().piece_bytes().map_or(u64::MAX, |bytes| bytes / READ_COST_BYTES);
        let (count, mut ops) = (ops.len(), ops.into_iter());
        while results.len() < count {
            let room = depth as usize - channel.in_flight();
            ops.by_ref().take(room).for_each(|op| channel.submit(op));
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

    /// Forgets what it has read, for when the files may have been replaced.
    pub fn forget(&self) {
        // A load that is under way would bring old bytes back.
        self.helper.stop();
        self.stretches.forget_windows();
    }

    pub fn close(&self) {
        *self.channels.lock() = (Vec::new(), CHANNELS_MAX);
    }
}
