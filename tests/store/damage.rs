//! Harm to durable parts of the log is named, and nothing is deleted for it.

use std::fs;
use std::path::Path;

use ringstore::{Error, LogOffset, ReadRequest, Settings, Store};

use crate::support::*;

/// Where a record's body starts.
const BODY_AT: u64 = 88;

#[track_caller]
fn assert_names<T>(outcome: ringstore::Result<T>, dir: &Path, log_offset: u64) -> String {
    match outcome.map(drop) {
        Err(Error::Damaged { path, at, reason }) => {
            assert_eq!((path, at), (segment_path(dir, log_offset), log_offset % SEGMENT_BYTES));
            reason
        }
        other => panic!("expected damage at {log_offset}, got {other:?}"),
    }
}

fn refused_with_the_log_untouched(dir: &Path, settings: &Settings, log_offset: u64) -> String {
    let open = || untouched(&dir.join("commitlog"), || Store::open(dir, settings.clone()));
    assert_names(open(), dir, log_offset);
    // The refusal must not turn the damage into a torn tail for the next attempt.
    let reason = assert_names(open(), dir, log_offset);
    assert!(!dir.join("ringstore.set-aside").exists());
    reason
}

#[test]
fn a_flipped_bit_in_an_old_record_fails_the_reads_that_reach_it() {
    on_every_backend(|dir, settings| {
        let receipts = fill(dir, &settings, 600);
        let (victim, place) = (&receipts[200], receipts[200].log_offset.0);
        // In the body, in the born time, and in the properties.
        for at in [place + BODY_AT + 3, place + 44, end_of(victim) - 25] {
            flip_log_bit(dir, at);
            let check = |store: &Store| {
                let read = |offset: u64| store.read(&ReadRequest::new("t", 0, offset));
                let before = read(190).unwrap();
                assert_eq!((before.messages.len(), before.next.0), (10, 200));
                assert_names(read(200), dir, place);
                assert_names(store.read_log(LogOffset(place), 1, 1), dir, place);
                assert_names(store.find_id(victim.id()), dir, place);
                assert_names(find_number(store, "t", 200), dir, place);
                assert_eq!(read(201).unwrap().messages[0].body(), body(201));
                assert_keys(store, "t", [199, 201]);
            };
            untouched(&dir.join("commitlog"), || with_both_openers(dir, &settings, check));
            flip_log_bit(dir, at);
        }
        with_both_openers(dir, &settings, |store| assert_numbers(store, "t", 0..600));
    });
}

#[test]
fn a_damaged_header_is_blamed_on_the_log_and_its_neighbours_stay_readable() {
    on_every_backend(|dir, settings| {
        let place = fill(dir, &settings, 600)[200].log_offset.0;
        flip_log_bit(dir, place + 5);
        with_both_openers(dir, &settings, |store| {
            assert_names(try_read_all(store, "t", 0), dir, place);
            for number in [199, 201, 599] {
                let batch = store.read(&ReadRequest::new("t", 0, number)).unwrap();
                assert_eq!(batch.messages[0].body(), body(number));
            }
        });
    });
}

#[test]
fn damage_that_recovery_meets_below_the_durable_mark_stops_the_open() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings.clone()).unwrap();
        let receipts = put_numbers(&store, "t", 0..100);
        for victim in [50, 99] {
            let (image, place) = (crash_image(dir), receipts[victim].log_offset.0);
            // With no checkpoint, recovery reads the whole log.
            let _ = fs::remove_file(image.path().join("ringstore.checkpoint"));
            flip_log_bit(image.path(), place + BODY_AT);
            refused_with_the_log_untouched(image.path(), &settings, place);
            let reader = Store::open_read_only(&image, settings.clone());
            assert_names(
                reader.and_then(|store| try_read_all(&store, "t", 0)),
                image.path(),
                place,
            );

            flip_log_bit(image.path(), place + BODY_AT);
            with_both_openers(image.path(), &settings, |store| assert_numbers(store, "t", 0..100));
        }
    });
}

