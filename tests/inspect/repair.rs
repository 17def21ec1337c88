use std::collections::BTreeSet;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use ringstore::inspect::{self, Progress, Repair};
use ringstore::{Error, FindRequest, Message, Receipt, Settings, Store, StoredMessage};

use crate::stores::*;
use crate::support::*;

type Place = (String, u32, u64);

fn place(message: &StoredMessage) -> Place {
    (message.topic().to_owned(), message.queue(), message.queue_offset().0)
}

fn listed(repair: &Repair) -> BTreeSet<Place> {
    let places = repair.lost_messages.iter().flat_map(|lost| {
        let offsets = lost.queue_offsets.start.0..lost.queue_offsets.end.0;
        offsets.map(|offset| (lost.topic.clone(), lost.queue, offset))
    });
    places.collect()
}

fn queued_messages(dir: &Path) -> Vec<StoredMessage> {
    let store = Store::open_read_only(dir, Settings::new()).unwrap();
    let queues = store.queues(None).unwrap();
    queues.iter().flat_map(|queue| read_all(&store, &queue.topic, queue.queue)).collect()
}

fn queue_ends(dir: &Path) -> BTreeSet<Place> {
    let queues = Store::open_read_only(dir, Settings::new()).unwrap().queues(None).unwrap();
    queues.into_iter().map(|queue| (queue.topic, queue.queue, queue.end.0)).collect()
}

fn repair(dir: &Path) -> Repair {
    inspect::repair(dir, &Settings::new(), drop).unwrap()
}

/// Harms a copy of `original` and repairs it. Exactly the messages whose bytes changed must be lost.
fn salvage(original: &Path, harm: impl FnOnce(&Path)) -> (tempfile::TempDir, Repair) {
    let (copy, before) = (crash_image(original), queued_messages(original));
    let dir = copy.path();
    harm(dir);
    let is_intact = |message: &&StoredMessage| {
        let at = message.log_offset().0;
        let segment = fs::read(segment_path(dir, at)).unwrap_or_default();
        segment
            .get((at % SEGMENT_BYTES) as usize..)
            .is_some_and(|it| it.starts_with(message.record()))
    };
    let (intact, lost): (Vec<_>, Vec<_>) = before.iter().partition(is_intact);
    assert!(!verify(dir).is_sound());

    let harmed = snapshot(dir);
    let planned = inspect::plan_repair(dir, &Settings::new(), drop).unwrap();
    assert!(snapshot(dir) == harmed, "a dry run changed the store");
    let done = repair(dir);
    assert_eq!(
        (&planned.lost_ranges, &planned.lost_messages),
        (&done.lost_ranges, &done.lost_messages)
    );
    assert_eq!(listed(&done), lost.iter().map(|it| place(it)).collect(), "{done:#?}");
    assert_sound(dir);
    assert!(scan_all(dir).1.is_empty());
    let after = queued_messages(dir);
    assert!(after.iter().map(|it| it.record()).eq(intact.iter().map(|it| it.record())));

    let again = repair(dir);
    assert!(again.lost_ranges.is_empty() && again.lost_messages.is_empty(), "{again:#?}");
    let store = Store::open(dir, Settings::new()).unwrap();
    for (topic, queue, end) in queue_ends(original) {
        assert_eq!(
            store.put(&Message::new(&*topic, queue, "next")).unwrap().queue_offset.0,
            end,
            "{topic}"
        );
    }
    store.close().unwrap();
    assert_sound(dir);
    (copy, done)
}

fn flip(receipt: &Receipt) -> impl FnOnce(&Path) {
    move |dir| flip_log_bit(dir, receipt.log_offset.0 + 90)
}

