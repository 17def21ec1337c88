//! Targets that put the input into one file of a small store, then open, read and write that store.
//!
//! An input's first byte says how the store was left and which file it replaces. Unless that is a
//! segment, every message served must be one that was put.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::task::Waker;

use serde::Serialize;

use super::Target;
use super::memory_disk::MemoryDisk;
use crate::background::Alarms;
use crate::commit_log::Bells;
use crate::format::names;
use crate::format::queue_entry::SCHEDULE_TOPIC;
use crate::format::state::{self, STATE_SLOT_BYTES, State, Table};
use crate::io::{Access, Files};
use crate::metadata::{self, StateFile};
use crate::store::{Engine, Role};
use crate::sync::AtomicBool;
use crate::{
    Boundary, Codec, FindRequest, LogOffset, Message, ReadRequest, Result, Settings, Store,
    StoredMessage, Transaction, reactor, recovery,
};

const KILLED: u8 = 1;
const ROCKETMQ_RAN_LAST: u8 = 2;
/// Records then need no whole-record CRC, so that their headers and properties can vary.
const WITHOUT_OUR_FILES: u8 = 4;
/// Otherwise the input is cut or padded to the size of the file that it replaces.
const ANY_SIZE: u8 = 8;
/// The bits above the flags choose the file.
const FILE_SHIFT: u8 = 4;

const TOPIC: &str = "orders";

macro_rules! file_target {
    ($name:literal, $prefixes:expr) => {
        Target {
            name: $name,
            run: |input| replace_file($prefixes, input, <[u8]>::to_vec),
            seeds: || file_seeds($prefixes),
        }
    };
}

pub const LOG: Target = file_target!("log", &[names::COMMIT_LOG]);
pub const QUEUE_FILE: Target = file_target!("queue-file", &[names::CONSUME_QUEUE]);
pub const INDEX_FILE: Target = file_target!("index-file", &[names::INDEX]);
pub const SMALL_FILES: Target =
    file_target!("small-files", &[names::CONFIG, names::JAVA_CHECKPOINT, names::LIVE_PAGE]);

pub const STATE: Target = Target {
    name: "state",
    run: |input| {
        // The index writer reserves a file's hash slots, which a setting may make 400 MB.
        let state = postcard::from_bytes::<State>(input.get(1..).unwrap_or_default());
        if !state.is_ok_and(|state| state.sizes.are_sane() && state.sizes.index.slots > 1 << 24) {
            replace_file(&[names::STATE], input, framed::<State>);
        }
    },
    seeds: || frame_seeds(StateFile::read(&ORIGINAL.copy())),
};

pub const TABLE: Target = Target {
    name: "table",
    run: |input| replace_file(&[names::TABLE], input, framed::<Table>),
    seeds: || frame_seeds(metadata::read_table(&ORIGINAL.copy())),
};

/// A frame with a valid CRC, which no fuzzer would find. What is no payload stands for the file.
fn framed<T: Serialize + serde::de::DeserializeOwned>(payload: &[u8]) -> Vec<u8> {
    postcard::from_bytes::<T>(payload).map_or(payload.to_vec(), |value| state::encode_frame(&value))
}

fn settings() -> Settings {
    let sizes = Settings::new().segment_bytes(1024).queue_file_bytes(80).index_slots(3);
    sizes.index_entries(8).memory_budget(64 << 10).max_message_bytes(1024).max_expanded_bytes(4096)
}

/// A cleanly closed store with a few files of each kind.
struct Original {
    files: Vec<(PathBuf, Vec<u8>)>,
    records: Vec<Vec<u8>>,
}

static ORIGINAL: LazyLock<Original> = LazyLock::new(|| Original::make().unwrap());

pub fn records() -> Vec<Vec<u8>> {
    ORIGINAL.records.clone()
}

