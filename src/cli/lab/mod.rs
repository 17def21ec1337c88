use std::process::ExitCode;

use super::SettingsArgs;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _settings: &SettingsArgs) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
