//! The storage lab's commands, which make their own load.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::broker::Broker;
use crate::commands::run;
use crate::table::{ROUNDS, Table};

/// The timed parts of the runs in a file of results, added up.
fn load_time(results: &Path) -> Result<Duration> {
    let of_run = |line| {
        let seconds = serde_json::from_str::<Value>(line)?["seconds"].as_f64();
        seconds.map(Duration::from_secs_f64).context("a run has no time")
    };
    fs::read_to_string(results)?.lines().map(of_run).sum()
}

/// Times a command that ends with its option for results, and then what is left without its load.
fn time_job(table: &mut Table, dir: &Path, name: &str, arguments: &str) -> Result<()> {
    let mut overheads = Vec::new();
    table.measure(name, ROUNDS, |_| {
        let (time, peak) = run(dir, &format!("{arguments} job.json"))?;
        overheads.push(time.saturating_sub(load_time(&dir.join("job.json"))?));
        Ok((time, peak))
    })?;
    table.measure(name, overheads.len(), |round| Ok((overheads[round], None)))
}

pub fn time(table: &mut Table, dir: &Path, scale: u32) -> Result<()> {
    let puts = format!("--duration {}ms", 100 * scale);
    let fill = format!("--messages {}", 20_000 * scale);
    let sweep = format!("--messages 1000 --sweep producers=1,2,3,4,5 --repeat {}", 2 * scale);
    let bench = |options: &str| format!("bench --no-ceiling {options} -o");
    let workload = |name, load: &str| bench(&format!("--workload {name} {load}"));
    let tune = |goal| format!("tune . --for {goal} --duration {scale}s --result");
    let jobs = [
        ("`bench`", format!("bench {puts} -o")),
        ("`bench --no-ceiling`", bench(&puts)),
        ("`bench --no-ceiling --no-check`", bench(&format!("{puts} --no-check"))),
        ("`bench --workload tail`", workload("tail", &puts)),
        ("`bench --workload backlog`", workload("backlog", &fill)),
        ("`bench --workload lookup`", workload("lookup", &format!("{fill} --lookups {scale}000"))),
        ("`bench --workload restart`", workload("restart", &fill)),
        ("`bench --workload catch-up`", workload("catch-up", &fill)),
        ("`bench --sweep`", bench(&sweep)),
        ("`tune --for throughput`", tune("throughput")),
        ("`tune --for latency`", tune("latency")),
    ];
    jobs.iter().try_for_each(|(name, arguments)| time_job(table, dir, name, arguments))?;

    let broker = Broker::start(&dir.join("store"))?;
    let remote = format!("bench --broker {} {puts} -o", broker.address("broker"));
    time_job(table, dir, "`bench --broker`", &remote)?;
    drop(broker);

    table.measure("`report`, a page and a sheet", ROUNDS, |round| {
        if round == 0 {
            run(dir, &format!("{} runs.json", bench(&sweep)))?;
        }
        run(dir, "report runs.json -o page.html --csv sheet.csv")
    })?;
    table.measure("`doctor`, with its trial store", ROUNDS, |_| run(dir, "doctor ."))
}
