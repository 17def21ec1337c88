//! Stores to look into, and ways to harm them.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use ringstore::inspect::{self, Scanned, Verification};
use ringstore::{Error, Message, Receipt, Settings, Store, StoredMessage};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{body, crash_image, scratch, small, writable};

pub const FIXTURES: [&str; 4] = ["5.5.1-clean", "5.5.1-killed", "4.9.8-clean", "4.9.8-killed"];
pub const TOPICS: [&str; 3] = ["a", "b", "c"];

/// Puts messages with a tag and a key to queue 0 of each of [`TOPICS`] in turn.
pub fn put_mixed(store: &Store, numbers: std::ops::Range<u64>) -> Vec<Receipt> {
    let put = |n: u64| {
        let message = Message::new(TOPICS[n as usize % 3], 0, body(n));
        store.put_async(&message.tag("t").key(&format!("k{n}")))
    };
    let puts: Vec<_> = numbers.map(put).collect();
    puts.into_iter().map(|put| put.wait().unwrap()).collect()
}

/// A closed store with several segments, queue files and index files.
pub fn closed_store() -> (TempDir, Vec<Receipt>) {
    let dir = scratch();
    let store = Store::open(&dir, small()).unwrap();
    let receipts = put_mixed(&store, 0..900);
    store.close().unwrap();
    (dir, receipts)
}

/// A store as a kill leaves it: 300 messages before its checkpoint and 300 after.
pub fn killed_store() -> (TempDir, Vec<Receipt>) {
    let dir = scratch();
    let mut receipts = put_mixed(&Store::open(&dir, small()).unwrap(), 0..300);
    let earlier = crash_image(dir.path());
    receipts.extend(put_mixed(&Store::open(&dir, small()).unwrap(), 300..600));
    for name in ["consumequeue", "index"] {
        fs::remove_dir_all(dir.path().join(name)).unwrap();
    }
    for name in ["consumequeue", "index", "checkpoint", "ringstore.checkpoint"] {
        fs::rename(earlier.path().join(name), dir.path().join(name)).unwrap();
    }
    fs::write(dir.path().join("abort"), "").unwrap();
    (dir, receipts)
}

/// A store that RocketMQ wrote, and its own account of it.
pub struct Fixture {
    _root: TempDir,
    pub dir: PathBuf,
    lines: Vec<Value>,
}

impl Fixture {
    pub fn unpack(name: &str) -> Self {
        println!("with {name}");
        let root = scratch();
        let archive =
            format!("{}/tests/fixtures/rocketmq-{name}.tar.gz", env!("CARGO_MANIFEST_DIR"));
        let archive = flate2::read::GzDecoder::new(fs::File::open(archive).unwrap());
        tar::Archive::new(archive).unpack(&root).unwrap();
        let expected = fs::read_to_string(root.path().join("expected.jsonl")).unwrap();
        let lines = expected.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        Self { dir: root.path().join("store"), _root: root, lines }
    }

    pub fn lines(&self, kind: &str) -> Vec<&Value> {
        let lines: Vec<_> = self.lines.iter().filter(|line| line["kind"] == kind).collect();
        assert!(!lines.is_empty(), "the account has no {kind}");
        lines
    }
}

pub fn scan_all(dir: &Path) -> (Vec<StoredMessage>, Vec<Error>) {
    let (mut messages, mut damage) = (Vec::new(), Vec::new());
    let flow = inspect::scan(dir, &Settings::new(), |item| {
        match item {
            Scanned::Message(message) => messages.push(message),
            Scanned::Damage(error) => damage.push(error),
        }
        ControlFlow::<()>::Continue(())
    });
    assert!(flow.unwrap().is_continue());
    (messages, damage)
}

pub fn verify(dir: &Path) -> Verification {
    inspect::verify(dir, &Settings::new(), drop).unwrap()
}

#[track_caller]
pub fn assert_sound(dir: &Path) -> Verification {
    let found = verify(dir);
    assert!(found.is_sound(), "{found:#?}");
    found
}

pub fn truncate(path: &Path, len: u64) {
    writable(path).set_len(len).unwrap();
}
