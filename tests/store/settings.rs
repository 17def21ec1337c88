//! Settings: how they are given, and that each has its effect.

use std::fs;
use std::path::Path;
use std::time::Duration;

use ringstore::{Error, FlushMode, IoBackend, Message, Metrics, Settings, Store};

use crate::support::*;

fn loaded(conf: &str) -> (Settings, Vec<String>) {
    let (dir, mut settings) = (scratch(), small());
    plant(dir.path(), "broker.conf", conf);
    let ignored = settings.load(dir.path().join("broker.conf")).unwrap();
    (settings, ignored)
}

/// `settings` with `pairs`, as in `key=value key=value`.
fn with(settings: &Settings, pairs: &str) -> Settings {
    let mut settings = settings.clone();
    for (key, value) in pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
        settings.set(key, value).unwrap();
    }
    settings
}

/// The metrics of a new store after `work`.
fn measure(settings: &Settings, pairs: &str, work: impl Fn(&Store)) -> Metrics {
    let dir = scratch();
    let store = Store::open(&dir, with(settings, pairs)).unwrap();
    work(&store);
    store.metrics()
}

fn put_one_by_one(store: &Store) {
    (0..10).for_each(|n| _ = store.put(&Message::new("t", 0, body(n))).unwrap());
}

fn put_at_once(store: &Store) {
    store.put_batch(&vec![Message::new("t", 0, vec![7; 900]); 50]).unwrap();
}

#[test]
fn a_broker_conf_loads_and_keys_without_effect_are_named() {
    let (settings, ignored) = loaded(
        "# a comment\r\ndeleteWhen = 04\nflushDiskType : ASYNC_FLUSH \nfileReservedTime=48\n\
         brokerRole=ASYNC_MASTER\nflushDiskTyep=SYNC_FLUSH\nmaxMessageSize=\\\n  1KiB\n",
    );
    assert_eq!(ignored, ["deleteWhen", "flushDiskTyep"]);
    let expected = (small().flush_mode(FlushMode::Async).max_message_bytes(1024))
        .retention_age(Duration::from_secs(48 * 3600));
    assert_eq!(format!("{settings:?}"), format!("{expected:?}"));
}

#[test]
fn every_value_can_be_set_from_the_text_that_shows_it() {
    let dir = scratch();
    for source in [Settings::new(), Store::open(&dir, small()).unwrap().settings()] {
        let mut copy = small().flush_mode(FlushMode::Async).reactors(3);
        source.describe().iter().for_each(|row| copy.set(row.key, &row.value).unwrap());
        assert_eq!(format!("{copy:?}"), format!("{source:?}"));
    }
}

#[test]
fn unknown_keys_and_bad_values_are_named_and_create_nothing() {
    for (key, value) in [
        ("flushDiskTyep", "SYNC_FLUSH"),
        ("flushDiskType", "SOMETIMES"),
        ("writesInFlight", "0"),
        ("memoryBudget", "-1"),
        ("fileReservedTime", ""),
        ("reactorCpus", "0,4-2"),
        ("reactorCpus", "0,2000"),
        ("retentionBytes", "99999999999999999999999"),
    ] {
        let error = Settings::new().set(key, value).unwrap_err();
        assert!(matches!(&error, Error::Setting { key: named, .. } if named == key), "{error}");
    }
    let dir = scratch();
    for (settings, key) in [
        (small().writes_in_flight(0), "writesInFlight"),
        (small().segment_bytes(1 << 31), "mappedFileSizeCommitLog"),
        (small().index_slots(100_000_000).index_entries(100_000_000), "maxIndexNum"),
        (small().reactor_cpus(vec![1023]), "reactorCpus"),
        (small().background_cpu(1023), "backgroundCpu"),
    ] {
        let error = untouched(dir.path(), || Store::open(&dir, settings).unwrap_err());
        assert!(matches!(&error, Error::Setting { key: named, .. } if named == key), "{error}");
    }
}

#[test]
fn a_key_whose_neglect_would_weaken_a_promise_stops_a_writer_but_no_reader() {
    let dir = scratch();
    fill(dir.path(), &small(), 3);
    for line in [
        "brokerRole=SYNC_MASTER",
        "aclEnable=true",
        "enableDLegerCommitLog=true",
        "storeType=defaultRocksDB",
        "storePathCommitLog=/a/commitlog,/b/commitlog",
    ] {
        let settings = loaded(line).0;
        let error = untouched(dir.path(), || Store::open(&dir, settings.clone()).unwrap_err());
        assert!(matches!(&error, Error::Setting { key, .. } if line.starts_with(key)), "{error}");
        assert_numbers(&Store::open_read_only(&dir, settings).unwrap(), "t", 0..3);
    }
    Store::open(&dir, with(&loaded("aclEnable=true").0, "aclEnable=false")).unwrap();
}

