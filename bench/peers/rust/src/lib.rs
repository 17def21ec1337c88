//! The append benchmark, apart from the store that it runs on.

mod load;
mod options;
mod payloads;
mod refusal;
mod report;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};

pub use load::{Latencies, Put, Schedule, on_threads};
pub use options::{Flush, Options};
pub use payloads::Payloads;
pub use refusal::{Refusal, require};

/// A store under test. Messages are numbered from zero, without gaps, across all schedules.
pub trait Peer: Sized {
    /// The name in the result.
    const NAME: &str;

    /// Opens a store in the empty `dir`, or fails with a [`Refusal`] of the options.
    fn open(dir: &Path, options: &Options) -> Result<Self>;

    /// Makes every put of `schedule` and waits for the acknowledgements.
    fn produce(&mut self, schedule: &Arc<Schedule>, payloads: &Payloads) -> Result<Latencies>;

    /// Waits until all acknowledged messages are durable and readable.
    fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    /// Checks the store against the `messages` that were put, and closes it.
    fn read_back(self, messages: u64, payloads: &Payloads) -> Result<()>;
}

/// Measures `P`, prints the result or the error, and gives the process's exit status.
pub fn run<P: Peer>(options: &Options) -> ExitCode {
    match measure::<P>(options) {
        Ok(result) => {
            println!("{result}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{}: {error:#}", P::NAME);
            ExitCode::from(if error.is::<Refusal>() { 2 } else { 1 })
        }
    }
}

fn measure<P: Peer>(options: &Options) -> Result<serde_json::Value> {
    options.check()?;
    let scratch = std::fs::create_dir_all(&options.dir)
        .and_then(|()| tempfile::TempDir::with_prefix_in("peer-", &options.dir))
        .with_context(|| format!("cannot make a store in {}", options.dir.display()))?;
    let payloads = Payloads::new(options.size);
    let mut peer = P::open(scratch.path(), options)?;

    let warmup = Arc::new(Schedule::warmup(options));
    peer.produce(&warmup, &payloads)?;
    peer.settle()?;

    let start = Instant::now();
    let timed = Arc::new(Schedule::timed(options, warmup.end()));
    let latencies = peer.produce(&timed, &payloads)?;
    peer.settle()?;
    let elapsed = start.elapsed();

    peer.read_back(timed.end(), &payloads).context("the read-back check failed")?;
    scratch.close()?;
    let messages = timed.end() - warmup.end();
    Ok(report::result(P::NAME, options, messages, elapsed, &latencies))
}
