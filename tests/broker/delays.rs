use std::collections::BTreeSet;

use serde_json::json;

use crate::server::{Broker, SERVE, broker, eventually};
use crate::support::Scratch;
use crate::wire::{held_pull, request, send};

const LEVELS: &str = "'messageDelayLevel=50ms 400ms 60ms 70ms'";

#[test]
fn a_delayed_message_waits_in_its_level_and_never_comes_early() {
    let (_scratch, broker) = broker(LEVELS);
    let mut client = broker.client();
    for (level, delay_ms, queue) in [("2", 400, 1), ("1", 50, 0), ("99", 70, 3)] {
        let topic = format!("level{level}");
        let properties = [("DELAY", level), ("TAGS", "x"), ("REAL_TOPIC", "stale")];
        client.ok(send(&topic, 0, "late").properties(&properties));
        let copy = &client.ok(held_pull(&topic, 0)).records()[0];
        let waiting = &client
            .ok(held_pull("SCHEDULE_TOPIC_XXXX", 0).with(json!({"queueId": queue})))
            .records()[0];
        assert!(copy.stored_ms >= waiting.stored_ms + delay_ms);
        assert_eq!(waiting.properties["DELAY"], (queue + 1).to_string());
        assert_eq!(
            (&waiting.properties["REAL_TOPIC"], &*waiting.properties["REAL_QID"]),
            (&topic, "0")
        );
        assert_eq!((copy.properties.get("DELAY"), &*copy.properties["TAGS"]), (None, "x"));
    }
}

#[test]
fn a_failed_message_is_retried_and_ends_among_the_dead_letters() {
    let (_scratch, broker) = broker(LEVELS);
    let mut client = broker.client();
    let id = client.ok(send("t", 0, "bad").with(json!({"f": 0x101}))).fields["msgId"].clone();
    let back = |offset: i64| {
        request(
            36,
            json!({"group": "g", "offset": offset, "delayLevel": 0, "maxReconsumeTimes": 2}),
        )
    };
    let mut offset = 0;
    for retry in 0..2 {
        client.ok(back(offset));
        let copy = &client.ok(held_pull("%RETRY%g", retry)).records()[0];
        assert_eq!(
            (i64::from(copy.retries), copy.sys_flag, &copy.body[..]),
            (retry + 1, 0x101, &b"bad"[..])
        );
        assert_eq!(
            (&*copy.properties["RETRY_TOPIC"], &copy.properties["ORIGIN_MESSAGE_ID"]),
            ("t", &id)
        );
        offset = copy.log_offset;
    }
    client.ok(back(offset));
    client.ok(back(0).with(json!({"delayLevel": -1})));
    client
        .ok(send("%RETRY%g", 0, "bad").with(json!({"j": 3, "l": 2})).properties(&[("DELAY", "3")]));
    client.call(back(1)).is(1, "no message");
    let dead = client.drain("%DLQ%g");
    assert_eq!(Vec::from_iter(dead.iter().map(|record| record.retries)), [3, 1, 3]);
    assert!(
        dead.iter()
            .all(|record| record.topic == "%DLQ%g" && !record.properties.contains_key("DELAY"))
    );
}

