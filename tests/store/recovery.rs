//! Opening a store after a clean stop, a kill and a torn tail.

use std::fs;
use std::path::Path;

use ringstore::{FlushMode, Message, Settings, Store};
use tempfile::TempDir;

use crate::support::*;

/// A killed store with three numbers, where its log ends, and the records that would have come next.
fn killed_before(
    dir: &Path,
    settings: &Settings,
    next: &[Message],
) -> (TempDir, u64, Vec<Vec<u8>>) {
    let store = Store::open(dir, settings.clone()).unwrap();
    let end = end_of(&put_numbers(&store, "t", 0..3)[2]);
    let image = crash_image(dir);
    store.put_batch(next).unwrap();
    let records = read_all(&store, "t", 0).into_iter().skip(3);
    (image, end, records.map(|message| message.record().to_vec()).collect())
}

#[test]
fn a_clean_stop_leaves_nothing_to_recover() {
    on_every_backend(|dir, settings| {
        let end = end_of(&fill(dir, &settings, 700)[699]);
        let (store, warnings) = warnings_of(|| Store::open(dir, settings).unwrap());
        assert_eq!(warnings, "");
        assert_eq!((store.metrics().checkpointed.0, store.metrics().durable.0), (end, end));
        assert!(dir.join("abort").exists());
        assert_eq!(put_numbers(&store, "t", 700..701)[0].log_offset.0, end);
        assert_numbers(&store, "t", 0..701);
    });
}

#[test]
fn a_kill_loses_no_message_and_no_key_in_either_mode() {
    on_every_backend(|_, settings| {
        for flush in [FlushMode::Sync, FlushMode::Async] {
            // One index file spans all segments.
            let settings = settings.clone().flush_mode(flush).index_entries(5000);
            let mut dir = scratch();
            for (from, to) in [(0, 900), (900, 1000)] {
                let store = Store::open(&dir, settings.clone()).unwrap();
                put_numbers(&store, "t", from..to);
                let image = crash_image(dir.path());
                drop(store);
                dir = image;
            }
            with_both_openers(dir.path(), &settings, |store| {
                assert_numbers(store, "t", 0..1000);
                assert_keys(store, "t", (0..1000).step_by(9));
            });
        }
    });
}

#[test]
fn async_puts_that_never_reached_a_segment_survive_a_kill() {
    on_every_backend(|dir, settings| {
        let hour = std::time::Duration::from_secs(3600);
        let store = open_async_flush(dir, settings.clone().flush_pages(4096).flush_interval(hour));
        let receipts = put_numbers(&store, "t", 0..20);
        let image = crash_image(dir);
        assert_eq!(store.metrics().durable, receipts[0].log_offset);
        let tail_file = image.path().join("commitlog/open-with-ringstore-first");
        assert!(tail_file.exists());
        with_both_openers(image.path(), &settings, |store| assert_numbers(store, "t", 0..20));
        assert!(!tail_file.exists());
    });
}

#[test]
fn a_torn_tail_is_cut_and_its_bytes_are_kept_aside() {
    on_every_backend(|dir, settings| {
        let (image, end, records) = killed_before(dir, &settings, &[Message::new("t", 0, body(3))]);
        let torn = &records[0][..120];
        overwrite_log(image.path(), end, torn);
        let ((), warnings) = warnings_of(|| {
            with_both_openers(image.path(), &settings, |store| assert_numbers(store, "t", 0..3));
        });
        assert!(warnings.contains(&format!("120 bytes at log offset {end}")), "{warnings}");
        let kept = files_in(image.path().join("ringstore.set-aside"));
        assert_eq!(kept.iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>(), [torn]);
        let segment = fs::read(segment_path(image.path(), 0)).unwrap();
        assert!(segment[end as usize..].iter().all(|&byte| byte == 0));

        let store = Store::open(&image, settings).unwrap();
        assert_eq!(put_numbers(&store, "t", 3..4)[0].log_offset.0, end);
        assert_numbers(&store, "t", 0..4);
    });
}