impl Original {
    fn make() -> Result<Self> {
        let root = MemoryDisk::empty();
        let store = Store::of(Engine::open(root.clone(), settings())?);
        let order = |queue| Message::new(TOPIC, queue, "hello").tag("new").key("k");
        let unusual = [
            order(0).born_host("[::1]:9".parse().unwrap()).property("UNIQ_KEY", "u"),
            order(0).transaction(Transaction::Prepared),
            Message::new(TOPIC, 1, Codec::Lz4.compress(&[7; 99])).compressed_with(Codec::Lz4),
            Message::new(SCHEDULE_TOPIC, 0, "later").property("DELAY", "1"),
            Message::new(format!("%RETRY%{}", "g".repeat(130)), 0, ""),
            Message::new("gone", 0, "").key("k"),
        ];
        store.put_batch(&unusual)?;
        store.delete_topic("gone")?;
        store.put_batch(&[0, 0, 1, 0, 0, 0].map(order))?;
        store.commit_offset("group", TOPIC, 0, 2)?;
        // A damaged table forgets deletions, so the deleted topic's records count too.
        let end = store.read_log(LogOffset(0), 0, 0)?.end.0;
        store.close()?;

        let mut files = Vec::new();
        collect(&root, &root.root, &mut files)?;
        let segments = files.iter().filter(|file| is_under(&file.0, &[names::COMMIT_LOG]));
        let log: Vec<u8> = segments.flat_map(|file| file.1.clone()).collect();
        let (mut records, mut rest) = (Vec::new(), &log[..end as usize]);
        while let Some(size) = rest.first_chunk().map(|size| u32::from_be_bytes(*size)) {
            records.extend(rest.split_off(..size as usize).map(<[u8]>::to_vec));
        }
        Ok(Self { files, records })
    }

    fn copy(&self) -> Files {
        let root = MemoryDisk::empty();
        self.files.iter().for_each(|(path, bytes)| write(&root, path, bytes));
        root
    }

    fn under(&self, prefixes: &[&str]) -> Vec<&(PathBuf, Vec<u8>)> {
        self.files.iter().filter(|file| is_under(&file.0, prefixes)).collect()
    }
}

fn is_under(path: &Path, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| path.starts_with(Path::new("/").join(prefix)))
}

fn collect(root: &Files, dir: &Path, files: &mut Vec<(PathBuf, Vec<u8>)>) -> Result<()> {
    for entry in root.list(dir)? {
        let path = dir.join(entry.name);
        if entry.is_dir {
            collect(root, &path, files)?;
        } else {
            let limit = 2 * STATE_SLOT_BYTES as u64;
            files.extend(root.read(path.clone(), limit)?.map(|bytes| (path, bytes)));
        }
    }
    Ok(())
}

fn write(root: &Files, path: &Path, bytes: &[u8]) {
    root.create_dirs(path.parent().unwrap(), &mut Vec::new()).unwrap();
    root.open(path.to_owned(), Access::Create).unwrap().write(bytes, 0).unwrap();
}

/// Each file under `prefixes` in a store left in each way, and with the top bit of each byte flipped.
fn file_seeds(prefixes: &[&str]) -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (number, (_, bytes)) in (0..).zip(ORIGINAL.under(prefixes)) {
        let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let seed = |flags: u8| [&[number << FILE_SHIFT | flags], &bytes[..used]].concat();
        seeds.extend((0..ANY_SIZE).map(seed));
        seeds.extend((1..=used).map(|at| {
            let mut seed = seed(WITHOUT_OUR_FILES);
            seed[at] ^= 0x80;
            seed
        }));
    }
    seeds
}

/// A frame's payload, also with each number in turn at a limit: mutation rarely makes a long varint.
fn frame_seeds(read: Result<Option<impl Serialize>>) -> Vec<Vec<u8>> {
    let payload = postcard::to_vec(&read.unwrap().unwrap()).unwrap();
    let mut seeds: Vec<_> = (0..ANY_SIZE).map(|flags| [&[flags], &payload[..]].concat()).collect();
    let numbers: Vec<_> = payload.split_inclusive(|&byte| byte < 0x80).collect();
    for limit in [0, i32::MAX as u64 / 20 * 20, u32::MAX.into(), 1 << 57, u64::MAX] {
        let limit = postcard::to_vec(&limit).unwrap();
        seeds.extend((0..numbers.len()).map(|at| {
            [&[&[KILLED][..]], &numbers[..at], &[&limit], &numbers[at + 1..]].concat().concat()
        }));
    }
    seeds
}

