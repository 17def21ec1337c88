//! One seed's history: a store's writers, what each is asked to do, and how each ends.

use std::rc::Rc;
use std::time::Duration;

use super::life::{GROUPS, Life, Waiter};
use super::machine::{Fault, Machine};
use super::model::Sent;
use super::queries::{QUEUES, Query, WORDS};
use super::world::World;
use super::{damage, rocketmq};
use crate::commit_log::Mark;
use crate::{FlushMode, IoBackend, Settings, SyncMethod};

/// Every history has exactly this many crashes, and any number of clean stops between them.
pub const CRASHES_PER_SEED: u64 = 10;
pub const HOUR_MS: i64 = 3_600_000;
pub const DECADE_MS: i64 = 10 * 365 * 24 * HOUR_MS;

/// The sizes of a store's files, small enough that all of them roll often.
fn random_sizes(machine: &Machine) -> Settings {
    let large = machine.pick(&[16 << 10, 16 << 10, 16 << 10, 128 << 10]);
    let usual = machine.pick(&[1024, 2048, 2048, 3000, 4096, 8192]);
    Settings::new()
        .memory_budget(64 << 10)
        .segment_bytes(if machine.one_in(16) { large } else { usual })
        .queue_file_bytes(20 * machine.pick(&[3, 10, 40, 100]))
        .index_slots(machine.pick(&[1, 5, 150]))
        .index_entries(machine.pick(&[6, 40, 100]))
}

/// All else may change from one writer to the next.
fn random_settings(machine: &Machine, sizes: &Settings) -> Settings {
    use IoBackend::{Mmap, Pwrite, UringBuffered};
    use SyncMethod::{Dsync, Fdatasync, Fsync};
    let segment_bytes = sizes.segment_bytes.expect("it is set");
    let mut settings = (sizes.clone())
        .flush_mode(machine.pick(&[FlushMode::Sync, FlushMode::Sync, FlushMode::Async]))
        .flush_pages(machine.pick(&[0, 1, 4, 4]))
        .sync_method(machine.pick(&[Fdatasync, Fdatasync, Fsync, Dsync]))
        .reactors(1 + machine.below(3))
        .writes_in_flight(machine.pick(&[1, 2, 8]))
        .write_bytes(machine.pick(&[4096, 4096, 1 << 20]))
        .zero_ahead_bytes(machine.pick(&[0, 0, 1024, 512 << 10]))
        .commit_delay(Duration::from_millis(machine.pick(&[0, 0, 0, 2])))
        .plain_commit_bytes(machine.pick(&[0, 0, 0, 2048, 128 << 10]))
        .caller_commits(!machine.one_in(8));
    settings.io_backend =
        machine.pick(&[None, None, Some(UringBuffered), Some(Pwrite), Some(Mmap)]);
    match machine.below(12) {
        0 | 1 => settings.retention_bytes(segment_bytes * (1 + machine.below(3))),
        2 => settings.retention_age(Duration::from_secs(machine.pick(&[0, 3600]))),
        3 => settings.retention_consumed(true),
        _ => settings,
    }
}

impl Life {
    fn random_message(&self) -> Sent {
        let machine = &self.world.machine;
        // Equal sizes make old records line up with new ones, and zeros look like the log's end.
        let len = match machine.below(8) {
            0 => machine.below(self.writer.shelf.segments.bytes - 200),
            1 | 2 => machine.below(400),
            _ => 40,
        };
        let body = vec![machine.pick(&[0, 0x5A, 0xFF]); len as usize].into();
        let (tag, keys) =
            (machine.below(4) as usize, machine.pick(&[0..0, 0..1, 1..2, 1..3].each_ref()).clone());
        let (queue, tag, keys) = (machine.pick(&QUEUES), WORDS.get(tag).copied(), &WORDS[keys]);
        Sent { queue, tag, keys, body, ..Sent::default() }
    }

    fn run_some(self: &Rc<Self>, steps_max: u64) {
        (0..=self.world.machine.below(steps_max)).all(|_| self.step());
    }

    fn commit_some_offset(&self) {
        let machine = &self.world.machine;
        self.commit_offset(machine.pick(&GROUPS), machine.pick(&QUEUES), machine.pick(&[0, 0, 2]));
    }

    /// What others do while one thread waits for the disk.
    pub fn interlude(self: &Rc<Self>) {
        let world = &self.world;
        // A read that mends a queue would wait for the checkpointer, and so for this very thread.
        let may_read = !world.is_damaged.get() && !world.machine.troubles().had_error;
        match world.machine.below(32) {
            _ if world.is_dead() => {}
            0 | 1 if self.calls.borrow().len() < 4 => self.put(self.random_message()),
            2..=6 => self.run_some(8),
            7 if may_read => {
                // A topic's deletion that has become visible meanwhile frees its segments.
                self.watch_log();
                self.allow_retention();
                self.ask(world.random_query());
            }
            8 if self.waiter.get() == Waiter::Writer => self.commit_some_offset(),
            8 => world.machine.state().now += Duration::from_millis(600),
            _ => {}
        }
    }

