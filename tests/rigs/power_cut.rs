//! Power cuts under load.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use ringstore::Store;

use crate::disk::{Device, FILE_SYSTEMS};
use crate::given;
use crate::producer::{Producer, assert_holds};
use crate::workload::{ASYNC, SYNC, audit, configurations, settings};

/// Cuts the power `cuts` times under each configuration, on one store that lives through them all.
fn cut_repeatedly(sector_bytes: u32, flush: &str, cuts: u32) {
    let (cuts, mut total, mut kept) = (if given("RIGS_QUICK") { cuts.min(2) } else { cuts }, 0, 0);
    for kind in FILE_SYSTEMS {
        let device = Device::new(kind, sector_bytes);
        let dir = device.volume.path().join("store");
        for pairs in configurations(flush) {
            println!("{kind} {pairs}");
            let mut durable = [0; 2];
            for cut in 0..cuts {
                let zero_ahead = ["0", "64KiB"][cut as usize % 2];
                let pairs = format!("{pairs} reactors={} zeroAhead={zero_ahead}", 1 + cut % 3);
                let start = |run| {
                    let mut producer = Producer::start(&dir, &pairs, run);
                    producer.await_acknowledgements(fastrand::u32(1..40));
                    producer
                };
                // A kill leaves data that is readable but not durable.
                if cut % 4 == 1 {
                    let promised = start(2 * cut).kill();
                    assert_holds(Store::open_read_only(&dir, settings("")), promised.acknowledged);
                }
                let producer = start(2 * cut + 1);
                let promised = device.cut_power(|| producer.kill());
                durable = [0, 1].map(|queue| promised.durable[queue].max(durable[queue]));
                assert_holds(Store::open_read_only(&dir, settings("")), durable);
                total += 1;
            }
            assert_holds(Store::open(&dir, settings(&pairs)), durable);
            kept += durable.iter().sum::<u64>();
            fs::remove_dir_all(&dir).unwrap();
        }
    }
    println!("{total} power cuts under {flush}: all {kept} durable messages kept, none damaged");
}

#[test]
#[ignore = "needs root: run scripts/rigs"]
fn sync_flush_loses_nothing_acknowledged() {
    cut_repeatedly(512, SYNC, 9);
}

#[test]
#[ignore = "needs root: run scripts/rigs"]
fn async_flush_loses_only_an_unflushed_suffix() {
    cut_repeatedly(512, ASYNC, 2);
}

#[test]
#[ignore = "needs root: run scripts/rigs"]
fn sectors_of_4096_bytes_change_nothing() {
    cut_repeatedly(4096, SYNC, 1);
}

#[test]
#[ignore = "needs root: run scripts/rigs"]
fn the_rig_loses_what_was_not_synced() {
    for kind in FILE_SYSTEMS {
        let device = Device::new(kind, 512);
        let (path, dir) = (device.volume.path().join("plain"), device.volume.path().join("store"));
        let file = File::create(&path).unwrap();
        file.write_all_at(b"old", 0).unwrap();
        file.sync_all().unwrap();
        File::open(device.volume.path()).unwrap().sync_all().unwrap();
        // This reaches the device's cache, as a direct write would, and no flush follows.
        file.write_all_at(b"new", 0).unwrap();
        crate::disk::write_back(&path);
        device.cut_power(|| drop(file));
        assert_eq!(fs::read(&path).unwrap(), b"old", "{kind} kept an unsynced write");

        let lost = (0..20).find_map(|run| {
            let mut producer = Producer::start(&dir, &format!("flushDiskType={ASYNC}"), run);
            producer.await_acknowledgements(20);
            let promised = device.cut_power(|| producer.kill()).acknowledged.iter().sum::<u64>();
            let found = audit(&Store::open(&dir, settings("")).unwrap()).iter().sum();
            promised.checked_sub(found).filter(|&lost| lost > 0)
        });
        println!("{kind} lost {} messages that {ASYNC} had acknowledged", lost.unwrap());
    }
}
