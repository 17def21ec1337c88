//! Named histories: faults that users of other stores have met, each at every step that it can strike.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::content::SECTOR_BYTES;
use super::history::{DECADE_MS, HOUR_MS};
use super::life::{GROUPS, Life, Waiter};
use super::machine::{Fault, with_interlude};
use super::model::Sent;
use super::queries::{QUEUES, Query, WORDS};
use super::world::World;
use crate::commit_log::Mark;
use crate::format::names;
use crate::{Error, FlushMode, Settings};

const SECOND: Duration = Duration::from_secs(1);

fn small() -> Settings {
    let settings =
        Settings::new().memory_budget(64 << 10).zero_ahead_bytes(0).plain_commit_bytes(0);
    settings.segment_bytes(8192).queue_file_bytes(2000).index_slots(7).index_entries(500)
}

fn message(body_bytes: usize) -> Sent {
    Sent {
        queue: QUEUES[0],
        keys: &WORDS[..1],
        body: vec![7; body_bytes].into(),
        ..Sent::default()
    }
}

fn open(world: &Rc<World>, settings: Settings) -> Rc<Life> {
    world.machine.state().revive();
    Life::open(world, settings).unwrap()
}

/// A new store that holds `count` acknowledged messages.
fn start(seed: u64, settings: Settings, count: usize) -> (Rc<World>, Rc<Life>) {
    let world = Rc::new(World::new(seed));
    let life = open(&world, settings);
    store(&life, count);
    (world, life)
}

fn store(life: &Rc<Life>, count: usize) {
    (0..count).for_each(|_| life.put(message(40)));
    life.await_calls();
}

/// Reopens the store, checks all of it against the model, and counts its messages.
fn recover(world: &Rc<World>, settings: Settings) -> (Rc<Life>, usize) {
    let life = open(world, settings);
    life.check_everything();
    let count = life.watch_log();
    (life, count)
}

/// Plays `history` with `fault` at its first change, its second and so on, until it ends before the
/// fault. It calls its second argument where the counting starts. Returns how often the fault struck.
fn at_every_step(fault: Fault, history: impl Fn(u64, &dyn Fn(&World)) -> bool) -> u64 {
    let strikes = |&step: &u64| history(step, &|world| world.machine.state().plan(step, fault));
    (0..).take_while(strikes).count() as u64
}

#[test]
fn nothing_is_acknowledged_after_one_failed_write_or_sync() {
    let steps = at_every_step(Fault::FailChange, |seed, arm| {
        let (world, life) = start(seed, small(), 3);
        life.idle(SECOND);
        let acknowledged = life.mark(Mark::Visible);
        arm(&world);
        store(&life, 5);
        if !world.machine.troubles().had_error {
            return false;
        }
        assert!(matches!(life.store.put(&message(1).message()), Err(Error::Failed(_))));
        life.run_for(SECOND);
        let stuck_at = life.mark(Mark::Visible);
        assert!(stuck_at >= acknowledged && life.watch_log() < 8);
        life.kill();
        let (life, count) = recover(&world, small());
        store(&life, 1);
        life.kill();
        world.cut_power(0);
        assert_eq!(recover(&world, small()).1, count + 1);
        true
    });
    assert!(steps >= 2, "a write and a sync");
}

/// Ten records of one sector each, written and never synced.
fn ten_unsynced_sectors(kept: impl Fn(usize) -> bool) -> Rc<World> {
    let (world, life) = start(1, small(), 0);
    life.idle(SECOND);
    world.machine.state().is_calm = true;
    life.put_batch(vec![one_sector(&life); 10]);
    world.machine.state().plan(1, Fault::Crash);
    life.await_calls();
    life.kill();
    let mut state = world.machine.state();
    let (_, segment) = state.files_under(names::COMMIT_LOG)[0];
    let mut sectors = 0..;
    state.tree.file(segment).cut_power(&mut || kept(sectors.next().unwrap()));
    assert_eq!(sectors.start, 10);
    drop(state);
    world.cut_power(0);
    world
}

fn one_sector(life: &Life) -> Sent {
    message(
        SECTOR_BYTES
            - crate::format::record::encoded_size(&message(0).message(), &life.settings.store_host),
    )
}

