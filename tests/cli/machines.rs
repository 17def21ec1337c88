//! The commands where cores, system calls, rights or descriptors are scarce.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Signal, geteuid};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::support::{PROGRAM, Scratch, numbers, skip};

/// Returns what `put` said on standard error.
#[track_caller]
fn round_trip(scratch: &Scratch, topic: &str, settings: &str) -> String {
    let input = numbers(0..5000);
    let said = scratch.feed(&format!("put store -t {topic} {settings}"), &input).ok().stderr();
    assert!(scratch.run(&format!("get store -t {topic}")).text() == input);
    said
}

/// A scratch directory whose commands run through `wrapper`, if that works here.
fn wrapped(wrapper: &str) -> Option<Scratch> {
    let mut scratch = Scratch::new();
    scratch.wrap(wrapper);
    match scratch.command("settings").output() {
        Ok(output) if output.status.success() => return Some(scratch),
        failure => skip(&format!("`{wrapper}` does not work: {failure:?}")),
    }
    None
}

fn any_reactor_count_works(scratch: &Scratch) {
    for reactors in ["1", "2", "8", "auto"] {
        for flush in ["SYNC_FLUSH", "ASYNC_FLUSH"] {
            let settings = format!("--set reactors={reactors} --set flushDiskType={flush}");
            round_trip(scratch, &format!("{flush}{reactors}"), &settings);
        }
    }
}

#[test]
fn one_store_runs_with_any_reactor_count() {
    any_reactor_count_works(&Scratch::new());
}

#[test]
fn one_allowed_core_is_enough() {
    let allowed = sched_getaffinity(None).unwrap();
    let last = (0..CpuSet::MAX_CPU).rfind(|&core| allowed.is_set(core)).unwrap();
    if let Some(scratch) = wrapped(&format!("taskset -c {last}")) {
        any_reactor_count_works(&scratch);
    }
}

#[test]
fn without_io_uring_only_an_unnamed_back_end_falls_back() {
    let strace = "strace -f --seccomp-bpf -o trace -e trace=io_uring_setup \
        -e inject=io_uring_setup:error=EPERM";
    let Some(scratch) = wrapped(strace) else { return };
    assert!(round_trip(&scratch, "t", "").contains("running on pwrite"));
    assert_eq!(scratch.run("stat store --json").objects()[0]["io_backend"], "pwrite");
    for backend in ["uring-direct", "uring-buffered"] {
        let put = format!("put store -t named --set ioBackend={backend}");
        scratch.feed(&put, "line\n").exits(1, &format!("{backend} is not available"));
    }
    assert_eq!(scratch.run("get store -t named").text(), "");
}

#[test]
fn a_reactor_syncs_small_commits_without_its_ring_unless_told_otherwise() {
    let Some(scratch) = wrapped("strace -f -y --seccomp-bpf -o trace -e trace=fdatasync,pwritev2")
    else {
        return;
    };
    if round_trip(&scratch, "t", "").contains("running on") {
        return skip("the store does not run on its default back end here");
    }
    let plain_syncs = |settings: &str| {
        let put = format!("put store -t t --set callerCommits=false {settings}");
        scratch.feed(&put, "line\n").ok();
        let trace = std::fs::read_to_string(scratch.path("trace")).unwrap();
        trace.lines().filter(|line| line.contains("commitlog/0")).count()
    };
    let by_ring = plain_syncs("--set plainCommitSize=0");
    assert_eq!(plain_syncs("--set plainCommitSize=16"), by_ring);
    assert_eq!(plain_syncs(""), by_ring + 1);
}

#[test]
fn beside_rocketmq_the_log_is_not_read_directly() {
    let Some(scratch) = wrapped("strace -f --seccomp-bpf -o trace -e trace=%file") else { return };
    round_trip(&scratch, "t", "");
    let reads_directly = || {
        assert_eq!(scratch.run("dump store").objects().len(), 5000);
        let trace = std::fs::read_to_string(scratch.path("trace")).unwrap();
        let is_direct = |line: &&str| line.contains("commitlog/0") && line.contains("O_DIRECT");
        // One such open only asks whether the file system takes the flag.
        trace.lines().filter(is_direct).count() > 1
    };
    if File::options().read(true).custom_flags(libc::O_DIRECT).open(scratch.path("trace")).is_err()
    {
        return skip("this file system lacks O_DIRECT");
    }
    assert!(reads_directly());
    // A lock that belongs to a process, as Java's does.
    let lock = File::options().write(true).open(scratch.path("store/lock")).unwrap();
    fcntl_lock(&lock, FlockOperation::LockExclusive).unwrap();
    assert!(!reads_directly());
}

#[test]
fn without_direct_io_only_an_unnamed_back_end_falls_back() {
    let scratch = Scratch::under("/dev/shm");
    let said = round_trip(&scratch, "t", "");
    if !said.contains("running on") {
        // tmpfs accepts the flag from Linux 6.6 on.
        let mut direct = File::options();
        direct.read(true).custom_flags(libc::O_DIRECT).open(scratch.path("small.conf")).unwrap();
        return skip("/dev/shm has O_DIRECT");
    }
    let named = scratch.feed("put store -t t --set ioBackend=uring-direct", "line\n");
    named.exits(1, "uring-direct is not available");
}

#[test]
fn reading_changes_no_byte_and_needs_no_right_to() {
    for signal in [Signal::TERM, Signal::KILL] {
        // Unlike the build directory, this is open to another user.
        let mut scratch = Scratch::under("/tmp");
        let mut put =
            scratch.start("put store -t t --key k --receipts --set flushDiskType=ASYNC_FLUSH");
        put.send("line\n");
        put.line();
        put.stop(signal);
        let read_all = |scratch: &Scratch| {
            assert_eq!(scratch.run("get store -t t").text(), "line\n");
            assert_eq!(scratch.run("find store -t t --key k").text(), "line\n");
            assert_eq!(scratch.run("dump store").objects()[0]["body"], "line");
            assert_eq!(scratch.run("stat store --json").objects()[0]["messages"], 1);
        };
        let before = scratch.snapshot();
        read_all(&scratch);
        assert!(scratch.snapshot() == before);

        let root = scratch.path("");
        let chmod = |mode| Command::new("chmod").args(["-R", mode]).arg(&root).status().unwrap();
        if geteuid().is_root() {
            // Copied by another process, since our children could inherit it open and keep it busy.
            assert!(Command::new("cp").arg(PROGRAM).arg(&root).status().unwrap().success());
            scratch.launcher = vec!["./ringstore".into()];
            scratch.wrap("setpriv --reuid 65534 --regid 65534 --clear-groups");
        }
        assert!(chmod("a=rX").success());
        read_all(&scratch);
        scratch.feed("put store -t t", "more\n").exits(1, "Permission denied");
        assert!(chmod("u+w").success());
    }
}

#[test]
fn ten_thousand_queues_need_few_descriptors() {
    let mut scratch = Scratch::under("/dev/shm");
    scratch.wrap(r#"sh -c 'ulimit -n 256 && exec "$0" "$@"'"#);
    let object = |queue| format!("{{\"queue\": {queue}, \"body\": \"{queue}\"}}\n");
    let put = "put store -t t --format jsonl --set mappedFileSizeConsumeQueue=200";
    scratch.feed(put, String::from_iter((0..10_000).map(object))).ok();
    let get = "get store -t t --set mappedFileSizeConsumeQueue=auto";
    assert!(scratch.run(get).text() == numbers(0..10_000));
    assert!(scratch.run(&format!("{get} --group g")).text() == numbers(0..10_000));
}
