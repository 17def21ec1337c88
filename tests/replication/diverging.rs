//! Slaves whose logs are not a prefix of their master's.

use std::path::Path;

use ringstore::{BrokerRole, FlushMode, Message, Position, Settings, Store};

use crate::pair::*;
use crate::support::*;

/// Leaves a master and its slave closed, both with `count` numbers in the topic `t`.
fn copied(dirs: &[impl AsRef<Path>; 2], count: u64) {
    let master = async_master(&dirs[0]);
    put_numbers(&master, "t", 0..count);
    assert_identical(&master, &slave_of(&address_of(&master), &dirs[1]));
}

fn put_strays(store: &Store, topic: &str, count: usize) {
    let stray = Message::new(topic, 0, "stray ".repeat(50)).key("k300");
    store.put_batch(&vec![stray; count]).unwrap();
}

#[test]
fn the_old_master_rejoins_and_keeps_aside_what_only_it_had() {
    on_every_backend(|dir, settings| {
        for (flush, strays) in [(FlushMode::Sync, 1), (FlushMode::Async, 500)] {
            let dirs = ["old", "new"].map(|name| dir.join(format!("{name}-{strays}")));
            copied(&dirs, 300);
            // It needs no port to go astray.
            let old = Store::open(&dirs[0], small()).unwrap();
            let shared_end = old.metrics().visible.0 as usize;
            put_strays(&old, "t", strays);
            put_strays(&old, "only-old", 1);
            old.commit_offset("g", "t", 0, 301).unwrap();
            let old_end = old.metrics().visible.0 as usize;
            old.close().unwrap();
            let old_log = Vec::from_iter(segments(&dirs[0]).into_iter().flat_map(|file| file.1));

            let new = async_master(&dirs[1]);
            put_numbers(&new, "t", 300..700);
            let role = settings.clone().flush_mode(flush).role(BrokerRole::Slave);
            let old = Store::open(&dirs[0], role).unwrap();
            let follower = Store::open_read_only(&dirs[0], small()).unwrap();
            assert_eq!(read_all(&follower, "t", 0).len(), 300 + strays);
            old.set_master_address(&address_of(&new)).unwrap();
            await_copy(&new, &old);
            for reader in [&old, &follower] {
                assert_numbers(reader, "t", 0..700);
                assert_keys(reader, "t", [0, 299, 300, 699]);
                assert_eq!(reader.topics().unwrap(), ["t"]);
            }
            assert_identical(&new, &old);
            assert!(set_aside(&dirs[0]) == [&old_log[shared_end..old_end]]);
        }
    });
}

#[test]
fn a_running_slave_is_cut_back_under_its_readers_when_the_master_has_lost_its_tail() {
    let dirs = [scratch(), scratch()];
    let master = async_master(&dirs[0]);
    let slave = slave_of(&address_of(&master), &dirs[1]);
    put_numbers(&master, "t", 0..300);
    master.close().unwrap();
    let before_cut = crash_image(dirs[0].path());
    let master = async_master(&dirs[0]);
    slave.set_master_address(&address_of(&master)).unwrap();
    put_strays(&master, "t", 200);
    master.commit_offset("g", "t", 0, 500).unwrap();
    eventually(|| slave.consumer_offset("g", "t", 0).unwrap().is_some());
    master.close().unwrap();

    let master = sync_master(&before_cut);
    std::thread::scope(|scope| {
        let waiter =
            scope.spawn(|| slave.wait_any(&[Position::new("t", 0, 599)], PATIENT).unwrap());
        let reader = scope.spawn(|| while read_all(&slave, "t", 0).len() < 600 {});
        slave.set_master_address(&address_of(&master)).unwrap();
        await_slaves(&master, 1);
        assert!(slave.consumer_offset("g", "t", 0).unwrap() <= Some(300.into()));
        put_numbers(&master, "t", 300..600);
        assert_eq!(waiter.join().unwrap(), [0]);
        reader.join().unwrap();
    });
    assert_numbers(&slave, "t", 0..600);
    assert_identical(&master, &slave);
    assert_eq!(set_aside(&dirs[1]).len(), 1);
}

#[test]
fn a_deletion_that_only_the_old_master_had_is_undone() {
    let dirs = [scratch(), scratch()];
    copied(&dirs, 300);
    let old = async_master(&dirs[0]);
    old.delete_topic("t").unwrap();
    put_strays(&old, "t", 3);
    old.close().unwrap();
    let new = async_master(&dirs[1]);
    let old = slave_of(&address_of(&new), &dirs[0]);
    await_copy(&new, &old);
    assert_numbers(&old, "t", 0..300);
    assert_keys(&old, "t", [0, 299]);
    assert_identical(&new, &old);
}

/// The slave must be refused for `reason` with its log untouched, and copy afresh once reseeded.
#[track_caller]
fn refused_until_reseeded(master: &Store, dir: &Path, reason: &str) {
    let before = segments(dir);
    let settings = Settings::new().memory_budget(1 << 20).role(BrokerRole::Slave);
    let slave = Store::open(dir, settings.master_address(address_of(master))).unwrap();
    assert!(await_refusal(&slave, reason).contains("ringstore reseed"));
    await_refusal(master, reason);
    assert!(!slave.replication().master.unwrap().connected);
    assert!(master.replication().slaves.is_empty());
    assert!(matches!(ringstore::reseed(dir), Err(ringstore::Error::Locked { .. })));
    let queues = slave.queues(None).unwrap();
    slave.close().unwrap();

    plant(dir, "ringstore.lost-ends", "");
    let kept = ringstore::reseed(dir).unwrap();
    assert!(kept.join("ringstore.lost-ends").exists());
    assert!(segments(&kept) == before);
    assert_eq!(Store::open_read_only(&kept, small()).unwrap().queues(None).unwrap(), queues);
    assert_identical(master, &slave_of(&address_of(master), dir));
}