#[test]
fn file_sizes_are_those_set_at_first_and_later_ones_are_named() {
    let sizes = |dir: &Path| {
        ["commitlog", "consumequeue/t/0", "index"]
            .map(|name| size_of_file(&files_in(dir.join(name)).pop().unwrap()))
    };
    on_every_backend(|dir, settings| {
        fill(dir, &settings, 450);
        let other = settings.segment_bytes(1 << 20).queue_file_bytes(400).index_entries(999);
        let (store, warnings) = warnings_of(|| Store::open(dir, other).unwrap());
        for both in ["1048576, but this store has 65536", "400, but this store has 2000", "999"] {
            assert!(warnings.contains(both), "{warnings}");
        }
        assert_eq!(store.settings().get("maxIndexNum").unwrap(), "400");
        put_numbers(&store, "t", 450..900);
        store.close().unwrap();
        assert_eq!(sizes(dir), [SEGMENT_BYTES, 2000, 40 + 4 * 50 + 20 * 400]);
        with_both_openers(dir, &Settings::new(), |store| assert_numbers(store, "t", 0..900));
    });
}

#[test]
fn a_named_back_end_runs_or_is_refused_and_only_auto_falls_back() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings.clone()).unwrap();
        assert_eq!(store.io_path().backend.name(), settings.get("ioBackend").unwrap());
        assert!(store.io_path().fallback.is_none());
    });
    // Direct I/O cannot end on a segment of this size.
    let (dir, odd) = (scratch(), small().segment_bytes(10_001));
    let named = Store::open(&dir, odd.clone().io_backend(IoBackend::UringDirect));
    assert!(matches!(named, Err(Error::BackendUnavailable { .. })), "{named:?}");
    let (store, warnings) = warnings_of(|| Store::open(&dir, odd).unwrap());
    assert!(store.io_path().fallback.is_some() && warnings.contains("same durability"));
    put_numbers(&store, "t", 0..200);
    assert_numbers(&store, "t", 0..200);
}

#[test]
fn sync_method_and_caller_commits_choose_how_and_where_the_log_is_synced() {
    on_every_backend(|_, settings| {
        let count = |pairs| {
            let now = measure(&settings, pairs, put_one_by_one);
            [now.caller_writes, now.caller_syncs, now.reactor_writes, now.reactor_syncs]
        };
        assert_eq!(count("callerCommits=false plainCommitSize=0"), [0, 0, 10, 10]);
        assert_eq!(count("callerCommits=false syncMethod=fsync"), [0, 0, 10, 10]);
        assert_eq!(count("callerCommits=false syncMethod=dsync"), [0, 0, 10, 0]);
        let [caller_writes, _, reactor_writes, _] = count("callerCommits=true");
        assert!(caller_writes > 0 && caller_writes + reactor_writes == 10);
    });
}

#[test]
fn a_small_commit_carries_its_own_sync_only_where_that_is_known_to_be_safe() {
    on_every_backend(|dir, settings| {
        let kind = rustix::fs::statfs(dir).unwrap().f_type;
        let is_direct =
            Store::open(dir, settings.clone()).unwrap().io_path().direct_block_bytes.is_some();
        let is_safe = is_direct && [libc::EXT4_SUPER_MAGIC, libc::XFS_SUPER_MAGIC].contains(&kind);
        for pairs in ["callerCommits=true", "callerCommits=false"] {
            let now = measure(&settings, pairs, put_one_by_one);
            assert_eq!(now.caller_writes + now.reactor_writes, 10);
            assert_eq!(now.caller_syncs + now.reactor_syncs, if is_safe { 0 } else { 10 });
        }
    });
}

#[test]
fn write_size_bounds_each_write() {
    on_every_backend(|_, settings| {
        let writes = |pairs| measure(&settings, pairs, put_at_once).reactor_writes;
        assert!(writes("callerCommits=false") <= 2);
        assert!(writes("callerCommits=false writeSize=4KiB") >= 12);
    });
}

#[test]
fn zero_ahead_writes_beyond_a_small_commit() {
    on_every_backend(|dir, settings| {
        let is_direct = Store::open(dir, settings.clone()).unwrap().io_path().direct_block_bytes;
        let put = |store: &Store| _ = store.put(&Message::new("t", 0, "x")).unwrap();
        let bytes = |pairs| measure(&settings, pairs, put).log_bytes_written;
        let extra = bytes("zeroAhead=32KiB") - bytes("zeroAhead=0");
        assert!((1..=32 << 10).contains(&extra) || is_direct.is_none(), "{extra}");
    });
}

#[test]
fn commit_delay_gathers_puts_into_one_commit() {
    let trickle = |store: &Store| {
        let put = |n| {
            std::thread::sleep(Duration::from_millis(2));
            store.put_async(&Message::new("t", 0, body(n)))
        };
        let puts: Vec<_> = (0..20).map(put).collect();
        store.flush().unwrap();
        puts.into_iter().for_each(|put| _ = put.wait().unwrap());
    };
    on_every_backend(|_, settings| {
        eventually(|| measure(&settings, "commitDelay=1000", trickle).commits == 1);
    });
}

