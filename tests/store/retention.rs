//! Deleting old segments: by age, by size, once consumed, and on request.

use std::fs;
use std::path::Path;
use std::thread;
use std::time::{Duration, SystemTime};

use ringstore::{LogOffset, Message, ReadRequest, Receipt, Store};

use crate::support::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

fn date_segment(dir: &Path, index: u64, time: SystemTime) {
    writable(&segment_path(dir, index * SEGMENT_BYTES)).set_modified(time).unwrap();
}

fn segment_of(receipt: &Receipt) -> u64 {
    receipt.log_offset.0 / SEGMENT_BYTES
}

/// Waits until the log starts at segment `index`, and checks that exactly the rest is served.
#[track_caller]
fn assert_retains_from(store: &Store, receipts: &[Receipt], index: u64) {
    eventually(|| store.metrics().log_start.0 >= index * SEGMENT_BYTES);
    let first = receipts.partition_point(|receipt| segment_of(receipt) < index) as u64;
    assert_numbers(store, "t", first..receipts.len() as u64);
    assert_eq!(store.queues(Some("t")).unwrap()[0].first.0, first);
    assert_keys(store, "t", [first]);
    if let Some(gone) = first.checked_sub(1) {
        assert!(find_number(store, "t", gone).unwrap().is_empty());
        assert!(store.find_id(receipts[gone as usize].id()).unwrap().is_none());
    }
}

/// Retention runs after each checkpoint, so it has had a turn once a second one is through.
fn give_retention_a_turn(store: &Store) {
    for _ in 0..2 {
        let receipt = store.put(&Message::new("turn", 0, "x")).unwrap();
        eventually(|| store.metrics().checkpointed.0 >= end_of(&receipt));
    }
}

#[test]
fn nothing_is_deleted_unless_a_rule_is_set() {
    let dir = scratch();
    let receipts = fill(dir.path(), &small(), 1000);
    (0..4).for_each(|index| date_segment(dir.path(), index, SystemTime::UNIX_EPOCH + DAY));
    let store = Store::open(&dir, small()).unwrap();
    store.commit_offset("g", "t", 0, 1000).unwrap();
    give_retention_a_turn(&store);
    assert_retains_from(&store, &receipts, 0);
}

#[test]
fn old_segments_expire_even_behind_one_dated_ten_years_ahead() {
    on_every_backend(|dir, settings| {
        let (receipts, now) = (fill(dir, &settings, 1000), SystemTime::now());
        for (index, time) in (0..).zip([now - 3 * DAY, now + 3650 * DAY, now - 2 * DAY]) {
            date_segment(dir, index, time);
        }
        let store = Store::open(dir, settings.clone().retention_age(DAY)).unwrap();
        assert_retains_from(&store, &receipts, 3);
        store.close().unwrap();
        assert_eq!(files_in(dir.join("commitlog"))[0], segment_path(dir, 3 * SEGMENT_BYTES));
        with_both_openers(dir, &settings, |store| assert_retains_from(store, &receipts, 3));
    });
}

#[test]
fn the_size_rule_keeps_the_newest_segments_and_their_queue_and_index_files() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings.clone().retention_bytes(3 * SEGMENT_BYTES)).unwrap();
        let receipts = put_numbers(&store, "t", 0..3000);
        let first = segment_of(&receipts[2999]) - 2;
        assert_retains_from(&store, &receipts, first);
        let count = |name: &str| files_in(dir.join(name)).len();
        eventually(|| {
            count("commitlog") <= 4 && count("consumequeue/t/0") <= 6 && count("index") <= 3
        });
        with_both_openers(crash_image(dir).path(), &settings, |store| {
            assert_retains_from(store, &receipts, first);
        });
    });
}

#[test]
fn a_hard_link_to_an_expired_segment_keeps_its_bytes() {
    const LARGE_SEGMENT_BYTES: u64 = 4 << 20;
    let (dir, backup) = (scratch(), scratch());
    let store = Store::open(&dir, small().segment_bytes(LARGE_SEGMENT_BYTES)).unwrap();
    let message = Message::new("t", 0, vec![7; 16 << 10]);
    while store.put(&message).unwrap().log_offset.0 < LARGE_SEGMENT_BYTES {}
    let (segment, link) = (segment_path(dir.path(), 0), backup.path().join("segment"));
    fs::hard_link(&segment, &link).unwrap();
    let before = fs::read(&link).unwrap();

    store.delete_before(LogOffset(LARGE_SEGMENT_BYTES)).unwrap();
    assert!(!segment.exists());
    assert!(fs::read(&link).unwrap() == before, "the backup has changed");
}

#[test]
fn a_writer_that_closes_at_once_still_applies_its_rules() {
    let dir = scratch();
    let settings = small().segment_bytes(4096);
    fill(dir.path(), &settings, 1000);
    Store::open(&dir, settings.retention_bytes(3 * 4096)).unwrap().close().unwrap();
    assert_eq!(files_in(dir.path().join("commitlog")).len(), 3);
}

