//! Adding keys to index files, in an order that leaves them usable after a crash at any step.
//!
//! The steps, each synced: the entries, which nothing points to yet; RocketMQ's `indexMsgTimestamp`,
//! or it would delete the file; the count; the slots; and the end fields, by which RocketMQ decides
//! what to index again. Ringstore itself goes by its table, and first undoes whatever lies beyond.

use zerocopy::big_endian::U32;
use zerocopy::{FromZeros, IntoBytes};

use super::files::row;
use super::{IndexFiles, Key};
use crate::error::Result;
use crate::format::index::{Entry, Geometry, Header};
use crate::format::state::IndexRow;
use crate::io::{Access, Handle, prefetch};

/// Slots are read and written in pages of this many.
const PAGE_SLOTS: usize = 16 << 10;
const WINDOW_ENTRIES: usize = 1 << 15;

/// Holds the newest file open, with the slots that it has needed so far.
#[derive(Default)]
pub struct IndexWriter {
    newest: Option<OpenFile>,
    /// Whether the files are known to hold exactly what the table says.
    aligned: bool,
}

impl IndexWriter {
    /// Adds `keys` to the files that `rows` describe, and returns the rows that describe them then.
    /// New files are named above `last_name`. `protect` must durably raise `indexMsgTimestamp` to the
    /// time it is given.
    pub fn write(
        &mut self,
        index: &IndexFiles,
        mut rows: Vec<IndexRow>,
        mut keys: &[Key],
        last_name: u64,
        mut protect: impl FnMut(i64) -> Result<()>,
    ) -> Result<Vec<IndexRow>> {
        if !std::mem::take(&mut self.aligned) {
            self.newest = None;
            self.align(index, &rows)?;
        }
        while !keys.is_empty() {
            if rows.last().is_none_or(|last| last.next_entry == index.geometry.entries) {
                rows.push(create(index, rows.last(), last_name)?);
            }
            let last = rows.last_mut().expect("just ensured");
            let file = self.open(index, last.name)?;
            let room = (index.geometry.entries - last.next_entry) as usize;
            file.append(keys.split_off(..room.min(keys.len())).expect("in range"), &mut protect)?;
            *last = row(last.name, &file.header);
        }
        Ok(rows)
    }

    /// Says that the table now holds the rows that [`Self::write`] returned.
    pub fn confirm(&mut self) {
        self.aligned = true;
    }

    fn open(&mut self, index: &IndexFiles, name: u64) -> Result<&mut OpenFile> {
        let file = match self.newest.take().filter(|file| file.name == name) {
            Some(file) => file,
            None => OpenFile::open(index, name)?,
        };
        Ok(self.newest.insert(file))
    }

    fn align(&mut self, index: &IndexFiles, rows: &[IndexRow]) -> Result<()> {
        let listed = |name: &u64| rows.iter().any(|row| row.name == *name);
        let unlisted: Vec<u64> = index.list()?.into_iter().filter(|name| !listed(name)).collect();
        for &name in unlisted.iter().rev() {
            index.remove(name)?;
        }
        if !unlisted.is_empty() {
            index.files.sync_dir(&index.dir())?;
        }
        match rows.last() {
            Some(last) => self.open(index, last.name)?.rewind(last),
            None => Ok(()),
        }
    }
}

