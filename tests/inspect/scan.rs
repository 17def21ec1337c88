use std::fs;
use std::ops::ControlFlow;
use std::time::Duration;

use ringstore::inspect;
use ringstore::{Error, FlushMode, Message, Receipt, Settings, Store, StoredMessage};

use crate::stores::*;
use crate::support::*;

#[track_caller]
fn assert_exactly<'a>(messages: &[StoredMessage], receipts: impl IntoIterator<Item = &'a Receipt>) {
    let found: Vec<_> = messages.iter().map(StoredMessage::log_offset).collect();
    assert_eq!(found, receipts.into_iter().map(|it| it.log_offset).collect::<Vec<_>>());
}

#[test]
fn it_needs_only_the_log_and_changes_nothing() {
    let (dir, receipts) = closed_store();
    fs::remove_dir_all(dir.path().join("consumequeue")).unwrap();
    fs::write(dir.path().join("config/consumerOffset.json"), "{").unwrap();
    let before = snapshot(dir.path());
    let (messages, damage) = scan_all(dir.path());
    assert!(damage.is_empty());
    assert_exactly(&messages, &receipts);
    assert!(messages.iter().zip(0..).all(|(message, n)| message.body() == body(n)));
    assert!(snapshot(dir.path()) == before);
    let stopped = inspect::scan(&dir, &Settings::new(), |_| ControlFlow::Break(7)).unwrap();
    assert_eq!(stopped, ControlFlow::Break(7));
}

#[test]
fn it_goes_on_past_a_flipped_bit_a_missing_segment_and_a_short_one() {
    let (dir, receipts) = closed_store();
    let cut = 4 * SEGMENT_BYTES + 30_001;
    flip_log_bit(dir.path(), receipts[5].log_offset.0 + 90);
    fs::remove_file(segment_path(dir.path(), 2 * SEGMENT_BYTES)).unwrap();
    truncate(&segment_path(dir.path(), cut), cut % SEGMENT_BYTES);
    let is_intact = |it: &&Receipt| match it.log_offset.0 / SEGMENT_BYTES {
        2 => false,
        4 => end_of(it) <= cut,
        _ => it.log_offset != receipts[5].log_offset,
    };
    let (messages, damage) = scan_all(dir.path());
    assert_exactly(&messages, receipts.iter().filter(is_intact));
    assert_eq!(damage.len(), 3);
    assert!(matches!(&damage[0], Error::Damaged { at, .. } if *at == receipts[5].log_offset.0));
}

#[test]
fn a_torn_tail_is_no_damage_but_a_damaged_last_record_is() {
    let (dir, receipts) = killed_store();
    let end = end_of(&receipts[599]);
    overwrite(&segment_path(dir.path(), end), end % SEGMENT_BYTES, b"half a record");
    let (messages, damage) = scan_all(dir.path());
    assert_eq!((messages.len(), damage.len()), (600, 0));
    flip_log_bit(dir.path(), end - 30);
    let (messages, damage) = scan_all(dir.path());
    assert_eq!((messages.len(), damage.len()), (599, 1));
}

#[test]
fn it_includes_what_only_the_tail_file_holds() {
    let dir = scratch();
    let lazy = small().flush_mode(FlushMode::Async).flush_pages(4096);
    let store = Store::open(&dir, lazy.flush_interval(Duration::from_secs(3600))).unwrap();
    let receipts = put_mixed(&store, 0..20);
    assert_exactly(&scan_all(dir.path()).0, &receipts);

    let killed = scratch();
    fs::create_dir(killed.path().join("commitlog")).unwrap();
    for name in [
        "lock",
        "abort",
        "ringstore.state",
        "ringstore.live",
        "commitlog/open-with-ringstore-first",
    ] {
        fs::copy(dir.path().join(name), killed.path().join(name)).unwrap();
    }
    fs::write(segment_path(killed.path(), 0), vec![0; SEGMENT_BYTES as usize]).unwrap();
    assert_exactly(&scan_all(killed.path()).0, &receipts);
    assert_sound(killed.path());
    assert_eq!(inspect::repair(&killed, &Settings::new(), drop).unwrap().messages, 20);
    assert_eq!(files_in(killed.path().join("commitlog")).len(), 1);
    assert_eq!(assert_sound(killed.path()).queue_entries, 20);
}

#[test]
fn deleted_topics_are_left_out() {
    let dir = scratch();
    let store = Store::open(&dir, small()).unwrap();
    let mut receipts = put_mixed(&store, 0..3);
    store.delete_topic("b").unwrap();
    receipts.remove(1);
    receipts.push(store.put(&Message::new("b", 0, "again")).unwrap());
    assert_exactly(&scan_all(dir.path()).0, &receipts);
    store.close().unwrap();
    assert_exactly(&scan_all(dir.path()).0, &receipts);
    fs::remove_file(dir.path().join("ringstore.checkpoint")).unwrap();
    assert_exactly(&scan_all(dir.path()).0, &receipts);
}
