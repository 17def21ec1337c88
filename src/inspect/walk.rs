//! Walking a whole log, read-only: past damage, through the tail file, and up to its true end.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::{ControlFlow, Range};
use std::path::Path;

use super::Progress;
use crate::commit_log::{
    LivePage, Marks, Overlay, Recent, Rules, Scan, Segments, Source, Step, Stream,
    UNSYNCED_BYTES_MAX,
};
use crate::consume_queue::Deletions;
use crate::error::{Error, Result};
use crate::format::names;
use crate::format::queue_entry::QueueEntry;
use crate::format::record::{Flaw, Record, Transaction};
use crate::format::state::Table;
use crate::io::Holder;
use crate::metadata;
use crate::recovery::survey::{self, Survey};
use crate::recovery::{layout, tail_file, torn_tail};
use crate::settings::Settings;
use crate::store::files_at;

/// The topic of the rollback records that stand in for damage. No put accepts it.
pub const FILLER_TOPIC: &str = "!";
/// More than a stream reads at once.
const RAGGED_BYTES: u64 = 2 << 20;

pub fn is_filler(record: &Record<'_>) -> bool {
    record.transaction() == Transaction::Rollback && record.topic() == FILLER_TOPIC.as_bytes()
}

pub enum Met<'a> {
    Record(Record<'a>),
    /// A stretch of durable log that holds no intact record, and what is wrong at its start.
    Damage(Range<u64>, Flaw),
}

/// How the log ends.
#[derive(Default)]
pub struct Ending {
    pub end: u64,
    /// Where the unacknowledged bytes after it end.
    pub torn_end: u64,
    /// The latest store time.
    pub stored_ms: i64,
    /// What only the tail file has.
    pub rescued: Vec<Overlay>,
}

/// A store's log as of one moment.
pub struct Snapshot {
    pub survey: Survey,
    pub holder: Holder,
    /// Ringstore's table, even if RocketMQ has run since.
    pub table: Option<Table>,
    /// The segments of a wrong size, with that size.
    pub misfits: Vec<(u64, u64)>,
    marks: Marks,
    /// A live writer's records between its two marks.
    unsettled: Overlay,
}

impl Snapshot {
    pub fn of(dir: &Path, settings: &Settings) -> Result<Self> {
        let files = files_at(dir)?;
        settings.check_ranges()?;
        survey::check_settings(&files, settings)?;
        layout::check_is_store(&files, false)?;
        // The table comes first, so that a live writer's marks are not behind it.
        let (holder, table) = (files.holder()?, metadata::read_table(&files)?);
        let survey = Survey::take(&files, settings)?;
        let segments = &*survey.segments;
        let mut misfits = Vec::new();
        for &start in survey.starts.iter().filter(|start| start.is_multiple_of(segments.bytes)) {
            let len = files.stat(&segments.path(start))?.map(|stat| stat.len);
            misfits.extend(len.filter(|&len| len != segments.bytes).map(|len| (start, len)));
        }
        let (marks, unsettled) = match holder {
            Holder::Ringstore => copy_unsettled(segments)?,
            _ if survey.ours => (LivePage::read(&files)?, Overlay::default()),
            _ => Default::default(),
        };
        Ok(Self { survey, holder, table, misfits, marks, unsettled })
    }

    pub fn segments(&self) -> &Segments {
        &self.survey.segments
    }

    /// The deletions in the table, and those that the log holds beyond it.
    pub fn deletions(&self) -> Result<Deletions> {
        let (state, start) = (&self.survey.state, self.segments().start());
        let table = self.table.as_ref();
        let mut found = BTreeMap::from_iter(table.into_iter().flat_map(|it| it.deleted.clone()));
        // Only ringstore writes markers.
        let until = match self.survey.ours || self.holder == Holder::Ringstore {
            true => u64::MAX,
            false if state.sequence == 0 => 0,
            false => state.durable + UNSYNCED_BYTES_MAX,
        };
        let from = table.map_or(start, |table| table.queues_until.max(start));
        if from < until {
            let _ = self.walk(from, |met| {
                Ok(match met {
                    Met::Record(record) if record.log_offset() >= until => ControlFlow::Break(()),
                    Met::Record(record) if record.deletes_topic() => {
                        let topic = String::from_utf8_lossy(record.topic());
                        found.insert(topic.into_owned(), record.log_offset());
                        ControlFlow::Continue(())
                    }
                    _ => ControlFlow::Continue(()),
                })
            })?;
        }
        Ok(Deletions(found))
    }

