//! Reading the newest records from the tail buffer.

use std::ops::Range;

use super::{Log, Mark, Recent, Source, floor};
use crate::error::Result;
use crate::io::Pinned;
use crate::sync::Ordering;

impl Log {
    /// What lies before this is durable, and not for the tail buffer to serve.
    pub fn settled_end(&self) -> u64 {
        let lapped = self.mark(Mark::Durable).saturating_sub(self.limits.tail_bytes);
        lapped.max(self.tail_began_at.load(Ordering::Relaxed))
    }

    /// The visible bytes from about `from` on, as far as they are in memory. That always includes
    /// what is not dispatched and every block that may still be written.
    pub fn view(&self, from: u64) -> TailView<'_> {
        let mut state = self.lock();
        // Room is freed by this durable mark, which may not be published yet.
        let (visible, durable) = (state.marks.visible, state.commit.durable());
        let block_bytes = self.limits.block_bytes;
        // A pin on the oldest bytes would make producers wait.
        let safe = (state.tail.claimed() + self.limits.tail_bytes / 4)
            .saturating_sub(self.limits.tail_bytes)
            .max(state.tail.oldest())
            .next_multiple_of(block_bytes);
        let kept = floor(durable.min(state.dispatched), block_bytes);
        let start = floor(from, block_bytes).max(safe.min(kept)).min(floor(visible, block_bytes));
        TailView { pinned: Some(state.tail.pin(start..visible)), log: self, joined: Vec::new() }
    }
}

/// A pinned stretch of the tail buffer that ends at the visible mark. Hold it briefly.
pub struct TailView<'a> {
    log: &'a Log,
    pinned: Option<Pinned>,
    /// Holds a record that wraps around the ring's end.
    joined: Vec<u8>,
}

impl TailView<'_> {
    #[inline]
    pub fn pinned(&self) -> &Pinned {
        self.pinned.as_ref().expect("pinned until dropped")
    }
}

impl Source for TailView<'_> {
    #[inline]
    fn bytes(&mut self, at: u64, len: usize) -> Result<Option<&[u8]>> {
        let pinned = self.pinned.as_ref().expect("pinned until dropped");
        let parts = pinned.parts(at, len);
        if parts[1].is_empty() {
            return Ok(Some(parts[0]));
        }
        self.joined = parts.concat();
        Ok(Some(&self.joined))
    }

    #[inline]
    fn expect(&self, at: u64) {
        [at.saturating_sub(64), at, at + 64].into_iter().for_each(|at| self.pinned().prefetch(at));
    }
}

impl Recent for TailView<'_> {
    fn range(&self) -> Range<u64> {
        self.pinned().range()
    }

    fn copy(&self, at: u64, to: &mut [u8]) {
        let [first, second] = self.pinned().parts(at, to.len());
        let (head, rest) = to.split_at_mut(first.len());
        head.copy_from_slice(first);
        rest.copy_from_slice(second);
    }
}

impl Drop for TailView<'_> {
    fn drop(&mut self) {
        let mut state = self.log.lock();
        state.tail.unpin(self.pinned.take().expect("pinned until dropped"));
        self.log.settle(state);
    }
}
