//! raft-engine: a put is a `LogBatch`, and each message is an entry of it.
//!
//! A Raft group's entries must arrive in order, so each producer has a group for each queue and
//! never waits for another outside the engine.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use protobuf::well_known_types::BytesValue;
use raft_engine::{Config, Engine, LogBatch, MessageExt, ReadableSize};
use ringstore_peers::{Flush, Latencies, Options, Payloads, Peer, Put, Schedule, on_threads};

const INDEX_BYTES: usize = size_of::<u64>();
/// A group that no producer uses.
const MARKER_GROUP: u64 = 0;

/// An entry is its index in the group, then the body.
struct Indexed;

impl MessageExt for Indexed {
    type Entry = BytesValue;

    fn index(entry: &BytesValue) -> u64 {
        u64::from_le_bytes(*entry.value.first_chunk().expect("an entry starts with its index"))
    }
}

struct Group {
    id: u64,
    next_index: u64,
    puts: Vec<Range<u64>>,
}

struct Producer {
    groups: Vec<Group>,
    entries: Vec<BytesValue>,
    batch: LogBatch,
    keys: bool,
}

impl Producer {
    fn new(number: u64, options: &Options) -> Self {
        let group = |queue| Group {
            id: MARKER_GROUP + 1 + number * options.queues + queue,
            next_index: 1,
            puts: Vec::new(),
        };
        Self {
            groups: (0..options.queues).map(group).collect(),
            entries: vec![BytesValue::new(); options.batch as usize],
            batch: LogBatch::default(),
            keys: options.keys,
        }
    }

    fn encode(&mut self, put: &Put, payloads: &Payloads) -> Result<&mut LogBatch> {
        let group = &mut self.groups[put.queue as usize];
        let entries = &mut self.entries[..put.messages.clone().count()];
        for (message, entry) in put.messages.clone().zip(entries.iter_mut()) {
            let index = group.next_index.to_le_bytes();
            group.next_index += 1;
            entry.value.clear();
            entry.value.extend_from_slice(&index);
            entry.value.extend_from_slice(payloads.body(message));
            if self.keys {
                self.batch.put(group.id, format!("key-{message}").into(), index.into())?;
            }
        }
        self.batch.add_entries::<Indexed>(group.id, entries)?;
        group.puts.push(put.messages.clone());
        Ok(&mut self.batch)
    }
}

pub struct RaftLog {
    engine: Engine,
    config: Config,
    producers: Vec<Producer>,
    sync: bool,
}

impl Peer for RaftLog {
    const NAME: &str = "raft-engine";

    fn open(dir: &Path, options: &Options) -> Result<Self> {
        options.require_blocking()?;
        let sync = options.flush == Flush::Sync;
        let mut config: Config = options.settings(serde_json::to_value(Config {
            batch_compression_threshold: ReadableSize(0),
            prefill_for_recycle: true,
            prefill_limit: Some(ReadableSize::gb(2)),
            ..Config::default()
        })?)?;
        config.dir = dir.display().to_string();
        Ok(Self {
            engine: Engine::open(config.clone())?,
            config,
            producers: (0..options.producers)
                .map(|number| Producer::new(number, options))
                .collect(),
            sync,
        })
    }

    fn produce(&mut self, schedule: &Arc<Schedule>, payloads: &Payloads) -> Result<Latencies> {
        on_threads(schedule, &mut self.producers, |producer, put| {
            self.engine.write(producer.encode(put, payloads)?, self.sync)?;
            Ok(())
        })
    }

    fn settle(&mut self) -> Result<()> {
        if !self.sync {
            // `Engine::sync` writes an empty batch, which returns before it syncs anything.
            let mut marker = LogBatch::default();
            marker.put(MARKER_GROUP, b"synced".into(), Vec::new())?;
            self.engine.write(&mut marker, true)?;
        }
        Ok(())
    }

    fn read_back(self, _messages: u64, payloads: &Payloads) -> Result<()> {
        drop(self.engine);
        let engine = Engine::open(Config { prefill_for_recycle: false, ..self.config })?;
        for group in self.producers.into_iter().flat_map(|producer| producer.groups) {
            for (index, message) in (1..).zip(group.puts.into_iter().flatten()) {
                let entry = engine.get_entry::<Indexed>(group.id, index)?.unwrap_or_default();
                ensure!(!entry.value.is_empty(), "message {message} is missing");
                payloads.check(message, &entry.value[INDEX_BYTES..])?;
            }
        }
        Ok(())
    }
}
