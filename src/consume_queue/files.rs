//! The queue files. Each is opened for one transfer and closed, so any number of queues needs only a
//! few descriptors.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zerocopy::{FromZeros, IntoBytes};

use crate::error::{Error, Result, if_present};
use crate::format::names::{self, QueueKey};
use crate::format::queue_entry::{ENTRY_BYTES, QueueEntry};
use crate::format::state::QueueRow;
use crate::io::{Access, Files, Handle};

/// Consecutive entries of one queue.
pub struct Run {
    pub key: QueueKey,
    /// The queue's first offset. A run that starts there puts fillers before itself in its file.
    pub base: u64,
    pub start: u64,
    pub entries: Arc<Vec<QueueEntry>>,
    /// The queue's old files go first.
    pub restarted: bool,
}

pub struct QueueFiles {
    files: Files,
    entries_per_file: u64,
}

impl QueueFiles {
    pub fn new(files: Files, file_bytes: u64) -> Self {
        Self { files, entries_per_file: file_bytes / ENTRY_BYTES }
    }

    fn topic_dir(&self, topic: &str) -> PathBuf {
        self.files.path(names::CONSUME_QUEUE).join(topic)
    }

    fn dir(&self, key: &QueueKey) -> PathBuf {
        self.topic_dir(&key.topic).join(key.queue.to_string())
    }

    fn file_bytes(&self) -> u64 {
        self.entries_per_file * ENTRY_BYTES
    }

    /// The offsets in the file that holds `offset`.
    pub fn file_of(&self, offset: u64) -> Range<u64> {
        let start = offset - offset % self.entries_per_file;
        start..start + self.entries_per_file
    }

    /// The file that holds `offset`, and the entry's byte in it.
    fn locate(&self, key: &QueueKey, offset: u64) -> (PathBuf, u64) {
        let start = self.file_of(offset).start;
        (
            self.dir(key).join(names::offset_name(start * ENTRY_BYTES)),
            (offset - start) * ENTRY_BYTES,
        )
    }

    pub fn damaged(&self, key: &QueueKey, offset: u64, reason: &str) -> Error {
        let (path, at) = self.locate(key, offset);
        Error::damaged(path, at, format!("{reason} (queue offset {offset})"))
    }

    fn open(&self, key: &QueueKey, offset: u64) -> Result<(Handle, u64)> {
        let (path, at) = self.locate(key, offset);
        let handle = if_present(self.files.open(path, Access::Read))?;
        Ok((handle.ok_or_else(|| self.damaged(key, offset, "the queue file is missing"))?, at))
    }

    /// The entries of `offsets`, as far as the first one's file goes.
    pub fn read(&self, key: &QueueKey, offsets: Range<u64>) -> Result<Vec<QueueEntry>> {
        let count = offsets.end.min(self.file_of(offsets.start).end) - offsets.start;
        let mut entries = vec![QueueEntry::new_zeroed(); count as usize];
        let (handle, at) = self.open(key, offsets.start)?;
        handle.read(entries.as_mut_bytes(), at)?;
        Ok(entries)
    }

    /// The first of `offsets` whose entry `is_before` does not hold for.
    pub fn partition_point(
        &self,
        key: &QueueKey,
        mut offsets: Range<u64>,
        mut is_before: impl FnMut(u64, QueueEntry) -> Result<bool>,
    ) -> Result<u64> {
        let mut open: Option<(Range<u64>, Handle)> = None;
        while !offsets.is_empty() {
            let middle = offsets.start.midpoint(offsets.end);
            let (file, handle) = match open.take().filter(|open| open.0.contains(&middle)) {
                Some(same) => open.insert(same),
                None => open.insert((self.file_of(middle), self.open(key, middle)?.0)),
            };
            match is_before(middle, handle.read_value((middle - file.start) * ENTRY_BYTES)?)? {
                true => offsets.start = middle + 1,
                false => offsets.end = middle,
            }
        }
        Ok(offsets.start)
    }

    /// Whether the files already hold exactly `run`.
    pub fn holds(&self, run: &Run) -> bool {
        self.pieces(run).all(|(start, entries)| {
            self.read(&run.key, start..start + entries.len() as u64)
                .is_ok_and(|read| read == entries)
        })
    }