/// Makes an empty file whose times and offsets start where `previous` ends, as RocketMQ's do.
fn create(index: &IndexFiles, previous: Option<&IndexRow>, last_name: u64) -> Result<IndexRow> {
    let now = jiff::Timestamp::from_millisecond(index.files.disk.wall_ms()).unwrap_or_default();
    let local =
        now.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y%m%d%H%M%S%3f").to_string();
    // Names give the files their order, whatever the clock does.
    let taken = previous.map_or(0, |previous| previous.name).max(last_name);
    let name = local.parse().unwrap_or(0).max(taken + 1);
    let (ms, offset) = previous.map_or((0, 0), |previous| (previous.end_ms, previous.end_offset));
    let header = Header {
        begin_ms: ms.into(),
        end_ms: ms.into(),
        begin_offset: offset.into(),
        end_offset: offset.into(),
        slots_used: 0.into(),
        next_entry: 1.into(),
    };
    index.files.ensure_dir(crate::format::names::INDEX)?;
    index.files.install(&index.path(name), |file| {
        file.set_size(index.geometry.file_bytes())?;
        file.write(header.as_bytes(), 0)
    })?;
    Ok(row(name, &header))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Page {
    Absent,
    Clean,
    Dirty,
}

struct OpenFile {
    name: u64,
    file: Handle,
    geometry: Geometry,
    header: Header,
    /// Big-endian. Pages that are never touched take no memory.
    slots: Vec<u32>,
    pages: Vec<Page>,
}

impl OpenFile {
    fn open(index: &IndexFiles, name: u64) -> Result<Self> {
        let file = index.files.open(index.path(name), Access::Write)?;
        let (geometry, header) = (index.geometry, file.read_value::<Header>(0)?);
        let slots = vec![0; geometry.slots as usize];
        let unread = if header.next() == 1 { Page::Clean } else { Page::Absent };
        let pages = vec![unread; slots.len().div_ceil(PAGE_SLOTS)];
        Ok(Self { name, file, geometry, header, slots, pages })
    }

    fn page(&mut self, page: usize) -> (&mut [u8], u64) {
        let slots = self.slots.chunks_mut(PAGE_SLOTS).nth(page).expect("a page of this file");
        (slots.as_mut_bytes(), self.geometry.slot_at((page * PAGE_SLOTS) as u32))
    }

    /// Points the slot of `hash` at `entry`, and returns the entry that it pointed at.
    #[inline]
    fn link(&mut self, hash: u32, entry: u32) -> Result<u32> {
        let slot = self.geometry.slot_of(hash) as usize;
        let page = slot / PAGE_SLOTS;
        if self.pages[page] == Page::Absent {
            let file = self.file.clone();
            let (bytes, at) = self.page(page);
            file.read(bytes, at)?;
        }
        self.pages[page] = Page::Dirty;
        Ok(u32::from_be(std::mem::replace(&mut self.slots[slot], entry.to_be())))
    }

    fn save_slots(&mut self) -> Result<()> {
        let file = self.file.clone();
        for page in 0..self.pages.len() {
            if self.pages[page] == Page::Dirty {
                let (bytes, at) = self.page(page);
                file.write(bytes, at)?;
                self.pages[page] = Page::Clean;
            }
        }
        file.sync()
    }

    fn save_header(&self) -> Result<()> {
        self.file.write(self.header.as_bytes(), 0)?;
        self.file.sync()
    }

    fn append(&mut self, keys: &[Key], protect: &mut impl FnMut(i64) -> Result<()>) -> Result<()> {
        let (first, last) = (keys[0], keys[keys.len() - 1]);
        let mut number = self.header.next();
        if number == 1 {
            self.header.begin_ms.set(first.stored_ms);
            self.header.begin_offset.set(first.log_offset);
        }
        let mut entries = Vec::with_capacity(WINDOW_ENTRIES.min(keys.len()));
        for window in keys.chunks(WINDOW_ENTRIES) {
            let at = self.geometry.entry_at(number);
            entries.clear();
            for (index, key) in window.iter().enumerate() {
                if let Some(later) = window.get(index + 16) {
                    prefetch(&self.slots[self.geometry.slot_of(later.hash) as usize]);
                }
                let previous =
                    Some(self.link(key.hash, number)?).filter(|&previous| previous < number);
                let previous = previous.unwrap_or(0);
                self.header
                    .slots_used
                    .set(self.header.slots_used.get().wrapping_add((previous == 0).into()));
                let seconds = key.stored_ms.saturating_sub(self.header.begin_ms.get()) / 1000;
                entries.push(Entry {
                    hash: key.hash.into(),
                    log_offset: key.log_offset.into(),
                    seconds: U32::new(seconds.clamp(0, i32::MAX.into()) as u32),
                    previous: previous.into(),
                });
                number += 1;
            }
            self.file.write(entries.as_bytes(), at)?;
        }
        self.file.sync()?;
        protect(last.stored_ms)?;
        self.header.next_entry.set(number);
        self.save_header()?;
        self.save_slots()?;
        self.header.end_ms.set(last.stored_ms);
        self.header.end_offset.set(last.log_offset);
        self.save_header()
    }

    /// Takes out the entries that `row` does not count, undoing the steps of `append` last first.
    fn rewind(&mut self, row: &IndexRow) -> Result<()> {
        let mut end = self.header.next().min(self.geometry.entries);
        if end <= row.next_entry {
            // An interrupted rewind may have left this count in the page cache alone. The device's
            // would send the next rewind through entries that are about to be overwritten.
            return self.save_header();
        }
        self.header.end_ms.set(row.end_ms);
        self.header.end_offset.set(row.end_offset);
        self.save_header()?;
        while end > row.next_entry {
            let start = end.saturating_sub(WINDOW_ENTRIES as u32).max(row.next_entry);
            let mut entries = vec![Entry::new_zeroed(); (end - start) as usize];
            self.file.read(entries.as_mut_bytes(), self.geometry.entry_at(start))?;
            // Newest first, so each slot ends at what its oldest undone entry displaced.
            for entry in entries.iter().rev() {
                self.link(entry.hash.get(), entry.previous.get())?;
                let emptied = u32::from(entry.previous == 0);
                self.header.slots_used.set(self.header.slots_used.get().saturating_sub(emptied));
            }
            end = start;
        }
        self.save_slots()?;
        self.header.next_entry.set(row.next_entry);
        self.save_header()
    }
}