#[test]
fn records_behind_a_torn_one_never_come_back() {
    let world = ten_unsynced_sectors(|sector| sector != 5);
    let (life, count) = recover(&world, small());
    assert_eq!(count, 5);
    assert_eq!(world.machine.state().files_under(names::SET_ASIDE).len(), 1);
    life.put(one_sector(&life));
    life.await_calls();
    life.kill();
    world.cut_power(8);
    assert_eq!(recover(&world, small()).1, 6);
}

#[test]
fn any_subset_of_unsynced_sectors_leaves_a_gap_free_prefix() {
    for subset in 0..1u32 << 10 {
        let world = ten_unsynced_sectors(|sector| subset >> sector & 1 == 1);
        assert_eq!(recover(&world, small()).1, subset.trailing_ones() as usize);
    }
}

#[test]
fn a_power_cut_while_saving_offsets_leaves_the_old_or_the_new() {
    let offset = |life: &Life| life.store.consumer_offset(GROUPS[0], QUEUES[0].0, 0).unwrap();
    for eighths in 0..=8 {
        let steps = at_every_step(Fault::Crash, |seed, arm| {
            let (world, life) = start(seed, small(), 5);
            life.commit_offset(GROUPS[0], QUEUES[0], 3);
            assert!(life.save_offsets());
            life.commit_offset(GROUPS[0], QUEUES[0], 0);
            arm(&world);
            let is_saved = life.save_offsets();
            life.kill();
            world.cut_power(eighths);
            let found = offset(&open(&world, small())).unwrap().0;
            assert!(found == 5 || found == 2 && !is_saved);
            !is_saved
        });
        assert!(steps >= 6);
    }
}

#[test]
fn an_emptied_offsets_file_gives_way_to_its_backup() {
    let (world, life) = start(1, small(), 5);
    for back in [3, 0] {
        life.commit_offset(GROUPS[0], QUEUES[0], back);
        assert!(life.save_offsets());
    }
    life.close();
    let path = Path::new(names::CONFIG).join(crate::metadata::OFFSETS_FILE);
    let (_, file) = world.machine.state().files_under(path)[0];
    *world.machine.state().tree.file(file) = Default::default();
    let follower = world.open_follower().unwrap();
    assert_eq!(follower.consumer_offset(GROUPS[0], QUEUES[0].0, 0).unwrap(), Some(2.into()));
}

#[test]
fn times_and_timers_hold_when_the_clock_steps() {
    let settings = || small().flush_mode(FlushMode::Async).segment_bytes(64 << 10);
    let (world, life) = start(1, settings(), 1000);
    for step_ms in [HOUR_MS, -2 * HOUR_MS] {
        world.machine.state().epoch_ms += step_ms;
        store(&life, 2);
        life.idle(SECOND / 2);
    }
    life.kill();
    world.cut_power(0);
    let (life, count) = recover(&world, settings());
    assert_eq!(count, 1004);
    store(&life, 1);
    let times = [0, 1000].map(|index| world.model.borrow().log[index].stored_ms);
    assert_eq!(world.model.borrow().log[999].stored_ms, times[0]);
    for stored_ms in times.into_iter().flat_map(|time| time - 1..=time + 1) {
        life.ask(Query::Time { queue: QUEUES[0], stored_ms });
    }
}

#[test]
fn producers_wait_in_bounded_memory_while_the_device_pauses() {
    let settings =
        small().flush_mode(FlushMode::Async).segment_bytes(1 << 20).max_message_bytes(100);
    let tail_bytes = settings.tail_bytes(1 << 20, SECTOR_BYTES as u64);
    let (world, life) = start(1, settings, 1);
    world.machine.state().is_stalled = true;
    life.put_batch(vec![message(100); 2 * tail_bytes as usize / 200]);
    life.run_for(SECOND);

    let metrics = life.store.metrics();
    assert!(metrics.visible.0 - metrics.durable.0 <= tail_bytes);
    assert_eq!((metrics.write_time, metrics.stall_time), (SECOND, SECOND));
    assert_eq!(metrics.sync_time + metrics.checkpoint_time, Duration::ZERO);
    assert!(matches!(life.store.try_put(&message(1).message()), Err(Error::Busy)));
    world.machine.state().is_stalled = false;
    life.await_calls();
    assert!(life.mark(Mark::Visible) > 2 * tail_bytes);
    life.check_everything();
}

