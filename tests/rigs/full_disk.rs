//! A file system with no free space.

use std::fs::{self, File};
use std::path::Path;

use ringstore::{Error, Message, Store};
use rustix::fs::{FallocateFlags, fallocate};

use crate::disk::{FILE_SYSTEMS, Mount, Volume};
use crate::entries_in;
use crate::waiting::eventually;
use crate::workload::{TOPIC, audit, in_both_modes, message, settings};

/// Takes all free space but `spare_bytes`, in a file of that name.
fn fill(path: &Path, spare_bytes: u64) {
    let file = File::options().create(true).append(true).open(path).unwrap();
    let mut size = file.metadata().unwrap().len();
    for step in (12..29).rev().map(|power| 1 << power) {
        while fallocate(&file, FallocateFlags::empty(), size, step).is_ok() {
            size += step;
        }
    }
    file.set_len(size - spare_bytes).unwrap();
    file.sync_all().unwrap();
}

/// Puts, with new queues and offsets on the way, until that is refused. Returns the next offset.
fn put_until_refused(store: &Store, mut next: u64) -> u64 {
    loop {
        match store.put(&message(0, next, 0)) {
            Ok(receipt) => assert_eq!(receipt.queue_offset.0, next),
            Err(Error::DiskFull) => return next,
            Err(other) => panic!("{other}"),
        }
        next += 1;
        store.commit_offset("group", TOPIC, 0, next).unwrap();
        if next.is_multiple_of(50) {
            let put = store.put(&Message::new("spread", next as u32, "x"));
            assert!(matches!(put, Ok(_) | Err(Error::DiskFull)), "{put:?}");
        }
    }
}

fn resume(store: &Store, next: u64) -> u64 {
    for offset in next..next + 300 {
        eventually(|| match store.put(&message(0, offset, 0)) {
            Err(Error::DiskFull) => false,
            put => put.unwrap().queue_offset.0 == offset,
        });
    }
    next + 300
}

#[test]
#[ignore = "needs root: run scripts/rigs"]
fn appends_are_refused_reads_go_on_and_writes_resume_unaided() {
    for kind in FILE_SYSTEMS {
        let memory = Mount::in_memory("tmpfs");
        let volume = Volume::new(&memory, kind, 512);
        let (dir, filler) = (volume.path().join("store"), volume.path().join("filler"));
        for (index, pairs) in in_both_modes().iter().enumerate() {
            // Space runs out at another point each time: in the log, a queue, the index or the offsets.
            let spare_bytes = [0, 4, 16, 64, 260, 300, 540][index % 7] << 10;
            println!("{kind} {pairs}, {spare_bytes} bytes spare");
            let descriptors = entries_in("/proc/self/fd");
            let store = Store::open(&dir, settings(pairs)).unwrap();
            let mut next = resume(&store, 0);
            fill(&filler, spare_bytes);
            next = put_until_refused(&store, next);
            assert_eq!(audit(&store), [next, 0]);
            fs::remove_file(&filler).unwrap();
            next = resume(&store, next);
            store.save_offsets().unwrap();

            fill(&filler, 0);
            next = put_until_refused(&store, next);
            // Only the newest consumer offsets can find no room.
            if let Err(error) = store.close() {
                assert!(error.to_string().contains("No space left"), "{error}");
            }
            drop(store);
            fill(&filler, 0);
            assert_eq!(audit(&Store::open_read_only(&dir, settings("")).unwrap()), [next, 0]);
            let store = Store::open(&dir, settings(pairs)).unwrap();
            next = put_until_refused(&store, next);
            assert_eq!(audit(&store), [next, 0]);
            fs::remove_file(&filler).unwrap();
            next = resume(&store, next);
            store.commit_offset("group", TOPIC, 0, next).unwrap();
            store.close().unwrap();

            let segments = store.metrics().durable.0 / (256 << 10) + 1;
            drop(store);
            assert_eq!(entries_in(dir.join("commitlog")), segments);
            assert_eq!(entries_in(dir.join("ringstore.staging")), 0);
            assert_eq!(entries_in("/proc/self/fd"), descriptors);
            let store = Store::open_read_only(&dir, settings("")).unwrap();
            assert_eq!(audit(&store), [next, 0]);
            assert_eq!(store.consumer_offset("group", TOPIC, 0).unwrap().unwrap().0, next);
            fs::remove_dir_all(&dir).unwrap();
        }
    }
}
