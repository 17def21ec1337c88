//! Times every command, public call and broker request on stores of several sizes.
//!
//! `cargo bench --bench timings -- DIR`. docs/timings.md has the method and the results.

mod broker;
mod calls;
mod commands;
mod forms;
mod lab;
mod replication;
mod shape;
mod table;
#[allow(dead_code)]
#[path = "../../tests/broker/wire.rs"]
mod wire;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use self::shape::Shape;
use self::table::Table;

const PROGRAM: &str = env!("CARGO_BIN_EXE_ringstore");

/// Prints Markdown tables of how long each path takes. It needs GNU time.
#[derive(Parser)]
struct Arguments {
    /// Where the stores are made, one at a time [default: Cargo's scratch directory]
    dir: Option<PathBuf>,
    /// The stores' sizes in GiB of log
    #[arg(long, value_delimiter = ',', default_value = "0,1,10")]
    sizes: Vec<u32>,
    /// The sizes of the jobs that bench, tune and report get, in multiples of a small one
    #[arg(long, value_delimiter = ',', default_value = "1,10")]
    jobs: Vec<u32>,
    /// Times only the rows whose name contains this; may be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Only fills the stores, and leaves them for a profiler
    #[arg(long)]
    fill: bool,
    /// `cargo bench` passes this, and `cargo test --all-targets` does not
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let Arguments { dir, sizes, jobs, only, fill, bench } = Arguments::parse();
    let (sizes, jobs) = if bench { (sizes, jobs) } else { (vec![0], vec![1]) };
    let parent = dir.unwrap_or_else(|| env!("CARGO_TARGET_TMPDIR").into());
    fs::create_dir_all(&parent)?;
    let scratch = || tempfile::Builder::new().prefix("timings-").tempdir_in(&parent);
    let [mut commands, mut calls, mut broker, mut lab] =
        ["Commands", "Library calls", "Broker", "Storage lab"]
            .map(|title| Table::new(title, &only));
    for gibibytes in sizes {
        let scratch = scratch()?;
        let shape = Shape::fill(scratch.path().join("store"), gibibytes)?;
        eprintln!("{shape}");
        if fill {
            println!("{}", scratch.keep().join("store").display());
            continue;
        }
        for table in [&mut commands, &mut calls, &mut broker] {
            table.add_column(&format!("{gibibytes} GiB"));
        }
        commands::time(&mut commands, &shape)?;
        calls::time(&mut calls, &shape)?;
        broker::time(&mut broker, &shape)?;
        replication::time(&mut calls, &shape)?;
        commands::time_deletions(&mut commands, &shape)?;
        calls::time_deletions(&mut calls, &shape)?;
    }
    for scale in jobs.into_iter().filter(|_| !fill) {
        lab.add_column(&format!("Job × {scale}"));
        lab::time(&mut lab, scratch()?.path(), scale)?;
    }
    print!("{commands}{calls}{broker}{lab}");
    Ok(())
}