#[test]
fn a_flipped_bit_costs_one_message_whose_bytes_are_kept() {
    let (original, receipts) = closed_store();
    let victim = &receipts[301];
    let (dir, done) = salvage(original.path(), flip(victim));
    assert_eq!(done.lost_ranges[0].log_offsets, victim.log_offset..end_of(victim).into());

    let segment = fs::read(segment_path(original.path(), victim.log_offset.0)).unwrap();
    let mut expected =
        segment[(victim.log_offset.0 % SEGMENT_BYTES) as usize..][..victim.size as usize].to_vec();
    expected[90] ^= 4;
    assert_eq!(fs::read(&files_in(&done.set_aside)[0]).unwrap(), expected);
    let store = Store::open_read_only(&dir, Settings::new()).unwrap();
    let hits = |key| store.find(&FindRequest::new("b", key)).unwrap().messages.len();
    assert_eq!((hits("k301"), hits("k304")), (0, 1));
}

#[test]
fn the_first_and_last_offsets_of_a_queue_are_not_reused() {
    let (original, receipts) = closed_store();
    for index in [0, 897, 899] {
        salvage(original.path(), flip(&receipts[index]));
    }
}

#[test]
fn a_lost_end_outlives_a_visit_by_rocketmq_and_the_loss_of_our_checkpoint() {
    let (dir, receipts) = closed_store();
    flip(&receipts[897])(dir.path());
    repair(dir.path());
    for (name, content) in [("lock", "lock"), ("ringstore.checkpoint", "")] {
        let copy = crash_image(dir.path());
        fs::write(copy.path().join(name), content).unwrap();
        assert!(queue_ends(copy.path()).contains(&("a".into(), 0, 300)), "{name}");
        let store = Store::open(&copy, small()).unwrap();
        assert_eq!(put_mixed(&store, 0..1)[0].queue_offset.0, 300, "{name}");
    }
}

#[test]
fn a_lost_end_outlives_a_rebuild_that_stops_halfway() {
    let (dir, receipts) = closed_store();
    flip(&receipts[897])(dir.path());
    repair(dir.path());
    fs::remove_file(dir.path().join("ringstore.checkpoint")).unwrap();
    // With so little memory the rebuild has replaced queue files by the time that it meets this.
    flip(&receipts[899])(dir.path());
    Store::open(&dir, small().memory_budget(64 << 10)).unwrap_err();
    assert!(dir.path().join("ringstore.checkpoint").exists());
    flip(&receipts[899])(dir.path());

    assert!(queue_ends(dir.path()).contains(&("a".into(), 0, 300)));
    assert_eq!(put_mixed(&Store::open(&dir, small()).unwrap(), 0..1)[0].queue_offset.0, 300);
    assert!(!dir.path().join("ringstore.lost-ends").exists());
    assert_sound(dir.path());
}

#[test]
fn a_loss_past_the_checkpoint_is_not_reused_either() {
    let (original, receipts) = killed_store();
    salvage(original.path(), flip(&receipts[598]));
}

#[test]
fn a_queue_that_loses_its_only_message_goes_on_after_it() {
    let (original, _) = closed_store();
    let store = Store::open(&original, small()).unwrap();
    let only = store.put(&Message::new("lone", 3, body(1))).unwrap();
    store.close().unwrap();
    salvage(original.path(), flip(&only));
}

#[test]
fn missing_and_short_segments_are_salvaged_around() {
    let (original, receipts) = closed_store();
    let last = receipts[899].log_offset.0;
    for at in [2 * SEGMENT_BYTES, last] {
        salvage(original.path(), |dir| fs::remove_file(segment_path(dir, at)).unwrap());
        salvage(original.path(), |dir| truncate(&segment_path(dir, at), last % SEGMENT_BYTES / 2));
    }
}

#[test]
fn scattered_damage_is_salvaged_around() {
    let (original, receipts) = closed_store();
    for seed in 0..4 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        salvage(original.path(), |dir| {
            for _ in 0..6 {
                let at = random.u64(..receipts[899].log_offset.0);
                let len = random.u64(1..3000).min(SEGMENT_BYTES - at % SEGMENT_BYTES);
                let bytes = vec![random.choice([0, 0xFF]).unwrap(); len as usize];
                overwrite(&segment_path(dir, at), at % SEGMENT_BYTES, &bytes);
            }
        });
    }
}

