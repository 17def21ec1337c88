//! Damage that no crash explains: lost queue and index files, and flipped bits in the log.

use std::rc::Rc;

use super::life::Life;
use super::machine::Machine;
use super::model::{Stored, of_queue};
use super::world::World;
use crate::error::Error;
use crate::format::names;
use crate::{ReadRequest, Settings, Store};

/// What one history may lose. Once a queue's messages have expired, only its last file and the table
/// know its next offset, so one of the two stays.
pub fn choose_victims(machine: &Machine) -> [&'static str; 2] {
    [names::INDEX, machine.pick(&[names::CONSUME_QUEUE, names::CONSUME_QUEUE, names::TABLE])]
}

/// Deletes or zeroes some of the files under `victims`, while no writer runs.
pub fn spoil_derived_files(world: &World, victims: [&str; 2]) {
    world.is_damaged.set(true);
    world.follower.take();
    let mut state = world.machine.state();
    let odds = state.rng.u32(1..4);
    for (path, inode) in victims.map(|name| state.files_under(name)).concat() {
        if !state.one_in(odds) {
            continue;
        }
        state.trace(format_args!("spoil {path:?}"));
        if state.rng.bool() {
            state.tree.file(inode).damage(|bytes| bytes.fill(0));
        } else {
            state.tree.remove(&path).unwrap();
            state.tree.directory(path.parent().unwrap()).unwrap().sync();
        }
    }
}

fn log_bytes(machine: &Machine) -> Vec<u8> {
    let state = machine.state();
    let segments = state.files_under(names::COMMIT_LOG);
    segments.iter().map(|segment| state.bytes(segment.1)).collect::<Vec<_>>().concat()
}

fn check_is_refused(store: &Store, victim: &Stored) {
    let (topic, queue) = victim.sent.queue;
    let read = store.read(&ReadRequest::new(topic, queue, victim.queue_offset));
    assert!(matches!(read, Err(Error::Damaged { .. })), "a damaged record reads as {read:?}");
}

/// Flips one bit of one message in a closed store. An open or a read must say so, and delete nothing.
pub fn flip_a_bit(world: &Rc<World>, settings: Settings) {
    let (machine, segment_bytes) = (&world.machine, settings.segment_bytes.expect("it is set"));
    let model = world.model.borrow();
    let Some(any) = model.log.get(machine.below(model.log.len() as u64 + 1) as usize) else {
        return;
    };
    let Some(victim) = of_queue(&model.log, any.sent.queue).find(|at| at.end >= any.end).cloned()
    else {
        return;
    };
    drop(model);
    let at = victim.log_offset + machine.below(victim.end - victim.log_offset);
    let (bit, loses_table) = (1 << machine.below(8), machine.one_in(3));
    let mut state = machine.state();
    let name = format!("{}/{}", names::COMMIT_LOG, names::offset_name(at - at % segment_bytes));
    let Some((_, segment)) = state.files_under(name).pop() else { return };
    state.trace(format_args!("flip bit {bit} at {at}, in the record at {}", victim.log_offset));
    state.tree.file(segment).damage(|bytes| bytes[(at % segment_bytes) as usize] ^= bit);
    // Without the table, the open itself meets the damage.
    for (path, _) in state.files_under(names::TABLE).iter().filter(|_| loses_table) {
        state.tree.remove(path).unwrap();
    }
    state.revive();
    drop(state);

    let before = log_bytes(machine);
    match world.open_follower() {
        Ok(follower) => check_is_refused(&follower, &victim),
        Err(error) => assert!(matches!(error, Error::Damaged { .. }), "{error}"),
    }
    match Life::open(world, settings) {
        Ok(life) => {
            check_is_refused(&life.store, &victim);
            life.close();
        }
        Err(error) => assert!(matches!(error, Error::Damaged { .. }), "{error}"),
    }
    assert!(log_bytes(machine).starts_with(&before), "the log was changed after damage");
}
