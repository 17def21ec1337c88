//! `tune`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::session::{Output, Session};
use super::{bench, keep_apart, print, wrong_call};
use crate::cli::SettingsArgs;
use crate::lab::group::Verdict;
use crate::lab::options;
use crate::lab::plan::Plan;
use crate::lab::tune::{Goal, Search, Tuned};

#[derive(clap::Args)]
pub struct Tune {
    /// A directory on the disk to tune for
    dir: PathBuf,
    /// What to aim at
    #[arg(long = "for", value_name = "GOAL", value_enum, default_value_t = Goal::Throughput)]
    goal: Goal,
    /// Bytes in each body, or a range [default: 1KiB]
    #[arg(long)]
    size: Option<String>,
    /// Number of producers [default: 4 for throughput, 1 for latency]
    #[arg(long, value_name = "N")]
    producers: Option<String>,
    /// About how long the whole search takes
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = options::span)]
    duration: Duration,
    /// Keep each trial's log to this size [default: 8GiB]
    #[arg(long, value_name = "SIZE")]
    max_disk: Option<String>,
    /// Write the settings here, and not to standard output
    #[arg(short, long, value_name = "CONF")]
    output: Option<PathBuf>,
    /// Save every trial, for `report`
    #[arg(long, value_name = "FILE")]
    result: Option<PathBuf>,
}

impl Tune {
    fn search(&self, settings: &SettingsArgs) -> Result<Search> {
        let named =
            [("size", &self.size), ("producers", &self.producers), ("max-disk", &self.max_disk)];
        let given =
            named.iter().filter_map(|(key, value)| Some(((*key).into(), (*value).clone()?)));
        let mut plan = Plan::default();
        bench::apply(&mut plan, settings, &given.collect::<Vec<_>>())?;
        Search::new(self.goal, plan.recipe, self.duration)
    }

    pub fn run(self, settings: &SettingsArgs) -> Result<ExitCode> {
        let search = self.search(settings).map_err(wrong_call)?;
        // The new file would lack the keys that only RocketMQ acts on.
        keep_apart(self.output.as_deref(), settings.config.as_deref())?;
        keep_apart(self.result.as_deref(), settings.config.as_deref())?;
        let mut session = Session::begin(&self.dir)?;
        let (mut conf, mut results) =
            (Output::at(self.output.clone())?, Output::at(self.result.clone())?);
        keep_apart(self.output.as_deref(), self.result.as_deref())?;
        session.measure_ceiling(self.max_disk.as_deref().map(options::size).transpose()?)?;

        let (mut number, mut disk) = (0, String::new());
        let Tuned { recipe, verdict } = search.run(|trial| {
            number += 1;
            let title = format!("{number} of at most {}: ", search.runs());
            let outcome = session.run(trial, &title, None)?;
            results.save(&outcome)?;
            writeln!(io::stderr(), "{title}{}", print::line(&outcome))?;
            disk = outcome.machine.disk();
            Ok(outcome)
        })?;

        let conclusion = match (verdict, self.goal) {
            (Some(Verdict::Differs(gain)), Goal::Throughput) if gain > 0.0 => {
                format!("These settings gave {:.0}% more throughput.", gain * 100.0)
            }
            (Some(Verdict::Differs(gain)), Goal::Latency) if gain > 0.0 => {
                format!("These settings gave {:.0}% less latency.", gain / (1.0 + gain) * 100.0)
            }
            _ => {
                "No change was better by more than noise, so the settings stay as they were.".into()
            }
        };
        let mut pairs = recipe.settings().clone();
        let durability = recipe.trial()?.settings.get("flushDiskType");
        pairs.extend(durability.map(|mode| ("flushDiskType".into(), mode)));
        let heading = format!("Written by ringstore tune for {disk}.");
        let mut lines = vec![format!("# {heading}\n# {conclusion}\n")];
        lines.extend(pairs.iter().map(|(key, value)| format!("{key}={value}\n")));
        if self.output.is_some() {
            conf.write(|file| Ok(file.write_all(lines.concat().as_bytes())?))?;
            writeln!(io::stderr(), "{conclusion}")?;
        } else {
            io::stdout().write_all(lines.concat().as_bytes())?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
