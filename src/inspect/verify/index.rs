//! Every key has its index entry, and every entry can be reached.
//!
//! Entries are in log order, so they are read beside the log. Linking each into a table of slots, as
//! its writer did, shows what its link and in the end the file's slots must be.

use std::ops::Range;

use zerocopy::{FromZeros, IntoBytes};

use super::findings::{Findings, Streak, Subject};
use crate::error::{Error, Result, if_present};
use crate::format::index::{Entry, key_hash};
use crate::format::properties::Routing;
use crate::format::record::{Check, Record, Transaction};
use crate::format::state::{IndexRow, Table};
use crate::inspect::walk::{Snapshot, is_within};
use crate::io::{Access, Handle, prefetch};
use crate::key_index::IndexFiles;

pub const MISSHAPEN: &str = "the index file is missing, or its size or header is wrong";
const WINDOW_ENTRIES: u32 = 1 << 15;

pub struct IndexCheck<'a> {
    snapshot: &'a Snapshot,
    index: IndexFiles,
    until: u64,
    rows: &'a [IndexRow],
    file: Option<(IndexRow, Handle)>,
    /// The number of the next entry to take, and of the first in `window`.
    next: u32,
    window_start: u32,
    window: Vec<Entry>,
    slots: Vec<u32>,
    /// The hashes that the current record is listed under.
    hashes: Vec<u32>,
    key_streak: Streak,
    entry_streak: Streak,
    checked: u64,
}

impl<'a> IndexCheck<'a> {
    pub fn new(snapshot: &'a Snapshot, table: &'a Table) -> Self {
        Self {
            snapshot,
            index: IndexFiles::new(
                snapshot.segments().files.clone(),
                snapshot.survey.state.sizes.index,
            ),
            until: table.keys_until,
            rows: &table.index_files,
            file: None,
            next: 0,
            window_start: 0,
            window: Vec::new(),
            slots: Vec::new(),
            hashes: Vec::new(),
            key_streak: Streak::default(),
            entry_streak: Streak::default(),
            checked: 0,
        }
    }

    #[inline]
    pub fn check(
        &mut self,
        record: &Record<'_>,
        routing: &Routing<'_>,
        damage: &[Range<u64>],
        findings: &mut Findings,
    ) -> Result<()> {
        let at = record.log_offset();
        self.hashes.clear();
        while let Some((entry, row)) = self.peek(findings)? {
            let points_at = entry.log_offset.get();
            // An entry that points beyond its file's end is wrong, and must not hold up the rest.
            if points_at > at && points_at <= row.end_offset.max(self.until_unsure()) {
                break;
            }
            let fault = if points_at == at {
                self.hashes.push(entry.hash.get());
                self.time_fault(&entry, &row, record.stored_ms())
            } else {
                self.stray_fault(points_at, damage)
            };
            self.take(&entry, fault, findings)?;
        }
        if at >= self.until || record.transaction() == Transaction::Rollback {
            return Ok(());
        }
        self.hashes.sort_unstable();
        for key in routing.indexed() {
            if self.hashes.binary_search(&key_hash(record.topic(), key)).is_ok() {
                self.key_streak = Streak::default();
                continue;
            }
            findings.extend(&mut self.key_streak, || {
                let (topic, key) =
                    (String::from_utf8_lossy(record.topic()), String::from_utf8_lossy(key));
                let reason = format!("the index lacks key {key:?} of {topic} (log offset {at})");
                let error = match &self.file {
                    Some((_, file)) => {
                        Error::damaged(&file.path, self.index.geometry.entry_at(self.next), reason)
                    }
                    None => Error::damaged(
                        self.snapshot.segments().files.path(crate::format::names::INDEX),
                        0,
                        reason,
                    ),
                };
                (error, about(at))
            })?;
        }
        Ok(())
    }

    /// Checks the entries beyond the last record. Returns how many were checked in all.
    pub fn finish(mut self, damage: &[Range<u64>], findings: &mut Findings) -> Result<u64> {
        while let Some((entry, _)) = self.peek(findings)? {
            self.take(&entry, self.stray_fault(entry.log_offset.get(), damage), findings)?;
        }
        Ok(self.checked)
    }

    /// While RocketMQ writes, a header's end may lag behind its count.
    fn until_unsure(&self) -> u64 {
        if self.snapshot.survey.ours || self.snapshot.survey.closed { 0 } else { u64::MAX }
    }

    /// RocketMQ keeps the entries of records that it has cut from its log.
    fn stray_fault(&self, points_at: u64, damage: &[Range<u64>]) -> Option<String> {
        let segments = self.snapshot.segments();
        let is_ours = self.snapshot.survey.ours && segments.check_for(points_at) == Check::Whole;
        (is_ours && points_at >= segments.start() && !is_within(damage, points_at))
            .then(|| format!("it points out of order or at no record, to log offset {points_at}"))
    }

