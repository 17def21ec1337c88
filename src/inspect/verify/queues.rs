//! Every queued record has its entry, and every entry its record or a reason to lack one.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use hashbrown::HashMap;

use compact_str::CompactString;

use super::findings::{Findings, Streak, Subject};
use crate::consume_queue::{Deletions, QueueFiles};
use crate::error::{Error, Result};
use crate::format::config_json::Topics;
use crate::format::names::{self, QueueKey, QueueRef};
use crate::format::queue_entry::{ENTRY_BYTES, QueueEntry, SCHEDULE_TOPIC};
use crate::format::record::Record;
use crate::format::state::Table;
use crate::inspect::walk::{Ending, Snapshot};
use crate::io::Holder;
use crate::metadata::{ConfigFile, TOPICS_FILE};
use crate::settings::Settings;

/// RocketMQ's queue extension puts an address, counted from `i64::MIN`, in place of the tag's code.
const EXTENSION_ADDRESS_END: i64 = i64::MIN + (1 << 48);
const WINDOW_ENTRIES: Range<u64> = 8..1 << 14;

#[derive(Default)]
struct Track {
    /// The offsets that the files must hold.
    filed: Option<Range<u64>>,
    /// The offset after that of the last record, and where that record starts.
    seen: Option<(u64, u64)>,
    window_start: u64,
    window: Vec<QueueEntry>,
    /// The offsets that are known to have no file, and why.
    unreadable: Option<(Range<u64>, Box<Error>)>,
    streak: Streak,
}

struct Reader<'a> {
    snapshot: &'a Snapshot,
    files: QueueFiles,
    window_entries: u64,
    /// Where the log started when the table was true.
    first_at: u64,
}

pub struct QueueCheck<'a> {
    reader: Reader<'a>,
    settings: &'a Settings,
    until: u64,
    tracks: HashMap<QueueKey, Track>,
    /// Topics that RocketMQ deleted and made again. It leaves their old records in the log.
    remade: HashSet<CompactString>,
    compared: u64,
}

