//! A device that fails writes, and then works again.

use std::io::Write;

use ringstore::{Error, Store};

use crate::disk::{FILE_SYSTEMS, Mount, Volume};
use crate::producer::{Producer, assert_holds};
use crate::workload::{audit, in_both_modes, message, settings};

#[test]
#[ignore = "needs root: run scripts/rigs"]
fn nothing_is_acknowledged_after_a_failed_write_until_a_reopen() {
    let (mut failed, mut bus_errors) = (0, 0);
    for kind in FILE_SYSTEMS {
        for pairs in in_both_modes() {
            println!("{kind} {pairs}");
            // The image is sparse, so a write to a new block needs memory that the tmpfs can refuse.
            let memory = Mount::in_memory("tmpfs");
            let volume = Volume::new(&memory, kind, 512);
            volume.allocate_all_but_free_space();
            let dir = volume.path().join("store");
            let pairs =
                format!("{pairs} mappedFileSizeCommitLog=64MiB maxMessageSize=64KiB zeroAhead=0");
            let mut producer = Producer::start(&dir, &pairs, 0);
            producer.await_acknowledgements(20);
            memory.set_exhausted(true);
            let stopped = producer.until(&["stopped"]).and_then(|_| producer.until(&["stopped"]));
            memory.set_exhausted(false);
            println!("  {stopped:?}");

            let _ = writeln!(producer.process.stdin.as_ref().unwrap());
            match producer.until(&["retried"]) {
                Some(retried) => {
                    assert!(retried.starts_with("retried Err(Failed("), "{retried}");
                    failed += 1;
                }
                None => bus_errors += 1,
            }
            let promised = producer.kill();

            // The page cache still shows what the device refused, and a reopen must not build on that.
            let mut durable = promised.durable;
            match Store::open(&dir, settings(&pairs)) {
                Ok(store) => {
                    assert_holds(Ok(store.clone()), durable);
                    durable = audit(&store);
                    store.put(&message(0, durable[0], 1)).unwrap();
                    store.close().unwrap();
                    durable[0] += 1;
                }
                Err(error @ Error::Io { .. }) => println!("  until a remount: {error}"),
                Err(other) => panic!("{other}"),
            }
            volume.remount();
            assert_holds(Store::open(&dir, settings(&pairs)), durable);
        }
    }
    println!("{failed} stores refused further puts, {bus_errors} ended with their file system");
    assert!(failed > 0);
}
