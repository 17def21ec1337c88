//! `report`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::keep_apart;
use super::session::Output;
use crate::lab::report;
use crate::lab::result::Outcome;

#[derive(clap::Args)]
pub struct Report {
    /// Files from `bench -o`, `bench --json` or `tune --result`
    #[arg(required = true, value_name = "RESULT")]
    results: Vec<PathBuf>,
    /// The page to write
    #[arg(short, long, value_name = "PAGE", required_unless_present = "csv")]
    output: Option<PathBuf>,
    /// Write a row for each run
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
}

impl Report {
    pub fn run(self) -> Result<ExitCode> {
        let mut outcomes = Vec::new();
        for path in &self.results {
            keep_apart(self.output.as_deref(), Some(path))?;
            keep_apart(self.csv.as_deref(), Some(path))?;
            outcomes.extend(Outcome::load(path).with_context(|| path.display().to_string())?);
        }
        let page = report::page(&outcomes)?;
        let (mut page_file, mut csv_file) =
            (Output::at(self.output.clone())?, Output::at(self.csv.clone())?);
        keep_apart(self.output.as_deref(), self.csv.as_deref())?;
        page_file.write(|file| Ok(file.write_all(page.as_bytes())?))?;
        csv_file.write(|file| report::sheet::write(&outcomes, file))?;
        Ok(ExitCode::SUCCESS)
    }
}
