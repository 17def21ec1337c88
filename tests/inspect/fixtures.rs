//! Stores that RocketMQ wrote, against its own account of them. No test here gives a file size.

use std::collections::BTreeMap;
use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ringstore::{
    Error, FindRequest, Message, ReadRequest, Settings, Store, StoredMessage, inspect,
};
use serde_json::{Value, json};

use crate::stores::*;
use crate::support::*;

fn text<'a>(line: &'a Value, field: &str) -> &'a str {
    line[field].as_str().unwrap()
}

fn queue_of(line: &Value) -> (&str, u32) {
    (text(line, "topic"), line["queue"].as_u64().unwrap() as u32)
}

#[track_caller]
fn assert_message(message: &StoredMessage, line: &Value) {
    let fields = json!({
        "topic": message.topic(),
        "queue": message.queue(),
        "queue_offset": message.queue_offset(),
        "log_offset": message.log_offset(),
        "id": message.id().to_string(),
        "size": message.record().len(),
        "born_ms": message.born_ms(),
        "stored_ms": message.stored_ms(),
        "flag": message.flag(),
        "reconsume_times": message.reconsume_times(),
        "tag": message.tag(),
        "keys": message.keys().collect::<Vec<_>>(),
    });
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(value, &line[name], "{name} of {line}");
    }
    let properties = line["properties"].as_object().unwrap().iter();
    let mut properties: BTreeMap<_, _> =
        properties.map(|(name, value)| (&**name, value.as_str().unwrap())).collect();
    properties.remove("__CRC32#");
    assert_eq!(message.properties().collect::<BTreeMap<_, _>>(), properties);
    let body = match line["body"].as_str() {
        Some(body) => body.into(),
        None => BASE64_STANDARD.decode(text(line, "body_base64")).unwrap(),
    };
    assert_eq!(message.body(), body, "{line}");
}

fn assert_account(store: &Store, fixture: &Fixture) {
    let queues = store.queues(None).unwrap();
    let bounds = queues.iter().map(|it| json!([it.topic, it.queue, it.first, it.end]));
    let expected = fixture.lines("queue").into_iter();
    let expected =
        expected.map(|it| json!([it["topic"], it["queue"], it["min_offset"], it["max_offset"]]));
    assert_eq!(bounds.collect::<Vec<_>>(), expected.collect::<Vec<_>>());

    let messages: Vec<_> =
        queues.iter().flat_map(|it| read_all(store, &it.topic, it.queue)).collect();
    assert_eq!(messages.len(), fixture.lines("message").len());
    messages
        .iter()
        .zip(fixture.lines("message"))
        .for_each(|(message, line)| assert_message(message, line));
    for line in fixture.lines("unqueued") {
        assert_message(&store.find_id(text(line, "id").parse().unwrap()).unwrap().unwrap(), line);
    }
    for line in fixture.lines("tag") {
        let (topic, queue) = queue_of(line);
        let mut request =
            ReadRequest::new(topic, queue, 0).tags(text(line, "tag").parse().unwrap());
        let mut offsets = Vec::new();
        loop {
            let batch = store.read(&request).unwrap();
            offsets.extend(batch.messages.iter().map(StoredMessage::queue_offset));
            if batch.next >= batch.end {
                break;
            }
            request = request.at(batch.next);
        }
        // RocketMQ's own filter finds nothing among due times.
        if topic != "SCHEDULE_TOPIC_XXXX" {
            assert_eq!(json!(offsets), line["queue_offsets"], "{line}");
        }
    }
    for line in fixture.lines("key") {
        let found = store
            .find(&FindRequest::new(text(line, "topic"), text(line, "key")).max_messages(1000))
            .unwrap();
        let mut offsets: Vec<_> = found.messages.iter().map(StoredMessage::log_offset).collect();
        offsets.sort();
        assert_eq!(json!(offsets), line["log_offsets"], "{line}");
    }
    assert_eq!(store.consumer_offsets().unwrap().len(), fixture.lines("consumer_offset").len());
    for line in fixture.lines("consumer_offset") {
        let (topic, queue) = queue_of(line);
        assert_eq!(
            json!(store.consumer_offset(text(line, "group"), topic, queue).unwrap()),
            line["offset"]
        );
    }
}

#[test]
fn read_only_access_agrees_with_rocketmq_and_changes_nothing() {
    for fixture in FIXTURES.into_iter().map(Fixture::unpack) {
        let before = snapshot(&fixture.dir);
        assert_account(&Store::open_read_only(&fixture.dir, Settings::new()).unwrap(), &fixture);

        let mut records = [fixture.lines("message"), fixture.lines("unqueued")].concat();
        records.sort_by_key(|line| line["log_offset"].as_u64());
        let (messages, damage) = scan_all(&fixture.dir);
        assert_eq!((messages.len(), damage.len()), (records.len(), 0));
        messages.iter().zip(records).for_each(|(message, line)| assert_message(message, line));
        assert_eq!(
            json!(assert_sound(&fixture.dir).log_end),
            fixture.lines("log")[0]["max_offset"]
        );
        assert!(snapshot(&fixture.dir) == before);
    }
}

