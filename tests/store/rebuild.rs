//! Everything but the log is derived from it, so harm to the rest must lose nothing.

use std::fs;
use std::path::{Path, PathBuf};

use ringstore::{Error, Message, ReadRequest, Store};

use crate::support::*;

const COUNT: u64 = 450;

type Harm = (&'static str, fn(&Path));

const LOSSES: [Harm; 3] = [
    ("missing", |path| fs::remove_file(path).unwrap()),
    ("zeroed", |path| overwrite(path, 0, &vec![0; size_of_file(path) as usize])),
    ("truncated", |path| writable(path).set_len(30).unwrap()),
];

/// Harms one of `victims` in each copy of a store. A reader, a writer and then a reader of what that
/// writer left must find everything, and the store must take more.
fn survives(victims: impl Fn(&Path) -> Vec<PathBuf>, harms: &[Harm]) {
    on_every_backend(|dir, settings| {
        fill(dir, &settings, COUNT);
        assert!(!victims(dir).is_empty());
        for (victim, (name, harm)) in
            victims(dir).iter().flat_map(|victim| harms.iter().map(move |harm| (victim, harm)))
        {
            let (image, victim) = (crash_image(dir), victim.strip_prefix(dir).unwrap());
            println!("{} {name}", victim.display());
            harm(&image.path().join(victim));
            let check = |store: &Store, count| {
                assert_numbers(store, "t", 0..count);
                assert_keys(store, "t", [0, 1, 200, 398, 399, count - 1]);
            };
            let reader = || Store::open_read_only(&image, settings.clone()).unwrap();
            untouched(image.path(), || check(&reader(), COUNT));
            let store = Store::open(&image, settings.clone()).unwrap();
            put_numbers(&store, "t", COUNT..COUNT + 1);
            check(&store, COUNT + 1);
            store.close().unwrap();
            assert_eq!(warnings_of(|| check(&reader(), COUNT + 1)).1, "");
        }
    });
}

fn first_middle_and_last_queue_files(dir: &Path) -> Vec<PathBuf> {
    files_in(dir.join("consumequeue/t/0")).into_iter().step_by(2).collect()
}

#[test]
fn missing_zeroed_and_truncated_queue_files_are_rebuilt() {
    survives(first_middle_and_last_queue_files, &LOSSES);
}

#[test]
fn queue_entries_with_a_flipped_bit_are_rebuilt() {
    let flips: [Harm; 4] = [
        ("far off", |path| flip_bit(path, 1)),
        ("a little off", |path| flip_bit(path, 20 * 7 + 7)),
        ("of another size", |path| flip_bit(path, 20 * 49 + 11)),
        ("another message's", |path| overwrite(path, 20, &fs::read(path).unwrap()[40..60])),
    ];
    survives(|dir| first_middle_and_last_queue_files(dir).split_off(1), &flips);
}

#[test]
fn an_entry_that_damage_makes_look_expired_hides_no_message() {
    let dir = scratch();
    let receipts = fill(dir.path(), &small(), COUNT);
    let store = Store::open(&dir, small()).unwrap();
    let start = store.delete_before(SEGMENT_BYTES.into()).unwrap();
    store.close().unwrap();
    let first = receipts.partition_point(|receipt| receipt.log_offset < start) as u64;
    // The search for the first retained message starts here.
    let middle = (first / 100 * 100).midpoint(COUNT);
    assert!(0 < first && first < middle);
    let file = dir.path().join(format!("consumequeue/t/0/{:020}", middle / 100 * 2000));
    overwrite(&file, middle % 100 * 20, &1u64.to_be_bytes());
    with_both_openers(dir.path(), &small(), |store| assert_numbers(store, "t", first..COUNT));
}

#[test]
fn missing_zeroed_and_truncated_index_files_are_rebuilt() {
    survives(|dir| files_in(dir.join("index")), &LOSSES);
}

#[test]
fn missing_directories_of_queues_and_keys_are_rebuilt() {
    let directories = |dir: &Path| ["consumequeue", "index"].map(|name| dir.join(name)).into();
    survives(directories, &[("missing", |path| fs::remove_dir_all(path).unwrap())]);
}

#[test]
fn the_control_files_can_be_lost() {
    let names = ["ringstore.checkpoint", "ringstore.state", "ringstore.live", "checkpoint", "lock"];
    survives(|dir| names.map(|name| dir.join(name)).into(), &LOSSES[..2]);
}

#[test]
fn a_flipped_bit_in_a_control_file_loses_nothing() {
    let names = ["ringstore.checkpoint", "ringstore.state", "ringstore.live"];
    survives(
        |dir| names.map(|name| dir.join(name)).into(),
        &[("flipped", |path| flip_bit(path, 12))],
    );
}

#[test]
fn a_control_file_that_reads_as_ones_loses_nothing() {
    let names = ["ringstore.checkpoint", "ringstore.state", "ringstore.live"];
    survives(
        |dir| names.map(|name| dir.join(name)).into(),
        &[("ones", |path| overwrite(path, 0, &vec![0xFF; size_of_file(path) as usize]))],
    );
}

#[test]
fn a_queue_file_that_vanishes_under_a_running_store_is_rebuilt() {
    on_every_backend(|dir, settings| {
        fill(dir, &settings, COUNT);
        let store = Store::open(dir, settings.clone()).unwrap();
        fs::remove_dir_all(dir.join("consumequeue/t")).unwrap();
        put_numbers(&store, "t", COUNT..COUNT + 10);
        assert_numbers(&store, "t", 0..COUNT + 10);
        store.close().unwrap();
        assert_eq!(files_in(dir.join("consumequeue/t/0")).len(), 5);
    });
}

#[test]
fn a_wrong_tag_code_in_a_queue_entry_never_serves_another_tag() {
    on_every_backend(|dir, settings| {
        let messages = ["a", "b"].map(|tag| Message::new("t", 0, tag).tag(tag));
        Store::open(dir, settings.clone()).unwrap().put_batch(&messages).unwrap();
        let queue = &files_in(dir.join("consumequeue/t/0"))[0];
        overwrite(queue, 12, &fs::read(queue).unwrap()[32..40]);
        with_both_openers(dir, &settings, |store| {
            let batch =
                store.read(&ReadRequest::new("t", 0, 0).tags("b".parse().unwrap())).unwrap();
            assert_eq!(batch.messages.iter().map(|found| found.body()).collect::<Vec<_>>(), [b"b"]);
        });
    });
}

/// An index file has a 40-byte header, then 4-byte slots, then entries: hash, log offset, time, link.
fn index_entry_at(entry: u64) -> u64 {
    40 + 4 * 50 + 20 * entry
}

/// RocketMQ's index has no checksum. A look-up that meets a wrong entry must not answer wrongly.
fn look_up_is_right_or_fails(harm: impl Fn(&Path)) {
    on_every_backend(|dir, settings| {
        fill(dir, &settings, 100);
        harm(&files_in(dir.join("index"))[0]);
        with_both_openers(dir, &settings, |store| {
            for number in 0..100 {
                match find_number(store, "t", number) {
                    Ok(found) => assert_eq!(found, [number]),
                    Err(error) => assert!(matches!(error, Error::Damaged { .. }), "{error}"),
                }
            }
            assert_numbers(store, "t", 0..100);
        });
    });
}

#[test]
fn a_cyclic_index_chain_ends() {
    look_up_is_right_or_fails(|index| {
        overwrite(index, index_entry_at(90) + 16, &90u32.to_be_bytes())
    });
}

#[test]
fn an_index_entry_that_points_beside_its_record_gives_no_wrong_answer() {
    look_up_is_right_or_fails(|index| flip_bit(index, index_entry_at(90) + 11));
}
