//! Puts that wait in line, against whatever makes room for them.

use std::sync::Arc;

use super::rig::{ROOMY, Rig, Shape, message, place};
use super::sleep::{block_on, check, spawn};
use crate::commit_log::Recent;
use crate::{Error, FlushMode, QueueOffset};

/// The tail buffer holds 600 durable bytes for the dispatcher: too few to wake it, and enough to keep
/// a record of 7,700 out.
fn held_by_dispatch() -> Rig {
    let rig = Rig::new(Shape { tail_bytes: 8192, ..ROOMY });
    rig.store.put(&message(600)).unwrap();
    rig
}

#[test]
fn dispatch_makes_room_and_nobody_passes_the_line() {
    check(|| {
        let rig = held_by_dispatch().with_reactors().with_dispatcher();
        let (large, small) =
            (rig.store.put_async(&message(7700)), rig.store.put_async(&message(200)));
        assert_eq!(block_on(small).unwrap().queue_offset, QueueOffset(2));
        rig.device.assert_durable(place(block_on(large).unwrap()));
        rig.finish();
    });
}

#[test]
fn a_dropped_put_lets_the_next_one_in() {
    check(|| {
        let rig = held_by_dispatch().with_reactors();
        let large = rig.store.put_async(&message(7700));
        let dropper = spawn(move || drop(large));
        let small = block_on(rig.store.put_async(&message(200))).unwrap();
        assert_eq!(place(small), 600..800);
        dropper.join().unwrap();
        rig.finish();
    });
}

#[test]
fn a_commit_makes_room_while_a_reader_looks_at_the_tail() {
    check(|| {
        let rig = Rig::new(Shape { flush_mode: FlushMode::Async, tail_bytes: 1024, ..ROOMY });
        let rig = rig.with_reactors();
        rig.store.put(&message(600)).unwrap();
        rig.writer.dispatch_step();
        let log = Arc::clone(&rig.writer.log);
        let reader = spawn(move || assert!(log.view(0).range().end >= 600));
        assert_eq!(place(block_on(rig.store.put_async(&message(600))).unwrap()), 600..1200);
        rig.device.assert_durable(0..600);
        reader.join().unwrap();
        rig.finish();
    });
}

#[test]
fn the_keeper_makes_room_with_the_next_segment() {
    check(|| {
        let rig = Rig::new(Shape { segment_bytes: 1024, ..ROOMY }).with_reactors().with_keeper();
        let (first, second) =
            (rig.store.put_async(&message(600)), rig.store.put_async(&message(600)));
        assert_eq!(place(block_on(second).unwrap()), 1024..1624);
        rig.device.assert_durable(place(block_on(first).unwrap()));
        rig.finish();
    });
}

#[test]
fn a_failed_write_wakes_a_put_for_which_room_has_just_come() {
    check(|| {
        let rig = held_by_dispatch().with_reactors().with_dispatcher();
        rig.device.fail_next_write();
        let (placed, waiting) =
            (rig.store.put_async(&message(200)), rig.store.put_async(&message(7700)));
        assert!(matches!(block_on(waiting), Err(Error::Failed(_) | Error::OutcomeUnknown(_))));
        assert!(matches!(block_on(placed), Err(Error::OutcomeUnknown(_))));
        rig.finish();
    });
}