#[test]
fn a_missing_middle_segment_is_named_by_its_range() {
    on_every_backend(|dir, settings| {
        fill(dir, &settings, 600);
        fs::remove_file(segment_path(dir, SEGMENT_BYTES)).unwrap();
        let reason = refused_with_the_log_untouched(dir, &settings, SEGMENT_BYTES);
        assert!(reason.contains("65536 to 131072"), "{reason}");
        let reader = Store::open_read_only(dir, settings);
        assert_names(reader.and_then(|store| try_read_all(&store, "t", 0)), dir, SEGMENT_BYTES);
    });
}

#[test]
fn a_lost_end_of_the_log_is_not_taken_for_a_torn_tail() {
    on_every_backend(|dir, settings| {
        let end = end_of(&fill(dir, &settings, 600)[599]);
        let harms: [fn(&Path); 4] = [
            |last| fs::remove_file(last).unwrap(),
            |last| writable(last).set_len(0).unwrap(),
            |last| writable(last).set_len(4096).unwrap(),
            |last| overwrite(last, 0, &[0; SEGMENT_BYTES as usize]),
        ];
        for (index, harm) in harms.into_iter().enumerate() {
            let image = crash_image(dir);
            harm(&segment_path(image.path(), end));
            for open in [Store::open_read_only, Store::open] {
                let opened = open(image.path(), settings.clone());
                let read =
                    opened.and_then(|store| try_read_all(&store, "t", 0)).map(|all| all.len());
                let last = segment_path(image.path(), end);
                assert!(
                    matches!(&read, Err(Error::Damaged { path, .. }) if *path == last),
                    "harm {index}: {read:?}"
                );
            }
        }
    });
}

#[test]
fn a_log_with_no_segments_left_is_not_a_new_store() {
    on_every_backend(|dir, settings| {
        fill(dir, &settings, 10);
        fs::remove_file(segment_path(dir, 0)).unwrap();
        untouched(&dir.join("consumequeue"), || refused_with_the_log_untouched(dir, &settings, 0));
    });
}

#[test]
fn a_long_backlog_reads_alike_mapped_or_not_and_its_damage_is_named() {
    const MIB: u64 = 1 << 20;
    let (dir, settings) = (scratch(), Settings::new().segment_bytes(MIB).memory_budget(4 * MIB));
    let body = |number: usize| vec![number as u8; 20_000];
    let messages: Vec<_> = (0..2000).map(|n| ringstore::Message::new("t", 0, body(n))).collect();
    let receipts = Store::open(&dir, settings.clone()).unwrap().put_batch(&messages).unwrap();
    let segments = files_in(dir.path().join("commitlog"));
    flip_bit(&segments[0], receipts[20].log_offset.0 + BODY_AT);
    writable(&segments[3]).set_len(MIB / 2).unwrap();
    let cut_off = receipts.partition_point(|receipt| end_of(receipt) <= 3 * MIB + MIB / 2);
    let resumed = receipts.partition_point(|receipt| receipt.log_offset.0 < 4 * MIB);

    for mapped in [false, true] {
        let store = Store::open(&dir, settings.clone().mapped_reads(mapped)).unwrap();
        for (from, to, damaged) in [(0, 20, Some(0)), (21, cut_off, Some(3)), (resumed, 2000, None)]
        {
            let read = |offset: usize| store.read(&ReadRequest::new("t", 0, offset as u64));
            let mut next = from;
            while next < to {
                for message in read(next).unwrap().messages {
                    assert!(message.body() == body(next));
                    next += 1;
                }
            }
            match (read(to), damaged) {
                (Err(Error::Damaged { path, .. }), Some(index)) => {
                    assert_eq!(path, segments[index])
                }
                (other, _) => assert!(damaged.is_none() && other.unwrap().messages.is_empty()),
            }
        }
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        assert_eq!(maps.contains(dir.path().join("commitlog").to_str().unwrap()), mapped);
    }
}
