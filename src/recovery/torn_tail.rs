//! What follows the log's last good record: nothing, a torn tail to cut, or damage to refuse.

use std::ops::Range;

use super::survey::Survey;
use crate::commit_log::{Overlay, Rules, Scan, Segments, Source, Step, Stream, UNSYNCED_BYTES_MAX};
use crate::consume_queue::QueueFiles;
use crate::error::Result;
use crate::format::names;
use crate::format::record::{self, Flaw, POSITION_BYTES};
use crate::io::{Access, Handle};

/// Wider than RocketMQ's largest record, whose body could be all zeros.
const RECORD_REACH_BYTES: u64 = 5 << 20;

/// What lies beyond the last good record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Evidence {
    /// The record ends below a mark that is known to be durable.
    below_mark: bool,
    /// Something there cannot have been an unsynced write.
    was_durable: bool,
    /// There are bytes other than zeros.
    is_dirty: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Clean,
    Torn,
    Damaged,
}

fn verdict(evidence: Evidence) -> Verdict {
    match evidence {
        Evidence { below_mark: true, .. } | Evidence { was_durable: true, .. } => Verdict::Damaged,
        Evidence { is_dirty: true, .. } => Verdict::Torn,
        Evidence { is_dirty: false, .. } => Verdict::Clean,
    }
}

/// The stretch from the log's end to the last byte that is not zero.
#[derive(Clone, Debug)]
pub struct TornTail(pub Range<u64>);

/// Judges what follows `end`, where a scan met `flaw` after a record stored at `last_ms`. Unless
/// `thorough`, zeros close by are taken to mean zeros throughout.
pub fn judge(
    survey: &Survey,
    end: u64,
    flaw: Flaw,
    last_ms: i64,
    thorough: bool,
) -> Result<TornTail> {
    let segments = &*survey.segments;
    let below_mark = end < survey.state.durable;
    let extent_end = survey.extent().end.max(end);
    let window_end = end + UNSYNCED_BYTES_MAX;
    let reach =
        if survey.ours { extent_end.min(window_end + RECORD_REACH_BYTES) } else { extent_end };

    let mut suspect = thorough || !matches!(flaw, Flaw::Zeros | Flaw::Missing);
    let near = if survey.ours { 4096 } else { RECORD_REACH_BYTES };
    let later = survey.starts.iter().filter(|&&start| start > end).map(|&start| start..start + 8);
    for probe in std::iter::once(end..reach.min(end + near)).chain(later) {
        suspect = suspect || dirt_end(segments, probe)?.is_some();
    }
    let dirt = match suspect && !below_mark {
        true => dirt_end(segments, end..reach)?,
        false => None,
    };
    let was_durable = match dirt {
        Some(dirt_end) if survey.ours => dirt_end > window_end,
        Some(dirt_end) => java_made_durable(survey, end..dirt_end, last_ms)?,
        None => false,
    };
    match verdict(Evidence { below_mark, was_durable, is_dirty: dirt.is_some() }) {
        Verdict::Clean | Verdict::Torn => Ok(TornTail(end..dirt.unwrap_or(end))),
        Verdict::Damaged => Err(segments.damaged(end, format!("{flaw}, in data that was durable"))),
    }
}

/// Just past the last byte in `range` that is not zero.
pub fn dirt_end(segments: &Segments, range: Range<u64>) -> Result<Option<u64>> {
    let mut found = None;
    Stream::new(segments, Overlay::default(), range.end).visit(range, |at, bytes| {
        // Folding without an early exit lets the compiler use vector instructions.
        if bytes.iter().fold(0, |seen, byte| seen | byte) != 0 {
            found = bytes.iter().rposition(|&byte| byte != 0).map(|last| at + last as u64 + 1);
        }
        Ok(())
    })?;
    Ok(found)
}

/// RocketMQ does not erase what it cuts, so old records may follow its log. Only one that is no older
/// than the last good record, and that RocketMQ had flushed, shows damage.
fn java_made_durable(survey: &Survey, dirt: Range<u64>, last_ms: i64) -> Result<bool> {
    let segments = &*survey.segments;
    let all_was_flushed = survey.closed && !java_ended_log_at(survey, dirt.start, last_ms)?;
    let mut stream = Stream::new(segments, Overlay::default(), dirt.end);
    let header_fits = dirt.start + POSITION_BYTES as u64 <= segments.end_of(dirt.start);
    if all_was_flushed && header_fits && dirt.start > 0 {
        let header = stream.bytes(dirt.start, POSITION_BYTES)?;
        if header.is_some_and(|header| record::claims_position(header, dirt.start)) {
            return Ok(true);
        }
    }
    let flushed_before = if all_was_flushed { i64::MAX } else { survey.java.log_ms.get() };
    let mut scan = Scan::new(segments, stream, dirt, Rules::Stored);
    loop {
        match scan.step()? {
            Step::Record(record) if (last_ms..flushed_before).contains(&record.stored_ms()) => {
                return Ok(true);
            }
            Step::Record(_) => {}
            Step::Flaw(_) => scan.skip_flaw()?,
            Step::End => return Ok(false),
        }
    }
}

