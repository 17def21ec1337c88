use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ringstore::{Error, IoBackend, Message, ReadRequest, Receipt, Settings, Store, StoredMessage};
use tempfile::TempDir;

pub const SEGMENT_BYTES: u64 = 64 << 10;

/// A directory on the build's disk. `/tmp` is often tmpfs, which has no `O_DIRECT`.
pub fn scratch() -> TempDir {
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

/// Every file under `dir` with its bytes.
pub fn snapshot(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.push((path.clone(), Vec::new()));
            files.extend(snapshot(&path));
        } else {
            files.push((path.clone(), fs::read(path).unwrap()));
        }
    }
    files.sort();
    files
}

pub fn segment_path(dir: &Path, log_offset: u64) -> PathBuf {
    dir.join(format!("commitlog/{:020}", log_offset / SEGMENT_BYTES * SEGMENT_BYTES))
}

pub fn overwrite(path: &Path, at: u64, bytes: &[u8]) {
    fs::OpenOptions::new().write(true).open(path).unwrap().write_all_at(bytes, at).unwrap();
}

pub fn flip_log_bit(dir: &Path, log_offset: u64) {
    let (path, at) = (segment_path(dir, log_offset), log_offset % SEGMENT_BYTES);
    overwrite(&path, at, &[fs::read(&path).unwrap()[at as usize] ^ 4]);
}

/// Waits for the background to bring something about. The limit only keeps a bug from hanging.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("it never came about");
}
