//! What a directory says of itself before any record is read: sizes, segments, and who wrote last.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::commit_log::{IoPath, LivePage, Segments};
use crate::consume_queue::QueueFiles;
use crate::error::{Error, Result};
use crate::format::checkpoint::JavaCheckpoint;
use crate::format::index::Geometry;
use crate::format::names;
use crate::format::queue_entry::ENTRY_BYTES;
use crate::format::state::{Sizes, State};
use crate::io::Files;
use crate::key_index::IndexFiles;
use crate::metadata::{self, JavaCheckpointFile, StateFile};
use crate::settings::{IoBackend, Settings};

/// Lies in `commitlog/` while a repair is unfinished, so that RocketMQ refuses the directory too.
pub const REPAIR_JOURNAL: &str = "finish-ringstore-repair-first";

pub struct Survey {
    pub segments: Arc<Segments>,
    /// The starts of the segment files, in order, without an empty last one.
    pub starts: Vec<u64>,
    /// Our state as it holds now. Its durable mark is the best lower bound that is known.
    pub state: State,
    /// Whether ringstore wrote last, so that its table and its limits on a torn tail apply.
    pub ours: bool,
    /// Whether the last writer stopped cleanly.
    pub closed: bool,
    pub java: JavaCheckpoint,
}

impl Survey {
    pub fn take(files: &Files, settings: &Settings) -> Result<Self> {
        let stored = StateFile::read(files)?;
        let ours = stored.is_some() && metadata::is_stamped(files)?;
        let log_dir = files.path(names::COMMIT_LOG);
        let mut starts = files.list_offsets(&log_dir)?;
        let size_of = |start: u64| -> Result<u64> {
            Ok(files.stat(&log_dir.join(names::offset_name(start)))?.map_or(0, |stat| stat.len))
        };
        if let Some(&last) = starts.last()
            && size_of(last)? == 0
        {
            starts.pop();
        }
        let mut sizes = match &stored {
            Some(state) if ours => state.sizes,
            _ => {
                let sizes = starts
                    .iter()
                    .take(3)
                    .map(|&start| size_of(start))
                    .collect::<Result<Vec<_>>>()?;
                observe_sizes(files, settings, stored.as_ref(), sizes.into_iter().max())?
            }
        };
        // A store whose first segment did not fit on the disk may try a smaller one.
        if starts.is_empty() && stored.as_ref().is_some_and(|state| state.durable == 0) {
            sizes.segment_bytes = settings.segment_bytes.unwrap_or(sizes.segment_bytes);
        }
        note_overridden_sizes(settings, sizes);

        let fresh =
            State { sequence: 0, sizes, durable: 0, closed: true, encoded: Default::default() };
        let mut state = State { sizes, ..stored.unwrap_or(fresh) };
        if ours {
            state.durable = state.durable.max(LivePage::read(files)?.durable);
        } else {
            state.encoded.end_at(state.durable);
        }
        // RocketMQ removes `abort` when it refuses a directory, so its absence alone proves nothing.
        let closed = files.stat(&files.path(names::ABORT))?.is_none() && (state.closed || !ours);
        let start = starts.first().copied().unwrap_or(0);
        let probe = match starts.first() {
            Some(&start) => log_dir.join(names::offset_name(start)),
            None => files.path(names::LOCK),
        };
        let io = choose_io_path(files, settings, &probe, sizes.segment_bytes)?;
        let segments =
            Segments::new(files.clone(), sizes.segment_bytes, io, start, state.encoded.clone());
        let java = JavaCheckpointFile::read(files)?;
        Ok(Self { segments: Arc::new(segments), starts, state, ours, closed, java })
    }

    /// The log offsets that the segment files span.
    pub fn extent(&self) -> Range<u64> {
        self.segments.start()..self.starts.last().map_or(0, |last| last + self.segments.bytes)
    }

    /// Refuses a log with a missing, misplaced or short segment. Only the last few are measured here;
    /// a read finds out about the others.
    pub fn check_segments(&self) -> Result<()> {
        let segments = &self.segments;
        let journal = segments.dir().join(REPAIR_JOURNAL);
        if segments.files.stat(&journal)?.is_some() {
            let reason = "a repair was interrupted; run `ringstore repair` again";
            return Err(Error::damaged(journal, 0, reason));
        }
        if let Some(&odd) = self.starts.iter().find(|start| !start.is_multiple_of(segments.bytes)) {
            let path = segments.dir().join(names::offset_name(odd));
            let reason = format!("its name is no multiple of the segment size, {}", segments.bytes);
            return Err(Error::damaged(path, 0, reason));
        }
        if let Some(pair) = self.starts.windows(2).find(|pair| pair[1] != pair[0] + segments.bytes)
        {
            let from = pair[0] + segments.bytes;
            return Err(
                segments.damaged(from, format!("the log from {from} to {} is missing", pair[1]))
            );
        }
        for &start in self.starts.iter().rev().take(16) {
            let stat = segments.files.stat(&segments.path(start))?;
            if let Some(len) = stat.map(|stat| stat.len).filter(|&len| len != segments.bytes) {
                let reason =
                    format!("the segment has {len} bytes where {} are expected", segments.bytes);
                return Err(segments.damaged(start + len.min(segments.bytes - 1), reason));
            }
        }
        Ok(())
    }
}

