//! `verify` and `repair`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ringstore::inspect::{self, Progress, Repair, Verification};

use super::SettingsArgs;

/// Work that is over sooner shows no progress.
const PATIENCE: Duration = Duration::from_millis(300);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check log, queues and index against each other; changes nothing
    ///
    /// Names each damaged place, and then exits with status 1. It is safe beside a running writer.
    Verify {
        /// The store's directory
        dir: PathBuf,
        /// Print the result as one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Salvage a damaged log, and rebuild queues and index
    ///
    /// Every intact message keeps its offsets. What is lost is listed, and the bytes that are removed
    /// are kept in DIR/ringstore.set-aside. If it is interrupted, run it again.
    Repair {
        /// The store's directory
        dir: PathBuf,
        /// List what would be lost, and change nothing; exits with status 1 if anything would
        #[arg(long)]
        dry_run: bool,
        /// Print the result as one JSON object
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub fn run(self, settings: &SettingsArgs) -> Result<ExitCode> {
        let settings = settings.resolve()?;
        let (text, is_success) = match self {
            Self::Verify { dir, json } => {
                let found = inspect::verify(dir, &settings, progress_bar())?;
                let text = if json {
                    serde_json::to_string(&found)?
                } else {
                    describe_verification(&found)
                };
                (text, found.is_sound())
            }
            Self::Repair { dir, dry_run, json } => {
                let repair = match dry_run {
                    true => inspect::plan_repair(dir, &settings, progress_bar())?,
                    false => inspect::repair(dir, &settings, progress_bar())?,
                };
                let text = if json {
                    serde_json::to_string(&repair)?
                } else {
                    describe_repair(&repair, dry_run)
                };
                (text, !dry_run || is_lossless(&repair))
            }
        };
        match writeln!(io::stdout(), "{text}") {
            // A reader that has seen enough must not turn damage into success.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        }
    }
}

/// Draws on standard error if that is a terminal, and clears up when it is dropped.
fn progress_bar() -> impl FnMut(Progress) {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::no_length()
        .with_style(style.expect("a valid template"))
        .with_finish(ProgressFinish::AndClear);
    let started = Instant::now();
    move |progress| {
        if started.elapsed() >= PATIENCE {
            bar.set_message(progress.stage);
            bar.set_length(progress.total_bytes);
            bar.set_position(progress.done_bytes);
        }
    }
}

fn describe_verification(found: &Verification) -> String {
    let mut lines: Vec<String> =
        found.problems.iter().map(|problem| format!("damaged: {problem}")).collect();
    if found.problems_unlisted > 0 {
        lines.push(format!("damaged: {} more places", found.problems_unlisted));
    }
    lines.extend(found.notes.iter().map(|note| format!("note: {note}")));
    lines.push(format!(
        "checked {} messages, {} queue entries and {} index entries, from log offset {} to {}",
        found.messages, found.queue_entries, found.index_entries, found.log_start, found.log_end
    ));
    lines.push(match found.is_sound() {
        true => "no damage found".into(),
        false => {
            "the store is damaged; `ringstore repair --dry-run` lists what a repair would lose"
                .into()
        }
    });
    lines.join("\n")
}

fn is_lossless(repair: &Repair) -> bool {
    repair.lost_ranges.is_empty()
        && repair.lost_messages.is_empty()
        && repair.lost_config.is_empty()
}

fn describe_repair(repair: &Repair, dry_run: bool) -> String {
    let mut lines = Vec::new();
    for lost in &repair.lost_ranges {
        let (start, end) = (lost.log_offsets.start.0, lost.log_offsets.end.0);
        lines.push(format!(
            "lost: {} bytes of log from offset {start}: {}",
            end - start,
            lost.reason
        ));
    }
    let mut lost_count = 0;
    for lost in &repair.lost_messages {
        let (first, last) = (lost.queue_offsets.start.0, lost.queue_offsets.end.0 - 1);
        let offsets = if first == last {
            format!("offset {first}")
        } else {
            format!("offsets {first} to {last}")
        };
        lines.push(format!("lost: topic {} queue {} {offsets}", lost.topic, lost.queue));
        lost_count += last - first + 1;
    }
    lines.extend(repair.lost_config.iter().map(|name| format!("lost: config/{name}")));
    let (kept, set_aside) = (repair.messages, repair.set_aside.display());
    if dry_run {
        lines.push(format!(
            "a repair would keep {kept} messages and lose {lost_count}; nothing was changed"
        ));
    } else {
        lines.push(format!("kept {kept} messages and lost {lost_count}; rebuilt queues and index"));
        if !is_lossless(repair) && repair.set_aside.exists() {
            lines.push(format!("the removed bytes are in {set_aside}"));
        }
    }
    lines.join("\n")
}
