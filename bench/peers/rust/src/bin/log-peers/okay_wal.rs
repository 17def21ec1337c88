//! okaywal: a put is an entry, and each message is a chunk of it.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use okaywal::{Configuration, Entry, EntryId, LogManager, SegmentReader, WriteAheadLog};
use ringstore_peers::{Flush, Latencies, Options, Payloads, Peer, Schedule, on_threads, require};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Settings {
    preallocate_bytes: u32,
    checkpoint_after_bytes: u64,
    buffer_bytes: usize,
}

/// What the log has told its manager.
#[derive(Debug, Default)]
struct Seen {
    last_checkpointed: AtomicU64,
    recovered: Mutex<HashMap<u64, Vec<Vec<u8>>>>,
}

/// Lets a full segment be recycled without copying it anywhere, which is okaywal's best case.
#[derive(Debug)]
struct Manager(Arc<Seen>);

impl LogManager for Manager {
    fn recover(&mut self, entry: &mut Entry<'_>) -> io::Result<()> {
        if let Some(chunks) = entry.read_all_chunks()? {
            let mut recovered = self.0.recovered.lock().expect("no holder panics");
            recovered.insert(entry.id().0, chunks);
        }
        Ok(())
    }

    fn checkpoint_to(
        &mut self,
        last: EntryId,
        _: &mut SegmentReader,
        _: &WriteAheadLog,
    ) -> io::Result<()> {
        self.0.last_checkpointed.fetch_max(last.0, Relaxed);
        Ok(())
    }
}

pub struct OkayWal {
    log: WriteAheadLog,
    configuration: Configuration,
    seen: Arc<Seen>,
    /// For each producer, its entries and the messages in them.
    committed: Vec<Vec<(EntryId, Range<u64>)>>,
}

impl Peer for OkayWal {
    const NAME: &str = "okaywal";

    fn open(dir: &Path, options: &Options) -> Result<Self> {
        options.require_blocking()?;
        require(options.flush == Flush::Sync, "every commit syncs")?;
        require(options.queues == 1 && !options.keys, "it has no queues and no keys")?;
        let settings: Settings = options.settings(json!({
            "preallocate_bytes": 64 << 20,
            "checkpoint_after_bytes": 60 << 20,
            "buffer_bytes": 1 << 20,
        }))?;
        require(settings.preallocate_bytes > 0, "preallocate_bytes must be above zero")?;
        let configuration = Configuration::default_for(dir)
            .preallocate_bytes(settings.preallocate_bytes)
            .checkpoint_after_bytes(settings.checkpoint_after_bytes)
            .buffer_bytes(settings.buffer_bytes);
        let seen = Arc::<Seen>::default();
        Ok(Self {
            log: configuration.clone().open(Manager(seen.clone()))?,
            configuration,
            seen,
            committed: vec![Vec::new(); options.producers as usize],
        })
    }

    fn produce(&mut self, schedule: &Arc<Schedule>, payloads: &Payloads) -> Result<Latencies> {
        on_threads(schedule, &mut self.committed, |committed, put| {
            let mut entry = self.log.begin_entry()?;
            for message in put.messages.clone() {
                entry.write_chunk(payloads.body(message))?;
            }
            committed.push((entry.commit()?, put.messages.clone()));
            Ok(())
        })
    }

    fn read_back(self, _messages: u64, payloads: &Payloads) -> Result<()> {
        self.log.shutdown()?;
        let last_checkpointed = self.seen.last_checkpointed.load(Relaxed);
        self.configuration.open(Manager(self.seen.clone()))?.shutdown()?;
        let recovered = self.seen.recovered.lock().expect("no holder panics");
        for (EntryId(id), messages) in self.committed.into_iter().flatten() {
            let Some(chunks) = recovered.get(&id) else {
                ensure!(id <= last_checkpointed, "entry {id} is missing");
                continue;
            };
            ensure!(chunks.len() == messages.clone().count(), "entry {id} is incomplete");
            for (message, chunk) in messages.zip(chunks) {
                payloads.check(message, chunk)?;
            }
        }
        Ok(())
    }
}
