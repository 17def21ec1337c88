//! Entries that are built but not in their files yet.

use std::sync::Arc;

/// A sequence in log order. A checkpoint freezes a prefix, writes it with no lock held, and then
/// releases it. Until then readers find it here, and a failed checkpoint loses nothing.
#[derive(Debug)]
pub struct Unfiled<T> {
    frozen: Option<Arc<Vec<T>>>,
    growing: Vec<T>,
}

impl<T> Default for Unfiled<T> {
    fn default() -> Self {
        Self { frozen: None, growing: Vec::new() }
    }
}

impl<T: Copy> Unfiled<T> {
    /// All entries, in two parts.
    #[inline]
    pub fn parts(&self) -> [&[T]; 2] {
        [self.frozen.as_deref().map_or(&[], Vec::as_slice), &self.growing]
    }

    pub fn len(&self) -> usize {
        self.parts().iter().map(|part| part.len()).sum()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        let [frozen, growing] = self.parts();
        frozen.iter().chain(growing)
    }

    #[inline]
    pub fn push(&mut self, entry: T) {
        self.growing.push(entry);
    }

    pub fn truncate(&mut self, len: usize) {
        *self = Self { frozen: None, growing: self.iter().copied().take(len).collect() };
    }

    /// Freezes the entries that `is_covered` holds for, and returns all that are frozen.
    pub fn freeze(&mut self, is_covered: impl FnMut(&T) -> bool) -> Option<Arc<Vec<T>>> {
        let covered = self.growing.partition_point(is_covered);
        if covered > 0 {
            let rest = self.growing.split_off(covered);
            let newly = std::mem::replace(&mut self.growing, rest);
            match &mut self.frozen {
                Some(frozen) => Arc::make_mut(frozen).extend(newly),
                None => self.frozen = Some(Arc::new(newly)),
            }
        }
        self.frozen.clone()
    }

    /// Forgets the frozen entries, and returns how many they were.
    pub fn release(&mut self) -> usize {
        self.frozen.take().map_or(0, |frozen| frozen.len())
    }
}
