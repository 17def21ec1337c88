//! `doctor`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::print;
use crate::cli::SettingsArgs;
use crate::lab::doctor::{self, Finding, Status};
use crate::lab::interrupt;

#[derive(clap::Args)]
pub struct Doctor {
    /// Where the store is, or is going to be
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

fn row(finding: &Finding) -> [String; 3] {
    let status = match finding.status {
        Status::Ok => "ok",
        Status::Warning => "WARN",
        Status::Failure => "FAIL",
    };
    let fix = finding.fix.map(|fix| format!("\nfix: {fix}")).unwrap_or_default();
    [status.into(), finding.check.into(), format!("{}{fix}", finding.found)]
}

impl Doctor {
    pub fn run(self, settings: &SettingsArgs) -> Result<ExitCode> {
        interrupt::catch()?;
        let findings = doctor::examine(&self.dir, &settings.resolve()?)?;
        let text = match self.json {
            true => serde_json::to_string(&findings)?,
            false => print::columns(findings.iter().map(row)),
        };
        writeln!(io::stdout(), "{text}")?;
        let failed = findings.iter().any(|finding| finding.status == Status::Failure);
        Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}