    /// Splits a run where files end.
    fn pieces<'a>(&self, run: &'a Run) -> impl Iterator<Item = (u64, &'a [QueueEntry])> {
        let (mut start, mut rest) = (run.start, &run.entries[..]);
        std::iter::from_fn(move || {
            let len = rest.len().min((self.file_of(start).end - start) as usize);
            let piece = (start, rest.split_off(..len)?);
            start += len as u64;
            (len > 0).then_some(piece)
        })
    }

    /// Removes the `doomed` topics, then writes `runs`, all durably. Returns false if some run had to
    /// go into a new file without the entries that come before it there.
    ///
    /// A new file gets its name only once it has its full size and durable entries, because RocketMQ
    /// refuses a short file and takes an empty one for a message.
    pub fn write(&self, runs: &[Run], doomed: &[String]) -> Result<bool> {
        let mut dirs = BTreeSet::new();
        let restarted = runs.iter().filter(|run| run.restarted).map(|run| self.dir(&run.key));
        for dir in doomed.iter().map(|topic| self.topic_dir(topic)).chain(restarted) {
            self.remove_tree(&dir)?;
            dirs.extend(dir.parent().map(PathBuf::from));
        }
        let mut staged = Vec::new();
        let written = self.write_runs(runs, &mut staged, &mut dirs);
        if written.is_err() {
            staged.iter().for_each(|(temporary, _)| drop(self.files.remove_file(temporary)));
        }
        written
    }

    /// Removes a topic's or a queue's directory. A crash leaves each queue some first files, or none.
    fn remove_tree(&self, dir: &Path) -> Result<()> {
        for queue in self.files.list(dir)?.iter().filter(|entry| entry.is_dir) {
            self.remove_tree(&dir.join(&queue.name))?;
        }
        let later = self.files.list_offsets(dir)?.into_iter().skip(1);
        later.rev().try_for_each(|start| self.remove(dir, start))?;
        self.files.remove_tree(dir)
    }

    fn write_runs(
        &self,
        runs: &[Run],
        staged: &mut Vec<(PathBuf, PathBuf)>,
        dirs: &mut BTreeSet<PathBuf>,
    ) -> Result<bool> {
        let (mut written, mut whole) = (Vec::new(), true);
        for run in runs {
            for (start, entries) in self.pieces(run) {
                let (path, at) = self.locate(&run.key, start);
                let handle = match if_present(self.files.open(path.clone(), Access::Write))? {
                    Some(handle) if handle.size()? == self.file_bytes() => handle,
                    _ => {
                        let temporary = self.files.staging_path(&format!("queue-{}", staged.len()));
                        staged.push((temporary.clone(), path));
                        let handle = self.files.open(temporary, Access::Create)?;
                        handle.set_size(self.file_bytes())?;
                        whole &= at == 0 || start == run.base;
                        handle
                    }
                };
                if start == run.base {
                    handle.write(
                        vec![QueueEntry::FILLER; (at / ENTRY_BYTES) as usize].as_bytes(),
                        0,
                    )?;
                }
                handle.write(entries.as_bytes(), at)?;
                // A file that an interrupted attempt put there may not have a durable name yet.
                if at == 0 || start == run.base {
                    dirs.extend(self.dir(&run.key).ancestors().take(3).map(PathBuf::from));
                }
                written.push(handle.path);
            }
        }
        self.files.sync_all(written.iter(), [].iter())?;
        let mut previous = None;
        for (temporary, path) in staged.iter() {
            let dir = path.parent().expect("a queue's directory");
            // A power cut must not keep a queue's later file without the one before it.
            match previous.replace(dir) == Some(dir) {
                true => self.files.sync_dir(dir)?,
                false => self.files.create_dirs(dir, dirs)?,
            }
            dirs.insert(dir.to_owned());
            self.files.rename(temporary, path)?;
        }
        self.files.sync_all([].iter(), dirs.iter())?;
        Ok(whole)
    }

    /// Removes what the files hold beyond each queue's end, and the files of queues that are not in
    /// `rows`. RocketMQ would serve such entries.
    pub fn trim(&self, rows: &[QueueRow]) -> Result<()> {
        let ends: hashbrown::HashMap<QueueKey, u64> =
            rows.iter().map(|row| (QueueKey::new(&row.topic, row.queue), row.next)).collect();
        let mut erased = Vec::new();
        for key in list_queues(&self.files)? {
            let (dir, next) = (self.dir(&key), ends.get(&key).copied().unwrap_or(0));
            for start in self.files.list_offsets(&dir)?.into_iter().rev() {
                let path = dir.join(names::offset_name(start));
                if start >= next * ENTRY_BYTES {
                    self.remove(&dir, start)?;
                } else if next * ENTRY_BYTES - start < self.file_bytes() {
                    let handle = self.files.open(path, Access::Write)?;
                    handle.punch(next * ENTRY_BYTES - start..self.file_bytes())?;
                    erased.push(handle.path);
                }
            }
        }
        self.files.sync_all(erased.iter(), [].iter())
    }

    /// Removes one file durably, so that a power cut cannot leave a hole among a queue's files.
    fn remove(&self, dir: &Path, start: u64) -> Result<()> {
        self.files.remove_file(&dir.join(names::offset_name(start)))?;
        self.files.sync_dir(dir)
    }

    /// Removes a queue's files that end at or before `base`, oldest first.
    pub fn remove_before(&self, key: &QueueKey, base: u64) -> Result<()> {
        let dir = self.dir(key);
        for start in self.files.list_offsets(&dir)? {
            if start + self.file_bytes() <= base * ENTRY_BYTES {
                self.remove(&dir, start)?;
            }
        }
        Ok(())
    }

    /// Whether a queue's first and last files are there and its last entry is written.
    pub fn looks_whole(&self, row: &QueueRow) -> bool {
        let key = QueueKey::new(&row.topic, row.queue);
        let used = |offset| self.read(&key, offset..offset + 1).is_ok_and(|read| read[0].is_used());
        row.base == row.next || used(row.base) && used(row.next - 1)
    }

    /// A table from the files alone: each queue's entries for the records before `cut`. Also returns
    /// whether every queue could be read.
    pub fn survey(&self, cut: u64) -> Result<(Vec<QueueRow>, bool)> {
        let (mut rows, mut whole) = (Vec::new(), true);
        for key in list_queues(&self.files)? {
            let starts = self.files.list_offsets(&self.dir(&key))?;
            let (Some(first), Some(last)) = (starts.first(), starts.last()) else { continue };
            let offsets = first / ENTRY_BYTES..last / ENTRY_BYTES + self.entries_per_file;
            let search = || {
                let is_filler = |_, entry| Ok(entry == QueueEntry::FILLER);
                let base = self.partition_point(&key, self.file_of(offsets.start), is_filler)?;
                let is_before =
                    |_, entry: QueueEntry| Ok(entry.is_used() && entry.log_offset() < cut);
                Ok((base, self.partition_point(&key, base..offsets.end, is_before)?))
            };
            match search() {
                Ok((base, next)) if next < 1 << 58 => {
                    rows.push(QueueRow {
                        topic: key.topic.to_string(),
                        queue: key.queue,
                        base,
                        next,
                    });
                }
                Ok(_) | Err(Error::Damaged { .. }) => whole = false,
                Err(other) => return Err(other),
            }
        }
        Ok((rows, whole))
    }

    /// Every readable queue's next offset and last entry, from the files alone.
    pub fn ends(&self) -> Result<Vec<(QueueKey, u64, QueueEntry)>> {
        let mut ends = Vec::new();
        for row in self.survey(u64::MAX)?.0.iter().filter(|row| row.next > row.base) {
            let key = QueueKey::new(&row.topic, row.queue);
            match self.read(&key, row.next - 1..row.next) {
                // A writer in another process has removed it since.
                Err(Error::Damaged { .. }) => {}
                last => ends.push((key, row.next, last?[0])),
            }
        }
        Ok(ends)
    }

    /// The size of the queue files in a store, judging by a few, since one may be cut short.
    pub fn observed_file_bytes(files: &Files) -> Result<Option<u64>> {
        let any = Self::new(files.clone(), ENTRY_BYTES);
        let mut largest = None;
        for dir in list_queues(files)?.iter().take(16).map(|key| any.dir(key)) {
            for start in files.list_offsets(&dir)?.into_iter().take(2) {
                let len = files.stat(&dir.join(names::offset_name(start)))?.map(|stat| stat.len);
                largest =
                    largest.max(len.filter(|&len| len > 0 && len.is_multiple_of(ENTRY_BYTES)));
            }
        }
        Ok(largest)
    }
}

/// The queues that have a directory.
fn list_queues(files: &Files) -> Result<Vec<QueueKey>> {
    let root = files.path(names::CONSUME_QUEUE);
    let mut keys = Vec::new();
    for topic in files.list(&root)? {
        if topic.is_dir && names::is_safe_topic(topic.name.as_bytes()) {
            let queues =
                files.list(&root.join(&topic.name))?.into_iter().filter(|entry| entry.is_dir);
            let ids = queues.filter_map(|entry| entry.name.parse().ok());
            keys.extend(ids.map(|queue| QueueKey::new(&topic.name, queue)));
        }
    }
    Ok(keys)
}