#[test]
fn a_writer_agrees_with_rocketmq_and_goes_on_where_it_stopped() {
    for fixture in FIXTURES.into_iter().map(Fixture::unpack) {
        let store = Store::open(&fixture.dir, Settings::new()).unwrap();
        assert_account(&store, &fixture);
        for line in fixture.lines("queue") {
            let (topic, queue) = queue_of(line);
            let receipt = store.put(&Message::new(topic, queue, "more")).unwrap();
            assert_eq!(json!(receipt.queue_offset), line["max_offset"], "{line}");
        }
        put_numbers(&store, "new", 0..500);
        store.close().unwrap();

        assert!(assert_sound(&fixture.dir).notes.is_empty());
        assert_numbers(&Store::open(&fixture.dir, Settings::new()).unwrap(), "new", 0..500);
        for (name, bytes) in [("commitlog", 65536), ("consumequeue/new/0", 2000), ("index", 8240)] {
            assert!(
                files_in(fixture.dir.join(name))
                    .iter()
                    .all(|it| it.metadata().unwrap().len() == bytes)
            );
        }
    }
}

#[test]
fn a_repair_of_a_sound_store_keeps_all_of_it() {
    for fixture in FIXTURES.into_iter().map(Fixture::unpack) {
        let repair = inspect::repair(&fixture.dir, &Settings::new(), drop).unwrap();
        assert!(repair.lost_ranges.is_empty() && repair.lost_messages.is_empty(), "{repair:#?}");
        assert_sound(&fixture.dir);
        assert_account(&Store::open(&fixture.dir, Settings::new()).unwrap(), &fixture);
    }
}

/// RocketMQ erases nothing, so after a crash, a restart and a clean stop that tail is still there.
#[test]
fn a_tail_that_rocketmq_cut_before_a_clean_stop_is_no_damage() {
    for name in ["5.5.1-clean", "4.9.8-clean"] {
        // A record with no more than its header, and a whole one behind a lost one.
        for is_whole in [false, true] {
            let fixture = Fixture::unpack(name);
            let mut record = scan_all(&fixture.dir).0.pop().unwrap().record().to_vec();
            let end = fixture.lines("log")[0]["max_offset"].as_u64().unwrap();
            let at = if is_whole { end + 200 } else { end };
            record[28..36].copy_from_slice(&at.to_be_bytes());
            overwrite_log(&fixture.dir, at, if is_whole { &record } else { &record[..60] });

            assert_eq!(assert_sound(&fixture.dir).log_end.0, end);
            with_both_openers(&fixture.dir, &Settings::new(), |it| assert_account(it, &fixture));
            assert_eq!(files_in(fixture.dir.join("ringstore.set-aside")).len(), 1);
        }
    }
}

#[test]
fn a_last_record_that_rocketmq_had_at_a_clean_stop_is_never_cut() {
    for name in ["5.5.1-clean", "4.9.8-clean"] {
        // The checkpoint vouches for any record, and a queue for its own. With neither, nothing says
        // that it was cut.
        for lost in [&[][..], &["checkpoint"], &["checkpoint", "consumequeue"]] {
            let fixture = Fixture::unpack(name);
            let mut records = fixture.lines("message");
            records.extend(fixture.lines("unqueued").into_iter().filter(|_| lost.is_empty()));
            let last = records.iter().filter_map(|line| line["log_offset"].as_u64()).max().unwrap();
            for path in lost.iter().map(|name| fixture.dir.join(name)) {
                fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
            }
            flip_log_bit(&fixture.dir, last + 5);
            let open = || Store::open(&fixture.dir, Settings::new());
            let opened = untouched(&fixture.dir.join("commitlog"), open);
            assert!(
                matches!(opened, Err(Error::Damaged { at, .. }) if at == last % SEGMENT_BYTES),
                "without {lost:?}: {opened:?}"
            );
        }
    }
}

#[test]
fn unknown_json_fields_are_kept() {
    let fixture = Fixture::unpack("5.5.1-clean");
    let path = |name: &str| fixture.dir.join("config").join(name);
    for (name, before) in [("consumerOffset.json", "\"offsetTable\""), ("topics.json", "\"perm\"")]
    {
        let json = fs::read_to_string(path(name)).unwrap();
        fs::write(path(name), json.replace(before, &format!("\"future\":{{7:[1]}},{before}")))
            .unwrap();
    }
    let store = Store::open(&fixture.dir, Settings::new()).unwrap();
    store.put(&Message::new("orders", 9, "widens the topic")).unwrap();
    store.commit_offset("billing", "orders", 9, 1).unwrap();
    store.close().unwrap();

    let load = |name| serde_json::from_slice::<Value>(&fs::read(path(name)).unwrap()).unwrap();
    let (offsets, topics) = (load("consumerOffset.json"), load("topics.json"));
    assert_eq!(offsets["offsetTable"]["orders@billing"], json!({"0": 250, "1": 3, "9": 1}));
    assert_eq!(offsets["groupTopicMap"]["billing"], json!(["orders"]));
    let orders = &topics["topicConfigTable"]["orders"];
    assert_eq!(orders["readQueueNums"], 10);
    assert_eq!([&offsets["future"], &orders["future"]], [&json!({"7": [1]}); 2]);
}
