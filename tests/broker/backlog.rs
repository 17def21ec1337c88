//! Small pulls, which the broker serves from larger reads.

use std::io::Write;

use serde_json::json;

use crate::server::{Broker, broker};
use crate::support::Scratch;
use crate::wire::{Client, pull, request, send};

fn bodies(client: &mut Client, offset: i64, limits: serde_json::Value) -> (String, i64) {
    let reply = client.ok(pull("t", offset).with(json!({"maxMsgNums": 3})).with(limits));
    (reply.bodies().concat(), reply.number("nextBeginOffset"))
}

#[test]
fn each_pull_keeps_to_its_own_limits_and_filter() {
    let (_scratch, broker) = broker("");
    let client = &mut broker.client();
    for letter in ["a", "b", "c", "d", "e", "f", "g", "h", "i"] {
        client.ok(send("t", 0, letter).properties(&[("TAGS", letter)]));
        client.ok(send("t", 1, letter.to_uppercase()));
    }
    assert_eq!(bodies(client, 0, json!({})), ("abc".into(), 3));
    assert_eq!(bodies(client, 3, json!({"queueId": 1})), ("DEF".into(), 6));
    assert_eq!(bodies(client, 3, json!({"subscription": "e"})), ("e".into(), 9));
    assert_eq!(bodies(client, 3, json!({"maxMsgBytes": 1})), ("d".into(), 4));
    assert_eq!(bodies(client, 4, json!({"maxMsgNums": 2})), ("ef".into(), 6));
    assert_eq!(bodies(client, 4, json!({})), ("efg".into(), 7));
    assert_eq!(bodies(client, 7, json!({})), ("hi".into(), 9));
}

#[test]
fn what_was_read_of_a_deleted_topic_is_not_served_from_its_successor() {
    let (_scratch, broker) = broker("");
    let client = &mut broker.client();
    for body in ["old", "new"] {
        (0..6).for_each(|_| _ = client.ok(send("t", 0, body)));
        let offset = if body == "old" { 0 } else { 3 };
        assert_eq!(bodies(client, offset, json!({})), (body.repeat(3), offset + 3));
        client.ok(request(215, json!({"topic": "t"})));
    }
}

#[test]
fn consumers_that_are_read_ahead_of_miss_and_repeat_nothing() {
    let (_scratch, broker) = broker("");
    let client = &mut broker.client();
    let put = |client: &mut Client, number: usize| {
        client
            .ok(send("t", 0, format!("{number},")).properties(&[("TAGS", ["x", "y"][number % 2])]));
    };
    (0..200).for_each(|number| put(client, number));
    // The three meet at the same offsets, and the queue grows behind what was read for them.
    let mut consumers = ["*", "x", "y"].map(|filter| (filter, 0, String::new()));
    for round in 0..100 {
        if round < 20 {
            put(client, 200 + round);
        }
        for (filter, offset, seen) in consumers.iter_mut().filter(|consumer| consumer.1 < 220) {
            let (text, next) = bodies(client, *offset, json!({"subscription": filter}));
            (*offset, *seen) = (next, format!("{seen}{text}"));
        }
    }
    let numbers =
        |from: usize, step| String::from_iter((from..220).step_by(step).map(|n| format!("{n},")));
    assert_eq!(consumers.map(|it| it.2), [numbers(0, 1), numbers(0, 2), numbers(1, 2)]);
}

#[test]
fn a_client_that_stops_reading_holds_up_nobody_who_follows_it() {
    let scratch = Scratch::new();
    scratch.feed("put store -t t -q 0", format!("{}\n", "x".repeat(1000)).repeat(5000)).ok();
    let broker = Broker::start(&scratch, "");
    let (mut stalled, mut follower) = (broker.client(), broker.client());
    stalled.ok(pull("t", 0));
    let large =
        |at: i64| pull("t", 1000 + at).with(json!({"maxMsgNums": 4096, "maxMsgBytes": 1 << 20}));
    let pulls = (0..60).map(large).chain([pull("t", 32)]);
    stalled.stream.write_all(&Vec::from_iter(pulls.flat_map(|pull| pull.bytes()))).unwrap();
    stalled.stream.peek(&mut [0]).unwrap();
    for offset in (64..640).step_by(32) {
        assert_eq!(follower.ok(pull("t", offset)).number("nextBeginOffset"), offset + 32);
    }
}

#[test]
fn large_messages_that_nobody_has_asked_for_are_not_kept() {
    let scratch = Scratch::new();
    scratch.write("small.conf", "mappedFileSizeCommitLog=64MiB");
    let lines = "x\n".repeat(256) + &"y".repeat(4_000_000);
    (0..60).for_each(|queue| _ = scratch.feed(&format!("put store -t t -q {queue}"), &lines).ok());
    let broker = Broker::start(&scratch, "");
    let client = &mut broker.client();
    let mut pull_from = |queue, offset| {
        let reply = client.ok(pull("t", offset).with(json!({"queueId": queue, "maxMsgNums": 128})));
        assert_eq!(reply.number("nextBeginOffset"), 257.min(offset + 128));
    };
    // The second pull starts a read of the large message.
    (0..60).for_each(|queue| [0, 128].into_iter().for_each(|offset| pull_from(queue, offset)));
    pull_from(59, 256);
    let status = std::fs::read_to_string(format!("/proc/{}/status", broker.process.pid())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    assert!(peak.parse::<u64>().unwrap() < 210 << 10, "{peak} KiB");
}
