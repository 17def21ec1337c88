use std::thread;
use std::time::Duration;

use ringstore::{
    Boundary, Codec, Error, FindRequest, FlushMode, LogOffset, Message, Position, ReadRequest,
    Settings, Store,
};

use crate::support::*;

const LONG: Duration = Duration::from_secs(120);

#[test]
fn reads_keep_to_their_limits_and_report_offsets() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings).unwrap();
        put_numbers(&store, "t", 0..2000);
        let batch = store.read(&ReadRequest::new("t", 0, 90).max_messages(130)).unwrap();
        assert_eq!(
            (batch.messages.len(), batch.next.0, batch.first.0, batch.end.0),
            (130, 220, 0, 2000)
        );
        let batch = store.read(&ReadRequest::new("t", 0, 5).max_bytes(1)).unwrap();
        assert_eq!((batch.messages.len(), batch.next.0), (1, 6));
        let batch = store.read(&ReadRequest::new("t", 0, 0).max_bytes(5000)).unwrap();
        assert!(
            (4000..=5000).contains(&batch.messages.iter().map(|m| m.record().len()).sum::<usize>())
        );
        for (topic, offset) in [("t", 2000), ("t", u64::MAX), ("none", 0)] {
            let batch = store.read(&ReadRequest::new(topic, 0, offset)).unwrap();
            assert_eq!((batch.messages.len(), batch.next.0), (0, offset));
        }
        read_all(&store, "t", 0);
        assert!(store.metrics().reads_from_tail > 0 && store.metrics().reads_from_backlog > 0);
    });
}

#[test]
fn the_log_reads_in_order_and_ids_find_their_message() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings).unwrap();
        let receipts = put_numbers(&store, "t", 0..1000);
        let (mut next, mut offsets) = (LogOffset(0), Vec::new());
        while offsets.len() < 1000 {
            let batch = store.read_log(next, 77, 20_000).unwrap();
            offsets.extend(batch.messages.iter().map(|message| message.log_offset()));
            next = batch.next;
        }
        assert!(offsets.into_iter().eq(receipts.iter().map(|receipt| receipt.log_offset)));
        assert_eq!(store.find_id(receipts[500].id()).unwrap().unwrap().body(), body(500));
        for wrong in [receipts[500].log_offset.0 + 1, SEGMENT_BYTES - 1, u64::MAX] {
            let mut id = receipts[500].id();
            id.log_offset = LogOffset(wrong);
            assert!(store.find_id(id).unwrap().is_none());
        }
    });
}

#[test]
fn a_waiting_read_wakes_for_its_message_and_on_close() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings).unwrap();
        let follower = Store::open_read_only(dir, Settings::new()).unwrap();
        thread::scope(|scope| {
            let request = || ReadRequest::new("t", 3, 0).tags("wanted".parse().unwrap()).wait(LONG);
            let readers = [&store, &follower]
                .map(|store| scope.spawn(move || store.read(&request()).unwrap()));
            let any = scope.spawn(|| {
                store.wait_any(&[Position::new("u", 0, 0), Position::new("t", 3, 1)], LONG)
            });
            let closed =
                scope.spawn(|| store.read(&ReadRequest::new("never", 0, 0).wait(Duration::MAX)));
            store.put(&Message::new("t", 3, "no").tag("other")).unwrap();
            store.put(&Message::new("t", 3, "yes").tag("wanted")).unwrap();
            for reader in readers {
                assert_eq!(reader.join().unwrap().messages[0].body(), b"yes");
            }
            assert_eq!(any.join().unwrap().unwrap(), [1]);
            assert!(
                store
                    .wait_any(&[Position::new("t", 3, 2)], Duration::from_millis(5))
                    .unwrap()
                    .is_empty()
            );
            store.close().unwrap();
            assert!(matches!(closed.join().unwrap(), Err(Error::Closed)));
        });
    });
}

#[test]
fn tags_and_keys_that_share_a_hash_are_told_apart() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings.clone()).unwrap();
        for name in ["Aa", "BB", "Aa", "BB"] {
            store.put(&Message::new("t", 0, name).tag(name).key(name)).unwrap();
        }
        let check = |store: &Store| {
            let request =
                ReadRequest::new("t", 0, 0).tags("BB || x".parse().unwrap()).max_messages(1);
            let batch = store.read(&request).unwrap();
            assert_eq!(
                (batch.messages.len(), batch.messages[0].body(), batch.next.0),
                (1, &b"BB"[..], 2)
            );
            let found = store.find(&FindRequest::new("t", "Aa").max_messages(1)).unwrap();
            assert_eq!(found.messages.iter().map(|m| m.queue_offset().0).collect::<Vec<_>>(), [2]);
        };
        check(&store);
        store.close().unwrap();
        check(&Store::open(dir, settings).unwrap());
    });
}

