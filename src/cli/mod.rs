//! Arguments and printing. Data goes to standard output, progress and errors to standard error.

mod inspect;
mod interrupt;
mod lab;
mod messages;
mod serve;

use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use ringstore::Settings;

/// A message store with Apache RocketMQ's model and files, on io_uring.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    settings: SettingsArgs,
}

impl Cli {
    /// Takes settings on both sides of the command. Of a global option, clap would keep one side.
    fn parser() -> clap::Command {
        Self::command().mut_subcommands(SettingsArgs::augment_args)
    }

    fn read() -> Result<Self, clap::Error> {
        let mut parser = Self::parser();
        let matches = parser.get_matches_mut();
        let mut cli = Self::from_arg_matches(&matches)?;
        let (_, command) = matches.subcommand().expect("a command is required");
        let after = SettingsArgs::from_arg_matches(command)?;
        if cli.settings.config.is_some() && after.config.is_some() {
            let reason = "the argument '--config <FILE>' cannot be used multiple times";
            return Err(parser.error(ErrorKind::ArgumentConflict, reason));
        }
        cli.settings.config = cli.settings.config.or(after.config);
        cli.settings.set.extend(after.set);
        Ok(cli)
    }
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Messages(messages::Command),
    Serve(serve::Serve),
    #[command(flatten)]
    Inspect(inspect::Command),
    #[command(flatten)]
    Lab(lab::Command),
    /// Print a script that makes a shell complete this program's arguments
    Completions {
        /// The shell
        shell: Shell,
    },
}

fn print_completions(shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::parser(), "ringstore", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Settings")]
pub struct SettingsArgs {
    /// Read settings from a broker.conf
    #[arg(short, long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Set one setting, over the file's; `ringstore settings` lists them
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

impl SettingsArgs {
    /// Reads the file and applies `--set`, naming the keys that have no effect.
    pub fn resolve(&self) -> Result<Settings> {
        let mut settings = Settings::new();
        if let Some(path) = &self.config {
            let ignored = settings.load(path).context(WrongCall::new("bad settings file"))?;
            if !ignored.is_empty() {
                tracing::warn!(
                    "{}: ringstore does not act on {}",
                    path.display(),
                    ignored.join(", ")
                );
            }
        }
        for pair in &self.set {
            let malformed = || WrongCall::new(format!("--set {pair}: expected KEY=VALUE"));
            let (key, value) = pair.split_once('=').ok_or_else(malformed)?;
            settings.set(key, value)?;
        }
        Ok(settings)
    }
}

/// An error in the call itself, which exits with status 2.
#[derive(Debug)]
pub struct WrongCall(String);

impl WrongCall {
    pub fn new(reason: impl fmt::Display) -> Self {
        Self(reason.to_string())
    }
}

impl fmt::Display for WrongCall {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for WrongCall {}

/// Such an error is taken for a reader of standard output that has seen enough, and is a success.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe)
}

const DAMAGE_HINT: &str =
    "hint: `ringstore verify DIR` names all damage, and `ringstore repair DIR` salvages the rest";

pub fn main() -> ExitCode {
    let cli = Cli::read().unwrap_or_else(|error| error.exit());
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
    // A closed log must not end a broker.
    let log = log.log_internal_errors(false);
    match &cli.command {
        Command::Serve(serve) => log.with_max_level(serve.log).init(),
        _ => log.with_max_level(tracing::Level::WARN).without_time().init(),
    }
    let is_rescue = matches!(cli.command, Command::Inspect(_));
    let outcome = match cli.command {
        Command::Messages(command) => command.run(&cli.settings),
        Command::Serve(command) => command.run(&cli.settings),
        Command::Inspect(command) => command.run(&cli.settings),
        Command::Lab(command) => command.run(&cli.settings),
        Command::Completions { shell } => print_completions(shell),
    };
    outcome.unwrap_or_else(|error| {
        if is_broken_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        let _ = writeln!(io::stderr(), "error: {error:#}");
        if !is_rescue && matches!(error.downcast_ref(), Some(ringstore::Error::Damaged { .. })) {
            let _ = writeln!(io::stderr(), "{DAMAGE_HINT}");
        }
        let bad_setting = matches!(error.downcast_ref(), Some(ringstore::Error::Setting { .. }));
        ExitCode::from(if bad_setting || error.is::<WrongCall>() { 2 } else { 1 })
    })
}
