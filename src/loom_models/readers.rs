//! Readers that wait, against commits, dispatch and closing.

use std::time::Duration;

use super::rig::{ROOMY, Rig, Shape, TOPIC, message, place};
use super::sleep::{block_on, check, spawn};
use crate::{Batch, Error, FlushMode, Position, ReadRequest, Result, Store};

/// With no deadline, so that only a wake-up ends it.
fn wait_for_first(store: &Store) -> Result<Batch> {
    block_on(store.read_async(&ReadRequest::new(TOPIC, 0, 0).wait(Duration::MAX)))
}

#[test]
fn a_commit_wakes_a_waiting_reader_and_shows_only_what_is_durable() {
    check(|| {
        let rig = Rig::new(ROOMY).with_reactors().with_dispatcher();
        let put = rig.store.put_async(&message(300));
        assert_eq!(wait_for_first(&rig.store).unwrap().messages.len(), 1);
        rig.device.assert_durable(0..300);
        assert_eq!(place(block_on(put).unwrap()), 0..300);
        rig.finish();
    });
}

#[test]
fn a_put_is_seen_by_a_waiting_reader_and_by_its_own_producer() {
    check(|| {
        let rig = Rig::new(Shape { flush_mode: FlushMode::Async, ..ROOMY }).with_dispatcher();
        let store = rig.store.clone();
        let reader = spawn(move || wait_for_first(&store));
        block_on(rig.store.put_async(&message(300))).unwrap();
        assert_eq!(rig.store.read(&ReadRequest::new(TOPIC, 0, 0)).unwrap().messages.len(), 1);
        assert_eq!(reader.join().unwrap().unwrap().messages.len(), 1);
        rig.finish();
    });
}

#[test]
fn closing_wakes_a_waiting_reader() {
    check(|| {
        let rig = Rig::new(ROOMY);
        let store = rig.store.clone();
        let positions = [Position::new(TOPIC, 0, 0)];
        let reader = spawn(move || block_on(store.wait_any_async(&positions, Duration::MAX)));
        rig.store.close().unwrap();
        assert!(matches!(reader.join().unwrap(), Err(Error::Closed)));
    });
}