#[test]
fn a_last_record_that_is_zeroed_from_or_flipped_at_any_byte_is_never_served() {
    on_every_backend(|dir, settings| {
        let last = Message::new("t", 0, "last").tag("a").key("k3").property("p", "v");
        let (image, end, records) = killed_before(dir, &settings, &[last]);
        let (image, record) = (image.path(), &records[0]);
        let count = |store: ringstore::Result<Store>| read_all(&store.unwrap(), "t", 0).len();
        overwrite_log(image, end, record);
        assert_eq!(count(Store::open_read_only(image, settings.clone())), 4);
        for at in 0..record.len() {
            let (mut zeroed, mut flipped) = (record.clone(), record.clone());
            zeroed[at..].fill(0);
            flipped[at] ^= 1 << (at % 8);
            for torn in [zeroed, flipped] {
                overwrite_log(image, end, &torn);
                assert_eq!(count(Store::open_read_only(image, settings.clone())), 3, "byte {at}");
                if at % 60 == 59 {
                    let copy = crash_image(image);
                    assert_eq!(count(Store::open(&copy, settings.clone())), 3, "byte {at}");
                }
            }
        }
    });
}

#[test]
fn whole_records_behind_a_torn_one_never_come_back() {
    on_every_backend(|dir, settings| {
        let equal = vec![Message::new("t", 0, "old"); 5];
        let (image, end, mut records) = killed_before(dir, &settings, &equal);
        records[0][50..].fill(0);
        overwrite_log(image.path(), end, &records.concat());
        let store = Store::open(&image, settings.clone().zero_ahead_bytes(0)).unwrap();
        store.put(&Message::new("t", 0, "new")).unwrap();
        with_both_openers(crash_image(image.path()).path(), &settings, |store| {
            let messages = read_all(store, "t", 0);
            assert_eq!((messages.len(), messages[3].body()), (4, &b"new"[..]));
        });
    });
}

#[test]
fn a_kill_just_after_a_segment_roll_with_queues_behind_loses_nothing() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings.clone()).unwrap();
        put_numbers(&store, "t", 0..100);
        let image = crash_image(dir);
        let mut count = 100;
        while put_numbers(&store, "t", count..count + 1)[0].log_offset.0 < SEGMENT_BYTES {
            count += 1;
        }
        // The log of now, with every other file as it was before.
        for start in [0, SEGMENT_BYTES] {
            fs::copy(segment_path(dir, start), segment_path(image.path(), start)).unwrap();
        }
        with_both_openers(image.path(), &settings, |store| {
            assert_numbers(store, "t", 0..count + 1);
            assert_keys(store, "t", [0, 100, count]);
        });
    });
}

#[test]
fn empty_and_stray_files_do_not_stop_an_open() {
    on_every_backend(|dir, settings| {
        let end = end_of(&fill(dir, &settings, 250)[249]);
        let next_segment = format!("commitlog/{:020}", end.next_multiple_of(SEGMENT_BYTES));
        let next_queue_file = format!("consumequeue/t/0/{:020}", 6000);
        let new_queue = format!("consumequeue/u/0/{:020}", 0);
        let strays = ["notes.txt", "commitlog/.DS_Store", "consumequeue/x", "consumequeue/t/0/x~"];
        let cases = [
            vec![(&*next_segment, 0), (&next_queue_file, 0), ("index/20200101000000000", 0)],
            vec![(&next_segment, SEGMENT_BYTES), (&next_queue_file, 2000), (&new_queue, 2000)],
            strays.map(|name| (name, 10)).into(),
        ];
        for leftovers in cases {
            let image = crash_image(dir);
            for (name, size) in leftovers {
                plant(image.path(), name, vec![0; size as usize]);
            }
            with_both_openers(image.path(), &settings, |store| assert_numbers(store, "t", 0..250));
            let store = Store::open(&image, settings.clone()).unwrap();
            put_numbers(&store, "t", 250..500);
            put_numbers(&store, "u", 0..5);
            store.close().unwrap();
            with_both_openers(image.path(), &settings, |store| {
                assert_numbers(store, "t", 0..500);
                assert_numbers(store, "u", 0..5);
                assert_keys(store, "t", [0, 249, 499]);
            });
        }
    });
}

#[test]
fn a_store_that_never_had_a_segment_takes_another_size() {
    let dir = scratch();
    Store::open(&dir, small().segment_bytes(2 * SEGMENT_BYTES)).unwrap().close().unwrap();
    std::fs::remove_file(segment_path(dir.path(), 0)).unwrap();
    fill(dir.path(), &small(), 1);
    assert_eq!(size_of_file(&segment_path(dir.path(), 0)), SEGMENT_BYTES);
}
