//! A tiny open store whose threads a model starts as it needs them.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Wake, Waker};

use loom::thread::JoinHandle;

use super::memory_disk::{BLOCK_BYTES, MemoryDisk};
use super::sleep::{Bell, Ring, spawn};
use crate::background::{Alarms, Checkpointer, Keeper, Shelf, Writer};
use crate::commit_log::{Bells, Committer, LivePage, Log, LogStart, Segments};
use crate::format::index::Geometry;
use crate::format::names::{self, QueueKey};
use crate::format::record::{self, Check, Record};
use crate::format::state::{Encoded, QueueRow, Sizes, State, Table};
use crate::io::{Channel, File, Handle, Mapping, SyncScope};
use crate::metadata::StateFile;
use crate::store::{Engine, Role};
use crate::sync::{AtomicBool, Mutex, Ordering};
use crate::{FlushMode, IoBackend, IoPath, Message, Receipt, Settings, Store, background, reactor};

pub const TOPIC: &str = "t";

/// A message whose record has `record_bytes`.
pub fn message(record_bytes: usize) -> Message<'static> {
    let empty = record::encoded_size(&Message::new(TOPIC, 0, ""), &Settings::new().store_host);
    Message::new(TOPIC, 0, vec![7; record_bytes - empty])
}

/// Where an acknowledged record lies.
pub fn place(receipt: Receipt) -> Range<u64> {
    receipt.log_offset.0..receipt.log_offset.0 + u64::from(receipt.size)
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub flush_mode: FlushMode,
    pub tail_bytes: u64,
    pub segment_bytes: u64,
    pub reactors: usize,
}

/// Nothing fills up, and nothing is so large that it wakes the background by itself.
pub const ROOMY: Shape = Shape {
    flush_mode: FlushMode::Sync,
    tail_bytes: 64 << 10,
    segment_bytes: 1 << 20,
    reactors: 1,
};

pub struct Rig {
    pub store: Store,
    pub writer: Arc<Writer>,
    /// The first segment.
    pub device: Arc<Device>,
    reactors: Vec<Arc<Bell>>,
    dispatcher: Arc<Bell>,
    keeper: Arc<Bell>,
    stop: Arc<AtomicBool>,
    running: Vec<(Arc<Bell>, JoinHandle<()>)>,
}

impl Rig {
    /// An empty store. It skips recovery, which would take most of each schedule's time, and it
    /// knows [`TOPIC`] already, because a new queue wakes the dispatcher.
    pub fn new(shape: Shape) -> Self {
        let Shape { flush_mode, segment_bytes, .. } = shape;
        let settings = Settings::new().flush_mode(flush_mode).write_bytes(2 * BLOCK_BYTES);
        // Smaller commits go alone, and larger ones overlap.
        let settings = settings.plain_commit_bytes(BLOCK_BYTES / 2);
        let settings = settings.writes_in_flight(3);
        let settings = Arc::new(settings.zero_ahead_bytes(0).max_message_bytes(8 << 10));
        let files = MemoryDisk::empty();
        for dir in [names::STAGING, names::COMMIT_LOG] {
            files.ensure_dir(dir).unwrap();
        }
        let (backend, direct_block_bytes) = (IoBackend::UringDirect, Some(BLOCK_BYTES));
        let io = IoPath { backend, direct_block_bytes, fallback: None };
        let segments =
            Arc::new(Segments::new(files.clone(), segment_bytes, io, 0, Encoded::default()));
        let index = Geometry { slots: 1, entries: 2 };
        let sizes = Sizes { segment_bytes, queue_file_bytes: 200, index };
        let shelf = Shelf::new(Arc::clone(&settings), sizes, Arc::clone(&segments)).unwrap();
        let queues = vec![QueueRow { topic: TOPIC.into(), queue: 0, base: 0, next: 0 }];
        *shelf.derived.lock() = background::Derived::new(Table { queues, ..Table::default() }, 0);

        let reactors: Vec<Arc<Bell>> = (0..shape.reactors).map(|_| Arc::default()).collect();
        let (dispatcher, keeper) = (Arc::default(), Arc::default());
        let waker = |bell: &Arc<Bell>| Waker::from(Arc::clone(bell));
        let bells = Bells {
            reactors: reactors.iter().map(waker).collect(),
            dispatcher: waker(&dispatcher),
            keeper: waker(&keeper),
        };
        let start = LogStart {
            end: 0,
            partial_block: Vec::new(),
            stored_ms: 0,
            next_offsets: [(QueueKey::new(TOPIC, 0), 0)].into_iter().collect(),
            tail: Mapping::anonymous(shape.tail_bytes).unwrap(),
            tail_is_file: flush_mode == FlushMode::Async,
            live_page: LivePage::open(&files).unwrap(),
        };
        let log = Arc::new(Log::new(Arc::clone(&segments), settings, start, bells));
        segments.prepare(0).unwrap();
        let Handle { file, path } = segments.open_for_commits(0).unwrap();
        let device = Arc::new(Device { file, books: Mutex::default() });
        log.add_segment(Ok(Handle { file: device.clone(), path }));

        let state =
            State { sequence: 0, sizes, durable: 0, closed: false, encoded: Encoded::default() };
        let writer = Arc::new(Writer::new(
            Arc::new(shelf),
            log,
            Checkpointer::default(),
            Keeper::new(StateFile::open(&files, state).unwrap(), Box::new(|_| Ok(()))),
            files.disk.lock(&files.path(names::LOCK)).unwrap(),
            Alarms { checkpointer: Waker::noop().clone(), keeper: waker(&keeper) },
        ));
        let store = Store::of(Engine::new(Role::Writer(Arc::clone(&writer))));
        let (stop, running) = (Arc::default(), Vec::new());
        Self { store, writer, device, reactors, dispatcher, keeper, stop, running }
    }