/// The sizes that the files show, else those last stored, else those of the settings.
fn observe_sizes(
    files: &Files,
    settings: &Settings,
    stored: Option<&State>,
    segment: Option<u64>,
) -> Result<Sizes> {
    let known = stored.map_or_else(|| configured_sizes(settings), |state| state.sizes);
    let sizes = Sizes {
        segment_bytes: segment.unwrap_or(known.segment_bytes),
        queue_file_bytes: QueueFiles::observed_file_bytes(files)?.unwrap_or(known.queue_file_bytes),
        index: IndexFiles::observed_geometry(files, known.index)?.unwrap_or(known.index),
    };
    let reason = || format!("RocketMQ cannot have files of these sizes: {sizes:?}");
    sizes
        .are_sane()
        .then_some(sizes)
        .ok_or_else(|| Error::NotAStore { path: files.root.clone(), reason: reason() })
}

fn configured_sizes(settings: &Settings) -> Sizes {
    Sizes {
        segment_bytes: settings.segment_bytes.unwrap_or(1 << 30),
        queue_file_bytes: settings
            .queue_file_bytes
            .unwrap_or(6_000_000)
            .next_multiple_of(ENTRY_BYTES),
        index: Geometry {
            slots: settings.index_slots.unwrap_or(5_000_000) as u32,
            entries: settings.index_entries.unwrap_or(20_000_000) as u32,
        },
    }
}

fn note_overridden_sizes(settings: &Settings, sizes: Sizes) {
    let queue_file_bytes =
        settings.queue_file_bytes.map(|bytes| bytes.next_multiple_of(ENTRY_BYTES));
    for (key, asked, actual) in [
        ("mappedFileSizeCommitLog", settings.segment_bytes, sizes.segment_bytes),
        ("mappedFileSizeConsumeQueue", queue_file_bytes, sizes.queue_file_bytes),
        ("maxHashSlotNum", settings.index_slots, sizes.index.slots.into()),
        ("maxIndexNum", settings.index_entries, sizes.index.entries.into()),
    ] {
        if let Some(asked) = asked.filter(|&asked| asked != actual) {
            tracing::warn!("{key} is set to {asked}, but this store has {actual} and keeps that");
        }
    }
}

/// Refuses settings that cannot work, before anything is created.
pub fn check_settings(files: &Files, settings: &Settings) -> Result<()> {
    if !configured_sizes(settings).are_sane() {
        let reason = "with maxHashSlotNum it makes index files of over 2 GiB".into();
        return Err(Error::Setting { key: "maxIndexNum".into(), reason });
    }
    match settings.io_backend {
        Some(backend @ (IoBackend::UringDirect | IoBackend::UringBuffered)) => {
            (files.disk.check_uring())
                .map_err(|reason| Error::BackendUnavailable { backend: backend.name(), reason })
        }
        _ => Ok(()),
    }
}

fn choose_io_path(
    files: &Files,
    settings: &Settings,
    probe: &Path,
    segment_bytes: u64,
) -> Result<IoPath> {
    let direct = || match files.disk.direct_block_bytes(probe) {
        Some(block) if segment_bytes.is_multiple_of(block) => Ok(block),
        Some(block) => Err(format!("O_DIRECT needs a segment size that is a multiple of {block}")),
        None => Err("this file system has no O_DIRECT".to_owned()),
    };
    let path = |backend, direct_block_bytes, fallback| {
        Ok(IoPath { backend, direct_block_bytes, fallback })
    };
    match settings.io_backend {
        None => match (files.disk.check_uring(), direct()) {
            (Ok(()), Ok(block)) => path(IoBackend::UringDirect, Some(block), None),
            (Ok(()), Err(reason)) => path(IoBackend::UringBuffered, None, Some(reason)),
            (Err(reason), block) => path(IoBackend::Pwrite, block.ok(), Some(reason)),
        },
        Some(backend @ IoBackend::UringDirect) => match direct() {
            Ok(block) => path(backend, Some(block), None),
            Err(reason) => Err(Error::BackendUnavailable { backend: backend.name(), reason }),
        },
        Some(IoBackend::Pwrite) => path(IoBackend::Pwrite, direct().ok(), None),
        Some(buffered) => path(buffered, None, None),
    }
}
