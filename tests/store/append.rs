use std::thread;

use ringstore::{Error, FlushMode, Message, Settings, Store, SyncMethod};

use crate::support::*;

#[test]
fn messages_survive_rollover_and_reopening_in_every_mode() {
    on_every_backend(|dir, settings| {
        let mut count = 0;
        for flush in [FlushMode::Sync, FlushMode::Async] {
            for method in [SyncMethod::Fdatasync, SyncMethod::Fsync, SyncMethod::Dsync] {
                let store =
                    Store::open(dir, settings.clone().flush_mode(flush).sync_method(method))
                        .unwrap();
                put_numbers(&store, "t", count..count + 700);
                count += 700;
                store.put(&Message::new("t", 0, body(count))).unwrap();
                count += 1;
                assert_numbers(&store, "t", 0..count);
                store.close().unwrap();
            }
        }
        assert_numbers(&Store::open_read_only(dir, Settings::new()).unwrap(), "t", 0..count);
    });
}

#[test]
fn each_producer_keeps_its_order_with_any_number_of_reactors() {
    on_every_backend(|dir, settings| {
        for reactors in [1, 2, 8] {
            let store =
                Store::open(dir, settings.clone().reactors(reactors).write_bytes(8192)).unwrap();
            let topic = format!("r{reactors}");
            thread::scope(|scope| {
                for producer in 0..4 {
                    let (store, topic) = (&store, &*topic);
                    scope.spawn(move || {
                        let message = |n: u64| Message::new(topic, 0, body(n)).flag(producer);
                        match producer {
                            0 => (0..300).for_each(|n| _ = store.put(&message(n)).unwrap()),
                            1 => {
                                _ = store
                                    .put_batch(&(0..300).map(message).collect::<Vec<_>>())
                                    .unwrap()
                            }
                            _ => {
                                let puts: Vec<_> =
                                    (0..300).map(|n| store.put_async(&message(n))).collect();
                                puts.into_iter().rev().for_each(|put| _ = put.wait().unwrap());
                            }
                        }
                    });
                }
            });
            let messages = read_all(&store, &topic, 0);
            assert!(messages.iter().map(|message| message.queue_offset().0).eq(0..1200));
            for producer in 0..4 {
                let own = messages.iter().filter(|message| message.flag() == producer);
                assert!(own.map(|message| message.body().to_vec()).eq((0..300).map(body)));
            }
        }
    });
}

#[test]
fn a_batch_larger_than_the_tail_buffer_stays_in_one_piece() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings).unwrap();
        let batch: Vec<_> = (0..5000).map(|n| Message::new("t", 0, body(n))).collect();
        let (receipts, after) =
            (store.put_batch_async(&batch), store.put_async(&Message::new("t", 0, body(5000))));
        assert_eq!(after.wait().unwrap().queue_offset.0, 5000);
        assert!(receipts.wait().unwrap().iter().map(|receipt| receipt.queue_offset.0).eq(0..5000));
        assert_numbers(&store, "t", 0..5001);
        assert!(store.put_batch(&[]).unwrap().is_empty());
    });
}

#[test]
fn the_largest_body_goes_through_with_default_settings() {
    let dir = scratch();
    let store = Store::open(&dir, Settings::new()).unwrap();
    let body: Vec<u8> = (0..4 << 20).map(|at: u32| (at % 251) as u8).collect();
    for _ in 0..12 {
        store.put(&Message::new("t", 0, &body)).unwrap();
    }
    let messages = read_all(&store, "t", 0);
    assert_eq!(messages.len(), 12);
    assert!(messages.iter().all(|message| message.body() == body));
}

#[test]
fn try_put_answers_busy_and_stores_nothing_then() {
    let dir = scratch();
    let store = Store::open(&dir, small()).unwrap();
    let (mut accepted, mut refused) = (Vec::new(), 0);
    while refused < 100 || accepted.len() < 3000 {
        match store.try_put(&Message::new("t", 0, body(accepted.len() as u64))) {
            Ok(put) => accepted.push(put),
            Err(Error::Busy) => refused += 1,
            Err(other) => panic!("{other}"),
        }
    }
    let count = accepted.len() as u64;
    accepted.into_iter().for_each(|put| _ = put.wait().unwrap());
    assert_numbers(&store, "t", 0..count);
}

#[test]
fn flush_makes_async_puts_durable_and_silence_does_too() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings.flush_mode(FlushMode::Async)).unwrap();
        let first = end_of(&store.put(&Message::new("t", 0, "small")).unwrap());
        store.flush().unwrap();
        assert_eq!(store.metrics().durable.0, first);
        let second = end_of(&store.put(&Message::new("t", 0, "alone")).unwrap());
        eventually(|| store.metrics().durable.0 == second);
    });
}

#[test]
fn illegal_messages_are_named_and_store_nothing() {
    let dir = scratch();
    let store = Store::open(&dir, small().max_message_bytes(100_000).max_queues(1)).unwrap();
    let good = Message::new("t", 0, "fine");
    let cases = [
        (Message::new("", 0, "x"), "empty"),
        (Message::new("../up", 0, "x"), "only A-Z"),
        (Message::new("t".repeat(128), 0, "x"), "127"),
        (Message::new("t", u32::MAX, "x"), "queue id"),
        (Message::new("t", 0, vec![0; 100_001]), "maxMessageSize"),
        (Message::new("t", 0, vec![0; 70_000]), "mappedFileSizeCommitLog"),
        (good.clone().property("p", &"v".repeat(33_000)), "properties too large"),
        (good.clone().property("__CRC32#", "1"), "reserved"),
        (good.clone().property("INNER_NUM", "1"), "reserved"),
        (good.clone().property("p", ""), "empty"),
        (good.clone().tag("a\u{2}b"), "0x02"),
        (good.clone().key("two words"), "space"),
        (Message::new("SCHEDULE_TOPIC_XXXX", 0, "x").property("DELAY", "soon"), "whole number"),
    ];
    for (bad, cause) in cases {
        let error = store.put_batch(&[good.clone(), bad]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(store.metrics().messages, 0);
    store.put(&good).unwrap();
    assert!(matches!(store.put(&Message::new("t", 1, "x")), Err(Error::LimitReached { .. })));
}

#[test]
fn close_drains_puts_frees_the_lock_and_refuses_other_handles() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings.clone()).unwrap();
        assert!(matches!(Store::open(dir, settings.clone()), Err(Error::Locked { .. })));
        let other = store.clone();
        let puts: Vec<_> =
            (0..3000).map(|n| store.put_async(&Message::new("t", 0, body(n)))).collect();
        store.close().unwrap();
        puts.into_iter().for_each(|put| _ = put.wait().unwrap());
        assert!(matches!(other.put(&Message::new("t", 0, "late")), Err(Error::Closed)));
        assert!(matches!(try_read_all(&other, "t", 0), Err(Error::Closed)));
        assert!(!dir.join("abort").exists());

        // Dropping the last handle does the same.
        let last = Store::open(dir, settings.clone()).unwrap().put_async(&Message::new(
            "t",
            0,
            body(3000),
        ));
        last.wait().unwrap();
        assert_numbers(&Store::open(dir, settings).unwrap(), "t", 0..3001);
    });
}
