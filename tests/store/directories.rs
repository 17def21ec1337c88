//! Directories that ringstore must leave alone.

use ringstore::{Error, Settings, Store};

use crate::support::*;

#[test]
fn a_directory_that_holds_something_else_is_refused_untouched() {
    let cases = [
        ("thesis.tex", "thesis.tex"),
        ("photos/cat.jpg", "photos"),
        ("commitlog", "commitlog"),
        ("commitlog/CommitLog-7-1.log", "commitlog"),
        ("consumequeue/t/0/00000000000000000000", "no log"),
    ];
    for (name, cause) in cases {
        let dir = scratch();
        plant(dir.path(), name, "precious");
        for open in [Store::open, Store::open_read_only] {
            let error = untouched(dir.path(), || open(dir.path(), small()).unwrap_err());
            assert!(matches!(error, Error::NotAStore { .. }), "{name}: {error}");
            assert!(error.to_string().contains(cause), "{name}: {error}");
        }
    }
}

#[test]
fn only_a_writer_creates_a_store_and_never_over_a_file() {
    let dir = scratch();
    let (nested, file) = (dir.path().join("a/b/store"), dir.path().join("file"));
    plant(dir.path(), "file", "precious");
    untouched(dir.path(), || {
        for refused in
            [Store::open_read_only(&nested, Settings::new()), Store::open(&file, small())]
        {
            assert!(matches!(refused, Err(Error::NotAStore { .. })), "{refused:?}");
        }
    });
    fill(&nested, &small(), 0);
    with_both_openers(&nested, &small(), |store| assert!(store.topics().unwrap().is_empty()));
}

#[test]
fn a_store_with_an_unsupported_feature_is_refused_by_name_untouched() {
    let dir = scratch();
    fill(dir.path(), &small(), 10);
    let batch_topic = r#"{"topicConfigTable":{"b":{"attributes":{"queue.type":"BatchCQ"}}}}"#;
    let cases = [
        ("dledger-n0/data/00000000000000000000", "x", "DLedger"),
        ("consumequeue/CURRENT", "x", "RocksDB queues"),
        ("rocksdbstore/000009.sst", "x", "RocksDB"),
        ("config/topics/CURRENT", "x", "RocksDB metadata"),
        ("batchconsumequeue/b/0/00000000000000000000", "x", "batch queues"),
        ("config/topics.json", batch_topic, "batch queues (topic b)"),
        ("compaction/compactionLog/c/0/00000000000000000000", "x", "compacted topics"),
        ("consumequeue/%LMQ%a/0/00000000000000000000", "x", "light queues"),
        ("epochFileCheckpoint", "x", "controller mode"),
    ];
    for (name, bytes, expected) in cases {
        let image = crash_image(dir.path());
        plant(image.path(), name, bytes);
        match untouched(image.path(), || Store::open(&image, small())) {
            Err(Error::Unsupported { feature, .. }) => {
                assert!(feature.contains(expected), "{feature}")
            }
            other => panic!("{name}: {other:?}"),
        }
    }
}

#[test]
fn the_empty_database_that_every_rocketmq_5_broker_makes_is_no_obstacle() {
    let dir = scratch();
    fill(dir.path(), &small(), 10);
    plant(dir.path(), "rocksdbstore/CURRENT", "MANIFEST-000005\n");
    plant(dir.path(), "rocksdbstore/000004.log", "");
    with_both_openers(dir.path(), &small(), |store| assert_numbers(store, "t", 0..10));
}
