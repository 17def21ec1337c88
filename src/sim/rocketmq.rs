//! What RocketMQ needs of a directory, checked on the files that a crash left.

use std::path::{Path, PathBuf};

use zerocopy::FromBytes;

use super::machine::{Machine, State};
use super::model::Queue;
use super::queries::QUEUES;
use super::world::World;
use crate::Settings;
use crate::format::checkpoint::JavaCheckpoint;
use crate::format::index::Header;
use crate::format::names;
use crate::format::queue_entry::{ENTRY_BYTES, QueueEntry};
use crate::format::record::{Check, PREFIX_BYTES, Prefix, Record};

/// RocketMQ 5.5.1 replays no more segments than this.
const REPLAYED_MAX: u64 = 10;

/// Whether the tail file is there, which makes RocketMQ refuse the directory.
pub fn is_kept_out(machine: &Machine) -> bool {
    !machine.state().files_under(Path::new(names::COMMIT_LOG).join(names::TAIL_FILE)).is_empty()
}

/// A log or a queue: the files of a directory, joined.
struct Joined {
    start: u64,
    bytes: Vec<u8>,
}

impl Joined {
    fn of(state: &State, dir: PathBuf, file_bytes: u64) -> Self {
        let mut joined = Self { start: 0, bytes: Vec::new() };
        for (path, inode) in state.files_under(dir) {
            let start = names::parse_offset_name(path.file_name().unwrap().to_str().unwrap());
            let start = start.unwrap_or_else(|| panic!("{path:?} is a stray file"));
            if joined.bytes.is_empty() {
                joined.start = start;
            }
            assert_eq!(start, joined.end(), "the file before {path:?} is missing");
            assert_eq!(state.bytes(inode).len() as u64, file_bytes, "the size of {path:?}");
            joined.bytes.extend_from_slice(state.bytes(inode));
        }
        joined
    }

    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    fn from(&self, at: u64) -> &[u8] {
        at.checked_sub(self.start).and_then(|at| self.bytes.get(at as usize..)).unwrap_or_default()
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// The records up to the first bad one, by the body's checksum alone, and where that one is.
fn scan(log: &Joined, segment_bytes: u64) -> (Vec<Record<'_>>, u64) {
    let (mut records, mut at) = (Vec::new(), log.start);
    while at < log.end() {
        let (rest, left) = (log.from(at), segment_bytes - at % segment_bytes);
        at += match Prefix::parse(&rest[..PREFIX_BYTES], left) {
            Ok(Prefix::EndOfSegment) => left,
            Ok(Prefix::Record { size }) => {
                let Ok(record) = Record::parse(&rest[..size], at, Check::Body) else { break };
                records.push(record);
                size as u64
            }
            _ => break,
        };
    }
    (records, at)
}

/// Once recovery is done, nothing may follow the log: it could line up with a later end.
pub fn check_erased(world: &World, end: u64) {
    let state = world.machine.state();
    for (path, inode) in state.files_under(names::COMMIT_LOG) {
        let start = names::parse_offset_name(path.file_name().unwrap().to_str().unwrap());
        let beyond =
            start.and_then(|start| state.bytes(inode).get(end.saturating_sub(start) as usize..));
        assert!(beyond.is_none_or(is_zero), "recovery left bytes beyond the log's end");
    }
}

pub fn check_image(world: &World, sizes: &Settings) {
    if is_kept_out(&world.machine) {
        return;
    }
    let (state, model) = (world.machine.state(), world.model.borrow());
    let (segment_bytes, queue_bytes) =
        (sizes.segment_bytes.unwrap(), sizes.queue_file_bytes.unwrap());
    let log = Joined::of(&state, names::COMMIT_LOG.into(), segment_bytes);
    let (records, end) = scan(&log, segment_bytes);
    assert!(end >= model.survives_kill, "RocketMQ would end the log at {end}");
    let spares = log.bytes.chunks(segment_bytes as usize).rev().take_while(|bytes| is_zero(bytes));
    assert!(spares.count() <= 1, "RocketMQ allows one empty segment");
    let is_clean = state.files_under(names::ABORT).is_empty();
    assert!(!is_clean || is_zero(log.from(end)), "a clean stop left bytes beyond the log's end");

    let checkpoint = state.files_under(names::JAVA_CHECKPOINT).pop();
    let checkpoint = checkpoint.map_or_else(JavaCheckpoint::default, |file| {
        JavaCheckpoint::read_from_prefix(state.bytes(file.1)).unwrap().0
    });
    assert!(checkpoint.queues_offset.get() <= end, "RocketMQ's checkpoint is beyond the log");
    for (path, inode) in state.files_under(names::INDEX) {
        let (header, _) = Header::read_from_prefix(state.bytes(inode)).unwrap();
        let is_kept = is_clean || header.end_ms <= checkpoint.index_ms;
        assert!(is_kept, "RocketMQ would delete {path:?}");
    }

    let replayed_from = log.end().saturating_sub(REPLAYED_MAX * segment_bytes);
    let check_queue = |queue: Queue| {
        let dir = Path::new(names::CONSUME_QUEUE).join(queue.0).join(queue.1.to_string());
        let entries = Joined::of(&state, dir, queue_bytes);
        let has_empty_file = entries.bytes.chunks(queue_bytes as usize).any(is_zero);
        assert!(!has_empty_file, "{queue:?} has a file that RocketMQ would take for a message");
        let of_topic = records.iter().rev().filter(|record| record.topic() == queue.0.as_bytes());
        let live = of_topic.take_while(|record| !record.deletes_topic());
        for record in live.filter(|record| record.queue() == queue.1) {
            let is_vouched_for = is_clean
                || record.log_offset() < replayed_from.max(checkpoint.queues_offset.get())
                || record.stored_ms() <= checkpoint.queues_ms.get();
            let entry =
                QueueEntry::read_from_prefix(entries.from(record.queue_offset() * ENTRY_BYTES));
            let is_filed = entry.is_ok_and(|(entry, _)| entry.end() == record.end());
            assert!(is_filed || !is_vouched_for, "RocketMQ would miss message {}", record.flag());
        }
    };
    QUEUES.into_iter().for_each(check_queue);
}