fn replace_file(prefixes: &[&str], input: &[u8], content: fn(&[u8]) -> Vec<u8>) {
    let Some((&flags, input)) = input.split_first() else { return };
    let candidates = ORIGINAL.under(prefixes);
    let (path, original) = candidates[usize::from(flags >> FILE_SHIFT) % candidates.len()];
    let mut bytes = content(input);
    if flags & ANY_SIZE == 0 && !is_under(path, &[names::CONFIG, names::TABLE]) {
        bytes.resize(original.len(), 0);
    }
    let root = ORIGINAL.copy();
    if flags & KILLED != 0 {
        write(&root, &root.path(names::ABORT), &[]);
    }
    if flags & ROCKETMQ_RAN_LAST != 0 {
        write(&root, &root.path(names::LOCK), b"lock");
    }
    if flags & WITHOUT_OUR_FILES != 0 {
        [names::STATE, names::TABLE]
            .iter()
            .for_each(|name| root.remove_file(&root.path(name)).unwrap());
    }
    write(&root, path, &bytes);

    let log_is_whole = !is_under(path, &[names::COMMIT_LOG]);
    if let Ok(engine) = Engine::open_read_only(root.clone(), settings()) {
        read_everything(&Store::of(engine), log_is_whole);
    }
    let _ = read_and_write(root, log_is_whole);
}

/// Runs a writer's steps on this thread, so that an input always takes the same path.
fn read_and_write(root: Files, log_is_whole: bool) -> Result<()> {
    let idle = || Waker::noop().clone();
    let bells = Bells { reactors: vec![idle()], dispatcher: idle(), keeper: idle() };
    let alarms = Alarms { checkpointer: idle(), keeper: idle() };
    let writer = Arc::new(recovery::open_writer(root, Arc::new(settings()), bells, alarms)?);
    let store = Store::of(Engine::new(Role::Writer(Arc::clone(&writer))));
    read_everything(&store, log_is_whole);

    let shelf = &writer.shelf;
    let mut committer =
        reactor::committer(&writer.log, &shelf.segments, &shelf.settings, None, None, (0, 1))?;
    let _put = store.put_async(&Message::new(TOPIC, 0, "more").key("k"));
    while {
        committer.turn(&AtomicBool::new(true))?;
        !committer.is_idle()
    } {}
    writer.checkpoint_now()?;
    let _ = store.find(&FindRequest::new(TOPIC, "k"));
    writer.finish()
}

fn read_everything(store: &Store, log_is_whole: bool) {
    let look_at = |message: &StoredMessage| {
        black_box((message.topic(), message.tag(), message.keys().count(), message.id()));
        black_box((message.body(), message.properties().count(), message.codec()));
        let was_put = || ORIGINAL.records.iter().any(|record| record[..] == message.record()[..]);
        assert!(!log_is_whole || was_put(), "{message:?} was never put");
    };
    for queue in store.queues(None).unwrap_or_default() {
        let request = ReadRequest::new(&queue.topic, queue.queue, 0);
        for request in [request.clone().tags("new".parse().unwrap()), request] {
            for message in store.read(&request).iter().flat_map(|batch| &batch.messages) {
                assert_eq!((message.topic(), message.queue()), (&*queue.topic, queue.queue));
                look_at(message);
            }
        }
    }
    let _ = store.offset_at_time(TOPIC, 0, 1, Boundary::Upper);
    for message in
        store.find(&FindRequest::new(TOPIC, "k")).iter().flat_map(|found| &found.messages)
    {
        assert_eq!(message.topic(), TOPIC);
        look_at(message);
    }
    let log = store.read_log(LogOffset(0), 64, 1 << 16);
    log.iter().flat_map(|batch| &batch.messages).for_each(look_at);
    let _ = store.consumer_offsets();
}
