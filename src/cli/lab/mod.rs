//! The storage lab's commands.

mod bench;
mod print;
mod session;

use std::process::ExitCode;

use super::SettingsArgs;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Measure a store in a scratch directory
    Bench(bench::Bench),
    /// The process that `bench --workload restart` kills
    #[command(hide = true)]
    BenchChild(bench::Child),
}

impl Command {
    pub fn run(self, settings: &SettingsArgs) -> anyhow::Result<ExitCode> {
        match self {
            Self::Bench(bench) => bench.run(settings),
            Self::BenchChild(child) => child.run(settings),
        }
    }
}

/// Marks a failure as the caller's mistake.
fn wrong_call(error: anyhow::Error) -> anyhow::Error {
    super::WrongCall::new(format!("{error:#}")).into()
}
