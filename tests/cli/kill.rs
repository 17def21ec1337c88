//! Kills `put --receipts` at random moments. `RINGSTORE_KILLS` and `RINGSTORE_SEED` set the run.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;
use std::{env, fs, thread};

use serde_json::Value;

use crate::support::Scratch;

/// A new store starts this often, which keeps rounds short and lets kills meet its creation.
const KILLS_PER_STORE: u64 = 8;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// The body at a queue offset, with its newline.
fn line(offset: usize) -> String {
    format!("{offset} {}\n", "x".repeat(offset * 7919 % 1500))
}

/// Feeds lines from `first` on until the kill, and returns how many have receipts.
fn put_until_killed(
    scratch: &Scratch,
    put: &str,
    first: usize,
    random: &mut fastrand::Rng,
) -> usize {
    let mut child = scratch.command(put).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    let mut pace = random.fork();
    let feeder = thread::spawn(move || {
        let (mut offsets, burst_max) = (first.., 1 << pace.usize(..9));
        loop {
            let burst =
                String::from_iter(offsets.by_ref().take(pace.usize(1..=burst_max)).map(line));
            if input.write_all(burst.as_bytes()).is_err() {
                return;
            }
            thread::sleep(Duration::from_micros(pace.u64(..500)));
        }
    });
    // Most kills come among the puts. The others may come while the store opens.
    let mut receipts = String::new();
    if random.u8(..5) > 0 {
        output.read_line(&mut receipts).unwrap();
    }
    let collector = thread::spawn(move || receipts + &io::read_to_string(output).unwrap());
    thread::sleep(Duration::from_micros(random.u64(..20_000)));
    child.kill().unwrap();
    let ended = child.wait_with_output().unwrap();
    assert_eq!(ended.status.signal(), Some(9), "{}", String::from_utf8_lossy(&ended.stderr));
    feeder.join().unwrap();

    let receipts = collector.join().unwrap();
    let whole = Vec::from_iter(receipts.split_inclusive('\n').filter(|line| line.ends_with('\n')));
    for (offset, receipt) in (first..).zip(&whole) {
        assert_eq!(serde_json::from_str::<Value>(receipt).unwrap()["queue_offset"], offset);
    }
    whole.len()
}

/// Checks every body, and returns how many there are.
fn count_stored(scratch: &Scratch) -> usize {
    let text = scratch.run("get store -t t").text();
    let check = |(offset, found): (usize, &str)| assert_eq!(found, line(offset));
    text.split_inclusive('\n').enumerate().map(check).count()
}

fn survives_kills(flush: &str) {
    let (kills, seed) = (setting("RINGSTORE_KILLS", 10), setting("RINGSTORE_SEED", 1));
    let mut random = fastrand::Rng::with_seed(seed);
    let put = format!("put store -t t --key k --receipts --set flushDiskType={flush}");
    let scratch = Scratch::new();
    let (mut stored, mut receipts_in_all) = (0, 0);
    for round in 0..kills {
        println!("seed {seed}, round {round}");
        if round % KILLS_PER_STORE == 0 && scratch.path("store").exists() {
            fs::remove_dir_all(scratch.path("store")).unwrap();
            stored = 0;
        }
        let receipts = put_until_killed(&scratch, &put, stored, &mut random);
        let promised = stored + receipts;
        let seen = if promised > 0 { count_stored(&scratch) } else { 0 };
        assert!(seen >= promised, "read-only: {seen} of {promised}");
        scratch.run(&put).ok();
        stored = count_stored(&scratch);
        assert!(stored >= seen, "after recovery: {stored} of {seen}");
        receipts_in_all += receipts;
    }
    assert!(receipts_in_all > 0);
    println!("{flush}: {kills} kills, {receipts_in_all} receipts, none lost");
}

#[test]
fn no_receipt_is_lost_under_sync_flush() {
    survives_kills("SYNC_FLUSH");
}

#[test]
fn no_receipt_is_lost_under_async_flush() {
    survives_kills("ASYNC_FLUSH");
}
