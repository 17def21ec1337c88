//! `get` and `find`.

use std::fs::File;

use rustix::process::Signal;

use crate::support::{Ran, Scratch, numbers};

fn two_queues() -> Scratch {
    let scratch = Scratch::new();
    scratch.feed("put store -t t -q 10 --tag Aa --key k", "c\nd\n").ok();
    scratch.feed("put store -t t -q 2 --tag BB --key k", "a\nb\n").ok();
    scratch
}

#[test]
fn queues_come_by_id_and_options_narrow_them() {
    let scratch = two_queues();
    for (options, expected) in [
        ("", "a\nb\nc\nd\n"),
        ("-q 10", "c\nd\n"),
        ("-q 3", ""),
        ("--offset 1", "b\nd\n"),
        ("--offset 9", ""),
        ("-n 3", "a\nb\nc\n"),
        ("-n 0", ""),
        ("-n 3 --follow", "a\nb\nc\n"),
        // These two tags have the same hash.
        ("--tag Aa", "c\nd\n"),
        ("--tag 'Aa || BB'", "a\nb\nc\nd\n"),
        ("--since 1000d", "a\nb\nc\nd\n"),
        ("--since 2999-01-01T00:00:00Z", ""),
    ] {
        assert_eq!(scratch.run(&format!("get store -t t {options}")).text(), expected, "{options}");
    }
    assert_eq!(scratch.run("get store -t other").exits(0, "no topic other").text(), "");
}

#[test]
fn times_are_inclusive() {
    let scratch = two_queues();
    let dumped = scratch.run("dump store").objects();
    let stored_ms = |index: usize| dumped[index]["stored_ms"].as_i64().unwrap();
    let (early, late) = (stored_ms(1), stored_ms(2));
    assert_eq!(scratch.run(&format!("get store -t t --since {late}")).text(), "a\nb\n");
    let find = |range: String| scratch.run(&format!("find store -t t --key k {range}")).text();
    assert_eq!(find(format!("--since {late}")), "a\nb\n");
    assert_eq!(find(format!("--until {early}")), "c\nd\n");
}

#[test]
fn wrong_calls_change_nothing() {
    let scratch = two_queues();
    let before = scratch.snapshot();
    for call in [
        "get store -t 'a b'",
        "get store -t t --group 'a b'",
        "get store -t t --group g --offset 1",
        "get store -t t --since yesterday",
        "get store -t t --tag '||'",
        "find store",
        "find store --key k",
        "find store -t 'a b' --key k",
        "find store -t t --key k --since 2 --until 1",
        "find store --id 12",
        "delete store",
        "delete store -t 'a b'",
        "delete store -t t --before 1",
    ] {
        scratch.run(call).exits(2, "error");
    }
    assert!(scratch.snapshot() == before);
}

#[test]
fn only_put_creates_a_store() {
    let scratch = Scratch::new();
    for call in
        ["get -t t", "get -t t --group g", "find -t t --key k", "dump", "stat", "delete -t t"]
    {
        scratch.run(&format!("{call} store")).exits(1, "not a message store");
        assert!(!scratch.path("store").exists(), "{call}");
    }
}

#[test]
fn a_group_resumes_after_what_was_written_out() {
    let scratch = two_queues();
    let get = "get store -t t --group g";
    assert_eq!(scratch.run(&format!("{get} -n 1")).text(), "a\n");
    let full = File::options().write(true).open("/dev/full").unwrap();
    Ran(scratch.command(get).stdout(full).output().unwrap()).exits(1, "No space left");
    assert_eq!(scratch.run(&format!("{get} -n 2")).text(), "b\nc\n");
    let follower = scratch.start(&format!("{get} --follow"));
    assert_eq!(follower.line(), "d");
    follower.stop(Signal::TERM).ok();
    assert_eq!(scratch.run(get).text(), "");
    assert_eq!(scratch.run("get store -t t --group other").text(), "a\nb\nc\nd\n");
}

#[test]
fn follow_sees_topics_and_queues_that_come_later() {
    let scratch = Scratch::new();
    scratch.run("put store -t t").ok();
    for (topic, signal) in [("t", Signal::INT), ("u", Signal::TERM)] {
        let follower = scratch.start(&format!("get store -t {topic} --follow"));
        for queue in [5, 1, 5] {
            let mut put = scratch.start(&format!("put store -t {topic} -q {queue}"));
            put.send(&format!("in {queue}\n"));
            assert_eq!(follower.line(), format!("in {queue}"));
        }
        assert_eq!(follower.stop(signal).text(), "");
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_commits_nothing() {
    let scratch = Scratch::new();
    scratch.feed("put store -t t --key k", numbers(0..3000)).ok();
    for call in [
        "get store -t t",
        "get store -t t --format jsonl",
        "get store -t t --follow --offset 3000",
        "find store -t t --key k --format jsonl",
        "dump store",
        "stat store --json",
        "settings",
    ] {
        assert_eq!(scratch.run_into_closed_pipe(call).ok().stderr(), "", "{call}");
    }
    scratch.run_into_closed_pipe("get store -t t --group g --format jsonl").ok();
    assert_eq!(scratch.run("get store -t t --group g -n 1").text(), "0\n");
}

#[test]
fn find_prints_many_pages_in_log_order() {
    let scratch = Scratch::new();
    let receipts = scratch.feed("put store -t t --key k --receipts", numbers(0..9000)).objects();
    scratch.feed("put store -t other --key k", "other\n").ok();
    assert!(scratch.run("find store -t t --key k").text() == numbers(0..9000));
    assert!(scratch.run("find store -t t --key k -n 5000").text() == numbers(4000..9000));
    assert_eq!(scratch.run("find store -t t --key absent").text(), "");
    assert_eq!(scratch.run(&format!("find store --id {}", receipts[77]["id"])).text(), "77\n");
    scratch.run("find store --id 7F00000100002A9F0000000000000001").exits(1, "no message has");
}

#[test]
fn unix_seconds_and_bare_dates_are_not_taken_for_milliseconds() {
    let scratch = Scratch::new();
    for time in ["1769846400", "20260131"] {
        scratch.run(&format!("get store -t t --since {time}")).exits(2, "1970");
    }
}

#[test]
fn a_full_output_is_named_and_commits_nothing() {
    let scratch = Scratch::new();
    scratch.feed("put store -t t", "one\n").ok();
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let output = scratch.command("get store -t t --group g").stdout(full).output().unwrap();
    Ran(output).exits(1, "standard output");
    assert_eq!(scratch.run("get store -t t --group g").text(), "one\n");
}

#[test]
fn a_group_reads_its_backlog_whatever_the_age_and_size_rules() {
    let scratch = Scratch::new();
    let input = numbers(0..20_000);
    scratch.feed("put store -t t", &input).ok();
    let get = "get store -t t --group g --set fileReservedTime=0 --set retentionBytes=1";
    assert!(scratch.run(get).text() == input);
    assert_eq!(scratch.run("stat store --json").objects()[0]["log_start"], 0);
}