#[test]
fn async_flush_syncs_by_pages_or_by_time_and_not_before() {
    on_every_backend(|_, settings| {
        let lazy = with(&settings, "flushCommitLogLeastPages=4096 flushIntervalCommitLog=1h");
        for pairs in ["", "flushCommitLogLeastPages=2", "flushIntervalCommitLog=5"] {
            let dir = scratch();
            let store = open_async_flush(dir.path(), with(&lazy, pairs));
            let before = store.metrics().durable;
            put_at_once(&store);
            assert_eq!(read_all(&store, "t", 0).len(), 50);
            match pairs {
                "" => assert_eq!(store.metrics().durable, before),
                _ => eventually(|| store.metrics().durable == store.metrics().visible),
            }
        }
    });
}

#[test]
fn the_memory_budget_sizes_the_tail_buffer() {
    for budget in [1 << 20, 8 << 20] {
        let dir = scratch();
        let _store = Store::open(&dir, small().flush_mode(FlushMode::Async).memory_budget(budget));
        assert_eq!(
            size_of_file(&dir.path().join("commitlog/open-with-ringstore-first")),
            budget / 4
        );
    }
}

#[test]
fn host_delay_levels_and_the_compression_threshold_reach_the_files() {
    let dir = scratch();
    let pairs = "storeHost=[::1]:7 compression=lz4 compressMsgBodyOverHowmuch=500";
    let settings = with(&small(), pairs).delay_levels(vec![Duration::from_secs(77)]);
    let store = Store::open(&dir, settings).unwrap();
    store.put_batch(&[499, 500].map(|size| Message::new("t", 0, vec![0; size]))).unwrap();
    let messages = read_all(&store, "t", 0);
    assert_eq!(messages[0].id().host.to_string(), "[::1]:7");
    assert!(messages[0].codec().is_none() && messages[1].codec().is_some());

    let delayed = store.put(&Message::new("SCHEDULE_TOPIC_XXXX", 0, "x").property("DELAY", "1"));
    store.close().unwrap();
    let queue = fs::read(&files_in(dir.path().join("consumequeue/SCHEDULE_TOPIC_XXXX/0"))[0]);
    assert_eq!(queue.unwrap()[12..20], (delayed.unwrap().stored_ms + 77_000).to_be_bytes());
}

/// One field of each of this process's threads whose name starts with `prefix`.
fn threads_named(prefix: &str, field: &str) -> Vec<String> {
    let statuses = files_in("/proc/self/task").into_iter();
    let statuses = statuses.filter_map(|task| fs::read_to_string(task.join("status")).ok());
    let value =
        |status: String| Some(status.split_once(field)?.1.lines().next()?.trim().to_owned());
    statuses
        .filter(|status| status.starts_with(&format!("Name:\t{prefix}")))
        .filter_map(value)
        .collect()
}

#[test]
fn reactors_run_where_they_are_placed() {
    // No other test has a tenth reactor.
    let cpus = |name| threads_named(name, "Cpus_allowed_list:");
    let dir = scratch();
    let auto = Store::open(&dir, small()).unwrap().settings();
    let cpu = auto.get("backgroundCpu").unwrap();
    let store =
        Store::open(&dir, with(&small(), &format!("reactors=10 reactorCpus={cpu}"))).unwrap();
    assert_eq!(cpus("ring-reactor-9"), [cpu]);
    drop(store);
    let _store = Store::open(&dir, small().reactors(10).pin_threads(false)).unwrap();
    let process = fs::read_to_string("/proc/self/status").unwrap();
    eventually(|| {
        let cpus = cpus("ring-reactor-9");
        cpus.len() == 1 && process.contains(&format!("Cpus_allowed_list:\t{}\n", cpus[0]))
    });
}

#[test]
fn registered_buffers_polling_and_queue_depth_are_handed_to_the_kernel() {
    on_every_backend(|dir, settings| {
        let uring = settings.get("ioBackend").unwrap().starts_with("uring");
        let tuned =
            with(&settings, "registeredBuffers=true sqPoll=true writesInFlight=256 reactors=1");
        let store = Store::open(dir, tuned).unwrap();
        put_numbers(&store, "t", 0..700);
        assert_numbers(&store, "t", 0..700);
        if uring {
            // No other test asks for any of them.
            assert!(!threads_named("iou-sqp", "Pid:").is_empty());
            let has_buffer = |path: &std::path::PathBuf| {
                fs::read_to_string(path).is_ok_and(|info| {
                    info.contains("UserBufs:\t1") && info.contains("SqMask:\t0x1ff")
                })
            };
            eventually(|| files_in("/proc/self/fdinfo").iter().any(has_buffer));
        }
    });
}
