//! `Store::metrics`.

use std::time::Duration;

use ringstore::{Error, Message, ReadRequest, Store};

use crate::support::*;

#[test]
fn positions_keep_their_order_and_come_to_rest_at_the_end() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings.clone()).unwrap();
        let batch: Vec<_> = (0..3000).map(|n| Message::new("t", 0, body(n))).collect();
        let put = store.put_batch_async(&batch);
        eventually(|| {
            let now = store.metrics();
            assert!(now.checkpointed <= now.dispatched && now.dispatched <= now.visible, "{now:?}");
            assert!(now.visible <= store.metrics().durable, "{now:?}");
            now.messages == 3000
        });
        let end = end_of(&put.wait().unwrap()[2999]);
        eventually(|| store.metrics().dispatch_lag_bytes() == 0);

        let rest = store.metrics();
        assert_eq!([rest.visible.0, rest.durable.0, rest.dispatched.0], [end; 3]);
        assert!(rest.messages_per_commit() > 10.0 && rest.log_bytes_written >= end, "{rest:?}");
        let stages = [rest.stall_time, rest.write_time, rest.sync_time, rest.dispatch_time];
        assert!(!stages.contains(&Duration::ZERO) && rest.refusal.is_none(), "{rest:?}");
        store.close().unwrap();
        let closed = store.metrics();
        assert!(closed.checkpointed.0 == end && !closed.checkpoint_time.is_zero(), "{closed:?}");
        assert_eq!((closed.write_time, closed.stall_time), (rest.write_time, rest.stall_time));
        assert!(matches!(closed.refusal, Some(Error::Closed)));

        let reader = Store::open_read_only(dir, settings).unwrap().metrics();
        assert!(reader.visible.0 == end && matches!(reader.refusal, Some(Error::ReadOnly)));
    });
}

#[test]
fn reads_are_counted_by_where_they_were_served_from() {
    on_every_backend(|dir, settings| {
        fill(dir, &settings, 300);
        let store = Store::open(dir, settings).unwrap();
        put_numbers(&store, "t", 300..305);
        for offset in [0, 300] {
            store.read(&ReadRequest::new("t", 0, offset).max_messages(20)).unwrap();
        }
        assert_eq!((store.metrics().reads_from_backlog, store.metrics().reads_from_tail), (20, 5));
    });
}
