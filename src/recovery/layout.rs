//! Whether a directory is a store at all, and whether it is one that we may write to.

use std::path::Path;

use crate::error::{Error, IoContext, Result};
use crate::format::config_json::Topics;
use crate::format::names;
use crate::io::{DirEntry, Files};
use crate::metadata::{ConfigFile, TOPICS_FILE};

/// What a store that has no log yet may hold, beside our own files and `*.conf`.
const HARMLESS: &[&str] = &[
    names::ABORT,
    names::COMMIT_LOG,
    names::CONFIG,
    names::CONSUME_QUEUE,
    names::INDEX,
    names::JAVA_CHECKPOINT,
    names::LOCK,
    "abort.bak",
    "compaction",
    "lost+found",
    "rocksdbstore",
    "timerlog",
    "timerwheel",
];

/// Paths whose mere presence shows a feature.
const MARKERS: &[(&str, &str)] = &[
    ("consumequeue/CURRENT", "RocksDB queues"),
    ("consumequeue_rocksdb/CURRENT", "RocksDB queues"),
    ("config/topics", "RocksDB metadata"),
    ("config/consumerOffsets", "RocksDB metadata"),
    ("config/subscriptionGroups", "RocksDB metadata"),
    ("config/metadata", "RocksDB metadata"),
    ("config/rdb", "RocksDB metadata"),
    ("config/lmqConsumerOffset.json", "light queues"),
    ("epochFileCheckpoint", "controller mode"),
    ("brokerIdentity", "controller mode"),
    ("brokerIdentity-temp", "controller mode"),
];

/// Directories that show a feature once they hold a file.
const TREES: &[(&str, &str)] = &[
    ("batchconsumequeue", "batch queues"),
    ("compaction/compactionLog", "compacted topics"),
    ("compaction/compactionCq", "compacted topics"),
];

const TOPIC_ATTRIBUTES: &[(&str, &str, &str)] = &[
    ("queue.type", "BatchCQ", "batch queues"),
    ("cleanup.policy", "COMPACTION", "compacted topics"),
    ("message.type", "LITE", "lite topics"),
];

fn unsupported(path: &Path, feature: &str) -> Result<()> {
    Err(Error::Unsupported { path: path.to_owned(), feature: feature.to_owned() })
}

/// Refuses what is not a store. With `may_create`, a missing or empty directory passes.
pub fn check_is_store(files: &Files, may_create: bool) -> Result<()> {
    let refuse = |reason: String| Err(Error::NotAStore { path: files.root.clone(), reason });
    let entries = match files.disk.list(&files.root) {
        Err(error) if error.kind() == std::io::ErrorKind::NotADirectory => {
            return refuse("it is not a directory".into());
        }
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            return if may_create { Ok(()) } else { refuse("it does not exist".into()) };
        }
        listed => listed.doing("list", &files.root)?,
    };
    if let Some(dledger) = entries.iter().find(|entry| entry.name.starts_with("dledger-")) {
        return unsupported(&files.path(&dledger.name), "DLedger");
    }
    let has = |name: &str, is_dir| entries.contains(&DirEntry { name: name.into(), is_dir });
    let log = match has(names::COMMIT_LOG, true) {
        true => files.list(&files.path(names::COMMIT_LOG))?,
        false => Vec::new(),
    };
    if has(names::STATE, false)
        || log.iter().any(|entry| names::parse_offset_name(&entry.name).is_some())
    {
        return Ok(());
    }
    let is_harmless = |name: &str| {
        HARMLESS.contains(&name) || name.starts_with(names::OWN_PREFIX) || name.ends_with(".conf")
    };
    if let Some(other) = entries.iter().find(|entry| !is_harmless(&entry.name)) {
        refuse(format!("it has no log, and holds something else ({:?})", other.name))
    } else if !log.is_empty() || has(names::COMMIT_LOG, false) {
        refuse("its commitlog is not a directory of segments".into())
    } else if holds_file(files, &files.path(names::CONSUME_QUEUE), 3)? {
        refuse("it has queues but no log; put the segments back in commitlog/".into())
    } else if may_create || has(names::COMMIT_LOG, true) || has(names::JAVA_CHECKPOINT, false) {
        Ok(())
    } else {
        refuse("it has no commitlog directory".into())
    }
}

/// Refuses a store with state that our writes would leave stale.
pub fn check_is_supported(files: &Files) -> Result<()> {
    for (name, feature) in MARKERS {
        if files.stat(&files.path(name))?.is_some() {
            return unsupported(&files.path(name), feature);
        }
    }
    for (name, feature) in TREES {
        if holds_file(files, &files.path(name), 3)? {
            return unsupported(&files.path(name), feature);
        }
    }
    let queues = files.path(names::CONSUME_QUEUE);
    if let Some(light) = files.list(&queues)?.iter().find(|topic| topic.name.starts_with("%LMQ%")) {
        return unsupported(&queues.join(&light.name), "light queues");
    }
    // Every 5.5.1 broker makes this database. It is in use once it has data.
    let rocksdb = files.path("rocksdbstore");
    for entry in files.list(&rocksdb)? {
        let path = rocksdb.join(&entry.name);
        let is_log = entry.name.ends_with(".log");
        if entry.name.ends_with(".sst")
            || is_log && files.stat(&path)?.is_some_and(|stat| stat.len > 0)
        {
            return unsupported(&path, "RocksDB for its index, timers or transactions");
        }
    }
    ConfigFile::<Topics>::load(files, TOPICS_FILE)?.read(|topics| {
        TOPIC_ATTRIBUTES.iter().try_for_each(|(attribute, value, feature)| {
            let path = files.path(names::CONFIG).join(TOPICS_FILE);
            let mut users = topics.with_attribute(attribute, value);
            users.try_for_each(|topic| unsupported(&path, &format!("{feature} (topic {topic})")))
        })
    })
}

fn holds_file(files: &Files, dir: &Path, depth: u32) -> Result<bool> {
    for entry in files.list(dir)? {
        if !entry.is_dir || depth > 0 && holds_file(files, &dir.join(entry.name), depth - 1)? {
            return Ok(true);
        }
    }
    Ok(false)
}
