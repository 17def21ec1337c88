//! Whole runs of the binary, from its start to its exit.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::PROGRAM;
use crate::shape::{Sample, Shape, topic};
use crate::table::{ROUNDS, Table, timed};

/// Runs the binary in `dir`. GNU time adds the peak memory to its standard error.
pub fn run(dir: &Path, arguments: &str) -> Result<(Duration, Option<u64>)> {
    let mut command = Command::new("time");
    command.args(["-f", "%M", PROGRAM]).args(arguments.split(' '));
    command.current_dir(dir).stdin(Stdio::null()).stdout(Stdio::null());
    let (time, output) = timed(|| command.output()).context("running GNU time")?;
    let stderr = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "ringstore {arguments}: {stderr}");
    Ok((time, Some(stderr.lines().last().context("GNU time printed nothing")?.parse()?)))
}

/// Each row is a name, and arguments in which a word in braces stands for a sample's.
fn time_rows(table: &mut Table, shape: &Shape, rounds: usize, rows: &[(&str, &str)]) -> Result<()> {
    rows.iter().try_for_each(|(name, arguments)| {
        table.measure(name, rounds, |round| {
            let Sample { topic, queue, offset, key, id, stored_ms, group } = shape.sample(round);
            let words = [
                ("{queue}", format!("-t {topic} -q {queue}")),
                ("{key}", format!("-t {topic} --key {key}")),
                ("{offset}", offset.to_string()),
                ("{id}", id.to_string()),
                ("{time}", stored_ms.to_string()),
                ("{group}", group.clone()),
                ("{round}", round.to_string()),
            ];
            let fill_in = |text: String, (word, value): &(&str, String)| text.replace(word, value);
            run(shape.beside(), &words.iter().fold((*arguments).to_owned(), fill_in))
        })
    })
}

pub fn time(table: &mut Table, shape: &Shape) -> Result<()> {
    fs::write(shape.beside().join("one"), "a message\n")?;
    table.measure("`put`, creating a store", ROUNDS, |_| {
        let measured = run(shape.beside(), "put new -t first one");
        fs::remove_dir_all(shape.beside().join("new"))?;
        measured
    })?;
    let rows = [
        ("`put`, one message", "put store {queue} one"),
        ("`put --key`", "put store {queue} --key extra-{round} one"),
        ("`put`, new topic", "put store -t new-{round} one"),
        ("`get -n 1`", "get store {queue} --offset {offset} -n 1"),
        ("`get -n 1 --since`", "get store {queue} --since {time} -n 1"),
        ("`get -n 1 --group`", "get store {queue} --group {group} -n 1"),
        ("`get`, the busiest topic", "get store -t topic-0"),
        ("`find --key`", "find store {key}"),
        ("`find --id`", "find store --id {id}"),
        ("`stat`", "stat store"),
        ("`stat --json`", "stat store --json"),
        ("`dump`", "dump store"),
        ("`verify`", "verify store"),
        ("`repair --dry-run`", "repair store --dry-run"),
        ("`repair`", "repair store"),
        ("`doctor`, on the store", "doctor store"),
        ("`settings`", "settings"),
        ("`completions`", "completions bash"),
    ];
    time_rows(table, shape, ROUNDS, &rows)?;
    table.measure("`reseed`", ROUNDS, |_| {
        let measured = run(shape.beside(), "reseed store")?;
        shape.undo_reseed().map(|()| measured)
    })
}

/// These come last, since they leave little to measure.
pub fn time_deletions(table: &mut Table, shape: &Shape) -> Result<()> {
    let half = format!("delete store --before {}", shape.log_bytes / 2);
    let last_topic = format!("delete store -t {}", topic(shape.topics - 1));
    // The next rows need this, whatever the filter says.
    let deleted = run(shape.beside(), &half)?;
    table.measure("`delete --before`, half of the log", 1, |_| Ok(deleted))?;
    let after_expiry = [
        ("`get -n 1` after that", "get store {queue} -n 1"),
        ("`put` after that", "put store {queue} one"),
        ("`stat` after that", "stat store"),
    ];
    time_rows(table, shape, ROUNDS, &after_expiry)?;
    time_rows(table, shape, 1, &[("`delete -t`", &last_topic)])
}
