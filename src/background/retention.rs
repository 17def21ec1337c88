//! Deleting old segments by the user's rules, and then the queue and index files that only they need.

use std::collections::HashMap;
use std::time::Duration;

use super::writer::TICK;
use super::{Checkpointer, Writer};
use crate::commit_log::Mark;
use crate::error::{Error, Result};
use crate::format::names::QueueKey;
use crate::format::queue_entry::SCHEDULE_TOPIC;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Freeing space keeps the file system busy, so one step frees about this much and then pauses.
const STEP_BYTES: u64 = 256 << 20;
const STEP_SEGMENTS_MAX: u64 = 64;
const STEP_PAUSE: Duration = Duration::from_millis(10);

impl Writer {
    /// One step of retention. Returns how long until the next.
    pub(super) fn apply_retention(&self, checkpointer: &mut Checkpointer) -> Result<Duration> {
        let (segments, now) = (&self.shelf.segments, self.now());
        // The size rule costs nothing to check, and a fast writer needs it checked often.
        let mut until = self.expired_by_size();
        if now >= checkpointer.retention_at {
            until = until.max(self.expired_by_age()?).max(self.expired_by_consumption()?);
            checkpointer.retention_at = now + CHECK_INTERVAL;
        }
        let step = (STEP_BYTES / segments.bytes).clamp(1, STEP_SEGMENTS_MAX) * segments.bytes;
        let until = until.min(self.deletable_end());
        let is_due = until > segments.start();
        checkpointer.race.take_if(|_| !is_due);
        self.expire(checkpointer, until.min(segments.start() + step))?;
        if until > segments.start() {
            checkpointer.retention_at = now;
        }
        Ok(if is_due { STEP_PAUSE } else { TICK })
    }

    /// All that retention has left to do. A short-lived writer might otherwise never delete.
    pub(super) fn finish_retention(&self, checkpointer: &mut Checkpointer) -> Result<()> {
        let rules = &self.shelf.settings;
        if rules.retention_bytes.is_some()
            || rules.retention_age.is_some()
            || rules.retention_consumed
        {
            checkpointer.retention_at = Duration::ZERO;
            while self.apply_retention(checkpointer)? == STEP_PAUSE {}
        }
        Ok(())
    }

    /// Deletes the whole segments before `log_offset`, and returns where the log starts then. The
    /// log must be flushed.
    pub fn delete_before(&self, log_offset: u64) -> Result<u64> {
        let until = self.shelf.segments.start_of(log_offset);
        if until > self.deletable_end() {
            self.checkpoint_now()?;
        }
        let mut checkpointer = self.maintain()?;
        let expired = self.expire(&mut checkpointer, until.min(self.deletable_end()));
        self.judge(expired.clone());
        expired.or_else(|error| if error.is_out_of_space() { Ok(()) } else { Err(error) })?;
        Ok(self.shelf.segments.start())
    }

    /// What recovery would replay stays, and so does the last record's segment.
    fn deletable_end(&self) -> u64 {
        let derived = self.shelf.derived.lock();
        self.shelf.segments.start_of(derived.queues_until.min(derived.keys_until).saturating_sub(1))
    }

    fn expired_by_size(&self) -> u64 {
        let Some(limit) = self.shelf.settings.retention_bytes else { return 0 };
        let end = self.log.mark(Mark::Durable);
        end.saturating_sub(limit).next_multiple_of(self.shelf.segments.bytes)
    }

    /// A segment is at least as old as any later one, whatever the clock said when it was written.
    fn expired_by_age(&self) -> Result<u64> {
        let Some(age) = self.shelf.settings.retention_age else { return Ok(0) };
        let (files, segments) = (&self.shelf.files, &self.shelf.segments);
        let now_ms = files.disk.wall_ms();
        let mut until = segments.start();
        for segment in segments.pieces(until..self.deletable_end()) {
            let modified_ms =
                files.stat(&segments.path(segment.start))?.map_or(now_ms, |stat| stat.modified_ms);
            if now_ms.saturating_sub(modified_ms) >= age.as_millis() as i64 {
                until = segment.end;
            } else if modified_ms <= now_ms {
                break;
            }
        }
        Ok(until)
    }

