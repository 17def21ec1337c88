//! A device that holds its writes for a while.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use ringstore::{Error, Message, Store};

use crate::disk::{Device, FILE_SYSTEMS};
use crate::memory_bytes;
use crate::producer::{Producer, assert_holds};
use crate::waiting::eventually;
use crate::workload::{SYNC, audit, in_both_modes, message, settings};

/// Long enough for anything that is not stuck to show it.
const WHILE: Duration = Duration::from_millis(100);

fn on_every_device(rig: impl Fn(&Device, &Path, &str)) {
    for kind in FILE_SYSTEMS {
        let device = Device::new(kind, 512);
        let dir = device.volume.path().join("store");
        for pairs in in_both_modes() {
            println!("{kind} {pairs}");
            rig(&device, &dir, &pairs);
            fs::remove_dir_all(&dir).unwrap();
        }
    }
}

#[test]
#[ignore = "needs root: run scripts/rigs"]
fn producers_wait_in_bounded_memory_and_metrics_show_the_stage() {
    on_every_device(|device, dir, pairs| {
        // Segments so large that only memory can hold producers back.
        let settings = settings(pairs).segment_bytes(32 << 20).max_message_bytes(64 << 10);
        let store = Store::open(dir, settings).unwrap();
        // A lap of the tail buffer, since the first touch of a page of the tail file can wait too.
        let batch = |first| (first..first + 1000).map(|at| message(0, at, 0)).collect::<Vec<_>>();
        store.put_batch(&batch(0)).unwrap();
        store.flush().unwrap();
        let (before, resident, resumed) =
            (store.metrics(), memory_bytes("VmRSS:"), AtomicBool::new(false));
        let count = thread::scope(|scope| {
            let producer = device.stalled(|| {
                let producer = scope.spawn(|| {
                    let mut next = 1000;
                    while !resumed.load(Ordering::Relaxed) {
                        next += store.put_batch(&batch(next)).unwrap().len() as u64;
                    }
                    next
                });
                let _end_producer = Finally(|| resumed.store(true, Ordering::Relaxed));
                let mut stuck = store.metrics();
                eventually(|| {
                    thread::sleep(WHILE);
                    let earlier = std::mem::replace(&mut stuck, store.metrics());
                    stuck.messages == earlier.messages
                        && stuck.stall_time >= earlier.stall_time + WHILE
                });
                thread::sleep(WHILE);
                let now = store.metrics();
                assert!(
                    now.write_time + now.sync_time >= stuck.write_time + stuck.sync_time + WHILE
                );
                assert_eq!(now.durable, before.durable);
                assert!(now.visible == before.visible || !pairs.contains(&format!("={SYNC}")));
                assert!(matches!(store.try_put(&Message::new("t", 0, "x")), Err(Error::Busy)));
                assert!(memory_bytes("VmRSS:") < resident + (16 << 20));
                producer
            });
            producer.join().unwrap()
        });
        assert_eq!(audit(&store), [count, 0]);
    });
}

/// Runs when a scope ends, also by a panic.
struct Finally<F: Fn()>(F);

impl<F: Fn()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
#[ignore = "needs root: run scripts/rigs"]
fn dropping_the_store_waits_for_its_writes() {
    on_every_device(|device, dir, pairs| {
        let store = Store::open(dir, settings(pairs)).unwrap();
        store.put(&message(0, 0, 0)).unwrap();
        let dropping = device.stalled(|| {
            // Under `ASYNC_FLUSH` a put can itself wait, for a page of the tail file.
            let dropping = thread::spawn(move || {
                let puts: Vec<_> = (1..300).map(|at| store.put_async(&message(0, at, 0))).collect();
                drop(store);
                puts
            });
            thread::sleep(WHILE);
            assert!(!dropping.is_finished() && is_locked(dir));
            dropping
        });
        let puts = dropping.join().unwrap();
        puts.into_iter().for_each(|put| _ = put.wait().unwrap());
        device.cut_power(|| ());
        assert_holds(Store::open(dir, settings(pairs)), [300, 0]);
    });
}

/// Whether anyone holds the byte that excludes other writers.
fn is_locked(dir: &Path) -> bool {
    let lock = dir.join("lock").metadata().unwrap();
    let (major, minor) = (rustix::fs::major(lock.dev()), rustix::fs::minor(lock.dev()));
    let row = format!(" {major:02x}:{minor:02x}:{} 0 0\n", lock.ino());
    fs::read_to_string("/proc/locks").unwrap().contains(&row)
}

#[test]
#[ignore = "needs root: run scripts/rigs"]
fn a_killed_writer_keeps_the_lock_until_its_writes_have_landed() {
    kill_with_a_write_in_flight("callerCommits=false");
}

#[test]
#[ignore = "needs root: run scripts/rigs"]
fn a_killed_writer_keeps_the_lock_until_its_rings_writes_have_landed() {
    kill_with_a_write_in_flight("callerCommits=false plainCommitSize=0");
}

fn kill_with_a_write_in_flight(commits: &str) {
    on_every_device(|device, dir, pairs| {
        let mut producer = Producer::start(dir, &format!("{pairs} {commits}"), 0);
        producer.await_acknowledgements(10);
        let open = || Store::open(dir, settings(pairs));
        let (promised, opened) = thread::scope(|scope| {
            let opening = device.stalled(|| {
                thread::sleep(WHILE);
                producer.process.kill().unwrap();
                thread::sleep(WHILE);
                assert!(is_locked(dir), "the lock is free with a write in flight");
                let opening = scope.spawn(open);
                thread::sleep(WHILE);
                opening
            });
            (producer.kill(), opening.join().unwrap())
        });
        // A process with a thread in the device's queue has not ended yet, and counts as alive.
        let store = match opened {
            Err(Error::Locked { .. }) => open().unwrap(),
            waited => waited.unwrap(),
        };
        assert_holds(Ok(store.clone()), promised.acknowledged);
        let ends = audit(&store);
        store.put(&message(0, ends[0], 1)).unwrap();
        store.close().unwrap();
        drop(store);
        device.cut_power(|| ());
        assert_holds(open(), [ends[0] + 1, ends[1]]);
    });
}