    /// A file's first entry counts its seconds from the file before.
    #[inline]
    fn time_fault(&self, entry: &Entry, row: &IndexRow, stored_ms: i64) -> Option<String> {
        let seconds = (stored_ms.saturating_sub(row.begin_ms) / 1000).clamp(0, i32::MAX.into());
        (self.next > 1 && row.begin_ms != 0 && i64::from(entry.seconds.get()) != seconds)
            .then(|| format!("its time is {} s where its record's is {seconds} s", entry.seconds))
    }

    /// Links the entry that [`Self::peek`] gave, and moves on.
    #[inline]
    fn take(
        &mut self,
        entry: &Entry,
        fault: Option<String>,
        findings: &mut Findings,
    ) -> Result<()> {
        let (geometry, number) = (self.index.geometry, self.next);
        if let Some(later) = self.window.get((number - self.window_start) as usize + 8) {
            prefetch(&self.slots[geometry.slot_of(later.hash.get()) as usize]);
        }
        let previous =
            std::mem::replace(&mut self.slots[geometry.slot_of(entry.hash.get()) as usize], number);
        (self.next, self.checked) = (number + 1, self.checked + 1);
        let link_fault = || {
            (entry.previous != previous).then(|| {
                format!(
                    "it links to entry {} where its chain goes on at {previous}",
                    entry.previous
                )
            })
        };
        let Some(fault) = fault.or_else(link_fault) else {
            self.entry_streak = Streak::default();
            return Ok(());
        };
        let (row, file) = self.file.as_ref().expect("an entry is in a file");
        findings.extend(&mut self.entry_streak, || {
            let reason = format!("index entry {number}: {fault}");
            (Error::damaged(&file.path, geometry.entry_at(number), reason), about(row.end_offset))
        })
    }

    /// The next entry of all files.
    #[inline]
    fn peek(&mut self, findings: &mut Findings) -> Result<Option<(Entry, IndexRow)>> {
        loop {
            match &self.file {
                Some((row, file)) if self.next < row.next_entry => {
                    if let Some(entry) = self.window.get((self.next - self.window_start) as usize) {
                        return Ok(Some((*entry, *row)));
                    }
                    let count = WINDOW_ENTRIES.min(row.next_entry - self.next);
                    self.window.resize(count as usize, Entry::new_zeroed());
                    self.window_start = self.next;
                    file.read(self.window.as_mut_bytes(), self.index.geometry.entry_at(self.next))?;
                }
                Some(_) => self.close_file(findings)?,
                None => match self.rows.split_off_first() {
                    Some(row) => self.open_file(row, findings)?,
                    None => return Ok(None),
                },
            }
        }
    }

    fn open_file(&mut self, row: &IndexRow, findings: &mut Findings) -> Result<()> {
        let (segments, path) = (self.snapshot.segments(), self.index.path(row.name));
        if row.end_offset < segments.start() && !self.rows.is_empty() {
            return Ok(());
        }
        let may_have_grown = !self.snapshot.survey.closed && self.rows.is_empty();
        let file = if_present(segments.files.open(path.clone(), Access::Read))?;
        let found = self.index.describe(row.name)?;
        if !found.is_some_and(|found| {
            found == *row || may_have_grown && found.next_entry >= row.next_entry
        }) && row.end_offset >= segments.start()
        {
            let error = Error::damaged(path, 0, MISSHAPEN);
            findings.extend(&mut Streak::default(), || (error, about(row.end_offset)))?;
        }
        self.file = found.and(file).map(|file| (*row, file));
        self.slots = vec![0; self.index.geometry.slots as usize];
        (self.next, self.window_start) = (1, 1);
        self.window.clear();
        Ok(())
    }

    /// Compares the file's slots with those that its entries make.
    fn close_file(&mut self, findings: &mut Findings) -> Result<()> {
        let (row, file) = self.file.take().expect("a file is open");
        let may_have_grown = !self.snapshot.survey.closed && self.rows.is_empty();
        let (mut streak, mut stored) = (Streak::default(), Vec::new());
        let chunk = WINDOW_ENTRIES as usize;
        for (wanted, first) in self.slots.chunks(chunk).zip((0u32..).step_by(chunk)) {
            stored.resize(wanted.len(), 0u32);
            file.read(stored.as_mut_bytes(), self.index.geometry.slot_at(first))?;
            for ((&found, &wanted), slot) in stored.iter().zip(wanted).zip(first..) {
                let found = u32::from_be(found);
                if found != wanted
                    && !(may_have_grown
                        && (row.next_entry..self.index.geometry.entries).contains(&found))
                {
                    findings.extend(&mut streak, || {
                        let reason = format!(
                            "slot {slot} leads to entry {found} where its newest is {wanted}"
                        );
                        (
                            Error::damaged(&file.path, self.index.geometry.slot_at(slot), reason),
                            about(row.end_offset),
                        )
                    })?;
                }
            }
        }
        Ok(())
    }
}

fn about(log_offset: u64) -> Subject {
    Subject { queue: None, log_offset: Some(log_offset) }
}
