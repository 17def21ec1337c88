//! Backlogs that are long enough to be read ahead.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::thread;

use ringstore::{Error, FindRequest, Message, ReadRequest, Receipt, Settings, Store};
use rustix::fs::{Advice, fadvise};

use crate::support::*;

const MIB: u64 = 1 << 20;
const QUEUES: usize = 4;
const MESSAGES: usize = 6000;

/// Segments end in the middle of a stretch, and there are windows for a third of the log.
fn settings() -> Settings {
    Settings::new().segment_bytes(9 * MIB).memory_budget(32 * MIB)
}

/// A few bodies are longer than a stretch.
fn long_body(number: usize) -> Vec<u8> {
    vec![number as u8; if number % 2500 == 999 { 2_500_000 } else { 4000 + number % 2000 }]
}

fn fill(dir: &Path) -> Vec<Receipt> {
    let message = |n| Message::new("t", (n % QUEUES) as u32, long_body(n));
    let messages: Vec<_> = (0..MESSAGES).map(message).collect();
    Store::open(dir, settings()).unwrap().put_batch(&messages).unwrap()
}

fn open_cold(dir: &Path, settings: Settings) -> Store {
    let store = Store::open(dir, settings).unwrap();
    for path in files_in(dir.join("commitlog")).into_iter().chain(files_in(dir.join("index"))) {
        fadvise(File::open(path).unwrap(), 0, None, Advice::DontNeed).unwrap();
    }
    store
}

/// Reads `queues` in turn, and calls `between` after each round.
fn drain(store: &Store, queues: &[usize], mut between: impl FnMut()) -> Result<(), Error> {
    for offset in (0..MESSAGES / QUEUES).step_by(50) {
        for &queue in queues {
            let mut next = offset;
            while next < offset + 50 {
                let request = ReadRequest::new("t", queue as u32, next as u64);
                for message in store.read(&request.max_messages(offset + 50 - next))?.messages {
                    assert!(message.body() == long_body(next * QUEUES + queue), "{message:?}");
                    next += 1;
                }
            }
        }
        between();
    }
    Ok(())
}

/// One of the kernel's counts of this thread's I/O.
fn io_count(name: &str) -> u64 {
    let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
    let count = counts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    count.unwrap().parse().unwrap()
}

/// Whether the page cache has most of a file's first stretch. It finds out by reading that, with the
/// kernel counting what this thread takes from the device, and then leaves the file cold.
fn is_cached(path: &Path) -> bool {
    let device_bytes = || io_count("read_bytes");
    let (mut file, before) = (File::open(path).unwrap(), device_bytes());
    fadvise(&file, 0, None, Advice::Random).unwrap();
    file.read_exact(&mut vec![0; 2 * MIB as usize]).unwrap();
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    device_bytes() - before < MIB
}

#[test]
fn consumers_get_a_cold_backlog_right_however_it_is_loaded() {
    let dir = scratch();
    fill(dir.path());
    for (direct, mapped, writes) in
        [(true, true, false), (true, false, false), (false, true, true), (true, true, true)]
    {
        let store = open_cold(dir.path(), settings().direct_reads(direct).mapped_reads(mapped));
        let commit = || {
            if writes {
                store.put(&Message::new("other", 0, "beside")).unwrap();
            }
        };
        for _ in 0..2 {
            thread::scope(|scope| {
                scope.spawn(|| drain(&store, &[0, 2], commit).unwrap());
                drain(&store, &[1, 3], || ()).unwrap();
            });
        }
    }
}

#[test]
fn a_backlog_enters_the_page_cache_when_it_is_read_again_or_direct_reads_are_off() {
    let dir = scratch();
    fill(dir.path());
    let segment = segment_path(dir.path(), 0);
    let store = open_cold(dir.path(), settings());
    drain(&store, &[0, 1, 2, 3], || ()).unwrap();
    assert!(!is_cached(&segment));
    drain(&store, &[0, 1, 2, 3], || ()).unwrap();
    assert!(is_cached(&segment));
    store.close().unwrap();

    let store = open_cold(dir.path(), settings().direct_reads(false));
    drain(&store, &[0], || ()).unwrap();
    assert!(is_cached(&segment));
}

