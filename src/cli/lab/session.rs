//! What `bench` and `tune` share: a place to write, a progress line, and files of results.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::wrong_call;
use crate::cli::is_broken_pipe;
use crate::lab::ceiling::Ceiling;
use crate::lab::plan::Trial;
use crate::lab::result::{Outcome, Second};
use crate::lab::scratch::Site;
use crate::lab::workload::Run;
use crate::lab::{interrupt, units};

pub struct Session {
    /// With its directory as the user typed it. A broker has a disk of its own.
    site: Option<(Site, PathBuf)>,
    pub ceiling: Option<Ceiling>,
    /// Shown only on a terminal.
    line: ProgressBar,
    warned: BTreeSet<String>,
}

impl Session {
    pub fn begin(dir: &Path) -> Result<Self> {
        let session = Self::without_site()?;
        Ok(Self { site: Some((Site::claim(dir).map_err(wrong_call)?, dir.into())), ..session })
    }

    /// For runs on brokers.
    pub fn without_site() -> Result<Self> {
        interrupt::catch()?;
        let line = (ProgressBar::no_length()
            .with_style(ProgressStyle::with_template("{wide_msg}")?))
        .with_finish(ProgressFinish::AndClear);
        Ok(Self { site: None, ceiling: None, line, warned: BTreeSet::new() })
    }

    /// A run is worth having without it, so a failure is only a warning.
    pub fn measure_ceiling(&mut self, disk_bytes: Option<u64>) -> Result<()> {
        let Some((site, _)) = &self.site else { return Ok(()) };
        self.line.set_message("measuring the device");
        let measured = Ceiling::measure(site, disk_bytes);
        self.line.set_message("");
        interrupt::check()?;
        let warn = |error: &_| tracing::warn!("the device's ceiling is unknown: {error:#}");
        self.ceiling = measured.inspect_err(warn).ok();
        Ok(())
    }

    /// Runs `trial` on its broker, in `kept`, or else in a directory that is then removed.
    pub fn run(&mut self, trial: &Trial, title: &str, kept: Option<&Path>) -> Result<Outcome> {
        let progress = |step: &str, second: Option<&Second>| {
            let figures = second.map(|second| {
                format!(
                    "  {:.0} s  {} msg/s  {}  p99 {}",
                    second.at + second.seconds,
                    units::count(second.messages_per_sec()),
                    units::bandwidth(second.bytes as f64 / second.seconds),
                    units::micros(second.p99_us)
                )
            });
            self.line.set_message(format!("{title}{step}{}", figures.unwrap_or_default()));
        };
        let measured = {
            let measure_in = |dir: &Path| {
                Run::new(trial, dir, &progress).map_err(wrong_call)?.measure(self.ceiling)
            };
            match (&self.site, kept) {
                (None, _) => Run::on_broker(trial, &progress).map_err(wrong_call)?.measure_broker(),
                (_, Some(dir)) => measure_in(fs::create_dir_all(dir).map(|()| dir)?),
                (Some((site, _)), None) => measure_in(site.scratch()?.path()),
            }
        };
        self.line.finish_and_clear();
        self.line.reset();
        let mut outcome = match measured {
            // It is a broker's connection that broke, which must not pass for a closed output.
            Err(error) if is_broken_pipe(&error) => bail!("{error:#}"),
            measured => measured?,
        };

        let dir = self.site.iter().map(|(_, dir)| dir.to_string_lossy().into_owned());
        let start = ["ringstore".into(), "bench".into()].into_iter().chain(dir);
        let words = Vec::from_iter(start.chain(trial.recipe.arguments()));
        outcome.command = shlex::try_join(words.iter().map(String::as_str))?;
        for warning in &outcome.warnings {
            if self.warned.insert(warning.clone()) {
                tracing::warn!("{warning}");
            }
        }
        Ok(outcome)
    }
}

/// A file that the user may have asked for. It is opened early, so that a bad path fails before the
/// work, and an older file keeps its contents until there is something to replace them with.
pub struct Output {
    file: Option<(PathBuf, File)>,
    is_new: bool,
    is_written: bool,
}

impl Output {
    pub fn at(path: Option<PathBuf>) -> Result<Self> {
        let is_new = path.as_ref().is_some_and(|path| !path.exists());
        let open = |path: PathBuf| {
            let file = OpenOptions::new().write(true).create(true).truncate(false).open(&path);
            let file = file.with_context(|| format!("cannot write {}", path.display()))?;
            anyhow::Ok((path, file))
        };
        Ok(Self { file: path.map(open).transpose()?, is_new, is_written: false })
    }

    pub fn write(&mut self, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
        let Some((path, file)) = &mut self.file else { return Ok(()) };
        if !std::mem::replace(&mut self.is_written, true) && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        write(file).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn save(&mut self, outcome: &Outcome) -> Result<()> {
        self.write(|file| Ok(writeln!(file, "{}", serde_json::to_string(outcome)?)?))
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some((path, _)) = self.file.as_ref().filter(|_| self.is_new && !self.is_written) {
            let _ = fs::remove_file(path);
        }
    }
}
