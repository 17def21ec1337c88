//! Machines that lack something: direct I/O, io_uring, or locked memory.

use std::path::Path;

use ringstore::Store;

use crate::disk::{Device, Mount, Volume};
use crate::producer::{Producer, assert_holds};
use crate::workload::{SYNC, in_both_modes, settings};

const NOBODY: &str = "prlimit --memlock=65536 setpriv --reuid=65534 --regid=65534 --clear-groups";
const NO_URING: &str = "strace -D -f -qq -o /dev/null -e inject=io_uring_setup:error=EPERM";

/// Starts a producer, which must say `expected`. If it opens, a kill must lose nothing.
fn runs_or_is_refused(wrapper: &str, dir: &Path, pairs: &str, expected: &str) {
    let mut producer = Producer::start_under(wrapper, dir, pairs, 0);
    let said = producer.until(&["opened", "refused"]).unwrap();
    println!("{pairs}: {said}");
    assert!(said.contains(expected));
    if said.starts_with("opened") {
        producer.await_acknowledgements(60);
        let promised = producer.kill();
        assert_holds(Store::open(dir, settings("")), promised.acknowledged);
    } else {
        producer.process.wait().unwrap();
    }
    std::fs::remove_dir_all(dir).ok();
}

#[test]
#[ignore = "needs root: run scripts/rigs"]
fn ramfs_has_neither_direct_io_nor_fallocate() {
    let memory = Mount::in_memory("ramfs");
    let dir = memory.0.join("store");
    runs_or_is_refused("env", &dir, "", "opened uring-buffered");
    for pairs in in_both_modes() {
        let expected = if pairs.contains("uring-direct") { "not available" } else { "opened" };
        runs_or_is_refused("env", &dir, &pairs, expected);
    }
}

#[test]
#[ignore = "needs root: run scripts/rigs"]
fn a_user_with_little_locked_memory_runs_all_but_registered_buffers() {
    let memory = Mount::in_memory("tmpfs");
    let volume = Volume::new(&memory, "ext4", 512);
    std::os::unix::fs::chown(volume.path(), Some(65534), Some(65534)).unwrap();
    let dir = volume.path().join("store");
    for pairs in in_both_modes() {
        runs_or_is_refused(NOBODY, &dir, &pairs, "opened");
    }
    runs_or_is_refused(NOBODY, &dir, "registeredBuffers=true", "ulimit -l");
}

#[test]
#[ignore = "needs root: run scripts/rigs"]
fn without_io_uring_the_fallback_is_as_durable() {
    let device = Device::new("ext4", 512);
    let dir = device.volume.path().join("store");
    runs_or_is_refused(NO_URING, &dir, "ioBackend=uring-direct", "not available");
    let mut producer = Producer::start_under(NO_URING, &dir, &format!("flushDiskType={SYNC}"), 0);
    assert!(producer.until(&["opened pwrite"]).is_some());
    producer.await_acknowledgements(60);
    let promised = device.cut_power(|| producer.kill());
    assert_holds(Store::open(&dir, settings("")), promised.acknowledged);
}
