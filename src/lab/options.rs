//! What one run does. The command line, scenario files and sweeps share this one table.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};
use ringstore::Settings;
use serde::{Deserialize, Serialize};

use super::remote::BrokerOptions;
use super::units;

const DURATION: Duration = Duration::from_secs(5);
const STEADY_WINDOW: Duration = Duration::from_secs(30);
const SPAN_MAX: Duration = Duration::from_secs(30 * 24 * 3600);
/// Puts that wait for room hold a copy of their messages.
const IN_FLIGHT_BYTES_MAX: u128 = 8 << 30;
const DISK_BYTES_MIN: u64 = 8 << 20;
/// At least what a record adds to its body, with a key.
const RECORD_OVERHEAD_BYTES: u64 = 160;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// Put messages
    #[default]
    Append,
    /// Put messages while consumers follow the queues
    Tail,
    /// Fill the store, then drain its queues
    Backlog,
    /// Fill the store, then find random keys
    Lookup,
    /// Fill the store from a child process, kill that, and open the store
    Restart,
    /// Fill the store, then have an empty slave copy it
    #[serde(rename = "catch-up")]
    CatchUp,
}

impl Workload {
    /// Whether it fills the store first and times something else.
    pub fn reads(self) -> bool {
        !matches!(self, Self::Append | Self::Tail)
    }

    /// Whether the device's reads are what it depends on, and not its writes.
    pub fn is_read_bound(self) -> bool {
        self.reads() && self != Self::CatchUp
    }

    /// Its name, and what one of its latencies is the time of.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Append => ("append", "put"),
            Self::Tail => ("tail", "put"),
            Self::Backlog => ("backlog", "read"),
            Self::Lookup => ("lookup", "look-up"),
            Self::Restart => ("restart", "open"),
            Self::CatchUp => ("catch-up", "copy"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Flush {
    Sync,
    Async,
}

#[derive(Clone, Debug, Parser)]
#[command(no_binary_name = true, disable_help_flag = true, next_help_heading = "Load")]
pub struct Options {
    /// What to time
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub workload: Workload,
    /// When a put is acknowledged [default: sync, or the flushDiskType setting]
    #[arg(long, value_enum, ignore_case = true)]
    pub flush: Option<Flush>,
    /// Bytes in each body, or a range such as 100..4KiB to draw from
    #[arg(long, default_value = "1KiB")]
    pub size: Sizes,
    /// Cut bodies from this file, and not from random bytes
    #[arg(long, value_name = "FILE")]
    pub payload: Option<PathBuf>,
    /// Number of producers
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(4096))]
    pub producers: u64,
    /// Unacknowledged puts per producer [default: 256]
    #[arg(long, value_name = "N", value_parser = up_to(1 << 20))]
    in_flight: Option<u64>,
    /// Give each producer a thread that waits for each put
    #[arg(long)]
    pub blocking: bool,
    /// Make the producers' event loops reactors, so that they commit their own puts
    #[arg(long, conflicts_with = "blocking")]
    pub own_reactor: bool,
    /// Make the store a SYNC_MASTER, with a slave in this process and on this disk
    #[arg(long)]
    pub slave: bool,
    /// Messages in each put, all for one queue
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(1 << 16))]
    pub batch: u64,
    /// Queues that the puts go to in turn
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(1_000_000))]
    pub queues: u64,
    /// Give each message a key of its own
    #[arg(long)]
    keys: bool,
    /// Messages per second over all producers; latency then counts from the planned send time
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000_000))]
    pub rate: Option<u64>,
    /// Stop putting after this many messages
    #[arg(long, value_name = "N", value_parser = up_to(1 << 48), conflicts_with = "duration")]
    pub messages: Option<u64>,
    /// Stop putting after this long [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = span)]
    duration: Option<Duration>,
    /// Work for this long before the clock starts
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = span)]
    pub warmup: Duration,
    /// Go on until two stretches of --duration (here 30s by default) agree within 5%
    #[arg(long, conflicts_with_all = ["messages", "rate"])]
    pub until_steady: bool,
    /// Expire old segments to keep the log to this size; queue and index files come on top
    /// [default: 8GiB, or with --messages half of the free space]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_disk: Option<u64>,
    /// Do not read the store back afterwards, which can take longer than the run
    #[arg(long)]
    pub no_check: bool,
    /// Decides bodies, sizes and the keys to look up
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// Cores for producers: auto (async ones keep off the store's), any (not pinned), or a list
    /// such as 0,2-4
    #[arg(long, value_name = "CORES", default_value = "auto")]
    pub producer_cpus: Cores,
    /// With --rate, an async producer sleeps at least this long and then sends all that is due
    #[arg(long, value_name = "TIME", default_value = "25us", value_parser = span)]
    pub tick: Duration,

    /// Reading threads, which share the queues or the look-ups
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(4096))]
    #[arg(help_heading = "Reading")]
    pub consumers: u64,
    /// Cores for consumers, as for producers
    #[arg(long, value_name = "CORES", default_value = "any", help_heading = "Reading")]
    pub consumer_cpus: Cores,
    /// The most messages in one read
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = up_to(1 << 20))]
    #[arg(help_heading = "Reading")]
    pub read_batch: u64,
    /// Drop the store from the page cache before the clock starts
    #[arg(long, help_heading = "Reading")]
    pub cold: bool,
    /// backlog: drain only this many queues, spread over the topic
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000), help_heading = "Reading")]
    pub read_queues: Option<u64>,
    /// backlog: run this many producers beside the consumers, and report their latency
    #[arg(long, value_name = "N", value_parser = up_to(4096), help_heading = "Reading")]
    pub writers: Option<u64>,
    /// backlog: messages per second over those producers [default: as fast as they can]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000_000), requires = "writers")]
    #[arg(help_heading = "Reading")]
    pub writer_rate: Option<u64>,
    /// lookup: how many random keys to find
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = up_to(1 << 48))]
    #[arg(help_heading = "Reading")]
    pub lookups: u64,
    /// restart: checkpoint the filled store, then put this many bytes of bodies before the kill
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Reading")]
    pub unflushed: Option<u64>,
    /// restart: delete the queue files, so that opening rebuilds them all
    #[arg(long, help_heading = "Reading")]
    pub rebuild: bool,

    #[command(flatten)]
    pub remote: BrokerOptions,
}