#[test]
fn recovery_accepts_its_own_output_wherever_it_is_killed() {
    let steps = at_every_step(Fault::Crash, |seed, arm| {
        let world = ten_unsynced_sectors(|sector| sector != 5);
        world.machine.state().revive();
        arm(&world);
        drop(Life::open(&world, small()));
        let was_killed = world.is_dead();
        world.machine.state().kill();
        if seed % 2 == 0 {
            world.cut_power(4);
        }
        for expected in 5..8 {
            let (life, count) = recover(&world, small());
            assert_eq!(count, expected);
            life.put(one_sector(&life));
            life.await_calls();
            life.kill();
        }
        was_killed
    });
    assert!(steps > 30);
}

#[test]
fn recovery_reads_only_the_unflushed_tail() {
    let (world, life) = start(1, small(), 2000);
    life.idle(2 * SECOND);
    store(&life, 3);
    life.kill();
    world.cut_power(0);
    let before = world.machine.state().bytes_read;
    let life = open(&world, small());
    assert!(world.machine.state().bytes_read - before < life.opened_at / 4);
}

#[test]
fn a_record_from_the_future_does_not_stop_retention() {
    let settings = small().retention_age(Duration::from_secs(3600));
    let (world, life) = start(1, settings, 0);
    world.machine.state().epoch_ms += DECADE_MS;
    life.put(message(8000));
    store(&life, 1);
    world.machine.state().epoch_ms -= DECADE_MS;
    store(&life, 150);
    life.idle(3 * SECOND);
    assert_eq!(life.store.metrics().log_start.0, 0);
    world.machine.state().epoch_ms += 2 * HOUR_MS;
    life.idle(3 * SECOND);
    assert_eq!(life.store.metrics().log_start.0, life.mark(Mark::Durable) / 8192 * 8192);
    life.check_everything();
}

#[test]
fn every_offset_keeps_its_message_when_power_is_cut_while_queue_files_roll() {
    let settings = || small().queue_file_bytes(60);
    let steps = at_every_step(Fault::Crash, |seed, arm| {
        let (world, life) = start(seed, settings(), 4);
        life.idle(2 * SECOND);
        store(&life, 10);
        arm(&world);
        life.run_for(2 * SECOND);
        let was_killed = world.is_dead();
        life.kill();
        world.cut_power(4);
        super::rocketmq::check_image(&world, &settings());
        assert_eq!(recover(&world, settings()).1, 14);
        was_killed
    });
    assert!(steps > 30);
}

#[test]
fn a_follower_sees_the_tail_file_whenever_retention_takes_the_segment_before_it() {
    for calls_before in 0.. {
        let settings = small().flush_mode(FlushMode::Async).retention_bytes(8192);
        let (world, life) = start(1, settings, 10);
        life.idle(SECOND);
        world.follower();
        store(&life, 60);
        let (calls, writer) = (Rc::new(Cell::new(0)), Rc::clone(&life));
        let counted = Rc::clone(&calls);
        let overtake = move || {
            if counted.replace(counted.get() + 1) == calls_before {
                store(&writer, 60);
                writer.idle(3 * SECOND);
                assert!(writer.store.metrics().log_start.0 > 0);
            }
        };
        let query = Query::Queue { queue: QUEUES[0], from: 70, count: 1, tag: None };
        with_interlude(Some(Rc::new(overtake)), || life.ask_follower(query));
        if calls.get() <= calls_before {
            return assert!(calls_before > 10);
        }
    }
}

#[test]
fn a_checkpoint_that_puts_would_wait_for_does_not_wait_for_a_segment_to_be_freed() {
    const SEGMENT_BYTES: u64 = 3 << 20;
    let settings =
        small().segment_bytes(SEGMENT_BYTES).queue_file_bytes(40_000).index_entries(2000);
    let (_world, life) = start(1, settings, 0);
    while life.mark(Mark::Visible) <= SEGMENT_BYTES {
        life.put(message(100_000));
        life.await_calls();
    }
    life.idle(3 * SECOND);

    // With the checkpointer kept out, the entries fill over half of their memory.
    life.waiter.set(Waiter::Writer);
    while life.writer.shelf.derived.lock().unfiled_bytes() <= life.settings.entry_bytes_max() / 2 {
        store(&life, 1);
        life.writer.dispatch_step();
    }
    life.waiter.set(Waiter::Nobody);
    assert_eq!(life.writer.delete_before(SEGMENT_BYTES).unwrap(), SEGMENT_BYTES);
    assert_eq!(life.writer.shelf.derived.lock().unfiled_bytes(), 0);
}