/// Whether the log ended at `end` when RocketMQ stopped cleanly. Such a stop leaves every message in
/// its queue, so where the queues end too, what follows is a tail that it cut after an earlier crash.
fn java_ended_log_at(survey: &Survey, end: u64, last_ms: i64) -> Result<bool> {
    if survey.java.log_ms.get() > last_ms {
        return Ok(false);
    }
    let segments = &*survey.segments;
    let queues = QueueFiles::new(segments.files.clone(), survey.state.sizes.queue_file_bytes);
    // Queues that cannot be read prove nothing, and `dump` must do without them.
    let queued_end = queues.ends().unwrap_or_default().iter().map(|queue| queue.2.end()).max();
    let Some(queued_end) = queued_end.filter(|&queued_end| queued_end <= end) else {
        return Ok(false);
    };
    let stream = Stream::new(segments, Overlay::default(), end);
    let mut scan = Scan::new(segments, stream, queued_end..end, Rules::Stored);
    loop {
        match scan.step()? {
            Step::Record(record) if !record.transaction().is_queued() => {}
            step => return Ok(matches!(step, Step::End)),
        }
    }
}

impl TornTail {
    /// Keeps the bytes aside, then erases them and every later segment. Without that, an old record
    /// that lines up with a later end of the log would come back. A crash here repeats it.
    pub fn cut(&self, segments: &Segments) -> Result<()> {
        let Range { start, end } = self.0;
        let first_end = segments.end_of(start);
        // Empty segments go first, to make room for the copy.
        remove_from(segments, first_end.max(end))?;
        if start == end {
            return Ok(());
        }
        let kept = set_aside(segments, self.0.clone())?;
        tracing::warn!(
            "cut a torn tail of {} bytes at log offset {start}; kept in {}",
            end - start,
            kept.display()
        );
        remove_from(segments, first_end)?;
        let segment = segments.files.open(segments.path(start), Access::Write)?;
        write_zeros(&segment, start % segments.bytes, end.min(first_end) - start)?;
        segment.sync()
    }
}

/// Removes the segments that start at or after `offset`, newest first.
pub fn remove_from(segments: &Segments, offset: u64) -> Result<()> {
    let starts = segments.list()?.into_iter().rev();
    starts.take_while(|&start| start >= offset).try_for_each(|start| segments.remove(start))
}

pub(super) fn write_zeros(file: &Handle, at: u64, len: u64) -> Result<()> {
    let zeros = vec![0; len.min(1 << 20) as usize];
    let mut steps = (0..len).step_by(zeros.len());
    steps.try_for_each(|done| {
        file.write(&zeros[..zeros.len().min((len - done) as usize)], at + done)
    })
}

/// Copies a stretch of the log into a file named by its offset and the time.
pub fn set_aside(segments: &Segments, range: Range<u64>) -> Result<std::path::PathBuf> {
    let files = &segments.files;
    let dir = files.ensure_dir(names::SET_ASIDE)?;
    let name = |stamp: i64| dir.join(format!("{}-{stamp}", names::offset_name(range.start)));
    let mut stamp = files.disk.wall_ms();
    while files.stat(&name(stamp))?.is_some() {
        stamp += 1;
    }
    files.install(&name(stamp), |copy| {
        let mut stream = Stream::new(segments, Overlay::default(), range.end);
        stream.visit(range.clone(), |at, bytes| copy.write(bytes, at - range.start))
    })?;
    Ok(name(stamp))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_may_have_been_unsynced_is_cut() {
        let rows = [
            (false, false, false, Verdict::Clean),
            (false, false, true, Verdict::Torn),
            (false, true, true, Verdict::Damaged),
            (true, false, false, Verdict::Damaged),
            (true, false, true, Verdict::Damaged),
            (true, true, true, Verdict::Damaged),
        ];
        for (below_mark, was_durable, is_dirty, expected) in rows {
            assert_eq!(verdict(Evidence { below_mark, was_durable, is_dirty }), expected);
        }
    }
}
