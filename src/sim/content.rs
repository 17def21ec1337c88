//! One file's bytes: what reads see, what the device holds for good, and every version in between.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use fastrand::Rng;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::io::Mapping;

/// The unit that a power cut leaves wholly old or wholly new. It is also the block and the page.
pub const SECTOR_BYTES: usize = 512;

/// What one write made of one sector.
struct Version {
    sector: usize,
    /// Counts this file's writes.
    write: u64,
    bytes: [u8; SECTOR_BYTES],
}

#[derive(Default)]
pub struct Content {
    cache: Vec<u8>,
    durable: Vec<u8>,
    /// Oldest first. A power cut keeps any of them.
    unsynced: Vec<Version>,
    /// Sectors that a failed sync gave up on. The page cache still shows them, and thinks them clean.
    ghosts: Vec<usize>,
    /// Which sectors have space on the device.
    reserved: Vec<bool>,
    /// While the file is mapped, this stands in for `cache`.
    mapped: Option<File>,
    pub writes: u64,
    pub modified_ms: i64,
}

pub fn sectors(bytes: &Range<usize>) -> Range<usize> {
    bytes.start / SECTOR_BYTES..bytes.end.div_ceil(SECTOR_BYTES)
}

/// A sector's bytes in a file of `len`.
fn span(sector: usize, len: usize) -> Range<usize> {
    len.min(sector * SECTOR_BYTES)..len.min((sector + 1) * SECTOR_BYTES)
}

impl Version {
    fn land(&self, durable: &mut [u8]) {
        let span = span(self.sector, durable.len());
        durable[span.clone()].copy_from_slice(&self.bytes[..span.len()]);
    }
}

impl Content {
    pub fn bytes(&self) -> &[u8] {
        &self.cache
    }

    pub fn grow(&mut self, len: usize) {
        if len > self.cache.len() {
            self.cache.resize(len, 0);
            self.reserved.resize(len.div_ceil(SECTOR_BYTES), false);
        }
    }

    pub fn has_space_for(&self, bytes: &Range<usize>) -> bool {
        self.reserved.get(sectors(bytes)).is_some_and(|all| !all.contains(&false))
    }

    pub fn reserve(&mut self, bytes: &Range<usize>) {
        self.grow(bytes.end);
        self.reserved[sectors(bytes)].fill(true);
    }

    pub fn read(&self, buffer: &mut [u8], at: usize, direct: bool) -> usize {
        let len = buffer.len().min(self.cache.len().saturating_sub(at));
        match &self.mapped {
            Some(mapped) => mapped.read_exact_at(&mut buffer[..len], at as u64).unwrap(),
            None if len > 0 => buffer[..len].copy_from_slice(&self.cache[at..at + len]),
            None => {}
        }
        for &ghost in
            self.ghosts.iter().filter(|ghost| direct && sectors(&(at..at + len)).contains(ghost))
        {
            let span = span(ghost, at + len);
            buffer[span.start - at..span.end - at].copy_from_slice(&self.durable[span]);
        }
        len
    }

    pub fn write(&mut self, bytes: &[u8], at: usize) {
        let range = at..at + bytes.len();
        self.reserve(&range);
        self.cache[range.clone()].copy_from_slice(bytes);
        self.writes += 1;
        self.ghosts.retain(|ghost| !sectors(&range).contains(ghost));
        for sector in sectors(&range) {
            let mut version = Version { sector, write: self.writes, bytes: [0; SECTOR_BYTES] };
            let span = span(sector, self.cache.len());
            version.bytes[..span.len()].copy_from_slice(&self.cache[span]);
            self.unsynced.push(version);
        }
    }

    pub fn punch(&mut self, range: Range<usize>) {
        let end = range.end.min(self.cache.len());
        if range.start < end {
            self.write(&vec![0; end - range.start], range.start);
            self.reserved[range.start.div_ceil(SECTOR_BYTES)..]
                .iter_mut()
                .take((end / SECTOR_BYTES).saturating_sub(range.start.div_ceil(SECTOR_BYTES)))
                .for_each(|reserved| *reserved = false);
        }
    }

    fn persist(&mut self, is_covered: impl Fn(&Version) -> bool) {
        self.durable.resize(self.cache.len(), 0);
        self.unsynced.retain(|version| {
            if is_covered(version) {
                version.land(&mut self.durable);
            }
            !is_covered(version)
        });
    }

    /// Makes the file's size and its first `writes` writes durable.
    pub fn sync(&mut self, writes: u64) {
        self.persist(|version| version.write <= writes);
    }

    /// Makes these bytes durable, and no others.
    pub fn sync_range(&mut self, bytes: &Range<usize>) {
        self.persist(|version| sectors(bytes).contains(&version.sector));
    }

    /// A sync that fails: some sectors land, and nothing will ever write the others.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        self.durable.resize(self.cache.len(), 0);
        for version in self.unsynced.drain(..) {
            match rng.bool() {
                true => version.land(&mut self.durable),
                false => self.ghosts.push(version.sector),
            }
        }
    }

    pub fn forget_cache(&mut self) {
        for ghost in self.ghosts.drain(..) {
            let span = span(ghost, self.cache.len());
            self.cache[span.clone()].copy_from_slice(&self.durable[span]);
        }
    }

    pub fn map(&mut self) -> Mapping {
        let memory = File::from(memfd_create("simulated", MemfdFlags::CLOEXEC).unwrap());
        memory.write_all_at(&self.cache, 0).unwrap();
        Mapping::of_file(self.mapped.insert(memory)).unwrap()
    }

    /// Takes in what was stored through the mapping, so that a power cut may keep this state of it.
    /// With `unmap`, later stores reach nothing.
    pub fn absorb_mapping(&mut self, unmap: bool) {
        let mut now = vec![0; self.cache.len()];
        self.read(&mut now, 0, false);
        for (sector, bytes) in now.chunks(SECTOR_BYTES).enumerate() {
            if *bytes != self.cache[span(sector, now.len())] {
                self.write(bytes, sector * SECTOR_BYTES);
            }
        }
        self.mapped.take_if(|_| unmap);
    }

    /// Keeps the unsynced sectors, and the unsynced size, that `survives` picks.
    pub fn cut_power(&mut self, survives: &mut impl FnMut() -> bool) {
        let grew = self.cache.len() > self.durable.len();
        if !grew && self.unsynced.is_empty() && self.ghosts.is_empty() {
            return;
        }
        if grew && survives() {
            self.durable.resize(self.cache.len(), 0);
        }
        self.unsynced
            .drain(..)
            .filter(|_| survives())
            .for_each(|kept| kept.land(&mut self.durable));
        self.ghosts.clear();
        self.cache.clone_from(&self.durable);
        self.reserved.truncate(self.cache.len().div_ceil(SECTOR_BYTES));
    }

    /// Changes the file behind the store's back, for good.
    pub fn damage(&mut self, change: impl FnOnce(&mut [u8])) {
        self.forget_cache();
        self.unsynced.clear();
        change(&mut self.cache);
        self.durable.clone_from(&self.cache);
    }
}