    fn act(self: &Rc<Self>) {
        let (world, machine) = (&self.world, &self.world.machine);
        match machine.below(100) {
            0..16 => self.put(self.random_message()),
            16..20 => self.try_put(self.random_message()),
            20..26 => {
                let count = machine.pick(&[2, 3, 5, 12]);
                self.put_batch((0..count).map(|_| self.random_message()).collect());
            }
            26..32 => {
                self.await_calls();
                self.put_blocking(self.random_message());
            }
            // A whole write's worth arrives while a lone put's partial block is in flight.
            32..35 if self.settings.write_bytes < self.writer.shelf.segments.bytes => {
                self.await_calls();
                self.put(self.random_message());
                let submitted = machine.state().submissions;
                while machine.state().submissions == submitted && self.step() {}
                self.put_batch((0..24).map(|_| self.random_message()).collect());
            }
            32..62 => self.run_some(6),
            62..68 => self.await_calls(),
            68..70 => self.flush(),
            70..72 => self.drop_a_call(),
            72..77 => self.ask(world.random_query()),
            77..80 => {
                world.follower.borrow_mut().take_if(|_| machine.one_in(4));
                self.ask_follower(world.random_query());
            }
            80..86 => self.commit_some_offset(),
            86..88 => drop(self.save_offsets()),
            88..91 => self.idle(Duration::from_millis(machine.pick(&[0, 500, 1000]))),
            91..94 => machine.state().now += Duration::from_millis(600),
            94 => {
                let step_ms = machine.pick(&[HOUR_MS, -HOUR_MS, DECADE_MS, -DECADE_MS]);
                let mut state = machine.state();
                state.epoch_ms = (state.epoch_ms + step_ms).clamp(DECADE_MS, 9 * DECADE_MS);
            }
            95 => machine.state().write_back(false),
            96 => self.delete_before(machine.below(self.mark(Mark::Visible) + 1)),
            97 => self.delete_topic(machine.pick(&QUEUES).0),
            _ if machine.state().is_full => self.make_room(),
            _ => {}
        }
    }

    /// Reads the newest messages of each queue, which are those that recovery had in hand.
    fn check_queue_ends(&self) {
        for queue in QUEUES {
            let from = self.world.model.borrow().next_offset(queue).saturating_sub(3);
            self.ask(Query::Queue { queue, from, count: 1000, tag: None });
        }
    }
}

fn plan_faults(machine: &Machine) {
    let mut state = machine.state();
    state.is_full &= state.one_in(2);
    state.revive();
    for (fault, odds) in [(Fault::FailChange, 8), (Fault::FailRead, 30), (Fault::Fill, 10)] {
        if state.one_in(odds) {
            let changes = state.rng.u64(..120);
            state.plan(changes, fault);
        }
    }
    // Recovery takes some dozens of changes.
    let within = if state.one_in(4) { 50 } else { 200 };
    let changes = state.rng.u64(..within);
    state.plan(changes, Fault::Crash);
}

/// Runs one writer to its end. Says whether it got as far as opening, and whether it crashed.
fn live(world: &Rc<World>, settings: Settings, is_made: bool) -> (bool, bool) {
    let machine = &world.machine;
    let opened = Life::open(world, settings);
    if let Err(error) = &opened {
        assert!(!(is_made && error.is_out_of_space()), "a full disk stops the open: {error}");
    }
    let Some(life) = world.outcome(opened) else {
        machine.state().kill();
        return (false, true);
    };
    let is_made = !machine.troubles().was_full;
    life.interleaves.set(machine.one_in(2));
    if machine.one_in(2) {
        life.check_queue_ends();
    }
    for _ in 0..machine.below(40) {
        if !world.is_dead() {
            life.act();
        }
    }
    if machine.one_in(4) && !world.is_dead() {
        life.close();
        // A close that the planned crash did not reach was a clean stop.
        return (is_made, !machine.state().is_planned(Fault::Crash));
    }
    life.kill();
    (is_made, true)
}

/// Plays the history of `seed`, and returns a number that depends on all of it.
pub fn play(seed: u64) -> u64 {
    let world = Rc::new(World::new(seed));
    let machine = &world.machine;
    let sizes = random_sizes(machine);
    let victims = machine.one_in(4).then(|| damage::choose_victims(machine));
    let (mut crashes, mut is_made) = (0, false);
    while crashes < CRASHES_PER_SEED {
        let settings = random_settings(machine, &sizes);
        world.trace(format_args!("open with {settings:?}"));
        plan_faults(machine);
        let (has_opened, has_crashed) = live(&world, settings, is_made);
        (crashes, is_made) = (crashes + u64::from(has_crashed), is_made || has_opened);

        if is_made && machine.one_in(8) {
            world.follow_the_dead(!rocketmq::is_kept_out(machine));
        }
        if !machine.one_in(3) {
            world.cut_power(machine.pick(&[0, 1, 4, 4, 7, 8]));
        }
        if is_made && machine.one_in(8) {
            world.follow_the_dead(!rocketmq::is_kept_out(machine));
        }
        if !world.is_damaged.get() && machine.one_in(4) {
            rocketmq::check_image(&world, &sizes);
        }
        if let Some(victims) = victims.filter(|_| is_made && machine.one_in(4)) {
            damage::spoil_derived_files(&world, victims);
        }
    }

    machine.state().is_full = false;
    machine.state().revive();
    let life = Life::open(&world, sizes.clone()).expect("the store opens");
    life.check_everything();
    life.close();
    drop(life);
    if machine.one_in(2) {
        damage::flip_a_bit(&world, sizes);
    }
    let mut state = machine.state();
    state.rng.u64(..) ^ state.changes
}