impl<'a> QueueCheck<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        settings: &'a Settings,
        table: &Table,
        deletions: &Deletions,
    ) -> Self {
        let until = table.queues_until;
        let rows = table.queues.iter().filter(|row| !deletions.cover(row.topic.as_bytes(), until));
        let tracks: HashMap<_, _> = rows
            .map(|row| {
                let track = Track { filed: Some(row.base..row.next), ..Track::default() };
                (QueueKey::new(&row.topic, row.queue), track)
            })
            .collect();
        let share = settings.entry_bytes_max() / ENTRY_BYTES / (tracks.len() as u64 + 1);
        let file_bytes = snapshot.survey.state.sizes.queue_file_bytes;
        let reader = Reader {
            snapshot,
            files: QueueFiles::new(snapshot.segments().files.clone(), file_bytes),
            first_at: snapshot.segments().start().min(until.saturating_sub(1)),
            window_entries: share.clamp(WINDOW_ENTRIES.start, WINDOW_ENTRIES.end),
        };
        Self { reader, settings, until, tracks, remade: HashSet::new(), compared: 0 }
    }

    #[inline]
    pub fn check(
        &mut self,
        record: &Record<'_>,
        tag: &[u8],
        damage: &[Range<u64>],
        findings: &mut Findings,
    ) -> Result<()> {
        let (at, offset) = (record.log_offset(), record.queue_offset());
        if at >= self.until || !record.transaction().is_queued() {
            return Ok(());
        }
        let name = QueueRef { topic: record.topic(), queue: record.queue() };
        let (key, track) = match self.tracks.get_key_value_mut(&name) {
            Some(known) => known,
            None => {
                self.tracks.insert(name.to_key(), Track::default());
                self.tracks.get_key_value_mut(&name).expect("just inserted")
            }
        };
        let next = track.seen.map(|(next, _)| next);
        if next != Some(offset) {
            if offset == 0 && next.is_some() {
                findings.excuse(|subject| subject.queue.as_ref() == Some(key));
                self.remade.insert(key.topic.clone());
                track.streak = Streak::default();
            }
            let explains = |entry: &QueueEntry| self.reader.snapshot.explains(entry, damage);
            self.reader.check_orphans(key, track, offset, explains, findings)?;
        }
        track.seen = Some((offset + 1, at));
        self.compared += 1;

        let wanted = QueueEntry::of(record, tag, &self.settings.delay_levels);
        let is_filed = track.filed.as_ref().is_some_and(|filed| filed.contains(&offset));
        let found = self.reader.entry(key, track, offset)?;
        if is_filed && found.is_some_and(|found| agree(&found, &wanted, record)) {
            track.streak = Streak::default();
            return Ok(());
        }
        let subject = || Subject { queue: Some(key.clone()), log_offset: Some(at) };
        findings.extend(&mut track.streak, || {
            let reason = match (found, &track.unreadable) {
                (None, Some((_, error))) => return (Error::clone(error), subject()),
                (Some(found), _) if found.is_used() && !agree(&found, &wanted, record) => {
                    format!("the entry has {} where the log has {}", show(&found), show(&wanted))
                }
                (Some(found), _) if found.is_used() => "the entry is cut off from its queue".into(),
                _ => format!("the entry of the message at log offset {at} is empty"),
            };
            (self.reader.files.damaged(key, offset, &reason), subject())
        })
    }

    /// Checks what follows each queue's last record. Returns how many entries were compared.
    pub fn finish(
        mut self,
        ending: &Ending,
        damage: &[Range<u64>],
        findings: &mut Findings,
    ) -> Result<u64> {
        let snapshot = self.reader.snapshot;
        let has_leftovers = !snapshot.survey.ours && !snapshot.lacks_flushed_tail(ending);
        let explains = |entry: &QueueEntry| {
            snapshot.explains(entry, damage) || has_leftovers && entry.log_offset() >= ending.end
        };
        let mut tracks: Vec<_> = self.tracks.iter_mut().collect();
        tracks.sort_unstable_by_key(|(key, _)| *key);
        for (key, track) in tracks {
            let Some(filed) = track.filed.clone() else { continue };
            self.reader.check_orphans(key, track, filed.end, explains, findings)?;
            if snapshot.holder == Holder::Nobody {
                self.reader.check_files(key, track, filed, findings)?;
            }
        }
        self.excuse_deleted_topics(findings);
        Ok(self.compared)
    }

    /// RocketMQ deletes a topic by removing its queues and its line in `topics.json`.
    fn excuse_deleted_topics(&self, findings: &mut Findings) {
        let Ok(topics) =
            ConfigFile::<Topics>::load(&self.reader.snapshot.segments().files, TOPICS_FILE)
        else {
            return;
        };
        let filed = self.tracks.iter().filter(|(_, track)| track.filed.is_some());
        let with_files: HashSet<&str> = filed.map(|(key, _)| &*key.topic).collect();
        let is_gone = |topic: &str| {
            !with_files.contains(topic)
                && topics
                    .read(|topics| !topics.table.is_empty() && !topics.table.contains_key(topic))
        };
        let mut deleted = BTreeSet::new();
        findings.excuse(|subject| {
            let key = subject.queue.as_ref().filter(|key| self.tracks[*key].filed.is_none());
            let key = key.filter(|key| self.remade.contains(&key.topic) || is_gone(&key.topic));
            key.inspect(|key| _ = deleted.insert(key.topic.clone())).is_some()
        });
        let note = |topic| format!("the log holds messages of {topic}, which RocketMQ has deleted");
        findings.notes.extend(deleted.into_iter().map(note));
    }
}