#[test]
fn look_ups_page_through_memory_and_many_index_files() {
    on_every_backend(|dir, settings| {
        let message = |n: u64| {
            let message = Message::new("t", 0, body(n)).key("all").key(&format!("k{n}")).key("all");
            message.property("UNIQ_KEY", &format!("U{n}"))
        };
        Store::open(dir, settings.clone())
            .unwrap()
            .put_batch(&(0..500).map(message).collect::<Vec<_>>())
            .unwrap();
        let store = Store::open(dir, settings).unwrap();
        thread::sleep(Duration::from_millis(2));
        let late =
            store.put_batch(&(500..600).map(message).collect::<Vec<_>>()).unwrap()[0].stored_ms;
        let offsets = |store: &Store, mut request: FindRequest| {
            let mut offsets = Vec::new();
            loop {
                let page = store.find(&request).unwrap();
                offsets.extend(page.messages.iter().map(|message| message.queue_offset().0));
                let Some(cursor) = page.more else { return offsets };
                request = request.after(cursor);
            }
        };
        for store in [&store, &Store::open_read_only(dir, Settings::new()).unwrap()] {
            let all = || FindRequest::new("t", "all").max_messages(7);
            assert!(offsets(store, all()).into_iter().eq((0..600).rev()));
            assert!(
                offsets(store, all().stored_ms(late..=i64::MAX)).into_iter().eq((500..600).rev())
            );
            assert!(offsets(store, all().stored_ms(0..=late - 1)).into_iter().eq((0..500).rev()));
            for n in [0, 99, 100, 499, 599] {
                assert_eq!(offsets(store, FindRequest::new("t", &format!("k{n}"))), [n]);
                assert_eq!(offsets(store, FindRequest::new("t", &format!("U{n}"))), [n]);
            }
            assert!(offsets(store, FindRequest::new("u", "all")).is_empty());
        }
    });
}

#[test]
fn a_thousand_messages_in_one_millisecond_have_both_bounds() {
    let dir = scratch();
    let store = Store::open(&dir, Settings::new()).unwrap();
    let times = [0; 3].map(|_| {
        thread::sleep(Duration::from_millis(3));
        store.put_batch(&vec![Message::new("t", 0, "x"); 1000]).unwrap()[0].stored_ms
    });
    let bounds = |ms| {
        [Boundary::Lower, Boundary::Upper].map(|b| store.offset_at_time("t", 0, ms, b).unwrap().0)
    };
    assert_eq!(bounds(times[1]), [1000, 1999]);
    assert_eq!(bounds(times[1] + 1), [2000, 1999]);
    assert_eq!(bounds(0), [0, 0]);
    assert_eq!(bounds(i64::MAX), [3000, 2999]);
}

#[test]
fn compressed_bodies_expand_up_to_the_limit() {
    for codec in [Codec::Zlib, Codec::Lz4, Codec::Zstd] {
        let (dir, text) = (scratch(), "compressible ".repeat(1000));
        let store = Store::open(&dir, small().compression(codec)).unwrap();
        store.put_batch(&[Message::new("t", 0, "short"), Message::new("t", 0, &text)]).unwrap();
        let messages = read_all(&store, "t", 0);
        assert_eq!((messages[0].codec(), messages[1].codec()), (None, Some(codec)));
        assert_eq!(messages[1].body(), text.as_bytes());
        let raw = store.read(&ReadRequest::new("t", 0, 1).raw()).unwrap();
        assert!(raw.messages[0].body().len() < 1000);

        let strict = Store::open_read_only(&dir, Settings::new().max_expanded_bytes(1000)).unwrap();
        assert!(try_read_all(&strict, "t", 0).unwrap_err().to_string().contains("maxExpandedSize"));
    }
}

#[test]
fn a_read_only_opener_sees_every_acknowledged_put_at_once() {
    on_every_backend(|dir, settings| {
        let mut follower = None;
        for (flush, numbers) in [(FlushMode::Async, 0..900), (FlushMode::Sync, 900..1500)] {
            let store = Store::open(dir, settings.clone().flush_mode(flush)).unwrap();
            let tight = Settings::new().memory_budget(64 << 10);
            let follower =
                follower.get_or_insert_with(|| Store::open_read_only(dir, tight).unwrap());
            for n in numbers.step_by(3) {
                put_numbers(&store, "t", n..n + 3);
                let batch = follower.read(&ReadRequest::new("t", 0, n + 2)).unwrap();
                assert_eq!(batch.messages[0].body(), body(n + 2));
            }
        }
        let follower = follower.unwrap();
        assert_numbers(&follower, "t", 0..1500);
        assert!(matches!(follower.put(&Message::new("t", 0, "x")), Err(Error::ReadOnly)));
    });
}
