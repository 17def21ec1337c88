//! The options of `ringstore bench`, as far as an append to a peer can use them.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Refusal, require};

const DEFAULT_IN_FLIGHT: u64 = 256;
const BODY_BYTES_MAX: u64 = 64 << 20;

/// When a put is acknowledged.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Flush {
    /// Once it is on the disk
    Sync,
    /// Once it would survive a killed process
    Async,
}

#[derive(Args, Clone)]
pub struct Options {
    /// Where to make the temporary store
    #[arg(default_value_os_t = std::env::temp_dir())]
    pub dir: PathBuf,
    /// When a put is acknowledged
    #[arg(long, value_enum, default_value = "sync")]
    pub flush: Flush,
    /// Bytes in each body
    #[arg(long, default_value = "1KiB", value_parser = parse_size)]
    pub size: usize,
    /// Number of producers
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    pub producers: u64,
    /// Unacknowledged puts per producer; a batch is one put [default: 256]
    #[arg(long, value_parser = value_parser!(u64).range(1..))]
    in_flight: Option<u64>,
    /// Give each producer a thread that waits for each put
    #[arg(long)]
    pub blocking: bool,
    /// Queues that the puts go to in turn
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    pub queues: u64,
    /// Give each message a key of its own
    #[arg(long)]
    pub keys: bool,
    /// Messages in each put
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    pub batch: u64,
    /// Messages per second, over all producers
    #[arg(long, value_parser = value_parser!(u64).range(1..))]
    pub rate: Option<u64>,
    /// Stop after this many messages
    #[arg(long, conflicts_with = "duration", value_parser = value_parser!(u64).range(1..))]
    pub messages: Option<u64>,
    /// Stop after this long
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    pub duration: Duration,
    /// Put for this long before the clock starts
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    pub warmup: Duration,
    /// Only `append`
    #[arg(long, default_value = "append")]
    workload: String,
    /// One of the peer's own settings
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    pub set: Vec<(String, String)>,
    #[arg(long, hide = true)]
    consumers: Option<u64>,
    #[arg(long, hide = true)]
    read_queues: Option<u64>,
    #[arg(long, hide = true)]
    cold: bool,
    /// Changes nothing: the result is always JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    /// Unacknowledged puts that each producer may have.
    pub fn in_flight(&self) -> u64 {
        let default = if self.blocking { 1 } else { DEFAULT_IN_FLIGHT };
        self.in_flight.unwrap_or(default)
    }

    /// Refuses puts in flight, for a peer that only has a blocking call.
    pub fn require_blocking(&self) -> Result<(), Refusal> {
        require(self.in_flight() == 1, "its puts block, so it needs --blocking")
    }

    /// Applies every `--set` to `defaults`, an object that must name each key there is.
    pub fn settings<T: DeserializeOwned>(&self, defaults: Value) -> Result<T, Refusal> {
        for (key, _) in &self.set {
            require(defaults.get(key).is_some(), &format!("it has no setting {key}"))?;
        }
        self.settings_over(defaults)
    }

    /// Adds every `--set` to the object `base`, for a `T` that rejects unknown keys by itself.
    pub fn settings_over<T: DeserializeOwned>(&self, mut base: Value) -> Result<T, Refusal> {
        for (key, text) in &self.set {
            base[key] = text.parse().unwrap_or_else(|_| text.as_str().into());
        }
        serde_json::from_value(base).map_err(|error| Refusal(format!("--set: {error}")))
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        require(self.workload == "append", "this driver only has --workload append")?;
        require(
            !self.cold && self.read_queues.is_none() && self.consumers.unwrap_or(0) == 0,
            "--cold, --consumers and --read-queues need a workload that reads",
        )?;
        require(!self.duration.is_zero(), "--duration must be above zero")?;
        require(
            !self.blocking || self.in_flight() == 1,
            "--blocking allows only one put in flight per producer",
        )
    }
}

fn parse_size(text: &str) -> Result<usize, String> {
    match text.parse::<ByteSize>()?.as_u64() {
        bytes @ 1..=BODY_BYTES_MAX => Ok(bytes as usize),
        _ => Err(format!("must be from 1 B to {}", ByteSize(BODY_BYTES_MAX))),
    }
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("must be KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