#[test]
fn only_what_every_group_has_consumed_expires() {
    on_every_backend(|dir, settings| {
        let receipts = fill(dir, &settings, 1000);
        for slowest in [400, 700] {
            let store = Store::open(dir, settings.clone()).unwrap();
            store.commit_offset("fast", "t", 0, 1000).unwrap();
            store.commit_offset("slow", "t", 0, slowest as u64).unwrap();
            store.close().unwrap();
            let store = Store::open(dir, settings.clone().retention_consumed(true)).unwrap();
            assert_retains_from(&store, &receipts, segment_of(&receipts[slowest]));
        }
    });
}

#[test]
fn a_topic_that_no_group_reads_holds_back_the_consumption_rule() {
    let dir = scratch();
    let store = Store::open(&dir, small().retention_consumed(true)).unwrap();
    let mut receipts = put_numbers(&store, "t", 0..400);
    let unread = put_numbers(&store, "unread", 0..1);
    receipts.extend(put_numbers(&store, "t", 400..1000));
    store.commit_offset("g", "t", 0, 1000).unwrap();
    assert_retains_from(&store, &receipts, segment_of(&unread[0]));
    assert_numbers(&store, "unread", 0..1);
}

#[test]
fn delete_before_takes_whole_segments_and_never_the_last() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings.clone()).unwrap();
        let follower = Store::open_read_only(dir, settings).unwrap();
        let receipts = put_numbers(&store, "t", 0..1000);
        assert_numbers(&follower, "t", 0..1000);
        let last = segment_of(&receipts[999]);
        for (asked, index) in
            [(SEGMENT_BYTES - 1, 0), (2 * SEGMENT_BYTES, 2), (5, 2), (u64::MAX, last)]
        {
            assert_eq!(store.delete_before(LogOffset(asked)).unwrap().0, index * SEGMENT_BYTES);
            assert_eq!(
                files_in(dir.join("commitlog"))[0],
                segment_path(dir, index * SEGMENT_BYTES)
            );
            assert_retains_from(&store, &receipts, index);
            let log = store.read_log(LogOffset(0), 1, 1).unwrap();
            assert_eq!(log.messages[0].log_offset().0, index * SEGMENT_BYTES);
        }
        // A reader in another process may go on serving what it has open, but nothing wrong.
        let seen = read_all(&follower, "t", 0);
        assert!(seen.iter().all(|message| message.body() == body(message.queue_offset().0)));
        assert_eq!(seen.last().unwrap().queue_offset().0, 999);
    });
}

#[test]
fn a_queue_whose_messages_have_all_expired_goes_on_counting() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings.clone()).unwrap();
        for (topic, count) in [("part", 150), ("whole", 200), ("t", 400)] {
            put_numbers(&store, topic, 0..count);
        }
        store.delete_before(LogOffset(u64::MAX)).unwrap();
        let killed = crash_image(dir);
        store.close().unwrap();
        let (no_queues, no_table) = (crash_image(dir), crash_image(dir));
        fs::remove_dir_all(no_queues.path().join("consumequeue")).unwrap();
        fs::remove_file(no_table.path().join("ringstore.checkpoint")).unwrap();
        for dir in [dir, killed.path(), no_queues.path(), no_table.path()] {
            let store = Store::open(dir, settings.clone()).unwrap();
            for (topic, count) in [("part", 150), ("whole", 200)] {
                let batch = store.read(&ReadRequest::new(topic, 0, 0)).unwrap();
                assert_eq!((batch.messages.len(), batch.first.0, batch.end.0), (0, count, count));
                put_numbers(&store, topic, count..count + 1);
            }
            store.close().unwrap();
            with_both_openers(dir, &settings, |store| assert_numbers(store, "part", 150..151));
        }
    });
}

/// Were a deletion or a cold read part of a commit, no put could begin and end within one.
#[test]
fn puts_commit_while_many_segments_are_deleted_and_a_backlog_is_drained() {
    on_every_backend(|dir, settings| {
        let settings = settings.segment_bytes(4096);
        let store = Store::open(dir, settings).unwrap();
        let mut count = 0;
        let mut overlapped = false;
        eventually(|| {
            let last = put_numbers(&store, "t", count..count + 600)[599].log_offset;
            count += 600;
            let (start, goal) = (store.metrics().log_start.0, last.0 / 4096 * 4096);
            let is_midway = || (start + 1..goal).contains(&store.metrics().log_start.0);
            thread::scope(|scope| {
                let deleter = scope.spawn(|| store.delete_before(last).unwrap());
                scope.spawn(|| {
                    let backlog = read_all(&store, "t", 0);
                    assert!(backlog.iter().all(|old| old.body() == body(old.queue_offset().0)));
                });
                while !deleter.is_finished() {
                    let began_midway = is_midway();
                    store.put(&Message::new("live", 0, "")).unwrap();
                    overlapped |= began_midway && is_midway();
                }
            });
            overlapped
        });
    });
}
