//! Reading the log front to back, with reads in flight ahead of the reader.
//!
//! Where it can it reads directly: that is faster from a cold disk, leaves the page cache to
//! consumers, and cannot return cached bytes that a failed sync never wrote.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::{Recent, Segments, Source, floor};
use crate::error::{Error, IoContext, Result, if_present};
use crate::io::{Access, Action, Channel, Handle, Holder, Op, aligned, huge};

/// Reads start small, because most opens only look at the log's end.
const FIRST_CHUNK_BYTES: u64 = 16 << 10;
const CHUNK_BYTES: u64 = 1 << 20;
const CHUNKS_AHEAD: usize = 6;

/// A copy of the log's newest bytes, which the segments may not have yet.
#[derive(Clone, Debug, Default)]
pub struct Overlay {
    pub start: u64,
    pub bytes: Bytes,
}

impl Recent for Overlay {
    fn range(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }

    fn copy(&self, at: u64, to: &mut [u8]) {
        to.copy_from_slice(&self.bytes[(at - self.start) as usize..][..to.len()]);
    }
}

impl Source for Overlay {
    fn bytes(&mut self, at: u64, len: usize) -> Result<Option<&[u8]>> {
        Ok(self.bytes.get((at - self.start) as usize..).and_then(|rest| rest.get(..len)))
    }
}

enum Content {
    InFlight,
    Here(BytesMut),
    /// The segment is missing or short.
    Absent,
    Failed(io::Error),
}

struct Chunk {
    range: Range<u64>,
    content: Content,
}

pub struct Stream<'a> {
    segments: &'a Segments,
    overlay: Overlay,
    /// Nothing is read ahead past this.
    horizon: u64,
    /// Made when reads first overlap.
    channel: Option<Channel>,
    /// Consecutive. The first holds the last byte asked for.
    chunks: VecDeque<Chunk>,
    chunk_bytes: u64,
    segment: Option<(u64, Option<Handle>)>,
    spare: Vec<BytesMut>,
    /// Holds bytes that span chunks.
    joined: Vec<u8>,
}

impl<'a> Stream<'a> {
    /// Reads the segments, except where `overlay` has the bytes.
    pub fn new(segments: &'a Segments, overlay: Overlay, horizon: u64) -> Self {
        Self {
            segments,
            overlay,
            horizon,
            channel: None,
            chunks: VecDeque::new(),
            chunk_bytes: FIRST_CHUNK_BYTES,
            segment: None,
            spare: Vec::new(),
            joined: Vec::new(),
        }
    }

    /// Calls `visit` with each stretch of `range` that the segments have.
    pub fn visit(
        &mut self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut at = range.start;
        while at < range.end {
            self.advance_to(at)?;
            let chunk = &self.chunks[0];
            let end = chunk.range.end.min(range.end);
            if let Content::Here(bytes) = &chunk.content {
                visit(at, &bytes[(at - chunk.range.start) as usize..][..(end - at) as usize])?;
            }
            at = end;
        }
        Ok(())
    }

    fn open(&mut self, start: u64) -> Result<Option<&Handle>> {
        if self.segment.as_ref().is_none_or(|segment| segment.0 != start) {
            // RocketMQ writes through a mapping of a sparse file. A direct read that meets a page which
            // it has just dirtied fails with `EIO`.
            let files = &self.segments.files;
            let direct =
                self.segments.io.direct_block_bytes.is_some() && files.holder()? != Holder::Java;
            let access = if direct { Access::ReadDirect } else { Access::Read };
            let handle = if_present(files.open(self.segments.path(start), access))?;
            self.segment = Some((start, handle));
        }
        Ok(self.segment.as_ref().and_then(|segment| segment.1.as_ref()))
    }

    fn buffer(&mut self, len: usize) -> BytesMut {
        if len as u64 != CHUNK_BYTES {
            return aligned(len, self.segments.io.block_bytes() as usize);
        }
        self.spare.pop().unwrap_or_else(|| {
            let mut pair = huge(2 * len);
            self.spare.push(pair.split_off(len));
            pair
        })
    }

    /// Adds the chunk that starts at `start`.
    fn request(&mut self, start: u64) -> Result<()> {
        let block_bytes = self.segments.io.block_bytes();
        let segment_start = self.segments.start_of(start);
        let segment_end = segment_start + self.segments.bytes;
        let Some(file) = self.open(segment_start)?.map(|segment| Arc::clone(&segment.file)) else {
            self.chunks.push_back(Chunk { range: start..segment_end, content: Content::Absent });
            return Ok(());
        };
        let len = self.chunk_bytes.next_multiple_of(block_bytes).min(segment_end - start);
        let buffer = self.buffer(len as usize);
        let mut op = Op::new(file, start - segment_start, block_bytes, Action::Read(buffer), start);
        self.chunks.push_back(Chunk { range: start..start + len, content: Content::InFlight });
        if self.chunk_bytes < CHUNK_BYTES {
            self.chunk_bytes *= 4;
            let outcome = op.run();
            finish(&mut self.chunks, &self.overlay, op, outcome);
        } else {
            let channel = match &mut self.channel {
                Some(channel) => channel,
                none => none.insert(self.segments.channel(CHUNKS_AHEAD + 2)?),
            };
            channel.submit(op);
            channel.start();
        }
        Ok(())
    }