    /// Starts the reactors of an idle log. They have had their first turn and are asleep.
    pub fn with_reactors(mut self) -> Self {
        for (index, bell) in self.reactors.clone().into_iter().enumerate() {
            let channel = Channel::new(Box::new(Ring::new(Arc::clone(&bell))));
            let log = Arc::clone(&self.writer.log);
            let mut committer = Committer::new(log, channel, index, self.reactors.len());
            committer.turn(&AtomicBool::new(true)).unwrap();
            assert!(committer.is_idle());
            self.start(bell, |writer, _, stop| reactor::run(committer, &writer.log, stop));
        }
        self
    }

    pub fn with_dispatcher(self) -> Self {
        let bell = Arc::clone(&self.dispatcher);
        self.with_job(bell, Writer::dispatch_step)
    }

    pub fn with_keeper(self) -> Self {
        let bell = Arc::clone(&self.keeper);
        self.with_job(bell, |writer| _ = writer.keeper_step())
    }

    fn with_job(mut self, bell: Arc<Bell>, step: fn(&Writer)) -> Self {
        self.start(bell, move |writer, bell, stop| {
            while !stop.load(Ordering::Acquire) {
                step(writer);
                bell.wait();
            }
        });
        self
    }

    fn start(
        &mut self,
        bell: Arc<Bell>,
        body: impl FnOnce(&Writer, &Bell, &AtomicBool) + Send + 'static,
    ) {
        let (writer, own_bell) = (Arc::clone(&self.writer), Arc::clone(&bell));
        let stop = Arc::clone(&self.stop);
        let thread = spawn(move || {
            own_bell.wait();
            body(&writer, &own_bell, &stop);
        });
        self.running.push((bell, thread));
    }

    /// Ends the threads once a model has its answer, in one schedule only.
    pub fn finish(self) {
        loom::stop_exploring();
        self.stop();
    }

    /// Ends the threads, as closing does.
    pub fn stop(self) {
        self.stop.store(true, Ordering::Release);
        for (bell, thread) in self.running {
            bell.wake();
            thread.join().unwrap();
        }
    }
}

/// A segment that knows what a power cut would leave of it. loom may switch threads at each call.
pub struct Device {
    file: Arc<dyn File>,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    written_bytes: usize,
    synced: Vec<u8>,
    is_broken: bool,
}

impl Device {
    /// Fails the next write, and only that one.
    pub fn fail_next_write(&self) {
        self.books.lock().is_broken = true;
    }

    pub fn written_bytes(&self) -> usize {
        self.books.lock().written_bytes
    }

    /// Checks that a whole record would survive a power cut at `place`.
    pub fn assert_durable(&self, place: Range<u64>) {
        let books = self.books.lock();
        let bytes = books.synced.get(place.start as usize..place.end as usize);
        let record = bytes.map(|bytes| Record::parse(bytes, place.start, Check::Whole).map(drop));
        assert_eq!(record, Some(Ok(())), "the record at {place:?} is not durable");
    }
}

impl File for Device {
    fn write_at(&self, bytes: &[u8], at: u64, durable: bool) -> io::Result<usize> {
        let mut books = self.books.lock();
        if std::mem::take(&mut books.is_broken) {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        books.written_bytes = books.written_bytes.max(at as usize + bytes.len());
        if durable {
            let Books { synced, written_bytes, .. } = &mut *books;
            synced.resize(*written_bytes, 0);
            synced[at as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        self.file.write_at(bytes, at, durable)
    }

    fn sync(&self, _: SyncScope) -> io::Result<()> {
        let books = &mut *self.books.lock();
        books.synced.resize(books.written_bytes, 0);
        self.file.read_at(&mut books.synced, 0).map(drop)
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        self.file.read_at(buffer, at)
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn set_size(&self, len: u64) -> io::Result<()> {
        self.file.set_size(len)
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.file.allocate(len)
    }

    fn punch(&self, range: Range<u64>) -> io::Result<()> {
        self.file.punch(range)
    }
}
