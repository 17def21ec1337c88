//! The simulator: the production engine on a seeded disk, on one thread, against a simple model.
//!
//! | Modules | Job |
//! |---|---|
//! | `content`, `tree`, `machine`, `disk`, `driver` | A file system and a device that do their legal worst |
//! | `model`, `queries`, `rocketmq` | What must be true |
//! | `world`, `life`, `calls` | Running a store and checking each call |
//! | `history`, `damage`, `cases` | Random and named histories |
//!
//! `scripts/simulate` runs many seeds. With `SIM_TRACE=1` it prints every call and disk operation.

mod calls;
mod cases;
mod content;
mod damage;
mod disk;
mod driver;
mod history;
mod life;
mod machine;
mod model;
mod queries;
mod rocketmq;
mod tree;
mod world;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, panic, thread};

use self::history::CRASHES_PER_SEED;

/// A history takes milliseconds. After this long it is in a deadlock or an endless loop.
const PATIENCE: Duration = Duration::from_secs(120);
const FAILURES_MAX: usize = 10;

fn number_from(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().expect("a whole number"))
}

fn replay_command(seed: u64) -> String {
    format!("SIM_TRACE=1 scripts/simulate {CRASHES_PER_SEED} {seed}")
}

#[test]
fn random_histories_keep_every_promise() {
    let first = number_from("SIM_FIRST_SEED", 0);
    let count = number_from("SIM_CRASHES", 2000).div_ceil(CRASHES_PER_SEED);
    let seeds = Arc::new(Mutex::new(first..first + count));
    let (report, reports) = mpsc::channel();
    for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
        let (seeds, report) = (Arc::clone(&seeds), report.clone());
        thread::spawn(move || {
            for seed in std::iter::from_fn(|| seeds.lock().unwrap().next()) {
                let _ = report.send((seed, None));
                let _ =
                    report.send((seed, Some(panic::catch_unwind(|| history::play(seed)).is_ok())));
            }
        });
    }
    drop(report);

    let (mut running, mut failed) = (Vec::new(), Vec::new());
    loop {
        match reports.recv_timeout(PATIENCE) {
            Ok((seed, None)) => running.push(seed),
            Ok((seed, Some(passed))) => {
                running.retain(|&other| other != seed);
                if !passed {
                    eprintln!("seed {seed} failed: {}", replay_command(seed));
                    failed.push(seed);
                }
                if failed.len() == FAILURES_MAX {
                    *seeds.lock().unwrap() = 0..0;
                }
            }
            Err(RecvTimeoutError::Timeout) => {
                panic!("a seed hangs: {}", replay_command(running[0]))
            }
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed: {}", replay_command(failed[0]));
    let (crashes, last) = (count * CRASHES_PER_SEED, first + count - 1);
    println!("{crashes} crashes broke no promise (seeds {first} to {last})");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert_eq!(history::play(seed), history::play(seed), "seed {seed}");
    }
}