#[test]
fn damage_in_a_window_is_named_and_the_other_queues_are_served() {
    let dir = scratch();
    let damaged = fill(dir.path())[401].log_offset.0;
    flip_bit(&segment_path(dir.path(), 0), damaged + 200);
    let store = open_cold(dir.path(), settings());
    drain(&store, &[0, 2, 3], || ()).unwrap();
    let error = drain(&store, &[1], || ()).unwrap_err();
    assert!(matches!(error, Error::Damaged { .. }), "{error}");
    assert!(error.to_string().contains(&format!("log offset {damaged}")), "{error}");
}

#[test]
fn many_look_ups_load_the_index_and_one_does_not() {
    const KEYS: usize = 120_000;
    let (dir, settings) = (scratch(), Settings::new().index_slots(100_000));
    let message = |number: usize| {
        (number..KEYS)
            .step_by(1000)
            .fold(Message::new("t", 0, body(number as u64)), |message, key| {
                message.key(&format!("k{key}"))
            })
    };
    let messages: Vec<_> = (0..1000).map(message).collect();
    Store::open(&dir, settings.clone()).unwrap().put_batch(&messages).unwrap();
    let (store, index) = (open_cold(dir.path(), settings), &files_in(dir.path().join("index"))[0]);
    let find = |key: usize| {
        let request = FindRequest::new("t", &format!("k{key}")).max_messages(1);
        assert_eq!(store.find(&request).unwrap().messages[0].body(), body(key as u64 % 1000));
    };
    find(KEYS - 1);
    assert!(!is_cached(index));
    (0..KEYS).step_by(9973).for_each(find);
    assert!(is_cached(index));
}

#[test]
fn busy_look_ups_are_mapped_and_still_find_damage_and_let_expired_segments_go() {
    let dir = scratch();
    let receipts = fill(dir.path());
    let segment = &files_in(dir.path().join("commitlog"))[0];
    let is_mapped =
        || fs::read_to_string("/proc/self/maps").unwrap().contains(segment.to_str().unwrap());
    for maps in [false, true] {
        // It could hold nearly all of this log, but starts empty.
        let long_tail = settings().memory_budget(128 * MIB);
        let store = Store::open(&dir, long_tail.mapped_reads(maps)).unwrap();
        fs::read(segment).unwrap();
        // Some of these end in another stretch than they start in.
        for number in (0..3600).map(|round| round % 1200) {
            let message = store.find_id(receipts[number].id()).unwrap().unwrap();
            assert_eq!(message.body(), long_body(number));
        }
        assert_eq!(is_mapped(), maps);
        let before = io_count("syscr");
        for receipt in &receipts[..200] {
            assert_eq!(store.read_log(receipt.log_offset, 2, MIB).unwrap().messages.len(), 2);
        }
        assert_eq!(io_count("syscr") - before < 200, maps, "mapped records need no read call");
        if maps {
            flip_bit(segment, receipts[7].log_offset.0 + 500);
            assert!(matches!(store.find_id(receipts[7].id()), Err(Error::Damaged { .. })));
            for size_byte in 0..4 {
                let damaged = receipts[10 + size_byte];
                flip_bit(segment, damaged.log_offset.0 + size_byte as u64);
                assert!(matches!(
                    store.find_id(damaged.id()),
                    Ok(None) | Err(Error::Damaged { .. })
                ));
            }
            store.delete_topic("t").unwrap();
            assert!(store.find_id(receipts[8].id()).unwrap().is_none() && is_mapped());
            store.delete_before(receipts[MESSAGES - 1].log_offset).unwrap();
            assert!(store.find_id(receipts[8].id()).unwrap().is_none() && !is_mapped());
        }
    }
}
