//! `dump`: every intact record of the log.

use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ringstore::Settings;
use ringstore::inspect::{self, Scanned};

use super::Format;
use super::output::Output;

/// Print every record in log order, as message objects
///
/// Only the log is read, and nothing is changed. Damage is named on standard error and passed over,
/// and the exit status is then 1. `put --format jsonl` accepts the output.
#[derive(clap::Args)]
pub struct Dump {
    /// The store's directory
    dir: PathBuf,
}

impl Dump {
    pub fn run(self, settings: &Settings) -> Result<()> {
        let mut output = Output::new()?;
        let mut damaged_places = 0;
        let scanned = inspect::scan(&self.dir, settings, |item| -> ControlFlow<io::Error> {
            match item {
                Scanned::Message(message) => {
                    if let Err(error) = output.message(&message, Format::Jsonl) {
                        return ControlFlow::Break(error);
                    }
                }
                Scanned::Damage(error) => {
                    damaged_places += 1;
                    tracing::error!("{error}");
                }
            }
            ControlFlow::Continue(())
        })?;
        let printed = scanned.break_value().map_or_else(|| output.flush(), Err);
        // Damage that was found still counts after the pipe has closed.
        match printed {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
            _ => ensure!(damaged_places == 0, "damaged places in the log: {damaged_places}"),
        }
        Ok(())
    }
}