#[test]
fn a_kill_loses_no_delayed_message_and_a_stop_repeats_none() {
    let (scratch, broker) = broker("'messageDelayLevel=1h 1h'");
    let mut client = broker.client();
    let sends =
        (0..3000).map(|number| send("t", 0, number.to_string()).properties(&[("DELAY", "2")]));
    let posted = Vec::from_iter(sends.map(|send| client.post(send)));
    posted.into_iter().for_each(|opaque| drop(client.reply(opaque).is(0, "")));
    assert_eq!(broker.metric(r#"delayed_messages{level="2"}"#), Some(3000.0));
    broker.kill();

    // The level is gone, and its messages take the last one's time.
    let restart = || Broker::start(&scratch, "messageDelayLevel=1500ms retentionConsumed=true");
    let broker = restart();
    let first = broker.client().ok(held_pull("t", 0)).records().remove(0);
    broker.kill();
    let waiting = scratch.run("dump store").objects().remove(0);
    assert!(first.stored_ms >= waiting["stored_ms"].as_i64().unwrap() + 1500);
    let mut counts = [0, 0];
    for count in &mut counts {
        let broker = restart();
        eventually(|| broker.metric(r#"delayed_messages{level="2"}"#) == Some(0.0));
        let bodies =
            Vec::from_iter(broker.client().drain("t").into_iter().map(|record| record.body));
        assert_eq!(BTreeSet::from_iter(&bodies).len(), 3000);
        *count = bodies.len();
        broker.stop();
    }
    assert_eq!(counts[0], counts[1]);
    scratch.run("stat store --json").objects()[0]["log_start"]
        .as_u64()
        .filter(|start| *start > 0)
        .unwrap();
}

#[test]
fn a_delay_offset_beyond_its_queue_skips_nothing() {
    let (scratch, broker) = broker(LEVELS);
    broker.client().ok(send("t", 1, ""));
    broker.stop();
    scratch.write("store/config/delayOffset.json", r#"{"offsetTable":{1:40}}"#);
    let broker = Broker::start(&scratch, LEVELS);
    let mut client = broker.client();
    client.ok(send("t", 0, "late").properties(&[("DELAY", "1")]));
    assert_eq!(client.ok(held_pull("t", 0)).bodies(), ["late"]);
}

#[test]
fn rocketmqs_unfinished_timers_and_transactions_are_not_passed_over() {
    let timer = json!({"topic": "rmq_sys_wheel_timer", "body": "", "properties": {"REAL_TOPIC": "t", "UNIQ_KEY": "U", "TIMER_OUT_MS": "9"}});
    let delivered = json!({"topic": "t", "body": "", "properties": {"UNIQ_KEY": "U"}});
    let half = json!({"topic": "RMQ_SYS_TRANS_HALF_TOPIC", "body": ""});
    let outcome = json!({"topic": "RMQ_SYS_TRANS_OP_HALF_TOPIC", "body": "5,0,"});
    for (begun, finished, saying) in [(timer, delivered, "1 timer"), (half, outcome, "1 open")] {
        let scratch = Scratch::new();
        scratch.feed("put store --format jsonl", begun.to_string()).ok();
        scratch.run(&format!("{SERVE} --name-listen 127.0.0.1:0")).exits(1, saying);
        Broker::start(&scratch, "abandonTimersAndTransactions=true").stop().exits(0, saying);
        scratch.feed("put store --format jsonl", finished.to_string()).ok();
        assert!(!Broker::start(&scratch, "").stop().stderr().contains("timer"));
    }
}

#[test]
fn a_deleted_topic_takes_its_delayed_messages_with_it() {
    let (scratch, broker) = broker("messageDelayLevel=1h");
    let mut client = broker.client();
    let late = |topic, body| send(topic, 0, body).properties(&[("DELAY", "1")]);
    for topic in ["gone", "renewed"] {
        client.ok(late(topic, "old"));
        client.ok(request(215, json!({"topic": topic})));
    }
    client.ok(late("renewed", "new"));
    broker.kill();

    let broker = Broker::start(&scratch, "messageDelayLevel=1ms");
    assert_eq!(broker.client().ok(held_pull("renewed", 0)).bodies(), ["new"]);
    broker.stop();
    assert!(!scratch.run("stat store --json").text().contains("gone"));
}

#[test]
fn a_copy_that_the_store_refuses_waits_and_does_not_multiply_those_before_it() {
    let (scratch, broker) = broker("messageDelayLevel=1h");
    for queue in [0, 1] {
        broker.client().ok(send("t", queue, "late").properties(&[("DELAY", "1")]));
    }
    broker.stop();

    // The level's own queue is the first of these, and queue 0 the second.
    let broker = Broker::start(&scratch, "messageDelayLevel=1ms maxQueues=2");
    let mut client = broker.client();
    eventually(|| {
        assert!(client.drain("t").len() <= 2);
        broker.metric(r#"delayed_messages{level="1"}"#) == Some(1.0)
    });
    broker.stop().exits(0, "raise maxQueues");
    let broker = Broker::start(&scratch, "messageDelayLevel=1ms");
    assert_eq!(
        broker.client().ok(held_pull("t", 0).with(json!({"queueId": 1}))).bodies(),
        ["late"]
    );
}

#[test]
fn delayed_messages_that_retention_took_are_reported() {
    let (scratch, broker) = broker("messageDelayLevel=1h retentionBytes=1");
    let mut client = broker.client();
    (0..6).for_each(|_| drop(client.ok(send("t", 0, [0; 100_000]).properties(&[("DELAY", "1")]))));
    broker.stop();
    let broker = Broker::start(&scratch, "messageDelayLevel=1ms");
    eventually(|| broker.metric(r#"delayed_messages{level="1"}"#) == Some(0.0));
    assert_eq!(broker.client().drain("t").len(), 2);
    broker.stop().exits(0, "retention deleted 4 messages");
}

#[test]
fn retries_go_on_when_no_topic_may_be_added() {
    let (_scratch, broker) = broker(&format!("{LEVELS} maxTopics=1"));
    let mut client = broker.client();
    client.ok(send("t", 0, "bad"));
    for (level, topic) in [(1, "%RETRY%g"), (-1, "%DLQ%g")] {
        client.ok(request(36, json!({"group": "g", "offset": 0, "delayLevel": level})));
        assert_eq!(client.ok(held_pull(topic, 0)).bodies(), ["bad"]);
    }
    client.call(send("%DLQ%other", 0, "")).is(1, "maxTopics");
}