impl Reader<'_> {
    /// `None` if its file is missing or short, which `track.unreadable` then describes.
    #[inline]
    fn entry(&self, key: &QueueKey, track: &mut Track, offset: u64) -> Result<Option<QueueEntry>> {
        if let Some(entry) = track.window.get(offset.wrapping_sub(track.window_start) as usize) {
            return Ok(Some(*entry));
        }
        if track.unreadable.as_ref().is_some_and(|(offsets, _)| offsets.contains(&offset)) {
            return Ok(None);
        }
        let filed = track.filed.as_ref().map_or(0, |filed| filed.end.saturating_sub(offset));
        let read = |count: u64| self.files.read(key, offset..offset + count);
        match read(filed.clamp(1, self.window_entries)).or_else(|_| read(1)) {
            Ok(entries) => {
                (track.window_start, track.window) = (offset, entries);
                Ok(Some(track.window[0]))
            }
            Err(error @ Error::Damaged { .. }) => {
                track.unreadable = Some((offset..self.files.file_of(offset).end, error.into()));
                Ok(None)
            }
            Err(other) => Err(other),
        }
    }

    /// Checks the entries from the last record's up to `end`, which have no record.
    fn check_orphans(
        &self,
        key: &QueueKey,
        track: &mut Track,
        end: u64,
        explains: impl Fn(&QueueEntry) -> bool,
        findings: &mut Findings,
    ) -> Result<()> {
        let Some(filed) = track.filed.clone() else { return Ok(()) };
        let log_start = self.snapshot.segments().start();
        let (mut offset, at) = track.seen.unwrap_or((filed.start, self.first_at));
        let subject = || Subject { queue: Some(key.clone()), log_offset: Some(at) };
        while offset < end.min(filed.end) {
            let error = match (self.entry(key, track, offset)?, &track.unreadable) {
                (Some(entry), _) if explains(&entry) => None,
                (Some(entry), _) => {
                    let reason = match entry.is_used() {
                        true => format!(
                            "the log lacks the message of this entry, with {}",
                            show(&entry)
                        ),
                        false => "the entry is empty".into(),
                    };
                    Some(self.files.damaged(key, offset, &reason))
                }
                (None, unreadable) => {
                    let (offsets, error) = unreadable.clone().expect("it says why");
                    offset = offsets.end - 1;
                    // Files of expired entries may go. The last tells RocketMQ the next offset.
                    let has_expired =
                        track.seen.is_none() && log_start > 0 && offsets.end < filed.end;
                    (!has_expired).then_some(*error)
                }
            };
            match error {
                Some(error) => findings.extend(&mut track.streak, || (error, subject()))?,
                None => track.streak = Streak::default(),
            }
            offset += 1;
        }
        Ok(())
    }

    /// What only RocketMQ would trip over: a file of the wrong size, or an entry past the end.
    fn check_files(
        &self,
        key: &QueueKey,
        track: &mut Track,
        filed: Range<u64>,
        findings: &mut Findings,
    ) -> Result<()> {
        let (survey, files) = (&self.snapshot.survey, &self.snapshot.segments().files);
        let dir = files.path(names::CONSUME_QUEUE).join(&*key.topic).join(key.queue.to_string());
        let expected = survey.state.sizes.queue_file_bytes;
        for start in
            files.list_offsets(&dir)?.into_iter().filter(|&start| start < filed.end * ENTRY_BYTES)
        {
            let path = dir.join(names::offset_name(start));
            if let Some(len) =
                files.stat(&path)?.map(|stat| stat.len).filter(|&len| len != expected)
            {
                let reason = format!("the file has {len} bytes where {expected} are expected");
                findings.add(Error::damaged(path, len.min(expected), reason))?;
            }
        }
        if survey.ours
            && survey.closed
            && self.entry(key, track, filed.end)?.is_some_and(|entry| entry.is_used())
        {
            findings.add(self.files.damaged(key, filed.end, "an entry follows the queue's end"))?;
        }
        track.window = Vec::new();
        Ok(())
    }
}

/// A due time depends on the delay levels of whoever built the entry.
#[inline]
fn agree(found: &QueueEntry, wanted: &QueueEntry, record: &Record<'_>) -> bool {
    let is_due_time = || {
        record.topic() == SCHEDULE_TOPIC.as_bytes()
            && found.tag_code() >= record.stored_ms()
            && !found.is_lost()
    };
    found == wanted
        || (found.log_offset(), found.size()) == (wanted.log_offset(), wanted.size())
            && (found.tag_code() < EXTENSION_ADDRESS_END || is_due_time())
}

fn show(entry: &QueueEntry) -> String {
    format!(
        "log offset {}, size {} and tag code {}",
        entry.log_offset(),
        entry.size(),
        entry.tag_code()
    )
}
