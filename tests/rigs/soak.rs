//! Mixed load with retention on. Memory, descriptors and disk use must level off.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use ringstore::{FindRequest, FlushMode, Message, ReadRequest, Settings, Store};

use crate::workload::{TOPIC, assert_intact, end_of_queue, key, message};
use crate::{entries_in, given, memory_bytes};

const MIB: u64 = 1 << 20;
const QUEUES: u32 = 8;
const SAMPLES: u32 = 120;
/// Each gauge, and how much it may grow.
const GAUGES: [(&str, u64); 5] = [
    ("heap bytes", 2 * MIB),
    ("resident bytes", 8 * MIB),
    ("descriptors", 8),
    ("disk bytes", 4 * MIB),
    ("files", 16),
];

/// Bytes and files under `path`. What retention removes meanwhile counts as nothing.
fn disk_use(path: &Path) -> (u64, u64) {
    let own = path.metadata().map_or(0, |metadata| metadata.blocks() * 512);
    let entries = path.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| disk_use(&entry.path())).fold((own, 1), |a, b| (a.0 + b.0, a.1 + b.1))
}

/// The gauges whose median in the last third is well above that in the second. The first warms up.
/// Peaks would not do: the descriptor caches of read-only openers fill and empty at random.
fn still_growing(samples: &[[u64; 5]]) -> Vec<&'static str> {
    let thirds: Vec<_> = samples.chunks(samples.len().div_ceil(3)).collect();
    let median = |third: usize, gauge: usize| {
        let mut values: Vec<_> = thirds[third].iter().map(|at| at[gauge]).collect();
        values.sort_unstable();
        values[values.len() / 2]
    };
    let grows = |&gauge: &usize| median(2, gauge) > median(1, gauge) + GAUGES[gauge].1;
    (0..GAUGES.len()).filter(grows).map(|gauge| GAUGES[gauge].0).collect()
}

#[test]
fn steady_growth_is_told_from_a_sawtooth() {
    let samples: Vec<_> =
        (0..120).map(|n| [n * MIB / 10, n % 9 * MIB, 20 + n % 7, n.min(30) * MIB, n]).collect();
    assert_eq!(still_growing(&samples), ["heap bytes", "files"]);
}

/// One kind of load. A call does a little of it, and says how many messages that was.
type Step<'a> = Box<dyn FnMut(&mut fastrand::Rng) -> usize + Send + 'a>;

fn produce(store: &Store) -> Step<'_> {
    Box::new(move |random| {
        let queue = random.u32(..QUEUES);
        let first = end_of_queue(store, queue);
        let offsets = first..first + random.u64(1..30);
        let batch: Vec<_> = offsets.map(|offset| message(queue, offset, 0)).collect();
        if random.bool() {
            store.put_batch(&batch).unwrap();
        } else {
            let puts: Vec<_> = batch.iter().map(|one| store.put_async(one)).collect();
            puts.into_iter().for_each(|put| _ = put.wait().unwrap());
        }
        if random.u32(..100) == 0 {
            store.put(&Message::new("large", 0, vec![1; random.usize(..512 << 10)])).unwrap();
        }
        batch.len()
    })
}

fn tail<'a>(store: &'a Store, commits: bool) -> Step<'a> {
    let mut next = [0; QUEUES as usize];
    Box::new(move |random| {
        let queue = random.u32(..QUEUES);
        let next = &mut next[queue as usize];
        let request = ReadRequest::new(TOPIC, queue, *next).wait(Duration::from_millis(20));
        let batch = store.read(&request).unwrap();
        for (message, offset) in batch.messages.iter().zip(batch.first.0.max(*next)..) {
            assert_eq!(message.queue_offset().0, offset);
            assert_intact(message);
        }
        *next = batch.next.0;
        if commits {
            store.commit_offset("tailers", TOPIC, queue, *next).unwrap();
        }
        batch.messages.len()
    })
}