    /// [`Self::walk`] from start to end.
    pub fn walk_all(
        &self,
        stage: &'static str,
        mut progress: impl FnMut(Progress),
        mut visit: impl FnMut(Met<'_>) -> Result<()>,
    ) -> Result<Ending> {
        let Range { start, end } = self.survey.extent();
        let end =
            if self.survey.ours { self.marks.visible.max(self.survey.state.durable) } else { end };
        let (total_bytes, mut due) = (end.saturating_sub(start), start);
        let ControlFlow::Continue(ending) = self.walk(start, |met| {
            if let Met::Record(record) = &met
                && record.log_offset() >= due
            {
                let done_bytes = (record.log_offset() - start).min(total_bytes);
                progress(Progress { stage, done_bytes, total_bytes });
                due = record.log_offset() + (16 << 20);
            }
            visit(met).map(ControlFlow::<Infallible>::Continue)
        })?;
        Ok(ending)
    }

    /// Shows `visit` everything from the record boundary `from` on.
    pub fn walk<B>(
        &self,
        from: u64,
        mut visit: impl FnMut(Met<'_>) -> Result<ControlFlow<B>>,
    ) -> Result<ControlFlow<B, Ending>> {
        let segments = self.segments();
        let is_live = self.holder == Holder::Ringstore;
        let limit = if is_live { self.marks.visible } else { u64::MAX };
        let mut scan = self.scan(from..limit, self.unsettled.clone());
        let mut ending = Ending::default();
        loop {
            let flaw = match scan.step()? {
                Step::Record(record) => {
                    ending.stored_ms = ending.stored_ms.max(record.stored_ms());
                    match visit(Met::Record(record))? {
                        ControlFlow::Break(value) => return Ok(ControlFlow::Break(value)),
                        ControlFlow::Continue(()) => continue,
                    }
                }
                Step::End => {
                    return Ok(ControlFlow::Continue(Ending {
                        end: limit,
                        torn_end: limit,
                        ..ending
                    }));
                }
                Step::Flaw(flaw) => flaw,
            };
            let at = scan.position();
            if let Some(&start) = segments.list()?.first().filter(|&&start| start > at) {
                // A writer's retention has overtaken the walk.
                segments.expire_before(start);
                scan = self.scan(start..limit, self.unsettled.clone());
                continue;
            }
            if !is_live && at >= self.survey.state.durable {
                let bytes = tail_file::rescue(segments, at, self.marks.visible)?;
                if !bytes.is_empty() && ending.rescued.last().is_none_or(|last| last.start < at) {
                    let rescued = Overlay { start: at, bytes };
                    scan = self.scan(at..limit, rescued.clone());
                    ending.rescued.push(rescued);
                    continue;
                }
            }
            let resume = match self.judge(at, flaw, ending.stored_ms)? {
                Verdict::DamagedUntil(resume) => resume,
                Verdict::TornUntil(torn_end) => {
                    return Ok(ControlFlow::Continue(Ending { end: at, torn_end, ..ending }));
                }
            };
            if let ControlFlow::Break(value) = visit(Met::Damage(at..resume, flaw))? {
                return Ok(ControlFlow::Break(value));
            }
            scan = self.scan(resume..limit, self.unsettled.clone());
        }
    }

    /// Whether records that RocketMQ had flushed are gone from the end of its log without a trace.
    /// Otherwise queue entries beyond the end are left over from a tail that it cut itself.
    pub fn lacks_flushed_tail(&self, ending: &Ending) -> bool {
        let survey = &self.survey;
        let lacks_segment = survey.closed && ending.end >= survey.extent().end;
        !survey.ours
            && self.holder == Holder::Nobody
            && (lacks_segment || survey.java.log_ms.get() > ending.stored_ms)
    }

    /// Whether there is a good reason that `entry` has no record. `damage` is in log order.
    pub fn explains(&self, entry: &QueueEntry, damage: &[Range<u64>]) -> bool {
        let at = entry.log_offset();
        entry.is_used()
            && (entry.is_lost() || at < self.segments().start() || is_within(damage, at))
    }

    /// The segment files whose names fit no segment.
    pub fn misnamed(&self) -> impl Iterator<Item = Error> {
        let segments = self.segments();
        let odd = self.survey.starts.iter().filter(|start| !start.is_multiple_of(segments.bytes));
        odd.map(|&start| {
            let reason = "no segment can have this name; move the file out of commitlog/";
            Error::damaged(segments.dir().join(names::offset_name(start)), 0, reason)
        })
    }

    pub fn scan(&self, range: Range<u64>, overlay: Overlay) -> Scan<'_, Remains<'_>> {
        let stream = Stream::new(self.segments(), overlay, range.end);
        let source = Remains { snapshot: self, stream, padded: Vec::new() };
        Scan::new(self.segments(), source, range, Rules::Stored)
    }

    fn judge(&self, at: u64, flaw: Flaw, last_ms: i64) -> Result<Verdict> {
        let (survey, segments) = (&self.survey, self.segments());
        let durable = match self.holder {
            Holder::Ringstore => self.marks.visible,
            _ => survey.state.durable,
        };
        if at < durable && (survey.ours || self.holder == Holder::Ringstore) {
            return Ok(Verdict::DamagedUntil(self.next_record(at..durable)?.unwrap_or(durable)));
        }
        let extent_end = survey.extent().end;
        let start = segments.start_of(at);
        let is_hole = survey.starts.binary_search(&start).is_err()
            || self.misfits.iter().any(|misfit| misfit.0 == start);
        if is_hole && let Some(next) = self.next_record(at..extent_end)? {
            return Ok(Verdict::DamagedUntil(next));
        }
        let thorough = self.holder == Holder::Nobody && !(survey.ours && survey.closed);
        match torn_tail::judge(survey, at, flaw, last_ms, thorough) {
            Ok(torn) => Ok(Verdict::TornUntil(torn.0.end)),
            // A writer that has started meanwhile puts new records where the log ended.
            Err(Error::Damaged { .. }) if self.has_new_writer()? => Ok(Verdict::TornUntil(at)),
            Err(Error::Damaged { .. }) => {
                Ok(Verdict::DamagedUntil(match self.next_record(at..extent_end)? {
                    Some(next) => next,
                    None => torn_tail::dirt_end(segments, at..extent_end)?
                        .unwrap_or(at + 1)
                        .max(durable),
                }))
            }
            Err(other) => Err(other),
        }
    }

    fn has_new_writer(&self) -> Result<bool> {
        let files = &self.segments().files;
        Ok(files.holder()? != self.holder
            || self.survey.ours && LivePage::read(files)? != self.marks)
    }

    /// The first intact record after the flaw that starts `range`.
    fn next_record(&self, range: Range<u64>) -> Result<Option<u64>> {
        let mut scan = self.scan(range, self.unsettled.clone());
        loop {
            scan.skip_flaw()?;
            match scan.step()? {
                Step::Record(record) => return Ok(Some(record.log_offset())),
                Step::End => return Ok(None),
                Step::Flaw(_) => {}
            }
        }
    }
}

enum Verdict {
    TornUntil(u64),
    DamagedUntil(u64),
}

fn copy_unsettled(segments: &Segments) -> Result<(Marks, Overlay)> {
    tail_file::retry(segments, || {
        let marks = LivePage::read(&segments.files)?;
        let bytes = tail_file::rescue(segments, marks.durable, marks.visible)?;
        let overlay = Overlay { start: marks.durable, bytes };
        Ok((overlay.range().end >= marks.visible).then_some((marks, overlay)))
    })
}

/// The log with each short segment continued by zeros. A stream alone gives up the whole read that
/// meets a file's end, and the intact records in it.
pub struct Remains<'a> {
    snapshot: &'a Snapshot,
    stream: Stream<'a>,
    padded: Vec<u8>,
}

impl Source for Remains<'_> {
    #[inline]
    fn bytes(&mut self, at: u64, len: usize) -> Result<Option<&[u8]>> {
        let segments = self.snapshot.segments();
        let near_its_end = |&&(start, file_bytes): &&(u64, u64)| {
            start == segments.start_of(at) && at + len as u64 + RAGGED_BYTES > start + file_bytes
        };
        let Some(&(start, file_bytes)) = self.snapshot.misfits.iter().find(near_its_end) else {
            return self.stream.bytes(at, len);
        };
        let Some(present) = (start + file_bytes).checked_sub(at + 1) else { return Ok(None) };
        self.padded.clear();
        self.padded.resize(len, 0);
        segments.reader(at)?.read(&mut self.padded[..len.min(present as usize + 1)], at - start)?;
        Ok(Some(&self.padded))
    }
}

/// Names a damaged stretch.
pub fn damage_error(segments: &Segments, range: &Range<u64>, flaw: Flaw) -> Error {
    segments
        .damaged(range.start, format!("{flaw}; no intact record before log offset {}", range.end))
}

/// Whether one of `ranges`, which are in order, holds `log_offset`.
pub fn is_within(ranges: &[Range<u64>], log_offset: u64) -> bool {
    let next = ranges.partition_point(|range| range.end <= log_offset);
    ranges.get(next).is_some_and(|range| range.contains(&log_offset))
}