    fn expired_by_consumption(&self) -> Result<u64> {
        let shelf = &self.shelf;
        let mut until = self.deletable_end();
        if !shelf.settings.retention_consumed || until <= shelf.segments.start() {
            return Ok(0);
        }
        let offsets = shelf.offsets.read(|offsets| offsets.all());
        let mut groups: HashMap<&str, HashMap<&str, HashMap<u32, u64>>> = HashMap::new();
        for at in &offsets {
            groups
                .entry(&at.topic)
                .or_default()
                .entry(&at.group)
                .or_default()
                .insert(at.queue, at.offset.0);
        }
        for key in self.queue_keys() {
            // A group that reads a topic needs all its queues, also those it has not begun.
            let of_group =
                |queues: &HashMap<u32, u64>| queues.get(&key.queue).copied().unwrap_or(0);
            let consumed = match &*key.topic {
                SCHEDULE_TOPIC => Some(shelf.delay_offsets.read(|offsets| offsets.get(key.queue))),
                topic => groups.get(topic).and_then(|groups| groups.values().map(of_group).min()),
            };
            let needed = || {
                let first = shelf.bounds(&key, true)?.unwrap_or_default().first;
                let next = first.max(consumed.unwrap_or(0));
                Ok(shelf
                    .entries(&key, next..next + 1, true)?
                    .and_then(|entries| entries.first().copied()))
            };
            match needed() {
                Ok(entry) => until = until.min(entry.map_or(until, |entry| entry.log_offset())),
                Err(Error::Damaged { .. }) => return Ok(0),
                Err(other) => return Err(other),
            }
            if shelf.segments.start_of(until) <= shelf.segments.start() {
                break;
            }
        }
        Ok(shelf.segments.start_of(until))
    }

    fn queue_keys(&self) -> Vec<QueueKey> {
        let mut keys: Vec<QueueKey> =
            self.shelf.derived.lock().queues.iter().map(|queue| queue.0.clone()).collect();
        keys.sort_unstable();
        keys
    }

    fn expire(&self, checkpointer: &mut Checkpointer, until: u64) -> Result<()> {
        let segments = &self.shelf.segments;
        // One whose removal failed for lack of space goes first, or the log would have a hole.
        let from = checkpointer.unremoved.unwrap_or(segments.start());
        for segment in segments.pieces(from..until.max(segments.start())) {
            segments.expire_before(segment.end);
            checkpointer.unremoved = Some(segment.start);
            let held = self.hold_space(segment.start);
            segments.remove(segment.start)?;
            checkpointer.unremoved = None;
            held.map_or(Ok(()), |removed| self.free_gently(removed, segment.start, checkpointer))?;
            self.alarms.keeper.wake_by_ref();
        }
        if checkpointer.swept_to < segments.start() {
            self.sweep(checkpointer)?;
            checkpointer.swept_to = segments.start();
        }
        Ok(())
    }

    /// Removes the queue and index files that point only before the log's start. The last of each
    /// stays, since it is where RocketMQ finds a queue's next offset.
    fn sweep(&self, checkpointer: &mut Checkpointer) -> Result<()> {
        let (shelf, files) = (&self.shelf, &self.shelf.queue_files);
        let mut derived = shelf.derived.lock();
        let several_files =
            |queue: &crate::consume_queue::Queue| queue.filed > files.file_of(queue.base).end;
        let long = derived.queues.iter().filter(|queue| several_files(queue.1));
        let mut long: Vec<_> =
            long.map(|(key, queue)| (key.clone(), queue.base, queue.filed)).collect();
        let index = &mut derived.keys.files;
        let expired =
            index.iter().take_while(|file| file.end_offset < shelf.segments.start()).count();
        let expired: Vec<_> = index.drain(..expired.min(index.len().saturating_sub(1))).collect();
        drop(derived);
        expired.iter().try_for_each(|file| shelf.index_files.remove(file.name))?;

        long.sort_unstable();
        let mut shortened = Vec::new();
        for (key, old_base, filed) in long {
            let first = match shelf.bounds(&key, true) {
                Err(Error::Damaged { .. }) => continue,
                bounds => bounds?.unwrap_or_default().first,
            };
            let base = files.file_of(first.min(filed - 1)).start;
            let mut derived = shelf.derived.lock();
            let same = derived.queues.get_mut(key.as_ref()).filter(|queue| queue.filed == filed);
            if let Some(queue) = same.filter(|_| base > old_base) {
                queue.base = base;
                shortened.push(key);
            }
        }
        // The table lets go of the files first, or the next open would miss them.
        if !shortened.is_empty() && self.checkpoint(checkpointer)? {
            for key in shortened {
                // The topic may have been deleted and made again meanwhile.
                let base = shelf.derived.lock().queues.get(key.as_ref()).map(|queue| queue.base);
                files.remove_before(&key, base.unwrap_or(0))?;
            }
        }
        Ok(())
    }
}