fn read_backlog(store: &Store) -> Step<'_> {
    Box::new(move |random| {
        let queue = random.u32(..QUEUES);
        let offset = end_of_queue(store, queue).saturating_sub(random.u64(..6000));
        let tags = if random.bool() { "*" } else { "tag1 || tag2" }.parse().unwrap();
        let batch = store.read(&ReadRequest::new(TOPIC, queue, offset).tags(tags).max_messages(16));
        batch.unwrap().messages.iter().map(assert_intact).count()
    })
}

fn look_up(store: &Store) -> Step<'_> {
    Box::new(move |random| {
        let queue = random.u32(..QUEUES);
        let Some(offset) = end_of_queue(store, queue).checked_sub(random.u64(1..4000)) else {
            return 0;
        };
        let found = store.find(&FindRequest::new(TOPIC, &key(queue, offset))).unwrap().messages;
        let first = store.read(&ReadRequest::new(TOPIC, queue, 0).max_messages(0)).unwrap().first;
        assert!(found.len() == 1 || offset < first.0, "key {}", key(queue, offset));
        found.iter().map(assert_intact).count()
    })
}

#[test]
#[ignore = "takes minutes: run scripts/soak"]
fn resources_level_off_under_mixed_load() {
    let duration = Duration::from_secs(60 * given::<u64>("SOAK_MINUTES"));
    let settings = (Settings::new().segment_bytes(MIB).queue_file_bytes(10_000))
        .index_slots(1000)
        .index_entries(4000)
        .memory_budget(4 * MIB)
        // The log reaches this size within the first third of the run.
        .retention_bytes((duration.as_secs() * MIB / 25).clamp(2 * MIB, 64 * MIB));
    let dirs = [(); 2].map(|()| tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let open = |index: usize, flush| Store::open(&dirs[index], settings.clone().flush_mode(flush));
    let stores = [open(0, FlushMode::Sync).unwrap(), open(1, FlushMode::Async).unwrap()];
    let followers =
        dirs.each_ref().map(|dir| Store::open_read_only(dir, settings.clone()).unwrap());

    let names = ["put", "tailed", "followed", "read from the backlog", "looked up"];
    let counts = names.map(|_| AtomicU64::new(0));
    let (deadline, mut samples) = (Instant::now() + duration, Vec::new());
    thread::scope(|scope| {
        for (store, follower) in stores.iter().zip(&followers) {
            let steps = [
                produce(store),
                tail(store, true),
                tail(follower, false),
                read_backlog(store),
                look_up(store),
            ];
            for (seed, (mut step, count)) in (0..).zip(steps.into_iter().zip(&counts)) {
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(seed);
                    while Instant::now() < deadline {
                        count.fetch_add(step(&mut random) as u64, Ordering::Relaxed);
                        thread::sleep(Duration::from_millis(if seed == 0 { 40 } else { 100 }));
                    }
                });
            }
        }
        println!("{:?}", GAUGES.map(|gauge| gauge.0));
        for index in 0..SAMPLES {
            thread::sleep(duration / (SAMPLES + 1));
            let [a, b] = dirs.each_ref().map(|dir| disk_use(dir.path()));
            samples.push([
                memory_bytes("RssAnon:"),
                memory_bytes("VmRSS:"),
                entries_in("/proc/self/fd"),
                a.0 + b.0,
                a.1 + b.1,
            ]);
            if index % 10 == 9 {
                println!("{:?}", samples[index as usize]);
            }
        }
    });
    for (name, count) in names.iter().zip(counts.map(AtomicU64::into_inner)) {
        println!("{count} messages {name}");
        assert!(count > 0);
    }
    for store in stores {
        assert!(store.metrics().log_start.0 > 0, "retention never ran");
        store.close().unwrap();
    }
    assert_eq!(still_growing(&samples), [""; 0]);
    assert!(samples.iter().all(|at| at[2] <= 4 * 72), "four stores are over their descriptors");
}
