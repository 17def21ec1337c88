//! The checkpoint: writing queue entries and keys in large pieces, then the table that covers them.
//!
//! Nothing counts until the table is in place, so a crash at any step only repeats a replay.

use std::sync::Arc;
use std::time::Duration;

use super::dispatch::Cut;
use super::freeing::Race;
use super::shortage::Shortage;
use super::{Shelf, heal};
use crate::error::{Error, Result};
use crate::format::state::Table;
use crate::key_index::IndexWriter;
use crate::metadata::{self, JavaCheckpointFile, LostEnd};

/// Owns all changes to queue and index files.
#[derive(Default)]
pub struct Checkpointer {
    index: IndexWriter,
    java: Option<JavaCheckpointFile>,
    /// Some queue file lacks entries that the table counts.
    pub needs_heal: bool,
    /// What only the queue files know, to be saved before a recovery replaces them.
    pub lost_ends: Vec<LostEnd>,
    /// When to write a checkpoint even if little has changed.
    pub(super) due_at: Duration,
    pub(super) retention_at: Duration,
    /// The start of the log that queue and index files were last cut back to.
    pub(super) swept_to: u64,
    /// An expired segment whose file may still be there.
    pub(super) unremoved: Option<u64>,
    pub(super) race: Option<Race>,
    /// The store is closed, and its files belong to the next writer.
    pub(super) retired: bool,
}

impl Checkpointer {
    /// Writes a checkpoint that covers as much of the log before `durable` as is dispatched, and says
    /// whether there was a place to cut it.
    pub fn run(&mut self, shelf: &Shelf, durable: u64) -> Result<bool> {
        let mut derived = shelf.derived.lock();
        let Some(cut) = derived.cut(durable) else { return Ok(false) };
        let (mut runs, queues) = derived.queues.freeze(cut.end);
        let keys = derived.keys.unfiled.freeze(|key| key.log_offset < cut.end).unwrap_or_default();
        let (doomed, last_name) = (derived.queues.doomed().to_vec(), derived.keys.last_name);
        let mut table = Table {
            queues_until: derived.queues_until.max(cut.end),
            keys_until: derived.keys_until.max(cut.end),
            stored_ms: cut.stored_ms,
            queues,
            index_files: derived.keys.files.clone(),
            deleted: derived.queues.deletions(shelf.segments.start()),
        };
        drop(derived);

        // A topic's files lie together, and equal histories should make equal calls.
        runs.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        // A replay would find new queues again. Past the table, nothing would.
        shelf.list_new_topics()?;
        let java = match &mut self.java {
            Some(java) => java,
            none => none.insert(JavaCheckpointFile::open(&shelf.files)?),
        };
        // RocketMQ must not go on trusting queue files that are about to be replaced.
        if runs.iter().any(|run| run.restarted) && java.content.queues_ms != 0 {
            java.content.queues_ms.set(0);
            java.content.queues_offset.set(0);
            java.save()?;
        }
        if !self.lost_ends.is_empty() {
            metadata::write_lost_ends(&shelf.files, &self.lost_ends)?;
            self.lost_ends.clear();
        }
        self.needs_heal |= !shelf.queue_files.write(&runs, &doomed)?;
        table.index_files = self.index.write(
            &shelf.index_files,
            table.index_files,
            &keys,
            last_name,
            |stored_ms| {
                java.content.index_ms.set(java.content.index_ms.get().max(stored_ms));
                java.save()
            },
        )?;
        metadata::write_table(&shelf.files, &table).map_err(|error| match error {
            // The table has its name already, so a retry would undo index entries that it counts.
            Error::Io { action: "sync", .. }
                if Shortage::behind(&error) == Some(Shortage::Descriptors) =>
            {
                Error::Failed(Arc::new(error))
            }
            other => other,
        })?;
        self.index.confirm();

        let mut derived = shelf.derived.lock();
        derived.queues.release(&runs, doomed.len());
        derived.keys.unfiled.release();
        derived.keys.files.clone_from(&table.index_files);
        (derived.queues_until, derived.keys_until) = (table.queues_until, table.keys_until);
        drop(derived);
        tell_rocketmq(java, &cut, &table).map(|()| true)
    }

    /// Rewrites the queue files if some are known to lack entries.
    pub fn heal_if_needed(&mut self, shelf: &Shelf) -> Result<()> {
        if self.needs_heal {
            heal::rewrite_queues(shelf)?;
            self.needs_heal = false;
        }
        Ok(())
    }

    pub(super) fn retire(&mut self) {
        *self = Self { retired: true, ..Self::default() };
    }
}

fn tell_rocketmq(java: &mut JavaCheckpointFile, cut: &Cut, table: &Table) -> Result<()> {
    let content = &mut java.content;
    // Records beyond the cut may share its last millisecond.
    let covered_ms = (cut.stored_ms - 1).max(0);
    content.log_ms.set(covered_ms);
    content.queues_ms.set(covered_ms);
    let earlier = Some(content.queues_offset.get()).filter(|&offset| offset < cut.end);
    content.queues_offset.set(cut.last_queued.or(earlier).unwrap_or(0));
    let index_ms = table.index_files.iter().map(|file| file.end_ms).max();
    content.index_ms.set(index_ms.unwrap_or(0));
    java.save()
}