#[test]
fn expired_and_deleted_messages_stay_gone_and_are_not_listed() {
    let dir = scratch();
    let store = Store::open(&dir, small()).unwrap();
    put_numbers(&store, "expired", 0..5);
    let receipts = put_mixed(&store, 0..600);
    store.delete_topic("b").unwrap();
    put_mixed(&store, 600..609);
    let start = store.delete_before(receipts[300].log_offset).unwrap();
    store.close().unwrap();
    let first = receipts.iter().step_by(3).find(|it| it.log_offset >= start).unwrap();
    salvage(dir.path(), flip(first));
    // The marker of the deletion.
    salvage(dir.path(), |dir| flip_log_bit(dir, end_of(&receipts[599]) + 90));
}

#[test]
fn rocketmqs_stores_are_salvaged() {
    for name in ["5.5.1-clean", "4.9.8-clean"] {
        let fixture = Fixture::unpack(name);
        let mut messages = queued_messages(&fixture.dir);
        messages.retain(|it| it.topic() == "orders" && it.queue() == 0);
        let (middle, last) =
            (messages[100].log_offset().0, messages.last().unwrap().log_offset().0);
        let segments = files_in(fixture.dir.join("commitlog")).len() as u64;
        assert!(segments >= 3);
        salvage(&fixture.dir, |dir| flip_log_bit(dir, middle + 5));
        salvage(&fixture.dir, |dir| flip_log_bit(dir, last + 5));
        salvage(&fixture.dir, |dir| fs::remove_file(segment_path(dir, 3 * SEGMENT_BYTES)).unwrap());
        salvage(&fixture.dir, |dir| fs::remove_file(segment_path(dir, last)).unwrap());
        // No checksum covers the queue offset.
        for byte in [22, 26, 27] {
            salvage(&fixture.dir, |dir| flip_log_bit(dir, middle + byte));
        }
    }
}

#[test]
fn an_interrupted_repair_shuts_the_store_until_it_is_run_again() {
    let (dir, receipts) = closed_store();
    flip(&receipts[897])(dir.path());
    let die = |progress: Progress| assert_ne!(progress.stage, "rebuilding");
    catch_unwind(AssertUnwindSafe(|| inspect::repair(&dir, &Settings::new(), die))).unwrap_err();

    let refusal = Store::open(&dir, small()).unwrap_err();
    assert!(refusal.to_string().contains("ringstore repair"), "{refusal}");
    assert!(!verify(dir.path()).is_sound());
    let done = repair(dir.path());
    assert_eq!((listed(&done), done.lost_ranges.len()), ([("a".into(), 0, 299)].into(), 1));
    assert_sound(dir.path());
    assert_eq!(put_mixed(&Store::open(&dir, small()).unwrap(), 0..1)[0].queue_offset.0, 300);
}

#[test]
fn unusable_consumer_offsets_are_listed_and_kept() {
    let (dir, _) = closed_store();
    fs::write(dir.path().join("config/consumerOffset.json"), "{\"offsetTa").unwrap();
    let done = repair(dir.path());
    assert_eq!(done.lost_config, ["consumerOffset.json"]);
    assert_eq!(fs::read(&files_in(&done.set_aside)[0]).unwrap(), b"{\"offsetTa");
    Store::open(&dir, small()).unwrap();
}

#[test]
fn it_refuses_a_live_store_and_makes_no_new_one() {
    let dir = scratch();
    let missing = dir.path().join("missing");
    assert!(matches!(inspect::repair(&missing, &small(), drop), Err(Error::NotAStore { .. })));
    assert!(!missing.exists());
    let _store = Store::open(&dir, small()).unwrap();
    assert!(matches!(inspect::repair(&dir, &small(), drop), Err(Error::Locked { .. })));
    assert!(matches!(inspect::plan_repair(&dir, &small(), drop), Err(Error::Locked { .. })));
}
