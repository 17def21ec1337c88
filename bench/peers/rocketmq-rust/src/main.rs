//! The driver for rocketmq-rust's `rocketmq-store`.

mod messages;
mod store;

use std::process::ExitCode;

use clap::Parser;
use ringstore_peers::{Options, run};

/// Measures appends to rocketmq-rust's store and prints one JSON object
#[derive(Parser)]
struct Command {
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    run::<store::RocketMqRust>(&Command::parse().options)
}
