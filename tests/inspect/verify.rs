use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use ringstore::{FlushMode, Settings, Store, inspect};

use crate::stores::*;
use crate::support::*;

const SLOTS_AT: u64 = 40;
const ENTRIES_AT: u64 = SLOTS_AT + 50 * 4;

/// Harms a store, and returns the file and byte that must be named.
type Harm = fn(&Path, &Path) -> (PathBuf, Option<u64>);

fn patch(path: &Path, at: u64, within: u64, bytes: &[u8]) -> (PathBuf, Option<u64>) {
    overwrite(path, at + within, bytes);
    (path.to_owned(), Some(at))
}

fn index(dir: &Path) -> PathBuf {
    files_in(dir.join("index")).into_iter().nth_back(1).unwrap()
}

/// Each gets the store, and a full queue file in the middle of its queue.
const HARMS: &[(&str, Harm)] = &[
    ("a zeroed entry", |_, queue| patch(queue, 1600, 0, &[0; 20])),
    ("a wrong tag code", |_, queue| patch(queue, 1600, 17, &[0x55; 3])),
    ("a wrong size", |_, queue| patch(queue, 1600, 9, &[1])),
    ("a wrong log offset", |_, queue| patch(queue, 1600, 3, &[1])),
    ("a missing queue file", |_, queue| {
        fs::remove_file(queue).unwrap();
        (queue.to_owned(), None)
    }),
    ("a missing queue", |_, queue| {
        fs::remove_dir_all(queue.parent().unwrap()).unwrap();
        (queue.parent().unwrap().to_owned(), None)
    }),
    ("a short queue file", |_, queue| {
        truncate(queue, 1500);
        (queue.to_owned(), Some(1500))
    }),
    ("an entry without a record", |_, queue| {
        let last = files_in(queue.parent().unwrap()).pop().unwrap();
        let bytes = fs::read(&last).unwrap();
        let end = bytes.chunks(20).position(|entry| entry == [0; 20]).unwrap() * 20;
        patch(&last, end as u64, 0, &bytes[end - 20..end])
    }),
    ("a cyclic chain", |dir, _| {
        patch(&index(dir), ENTRIES_AT + 20 * 390, 16, &390u32.to_be_bytes())
    }),
    ("a zeroed slot", |dir, _| patch(&index(dir), SLOTS_AT + 28, 0, &[0; 4])),
    ("a wrong hash", |dir, _| (patch(&index(dir), ENTRIES_AT + 20 * 390, 0, &[1; 4]).0, None)),
    ("a wrong time", |dir, _| patch(&index(dir), ENTRIES_AT + 20 * 390, 12, &[1])),
    ("a missing index file", |dir, _| {
        fs::remove_file(index(dir)).unwrap();
        (dir.join("index"), None)
    }),
    ("half a config file", |dir, _| {
        truncate(&dir.join("config/topics.json"), 9);
        (dir.join("config/topics.json"), None)
    }),
];

fn find_and_repair_each_harm(original: &Path, queue_file: &str) {
    let messages = assert_sound(original).messages;
    for (name, harm) in HARMS {
        let copy = crash_image(original);
        let dir = copy.path();
        let (path, at) = harm(dir, &dir.join(queue_file));
        let before = snapshot(dir);
        let found = verify(dir);
        let names_it =
            |it: &inspect::Problem| it.path.starts_with(&path) && at.is_none_or(|at| it.at == at);
        assert!(found.problems.iter().any(names_it), "{name} at {at:?} in {path:?}: {found:#?}");
        assert!(found.problems.len() <= 4, "{name} floods the report: {found:#?}");
        assert!(snapshot(dir) == before, "{name}");

        let repair = inspect::repair(dir, &Settings::new(), drop).unwrap();
        assert!(
            repair.lost_ranges.is_empty() && repair.lost_messages.is_empty(),
            "{name}: {repair:#?}"
        );
        assert_eq!(assert_sound(dir).messages, messages, "{name}");
    }
}

#[test]
fn each_fault_in_our_derived_files_is_named_and_repaired() {
    let (dir, _) = closed_store();
    put_mixed(&Store::open(&dir, small()).unwrap(), 900..930);
    find_and_repair_each_harm(dir.path(), "consumequeue/a/0/00000000000000002000");
}

#[test]
fn each_fault_in_rocketmqs_derived_files_is_named_and_repaired() {
    let fixture = Fixture::unpack("4.9.8-clean");
    find_and_repair_each_harm(&fixture.dir, "consumequeue/orders/0/00000000000000004000");
}

#[test]
fn a_sound_store_has_everything_compared() {
    let found = assert_sound(closed_store().0.path());
    assert_eq!((found.messages, found.queue_entries, found.index_entries), (900, 900, 900));
    assert!(found.notes.is_empty(), "{found:#?}");
}

#[test]
fn a_damaged_record_is_one_problem() {
    let (dir, receipts) = closed_store();
    flip_log_bit(dir.path(), receipts[500].log_offset.0 + 45);
    let [problem] = &verify(dir.path()).problems[..] else { panic!("{:#?}", verify(dir.path())) };
    assert_eq!(problem.path, segment_path(dir.path(), receipts[500].log_offset.0));
    assert_eq!(problem.at, receipts[500].log_offset.0 % SEGMENT_BYTES);
}

#[test]
fn damage_to_our_own_files_is_found() {
    for name in ["ringstore.checkpoint", "ringstore.state"] {
        let (dir, _) = closed_store();
        let path = dir.path().join(name);
        fs::write(&path, vec![7; 8192]).unwrap();
        assert_eq!(verify(dir.path()).problems[0].path, path);
        inspect::repair(&dir, &Settings::new(), drop).unwrap();
        assert_eq!(assert_sound(dir.path()).queue_entries, 900);
    }
}

#[test]
fn a_crash_expiry_and_deletion_raise_no_alarm() {
    let (dir, receipts) = killed_store();
    let found = assert_sound(dir.path());
    assert_eq!((found.messages, found.queue_entries, found.notes.len()), (600, 300, 1));

    let store = Store::open(&dir, small()).unwrap();
    store.delete_topic("b").unwrap();
    put_mixed(&store, 600..610);
    let start = store.delete_before(receipts[450].log_offset).unwrap();
    store.close().unwrap();
    assert!(start.0 > 0);
    assert_eq!(assert_sound(dir.path()).log_start, start);
}

#[test]
fn a_topic_that_rocketmq_deleted_is_only_noted() {
    let fixture = Fixture::unpack("5.5.1-clean");
    fs::remove_dir_all(fixture.dir.join("consumequeue/audit_log-2")).unwrap();
    assert!(!verify(&fixture.dir).is_sound());
    let topics = fixture.dir.join("config/topics.json");
    fs::write(&topics, fs::read_to_string(&topics).unwrap().replace("audit_log-2", "other"))
        .unwrap();
    assert!(assert_sound(&fixture.dir).notes[0].contains("audit_log-2"));
}

#[test]
fn a_live_writer_raises_no_alarm() {
    for mode in [FlushMode::Sync, FlushMode::Async] {
        let dir = scratch();
        let settings = small().flush_mode(mode).retention_bytes(6 * SEGMENT_BYTES);
        let store = Store::open(&dir, settings).unwrap();
        let done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for round in 0..60 {
                    put_mixed(&store, round * 100..round * 100 + 100);
                    if round % 20 == 10 {
                        store.delete_topic("b").unwrap();
                    }
                }
                done.store(true, Ordering::Release);
            });
            while !done.load(Ordering::Acquire) {
                assert_sound(dir.path());
            }
        });
        assert!(assert_sound(dir.path()).messages > 0);
    }
}
