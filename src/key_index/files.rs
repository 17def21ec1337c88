//! Reading index files.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use zerocopy::{FromBytes, IntoBytes};

use crate::error::{Error, Result, if_present};
use crate::format::index::{self, ENTRY_BYTES, Entry, Geometry, HEADER_BYTES, Header, SLOT_BYTES};
use crate::format::names;
use crate::format::state::IndexRow;
use crate::io::{Access, Files, Handle};
use crate::read_ahead::{Loader, Probes};
use crate::sync::Mutex;

/// Descriptors kept open for look-ups.
const READERS_MAX: usize = 16;
/// Loading a whole stretch costs about as much as eight single reads from the device. Hashes spread
/// evenly, so a stretch that has had this many will get more.
const READS_PER_STRETCH: u32 = 4;

struct Reader {
    file: Handle,
    probes: Probes,
}

pub struct IndexFiles {
    pub(super) files: Files,
    pub geometry: Geometry,
    readers: Mutex<Vec<(u64, Arc<Reader>)>>,
}

impl IndexFiles {
    pub fn new(files: Files, geometry: Geometry) -> Self {
        Self { files, geometry, readers: Mutex::default() }
    }

    pub(super) fn dir(&self) -> PathBuf {
        self.files.path(names::INDEX)
    }

    pub fn path(&self, name: u64) -> PathBuf {
        self.dir().join(index::file_name(name))
    }

    /// The names of the files, oldest first.
    pub fn list(&self) -> Result<Vec<u64>> {
        let entries = self.files.list(&self.dir())?;
        Ok(entries.iter().filter_map(|entry| index::parse_name(&entry.name)).collect())
    }

    /// What a file's header says, or `None` if the file is missing or cannot be ours.
    pub fn describe(&self, name: u64) -> Result<Option<IndexRow>> {
        let file = if_present(self.files.open(self.path(name), Access::Read))?;
        let Some(file) = file else { return Ok(None) };
        if file.size()? != self.geometry.file_bytes() {
            return Ok(None);
        }
        let header: Header = file.read_value(0)?;
        Ok((header.next() <= self.geometry.entries).then(|| row(name, &header)))
    }

    pub fn remove(&self, name: u64) -> Result<()> {
        self.readers.lock().retain(|reader| reader.0 != name);
        self.files.remove_file(&self.path(name))
    }

    pub fn close_readers(&self) {
        self.readers.lock().clear();
    }

    fn reader(&self, name: u64) -> Result<Arc<Reader>> {
        let mut readers = self.readers.lock();
        if let Some(reader) = readers.iter().find(|reader| reader.0 == name) {
            return Ok(reader.1.clone());
        }
        let file = self.files.open(self.path(name), Access::Read)?;
        let probes = Probes::new(self.geometry.file_bytes(), READS_PER_STRETCH);
        let reader = Arc::new(Reader { file, probes });
        readers.truncate(READERS_MAX - 1);
        readers.push((name, reader.clone()));
        Ok(reader)
    }

    /// Hints that `hash` is about to be looked up, so that the slots of all files come at once.
    pub fn expect(&self, hash: u32) {
        let at = self.geometry.slot_at(self.geometry.slot_of(hash));
        let Some(readers) = self.readers.try_lock() else { return };
        readers.iter().for_each(|reader| reader.1.probes.expect(at, SLOT_BYTES as usize));
    }

