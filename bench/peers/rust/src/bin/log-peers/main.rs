//! Drivers for the peers that are plain logs.

mod okay_wal;
mod pwrite;
mod raft_log;

use std::process::ExitCode;

use clap::Parser;
use ringstore_peers::{Options, run};

/// Measures appends to a log and prints one JSON object
#[derive(Parser)]
enum Command {
    /// TiKV's raft-engine
    RaftEngine(Options),
    /// The okaywal write-ahead log
    Okaywal(Options),
    /// The floor: one direct, synchronous write for each message
    Pwrite(Options),
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::RaftEngine(options) => run::<raft_log::RaftLog>(&options),
        Command::Okaywal(options) => run::<okay_wal::OkayWal>(&options),
        Command::Pwrite(options) => run::<pwrite::Floor>(&options),
    }
}
