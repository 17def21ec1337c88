use std::path::Path;

use ringstore::{
    Error, FindRequest, FlushMode, IoBackend, Message, ReadRequest, Receipt, Settings, Store,
    StoredMessage,
};
use tempfile::TempDir;

pub use crate::files::*;
pub use crate::waiting::eventually;
pub use crate::warnings::warnings_of;

pub const SEGMENT_BYTES: u64 = 64 << 10;

/// A directory on the build's disk. `/tmp` is often tmpfs, which has no `O_DIRECT`.
pub fn scratch() -> TempDir {
    crate::warnings::listen();
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Files so small that a few hundred messages roll them all over.
pub fn small() -> Settings {
    Settings::new()
        .segment_bytes(SEGMENT_BYTES)
        .queue_file_bytes(2000)
        .index_slots(50)
        .index_entries(400)
        .memory_budget(1 << 20)
}

/// Runs `test` in a fresh directory with the small settings of each back end.
pub fn on_every_backend(test: impl Fn(&Path, Settings)) {
    use IoBackend::{Mmap, Pwrite, UringBuffered, UringDirect};
    for backend in [UringDirect, UringBuffered, Pwrite, Mmap] {
        let settings = small().io_backend(backend);
        if let Err(refusal @ Error::BackendUnavailable { .. }) =
            Store::open(scratch(), settings.clone())
        {
            // Past the test harness's capture, so that nobody misses it.
            let notice = format!("\nNOT TESTED: {refusal}\n");
            std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes()).unwrap();
            assert!(std::env::var_os("CI").is_none(), "CI must test every back end");
            continue;
        }
        println!("on {}", backend.name());
        test(scratch().path(), settings);
    }
}

/// A body that names its message, of a size that varies.
pub fn body(number: u64) -> Vec<u8> {
    format!("{number:08};").repeat(1 + (number * 7 % 60) as usize).into_bytes()
}

/// Puts `numbers` to queue 0 of `topic`, each with the key `k<number>`.
pub fn put_numbers(store: &Store, topic: &str, numbers: std::ops::Range<u64>) -> Vec<Receipt> {
    let put = |n| store.put_async(&Message::new(topic, 0, body(n)).key(&format!("k{n}")));
    let puts: Vec<_> = numbers.map(put).collect();
    puts.into_iter().map(|put| put.wait().unwrap()).collect()
}

pub fn try_read_all(
    store: &Store,
    topic: &str,
    queue: u32,
) -> ringstore::Result<Vec<StoredMessage>> {
    let (mut request, mut all) = (ReadRequest::new(topic, queue, 0), Vec::new());
    loop {
        let batch = store.read(&request)?;
        all.extend(batch.messages);
        if batch.next >= batch.end {
            return Ok(all);
        }
        request = request.at(batch.next);
    }
}

pub fn read_all(store: &Store, topic: &str, queue: u32) -> Vec<StoredMessage> {
    try_read_all(store, topic, queue).unwrap()
}

/// Asserts that queue 0 of `topic` holds exactly what [`put_numbers`] put there, from offset 0 on.
#[track_caller]
pub fn assert_numbers(store: &Store, topic: &str, numbers: std::ops::Range<u64>) {
    let messages = read_all(store, topic, 0);
    let offsets: Vec<u64> = messages.iter().map(|message| message.queue_offset().0).collect();
    assert_eq!(offsets, numbers.collect::<Vec<_>>());
    for message in messages {
        assert_eq!(message.body(), body(message.queue_offset().0));
    }
}

/// Asserts that each of the keys that [`put_numbers`] gave `numbers` finds its message and no other.
#[track_caller]
pub fn assert_keys(store: &Store, topic: &str, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        assert_eq!(find_number(store, topic, number).unwrap(), [number]);
    }
}

/// The queue offsets of the messages with the key `k<number>`.
pub fn find_number(store: &Store, topic: &str, number: u64) -> ringstore::Result<Vec<u64>> {
    let found = store.find(&FindRequest::new(topic, &format!("k{number}")))?;
    Ok(found.messages.iter().map(|message| message.queue_offset().0).collect())
}

/// Leaves a cleanly stopped store with `count` numbers in the topic `t`.
pub fn fill(dir: &Path, settings: &Settings, count: u64) -> Vec<Receipt> {
    let store = Store::open(dir, settings.clone()).unwrap();
    let receipts = put_numbers(&store, "t", 0..count);
    store.close().unwrap();
    receipts
}

pub fn end_of(receipt: &Receipt) -> u64 {
    receipt.log_offset.0 + u64::from(receipt.size)
}

/// Runs `check` on a read-only opener, which must change nothing, and then on a writer.
pub fn with_both_openers(dir: &Path, settings: &Settings, check: impl Fn(&Store)) {
    untouched(dir, || check(&Store::open_read_only(dir, settings.clone()).unwrap()));
    let store = Store::open(dir, settings.clone()).unwrap();
    check(&store);
    store.close().unwrap();
}

/// Opens a store under `ASYNC_FLUSH`, and lets the sync that a reactor may start with go by.
pub fn open_async_flush(dir: &Path, settings: Settings) -> Store {
    let store = Store::open(dir, settings.flush_mode(FlushMode::Async).reactors(1)).unwrap();
    store.put(&Message::new("first", 0, "x")).unwrap();
    store.flush().unwrap();
    store
}