    /// Waits for the chunk at `index`.
    fn arrive(&mut self, index: usize) -> Result<()> {
        while matches!(self.chunks[index].content, Content::InFlight) {
            let channel = self.channel.as_mut().expect("a read is in flight");
            let finished = |op, outcome| finish(&mut self.chunks, &self.overlay, op, outcome);
            channel.reap(None, finished).doing("read", &self.segments.dir())?;
        }
        Ok(())
    }

    /// Makes the first chunk the one that holds `at`, with its read complete.
    fn advance_to(&mut self, at: u64) -> Result<()> {
        while self.chunks.front().is_some_and(|chunk| !chunk.range.contains(&at)) {
            self.arrive(0)?;
            if let Some(Chunk { content: Content::Here(buffer), .. }) = self.chunks.pop_front() {
                self.spare.extend(Some(buffer).filter(|it| it.len() as u64 == CHUNK_BYTES));
            }
        }
        if self.chunks.is_empty() {
            self.request(floor(at, self.segments.io.block_bytes()))?;
        }
        while self.chunk_bytes == CHUNK_BYTES
            && self.chunks.len() < CHUNKS_AHEAD
            && let Some(last) = self.chunks.back().filter(|last| last.range.end < self.horizon)
        {
            self.request(last.range.end)?;
        }
        self.arrive(0)?;
        let chunk = &mut self.chunks[0];
        match std::mem::replace(&mut chunk.content, Content::Absent) {
            Content::Failed(cause) => {
                self.chunks.pop_front();
                return Err(Error::io("read", &self.segments.path(at), cause));
            }
            content => chunk.content = content,
        }
        Ok(())
    }

    #[cold]
    fn join(&mut self, at: u64, len: usize) -> Result<Option<&[u8]>> {
        let mut joined = std::mem::take(&mut self.joined);
        joined.clear();
        // A caller that asks for a prefix asks for the same place again next, so keep its chunk.
        self.advance_to(at)?;
        let first = self.chunks.front().expect("just arrived");
        if let Content::Here(bytes) = &first.content {
            let rest = &bytes[(at - first.range.start) as usize..];
            joined.extend_from_slice(&rest[..len.min(rest.len())]);
            let rest = at + joined.len() as u64..at + len as u64;
            let kept = self.chunks.pop_front();
            let visited = self.visit(rest, |_, bytes| {
                joined.extend_from_slice(bytes);
                Ok(())
            });
            let adjoins = |kept: &Chunk| {
                self.chunks.front().is_none_or(|next| next.range.start == kept.range.end)
            };
            if let Some(kept) = kept.filter(adjoins) {
                self.chunks.push_front(kept);
            }
            visited?;
        }
        self.joined = joined;
        Ok((self.joined.len() == len).then_some(&self.joined))
    }
}

fn finish(chunks: &mut VecDeque<Chunk>, overlay: &Overlay, op: Op, outcome: io::Result<()>) {
    let chunk = chunks.iter_mut().find(|chunk| chunk.range.start == op.tag).expect("requested");
    chunk.content = match (op.action, outcome) {
        (Action::Read(mut buffer), Ok(())) => {
            let start = chunk.range.start.max(overlay.start);
            let end = chunk.range.end.min(overlay.range().end);
            if start < end {
                let within =
                    (start - chunk.range.start) as usize..(end - chunk.range.start) as usize;
                overlay.copy(start, &mut buffer[within]);
            }
            Content::Here(buffer)
        }
        (_, Err(cause)) if cause.kind() != io::ErrorKind::UnexpectedEof => Content::Failed(cause),
        _ => Content::Absent,
    };
}

impl Source for Stream<'_> {
    #[inline]
    fn bytes(&mut self, at: u64, len: usize) -> Result<Option<&[u8]>> {
        let end = at + len as u64;
        match self.chunks.front() {
            Some(Chunk { range, content: Content::Here(_) })
                if range.start <= at && end <= range.end =>
            {
                let Chunk { range, content: Content::Here(bytes) } = &self.chunks[0] else {
                    unreachable!("just matched")
                };
                Ok(Some(&bytes[(at - range.start) as usize..][..len]))
            }
            _ => self.join(at, len),
        }
    }
}