    /// The entries of `file` that may have `hash`, from entry `resume` on or else from the newest.
    pub fn chain<'a>(
        &'a self,
        loader: &'a Loader,
        file: &IndexRow,
        hash: u32,
        stored_ms: RangeInclusive<i64>,
        resume: Option<u32>,
    ) -> Result<Chain<'a>> {
        let mut chain = Chain {
            index: self,
            loader,
            now: self.files.disk.coarse_now(),
            reader: self.reader(file.name)?,
            file: *file,
            hash,
            stored_ms,
            next: 0,
            below: self.geometry.entries,
            link_at: self.geometry.slot_at(self.geometry.slot_of(hash)),
        };
        chain.next = match resume {
            Some(next) => next,
            None => u32::from_be_bytes(chain.read_link()?),
        };
        Ok(chain)
    }

    /// The geometry of a store's newest index file, if it has one. The file does not record it, so
    /// this tries `guess` and then every split of its length, until one puts the last entry where the
    /// header and its slot say.
    pub fn observed_geometry(files: &Files, guess: Geometry) -> Result<Option<Geometry>> {
        const WINDOW_ENTRIES: u64 = 1 << 16;
        let any = Self::new(files.clone(), guess);
        let mut fallback = None;
        for name in any.list()?.into_iter().rev().take(2) {
            let file = files.open(any.path(name), Access::Read)?;
            let size = file.size()?;
            if size < HEADER_BYTES + SLOT_BYTES + 2 * ENTRY_BYTES || size > i32::MAX as u64 {
                continue;
            }
            let header: Header = file.read_value(0)?;
            let last = header.next() - 1;
            let with_slots = |slots: u64| {
                let entries = (size - HEADER_BYTES - slots * SLOT_BYTES) / ENTRY_BYTES;
                Some(Geometry { slots: slots as u32, entries: entries as u32 })
                    .filter(|geometry| slots > 0 && geometry.file_bytes() == size)
            };
            // RocketMQ's own settings have four entries to a slot.
            let usual = with_slots((size - HEADER_BYTES) / (SLOT_BYTES + 4 * ENTRY_BYTES));
            let likely = Some(guess).filter(|guess| guess.file_bytes() == size).or(usual);
            fallback = fallback.or(likely);
            let fits = |geometry: &Geometry, entry: &Entry| {
                let slot_at = geometry.slot_at(geometry.slot_of(entry.hash.get()));
                entry.log_offset == header.end_offset
                    && entry.previous.get() < last
                    && file.read_value(slot_at).is_ok_and(|slot| u32::from_be_bytes(slot) == last)
            };
            let confirmed = likely.filter(|geometry| {
                file.read_value(geometry.entry_at(last)).is_ok_and(|entry| fits(geometry, &entry))
            });
            if confirmed.is_some() {
                return Ok(confirmed);
            }
            // Five slots take the room of one entry, so the candidates' last entries are adjacent.
            let smallest = (1..=5).find_map(with_slots).filter(|_| last > 0);
            let Some(smallest) = smallest.filter(|geometry| last < geometry.entries) else {
                continue;
            };
            let candidates = u64::from(smallest.entries - last);
            for skipped in (0..candidates).step_by(WINDOW_ENTRIES as usize) {
                let mut bytes =
                    vec![0; (WINDOW_ENTRIES.min(candidates - skipped) * ENTRY_BYTES) as usize];
                file.read(&mut bytes, smallest.entry_at(last) + skipped * ENTRY_BYTES)?;
                let entries =
                    <[Entry] as FromBytes>::ref_from_bytes(&bytes).expect("whole entries");
                let found = entries.iter().zip(skipped..).find_map(|(entry, step)| {
                    with_slots(u64::from(smallest.slots) + 5 * step)
                        .filter(|geometry| fits(geometry, entry))
                });
                if found.is_some() {
                    return Ok(found);
                }
            }
        }
        Ok(fallback)
    }
}

pub(super) fn row(name: u64, header: &Header) -> IndexRow {
    IndexRow {
        name,
        next_entry: header.next(),
        begin_ms: header.begin_ms.get(),
        end_ms: header.end_ms.get(),
        end_offset: header.end_offset.get(),
    }
}

/// A walk down one slot's entries.
pub struct Chain<'a> {
    index: &'a IndexFiles,
    loader: &'a Loader,
    now: Duration,
    reader: Arc<Reader>,
    file: IndexRow,
    hash: u32,
    stored_ms: RangeInclusive<i64>,
    /// The entry to read next, or 0.
    pub next: u32,
    /// Links only lead to older entries, which is what ends every walk.
    below: u32,
    link_at: u64,
}

impl Chain<'_> {
    /// Reads a slot or an entry.
    #[inline]
    fn read_link<T: FromBytes + IntoBytes>(&self) -> Result<T> {
        let (Reader { file, probes }, mut link) = (&*self.reader, T::new_zeroed());
        match probes.mapped(self.link_at, (self.loader, self.now), || Some(file.clone())) {
            Some((mapping, room)) if size_of::<T>() <= room => {
                mapping.copy_to(link.as_mut_bytes(), self.link_at as usize);
                Ok(link)
            }
            _ => file.read_value(self.link_at),
        }
    }

    /// The log offset of the next record that may match.
    pub fn next_offset(&mut self) -> Result<Option<u64>> {
        // The caller has read a record since the last call.
        if self.below < self.index.geometry.entries {
            self.now = self.index.files.disk.coarse_now();
        }
        while self.next != 0 {
            if self.next >= self.below {
                let reason = format!("a link to entry {} breaks the chain's order", self.next);
                return Err(Error::damaged(&self.reader.file.path, self.link_at, reason));
            }
            self.link_at = self.index.geometry.entry_at(self.next);
            let entry: Entry = self.read_link()?;
            self.below = std::mem::replace(&mut self.next, entry.previous.get());
            if entry.hash.get() == self.hash && self.may_be_in_time(&entry) {
                return Ok(Some(entry.log_offset.get()));
            }
        }
        Ok(None)
    }

    /// A file's first entry counts its seconds from the file before, and 0 also stands for any
    /// earlier time.
    fn may_be_in_time(&self, entry: &Entry) -> bool {
        let seconds = i64::from(entry.seconds.get());
        let earliest = self.file.begin_ms.saturating_add(1000 * seconds);
        self.below == 1
            || self.file.begin_ms == 0
            || seconds >= i32::MAX.into()
            || *self.stored_ms.start() < earliest.saturating_add(1000)
                && (seconds == 0 || earliest <= *self.stored_ms.end())
    }
}