impl Options {
    pub fn in_flight(&self) -> u64 {
        self.in_flight.unwrap_or(if self.blocking { 1 } else { 256 })
    }

    pub fn keys(&self) -> bool {
        self.keys || self.workload == Workload::Lookup
    }

    pub fn has_slave(&self) -> bool {
        self.slave || self.workload == Workload::CatchUp
    }

    pub fn duration(&self) -> Duration {
        self.duration.unwrap_or(if self.until_steady { STEADY_WINDOW } else { DURATION })
    }

    /// A little over the mean size of a record.
    pub fn record_bytes(&self) -> u64 {
        self.size.mean() + RECORD_OVERHEAD_BYTES
    }

    /// No record is larger.
    pub fn record_bytes_max(&self) -> u64 {
        self.size.most + RECORD_OVERHEAD_BYTES
    }

    /// Refuses what makes no sense together.
    pub fn check(&self) -> Result<()> {
        let is = |workload| self.workload == workload;
        ensure!(!self.duration().is_zero(), "--duration must be above zero");
        ensure!(
            !self.blocking || self.in_flight() == 1,
            "--blocking allows only one put in flight per producer"
        );
        ensure!(!self.slave || !self.workload.reads(), "--slave needs --workload append or tail");
        ensure!(
            !self.cold || self.workload.is_read_bound(),
            "--cold needs --workload backlog, lookup or restart"
        );
        ensure!(
            !self.until_steady || !self.workload.reads() && self.duration().as_secs() > 0,
            "--until-steady needs --workload append or tail, and a --duration of at least 1s"
        );
        ensure!(
            self.read_queues.is_none_or(|count| is(Workload::Backlog) && count <= self.queues),
            "--read-queues needs --workload backlog and at least that many --queues"
        );
        ensure!(
            self.writers.is_none() || is(Workload::Backlog),
            "--writers needs --workload backlog"
        );
        ensure!(
            self.unflushed.is_none() && !self.rebuild || is(Workload::Restart),
            "--unflushed and --rebuild need --workload restart"
        );
        ensure!(
            self.max_disk.is_none_or(|bytes| bytes >= DISK_BYTES_MIN),
            "--max-disk must be at least {}",
            units::bytes(DISK_BYTES_MIN)
        );
        let puts = self.producers.max(self.writers.unwrap_or(0)) * self.in_flight();
        let messages = (puts * self.batch).min(self.messages.unwrap_or(u64::MAX));
        ensure!(
            u128::from(messages) * u128::from(self.record_bytes()) <= IN_FLIGHT_BYTES_MAX,
            "--producers, --in-flight, --batch and --size multiply to over {} in flight",
            units::bytes(IN_FLIGHT_BYTES_MAX as u64)
        );
        Ok(())
    }
}

pub fn up_to(limit: u64) -> RangedU64ValueParser {
    RangedU64ValueParser::new().range(1..=limit)
}

pub fn size(text: &str) -> Result<u64> {
    let parsed = text.trim().parse::<ByteSize>().ok().filter(|size| size.0 <= 1 << 60);
    Ok(parsed.context("expected a size such as 512, 4KiB or 1GB")?.0)
}

/// The number that a store's setting has, unless that is `auto` or `off`.
pub fn size_in(settings: &Settings, key: &str) -> Option<u64> {
    size(&settings.get(key)?).ok()
}

pub fn span(text: &str) -> Result<Duration> {
    let parsed = humantime::parse_duration(text).ok().filter(|span| *span <= SPAN_MAX);
    parsed.context("expected a time such as 500ms, 10s or 2min, of at most 30 days")
}

/// Body sizes, drawn evenly from `least` to `most`.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub least: u64,
    pub most: u64,
}

impl Sizes {
    pub fn mean(self) -> u64 {
        self.least.midpoint(self.most)
    }
}

impl FromStr for Sizes {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (least, most) = text.split_once("..").or(text.split_once('-')).unwrap_or((text, text));
        let (least, most) = (size(least)?, size(most)?);
        ensure!(least <= most, "a range starts with its smaller size");
        Ok(Self { least, most })
    }
}

#[derive(Clone, Debug)]
pub enum Cores {
    Auto,
    Any,
    Listed(Vec<usize>),
}

impl Cores {
    /// The cores that a store's setting names, or none while it is `auto`.
    pub fn in_setting(settings: &Settings, key: &str) -> Vec<usize> {
        let list = settings.get(key).unwrap_or_default();
        list.split(',').filter_map(|core| core.parse().ok()).collect()
    }
}

impl FromStr for Cores {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "any" => Ok(Self::Any),
            list => {
                // The store's own parser, so that the two take the same lists.
                let mut settings = Settings::new();
                (settings.set("reactorCpus", list))
                    .map_err(|_| anyhow!("expected auto, any, or core numbers such as 0,2-4"))?;
                Ok(Self::Listed(Cores::in_setting(&settings, "reactorCpus")))
            }
        }
    }
}
