//! The settings that the rigs run under, and messages that can be checked without a copy of them.

use ringstore::{FindRequest, Message, ReadRequest, Settings, Store, StoredMessage};

pub const TOPIC: &str = "rig";
pub const QUEUES: u32 = 2;
pub const SYNC: &str = "SYNC_FLUSH";
pub const ASYNC: &str = "ASYNC_FLUSH";

/// Files so small that every fault finds some of them rolling over.
pub const SMALL: &str = "mappedFileSizeCommitLog=256KiB mappedFileSizeConsumeQueue=2000 \
    maxHashSlotNum=100 maxIndexNum=500 memoryBudget=2MiB writeSize=16KiB pinThreads=false";

/// Every back end with every sync method. In a quick run, each back end has one method, in turn.
pub fn configurations(flush: &str) -> Vec<String> {
    let (quick, mut all) = (crate::given::<bool>("RIGS_QUICK"), Vec::new());
    for (row, backend) in ["uring-direct", "uring-buffered", "pwrite", "mmap"].iter().enumerate() {
        for (column, method) in ["fdatasync", "fsync", "dsync"].iter().enumerate() {
            if !quick || column == (row + usize::from(flush == ASYNC) * 2) % 3 {
                all.push(format!("flushDiskType={flush} ioBackend={backend} syncMethod={method}"));
            }
        }
    }
    all
}

pub fn in_both_modes() -> Vec<String> {
    [SYNC, ASYNC].map(configurations).concat()
}

/// [`SMALL`] and then `pairs`, as in `key=value key=value`.
pub fn settings(pairs: &str) -> Settings {
    let mut settings = Settings::new();
    for pair in SMALL.split_whitespace().chain(pairs.split_whitespace()) {
        let (key, value) = pair.split_once('=').unwrap();
        settings.set(key, value).unwrap();
    }
    settings
}

pub fn key(queue: u32, offset: u64) -> String {
    format!("{queue}-{offset}")
}

/// Runs of a producer have growing numbers. They write equal sizes at equal offsets, so that a record
/// left over from an earlier run would fit in.
pub fn message(queue: u32, offset: u64, run: i32) -> Message<'static> {
    let repeats = [1, 9, 30, 70, 400][(offset % 5) as usize] + offset % 7;
    let body = format!("{queue}:{offset:06}:{run:03};").repeat(repeats as usize).into_bytes();
    let tag = format!("tag{}", offset % 3);
    Message::new(TOPIC, queue, body).flag(run).tag(&tag).key(&key(queue, offset))
}

pub fn assert_intact(found: &StoredMessage) {
    let expected = message(found.queue(), found.queue_offset().0, found.flag());
    assert!(found.body() == expected.body(), "damage was served: {found:?}");
}

pub fn end_of_queue(store: &Store, queue: u32) -> u64 {
    store.read(&ReadRequest::new(TOPIC, queue, 0).max_messages(0)).unwrap().end.0
}

/// Checks every message and some keys, and returns how many messages each queue has.
pub fn audit(store: &Store) -> [u64; QUEUES as usize] {
    std::array::from_fn(|queue| {
        let (queue, mut next, mut run) = (queue as u32, 0, 0);
        while next < end_of_queue(store, queue) {
            for found in store.read(&ReadRequest::new(TOPIC, queue, next)).unwrap().messages {
                assert_intact(&found);
                assert_eq!((found.queue(), found.queue_offset().0), (queue, next));
                assert!(found.flag() >= run, "a record that was cut came back: {found:?}");
                (next, run) = (next + 1, found.flag());
            }
        }
        for offset in (0..next).rev().step_by(next as usize / 16 + 1) {
            let found = store.find(&FindRequest::new(TOPIC, &key(queue, offset))).unwrap();
            assert_eq!(found.messages.len(), 1, "key {}", key(queue, offset));
        }
        next
    })
}
