//! The page in which a writer shows its marks to readers in other processes.

use crate::error::{IoContext, Result, if_present};
use crate::format::names;
use crate::io::{Access, Files, SharedPage};

const PAGE_BYTES: u64 = 4096;
const VISIBLE_WORD: usize = 0;
const DURABLE_WORD: usize = 1;
const BOOT_WORD: usize = 2;
/// A durable mark that damage had raised would stop every open, so the lower of two copies counts.
const DURABLE_COPY_WORD: usize = 3;
/// Counts writers. One can come and go, and change the log, without moving a mark.
const WRITERS_WORD: usize = 4;

/// Two record boundaries. The durable one is published only once it is true, so it stays a lower
/// bound after any crash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// Everything before it is acknowledged or about to be.
    pub visible: u64,
    pub durable: u64,
}

pub struct LivePage(SharedPage);

impl LivePage {
    /// Maps the page, which is made once and then reused, so that it needs no free space.
    pub fn open(files: &Files) -> Result<Self> {
        let path = files.path(names::LIVE_PAGE);
        if files.stat(&path)?.is_none_or(|stat| stat.len != PAGE_BYTES) {
            files.install(&path, |page| page.write(&[0; PAGE_BYTES as usize], 0))?;
        }
        let page = SharedPage(files.disk.map(&path).doing("map", &path)?);
        page.store(BOOT_WORD, files.disk.boot_id());
        page.store(WRITERS_WORD, Self::read_with_writer(files)?.1.wrapping_add(1));
        Ok(Self(page))
    }

    #[inline]
    pub fn publish(&self, marks: Marks) {
        self.0.store(VISIBLE_WORD, marks.visible);
        self.0.store(DURABLE_WORD, marks.durable);
        self.0.store(DURABLE_COPY_WORD, marks.durable);
    }

    /// The marks that the present or the last writer published.
    pub fn read(files: &Files) -> Result<Marks> {
        Ok(Self::read_with_writer(files)?.0)
    }

    /// The marks, and a number that tells their writer from the one before.
    pub fn read_with_writer(files: &Files) -> Result<(Marks, u64)> {
        let words = [DURABLE_WORD, DURABLE_COPY_WORD, VISIBLE_WORD, WRITERS_WORD];
        let [durable, copy, visible, writer] = read_words(files, words)?;
        // Log offsets are signed numbers, and a page of ones has two equal copies that are none.
        let durable = Some(durable.min(copy)).filter(|it| it.cast_signed() >= 0).unwrap_or(0);
        Ok((Marks { durable, visible: visible.max(durable) }, writer))
    }

    /// Whether that writer ran since the machine last started.
    pub fn is_of_this_boot(files: &Files) -> Result<bool> {
        Ok(read_words(files, [BOOT_WORD])? == [files.disk.boot_id()])
    }
}

/// A missing or damaged page reads as zeros.
fn read_words<const N: usize>(files: &Files, words: [usize; N]) -> Result<[u64; N]> {
    let mut values = [0; N];
    let page = if_present(files.open(files.path(names::LIVE_PAGE), Access::Read))?;
    let Some(page) = page.filter(|page| page.size().is_ok_and(|size| size == PAGE_BYTES)) else {
        return Ok(values);
    };
    for (word, value) in words.into_iter().zip(&mut values) {
        let read = || page.read_value::<[u8; 8]>(8 * word as u64).map(u64::from_le_bytes);
        // The kernel's copy is not atomic, so a word counts once it reads the same twice.
        *value = read()?;
        while std::mem::replace(value, read()?) != *value {}
    }
    Ok(values)
}
