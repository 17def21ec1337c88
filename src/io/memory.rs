//! Mapped and aligned memory.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, BytesMut};
use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw, UncheckedAdvice};

pub const HUGE_PAGE_BYTES: usize = 2 << 20;
/// The hardware follows a longer run of bytes by itself.
const PREFETCHED_BYTES_MAX: usize = 1536;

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

/// Part of a file, mapped for reading. Its bytes are only ever copied out.
#[derive(Debug)]
pub struct MappedFile(MmapRaw);

impl MappedFile {
    pub(super) fn of(file: &std::fs::File, range: Range<u64>) -> io::Result<Self> {
        let len = (range.end - range.start) as usize;
        let mapping = MmapOptions::new().offset(range.start).len(len).map_raw_read_only(file)?;
        // A fault then reads its own page, a huge one where the kernel can, and nothing ahead.
        mapping.advise(Advice::Random)?;
        if page_bytes() == 4096 {
            let _ = mapping.advise(Advice::HugePage);
        }
        Ok(Self(mapping))
    }

    /// How much of it the page cache has, from 0 to 1.
    pub(super) fn cached_share(&self) -> io::Result<f64> {
        let mut pages = vec![0; self.0.len().div_ceil(page_bytes())];
        // SAFETY: the range is the mapping, and `pages` has a byte for each of its pages.
        match unsafe { libc::mincore(self.0.as_mut_ptr().cast(), self.0.len(), pages.as_mut_ptr()) }
        {
            0 => Ok(pages.iter().filter(|&page| page & 1 == 1).count() as f64 / pages.len() as f64),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Reads and maps the pages of `range`. A read error or a short file fails here, where touching
    /// the page would raise `SIGBUS`. Needs Linux 5.14.
    pub fn populate(&self, range: Range<usize>) -> io::Result<()> {
        if range.end > self.0.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.0.advise_range(Advice::PopulateRead, range.start, range.len())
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

    /// Where the mapping starts, for [`prefetch_run`].
    pub fn address(&self) -> *const u8 {
        self.0.as_ptr()
    }

    /// Fills `buffer` from a range that was populated a moment ago.
    #[inline]
    pub fn copy_to(&self, buffer: &mut [u8], at: usize) {
        assert!(at <= self.0.len() && buffer.len() <= self.0.len() - at);
        // SAFETY: the source is inside the mapping, of which no slice exists to overlap `buffer`.
        unsafe {
            self.0.as_ptr().add(at).copy_to_nonoverlapping(buffer.as_mut_ptr(), buffer.len())
        };
    }

    /// As [`Self::copy_to`], at the end of `buffer`.
    #[inline]
    pub fn append_to(&self, buffer: &mut Vec<u8>, range: Range<usize>) {
        assert!(range.start <= range.end && range.end <= self.0.len());
        buffer.reserve(range.len());
        // SAFETY: the source is inside the mapping, the target is reserved, and the copy initialises it.
        unsafe {
            let target = buffer.as_mut_ptr().add(buffer.len());
            target.copy_from_nonoverlapping(self.0.as_ptr().add(range.start), range.len());
            buffer.set_len(buffer.len() + range.len());
        }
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

/// `len` zero bytes, in huge pages where the kernel has some. A direct read into those is one piece
/// for the device, and not hundreds.
pub fn huge(len: usize) -> BytesMut {
    let mut spare = BytesMut::with_capacity(len + HUGE_PAGE_BYTES);
    let address = spare.as_ptr().addr();
    // Nothing may touch the memory before the advice, or it gets small pages.
    let mut buffer = spare.split_off(address.next_multiple_of(HUGE_PAGE_BYTES) - address);
    // SAFETY: the range is the buffer's own, and this advice changes none of its bytes.
    unsafe { libc::madvise(buffer.as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE) };
    buffer.resize(len, 0);
    buffer
}

/// Whether `cachestat` finds every page of a range that is not empty. It counts a huge page in one
/// step, but needs Linux 6.5 and may not see through an overlay.
pub(super) fn is_counted_as_cached(file: &std::fs::File, range: &Range<u64>) -> bool {
    /// Its number on every architecture but MIPS, where it is refused.
    const CACHESTAT: libc::c_long = 451;
    let (asked, mut counts) = ([range.start, range.end - range.start], [0_u64; 5]);
    // SAFETY: the arrays have the layouts of the call's two structures, and outlive it.
    let outcome =
        unsafe { libc::syscall(CACHESTAT, file.as_raw_fd(), &raw const asked, &raw mut counts, 0) };
    outcome == 0 && counts[0] == asked[1].div_ceil(page_bytes() as u64)
}

fn page_bytes() -> usize {
    // SAFETY: it only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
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

/// Hints at the start of the bytes that lie `range` past `address`.
#[inline]
pub fn prefetch_run(address: *const u8, range: Range<usize>) {
    let lines =
        ((address.addr() + range.start) % 64 + range.len().min(PREFETCHED_BYTES_MAX)).div_ceil(64);
    (0..lines).for_each(|line| prefetch(address.wrapping_add(range.start + 64 * line)));
}
