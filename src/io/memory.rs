//! Mapped and aligned memory.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, BytesMut};
use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw, UncheckedAdvice};

/// Page-aligned memory, reached only through raw pointers.
#[derive(Debug)]
pub struct Mapping(MmapRaw);

impl Mapping {
    pub fn anonymous(len: u64) -> io::Result<Self> {
        let memory = MmapMut::map_anon(len as usize)?;
        // Huge pages make direct I/O cheaper. Doing without is fine.
        let _ = memory.advise(Advice::HugePage);
        Ok(Self(memory.into()))
    }

    /// The file must have its space reserved and must not shrink, or access raises `SIGBUS`.
    pub fn of_file(file: &std::fs::File) -> io::Result<Self> {
        MmapRaw::map_raw(file).map(Self)
    }

    pub(super) fn base(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    pub(super) fn size(&self) -> usize {
        self.0.len()
    }

    /// Copies `bytes` in at `at`.
    pub(super) fn write(&mut self, bytes: &[u8], at: usize) {
        assert!(at.checked_add(bytes.len()).is_some_and(|end| end <= self.size()));
        // SAFETY: the range is inside the mapping, and `&mut self` excludes other access to it.
        unsafe { self.base().add(at).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    pub(super) fn sync(&self, at: usize, len: usize) -> io::Result<()> {
        self.0.flush_range(at, len)
    }
}

/// A whole file, mapped for reading. Its bytes are only ever copied out.
#[derive(Debug)]
pub struct MappedFile(MmapRaw);

/// A range of a [`MappedFile`] whose pages were there a moment ago.
pub struct Pages<'a>(&'a MappedFile, Range<usize>);

impl MappedFile {
    pub(super) fn of(file: &std::fs::File) -> io::Result<Self> {
        let mapping = MmapOptions::new().map_raw_read_only(file)?;
        // The kernel then reads ahead in huge pages, where the file system has them.
        let _ = mapping.advise(Advice::HugePage);
        Ok(Self(mapping))
    }

    /// Reads and maps the pages of `range`. A read error or a short file fails here, where touching
    /// the page would raise `SIGBUS`. Needs Linux 5.14.
    pub fn populate(&self, range: Range<usize>) -> io::Result<Pages<'_>> {
        if range.end > self.0.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.0.advise_range(Advice::PopulateRead, range.start, range.len())?;
        Ok(Pages(self, range))
    }

    /// Takes the pages of `range` out of this process's resident set. They stay in the page cache.
    pub fn release(&self, range: Range<usize>) {
        if range.end <= self.0.len() {
            // SAFETY: the range is inside a shared, read-only mapping, which reads the same afterwards.
            let _ = unsafe {
                self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len())
            };
        }
    }
}

impl Pages<'_> {
    #[inline]
    pub fn append_to(&self, buffer: &mut Vec<u8>, range: Range<usize>) {
        assert!(self.1.start <= range.start && range.end <= self.1.end);
        buffer.reserve(range.len());
        // SAFETY: the source is inside the mapping, the target is reserved, and the copy initialises it.
        unsafe {
            let target = buffer.as_mut_ptr().add(buffer.len());
            target.copy_from_nonoverlapping(self.0.0.as_ptr().add(range.start), range.len());
            buffer.set_len(buffer.len() + range.len());
        }
    }

    /// Hints at the start of `range`. The hardware follows a longer run by itself.
    #[inline]
    pub fn prefetch(&self, range: Range<usize>) {
        range.step_by(64).take(24).for_each(|at| prefetch(self.0.0.as_ptr().wrapping_add(at)));
    }
}

/// Little-endian words in a mapped file, which other processes read.
#[derive(Debug)]
pub struct SharedPage(pub Mapping);

impl SharedPage {
    #[inline]
    pub fn store(&self, word: usize, value: u64) {
        assert!(word < self.0.size() / 8);
        // SAFETY: the word is aligned and inside the mapping, and is only ever accessed atomically.
        let word = unsafe { AtomicU64::from_ptr(self.0.base().cast::<u64>().add(word)) };
        word.store(value.to_le(), Ordering::Release);
    }
}

/// `len` zero bytes that start at a multiple of `align`.
pub fn aligned(len: usize, align: usize) -> BytesMut {
    let mut buffer = BytesMut::zeroed(len + align - 1);
    buffer.advance(buffer.as_ptr().addr().next_multiple_of(align) - buffer.as_ptr().addr());
    buffer.truncate(len);
    buffer
}

/// Hints that the cache line at `address` will be written soon. Any address will do.
#[inline]
pub(super) fn prefetch_for_writing(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accesses nothing and cannot fault. CPUs without this one skip it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Hints that the cache line at `address` will be read soon. Any address will do.
#[inline]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accesses nothing and cannot fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