#[test]
fn a_copy_of_another_store_is_refused() {
    let (dirs, other) = ([scratch(), scratch()], scratch());
    copied(&dirs, 10);
    let master = async_master(&other);
    put_numbers(&master, "t", 0..20);
    refused_until_reseeded(&master, dirs[1].path(), "a copy of another store");
}

#[test]
fn a_store_with_no_id_is_judged_by_its_bytes() {
    let dirs = [scratch(), scratch()];
    fill(dirs[0].path(), &small(), 300);
    fill(dirs[1].path(), &small().store_host("127.0.0.2:1".parse().unwrap()), 300);
    let copy = crash_image(dirs[0].path());
    let master = async_master(&dirs[0]);
    put_numbers(&master, "t", 300..400);
    let slave = slave_of(&address_of(&master), &copy);
    await_copy(&master, &slave);
    slave.close().unwrap();
    await_slaves(&master, 0);
    refused_until_reseeded(&master, dirs[1].path(), "differs from the master's");
}

#[test]
fn a_slave_that_fell_behind_retention_is_refused() {
    let dirs = [scratch(), scratch()];
    copied(&dirs, 100);
    let master = async_master(&dirs[0]);
    let receipts = put_numbers(&master, "t", 100..900);
    master.delete_before(receipts[700].log_offset).unwrap();
    refused_until_reseeded(&master, dirs[1].path(), "which has expired");
}

#[test]
fn a_slave_with_other_segments_is_told_the_size() {
    let dirs = [scratch(), scratch()];
    fill(dirs[1].path(), &small().segment_bytes(2 * SEGMENT_BYTES), 0);
    let master = async_master(&dirs[0]);
    put_numbers(&master, "t", 0..5);
    refused_until_reseeded(&master, dirs[1].path(), "mappedFileSizeCommitLog=65536");
}

#[test]
fn a_reader_in_another_process_sees_a_suffix_that_was_replaced_by_one_as_long() {
    let dirs = [scratch(), scratch()];
    copied(&dirs, 10);
    let [old, new] = [0, 1].map(|index| async_master(&dirs[index]));
    old.put(&Message::new("a", 0, "x")).unwrap();
    new.put(&Message::new("b", 0, "x")).unwrap();
    old.close().unwrap();
    let old = Store::open(&dirs[0], small().role(BrokerRole::Slave)).unwrap();
    let reader = Store::open_read_only(&dirs[0], small()).unwrap();
    assert_eq!(reader.topics().unwrap(), ["a", "t"]);
    old.set_master_address(&address_of(&new)).unwrap();
    await_copy(&new, &old);
    assert_eq!(reader.topics().unwrap(), ["b", "t"]);
}

#[test]
fn a_slave_that_a_repair_has_left_without_some_messages_is_refused() {
    let dirs = [scratch(), scratch()];
    copied(&dirs, 900);
    // This is far from the end, which is all that a handshake compares.
    flip_log_bit(dirs[1].path(), 100);
    let repair = ringstore::inspect::repair(&dirs[1], &Settings::new(), |_| {}).unwrap();
    assert_eq!(repair.messages, 899);
    let master = sync_master(&dirs[0]);
    let slave = slave_of(&address_of(&master), &dirs[1]);
    assert!(await_refusal(&slave, "a repair has dropped messages").contains("ringstore reseed"));
    assert!(master.replication().slaves.is_empty());
    slave.close().unwrap();
    ringstore::reseed(&dirs[1]).unwrap();
    assert_identical(&master, &slave_of(&address_of(&master), &dirs[1]));
}

#[test]
fn a_repair_after_rocketmq_has_run_leaves_no_history() {
    let dirs = [scratch(), scratch()];
    copied(&dirs, 10);
    let history = dirs[0].path().join("ringstore.history");
    ringstore::inspect::repair(&dirs[0], &Settings::new(), |_| {}).unwrap();
    assert!(history.exists());
    // RocketMQ writes this over our stamp when it starts.
    overwrite(&dirs[0].path().join("lock"), 0, b"lock");
    ringstore::inspect::repair(&dirs[0], &Settings::new(), |_| {}).unwrap();
    assert!(!history.exists());
}

#[test]
fn what_was_cut_leaves_the_tail_file_from_which_a_power_cut_would_bring_it_back() {
    let dirs = [scratch(), scratch()];
    copied(&dirs, 10);
    let before_cut = crash_image(dirs[0].path());
    let master = async_master(&dirs[0]);
    let lazy = as_slave(&address_of(&master)).flush_mode(FlushMode::Async);
    let slave = Store::open(&dirs[1], lazy).unwrap();
    put_strays(&master, "t", 20);
    await_copy(&master, &slave);
    let has_strays = || {
        let tail = std::fs::read(dirs[1].path().join("commitlog/open-with-ringstore-first"));
        tail.unwrap().windows(5).any(|window| window == b"stray")
    };
    assert!(has_strays());

    let master = async_master(&before_cut);
    slave.set_master_address(&address_of(&master)).unwrap();
    await_slaves(&master, 1);
    assert!(!has_strays());
    put_numbers(&master, "t", 10..20);
    assert_identical(&master, &slave);
}
