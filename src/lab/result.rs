//! What a run measured, as `bench --json` prints it and `report` reads it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Write};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use hdrhistogram::serialization::{self, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

use super::ceiling::Ceiling;
use super::machine::{KernelIo, Machine};
use super::meter::{self, NANOS_PER_SEC, Tally};
use super::options::Workload;
use super::steady::Steadiness;

const LATENCY_NANOS_MAX: u64 = 24 * 3600 * NANOS_PER_SEC;

/// Nanoseconds to three significant digits.
#[derive(Clone, Debug)]
pub struct Latencies(Histogram<u64>);

/// [`Latencies`] in HdrHistogram's compressed form, as base64.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Encoded(String);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(LATENCY_NANOS_MAX, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    #[inline]
    pub fn record(&mut self, nanos: u64, count: u64) {
        self.0.saturating_record_n(nanos, count);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("both have the same bounds");
    }

    #[cfg(test)]
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn micros_at(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1e3
    }

    pub fn percentiles(&self) -> Percentiles {
        let [p50, p90, p99, p999, p9999, max] =
            [0.5, 0.9, 0.99, 0.999, 0.9999, 1.0].map(|quantile| self.micros_at(quantile));
        Percentiles { mean: self.0.mean() / 1e3, p50, p90, p99, p999, p9999, max }
    }
}

impl From<Latencies> for Encoded {
    fn from(latencies: Latencies) -> Self {
        let mut bytes = Vec::new();
        V2DeflateSerializer::new()
            .serialize(&latencies.0, &mut bytes)
            .expect("it writes to memory");
        Self(BASE64_STANDARD.encode(bytes))
    }
}

impl TryFrom<Encoded> for Latencies {
    type Error = anyhow::Error;

    fn try_from(encoded: Encoded) -> Result<Self> {
        let bytes = BASE64_STANDARD.decode(encoded.0).context("a histogram is not base64")?;
        let read: Histogram<u64> = (serialization::Deserializer::new()
            .deserialize(&mut &bytes[..]))
        .context("a histogram is damaged")?;
        let mut latencies = Self::default();
        latencies.0.add(read).context("a histogram holds latencies of over a day")?;
        Ok(latencies)
    }
}

/// In microseconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Percentiles {
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub p9999: f64,
    pub max: f64,
}

/// One second of a run. The last is shorter.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Second {
    /// When it began, in seconds from the start.
    pub at: f64,
    pub seconds: f64,
    pub messages: u64,
    pub bytes: u64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub max_us: f64,
    #[serde(skip)]
    histogram: Encoded,
}

impl Second {
    pub(super) fn of(tally: &Tally, nanos: Range<u64>) -> Self {
        Self {
            at: meter::seconds(nanos.start),
            seconds: meter::seconds((nanos.end - nanos.start).max(1)),
            messages: tally.messages,
            bytes: tally.bytes,
            p50_us: tally.latencies.micros_at(0.5),
            p99_us: tally.latencies.micros_at(0.99),
            max_us: tally.latencies.micros_at(1.0),
            histogram: tally.latencies.clone().into(),
        }
    }

    pub fn messages_per_sec(&self) -> f64 {
        self.messages as f64 / self.seconds
    }
}

/// How well a fixed rate was kept.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pacing {
    pub rate: u64,
    pub fell_behind: bool,
    /// The share of puts that left over a millisecond after their planned time.
    pub late_share: f64,
    pub lag_max_us: f64,
    /// Planned messages that the run ended without.
    pub unsent: u64,
}

/// The share of the run for which each was busy.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Stages {
    pub write: f64,
    pub sync: f64,
    pub dispatch: f64,
    pub checkpoint: f64,
    /// Puts waiting for room.
    pub stall: f64,
    /// Producers held at `--max-disk` until old segments were deleted.
    #[serde(default)]
    pub expiry: f64,
    /// The cores of the producers or, in a workload that reads, of the consumers.
    pub clients: f64,
    /// All allowed cores.
    pub cpu: f64,
}

/// The producers that ran beside a backlog's consumers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Writers {
    pub messages_per_sec: f64,
    pub latency_us: Percentiles,
    /// The same producers just before, with no consumer.
    pub alone_latency_us: Percentiles,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Recovery {
    /// The log that the killed process had acknowledged.
    pub log_bytes: u64,
    /// How much of that was past its last checkpoint.
    pub unflushed_bytes: u64,
    /// Until `open` returned.
    pub open_seconds: f64,
}

/// One run. `docs/lab.md` explains each field.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub workload: Workload,
    pub label: String,
    /// Swept keys and their values, outermost first.
    pub sweep: serde_json::Map<String, serde_json::Value>,
    pub round: usize,
    pub flush: String,
    pub io_backend: String,
    pub messages: u64,
    pub seconds: f64,
    pub messages_per_sec: f64,
    pub bytes_per_sec: f64,
    pub log_bytes_per_sec: f64,
    pub latency_us: Percentiles,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_to_end_us: Option<Percentiles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pacing: Option<Pacing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steady: Option<Steadiness>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writers: Option<Writers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
    pub errors: u64,
    pub verified_messages: u64,
    pub warnings: Vec<String>,
    pub limited_by: String,
    pub stages: Stages,
    pub cpu_us_per_message: f64,
    pub peak_memory_bytes: Option<u64>,
    pub commits: u64,
    pub messages_per_commit: Option<f64>,
    pub log_writes: u64,
    pub log_syncs: u64,
    pub log_bytes_written: u64,
    pub kernel_bytes: KernelIo,
    pub device_bytes_per_payload_byte: Option<f64>,
    pub expired_bytes: u64,
    pub ceiling: Option<Ceiling>,
    pub ceiling_share: Option<f64>,
    pub durability: String,
    /// What the producers ran on.
    pub runtime: String,
    pub seed: u64,
    pub version: String,
    pub started: String,
    pub command: String,
    pub machine: Machine,
    pub options: BTreeMap<String, String>,
    pub settings: BTreeMap<String, String>,
    pub series: Vec<Second>,
    pub histogram: Encoded,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_to_end_histogram: Option<Encoded>,
}

impl Outcome {
    /// Reads a file of results, one JSON object after another.
    pub fn load(path: &Path) -> Result<Vec<Self>> {
        let reader = serde_json::Deserializer::from_reader(BufReader::new(File::open(path)?));
        let outcomes = reader.into_iter().collect::<Result<Vec<Self>, _>>();
        let outcomes = outcomes.context("this is not a result of bench or tune")?;
        ensure!(!outcomes.is_empty(), "it holds no result");
        for outcome in &outcomes {
            let mut histograms = outcome.end_to_end_histogram.iter().chain([&outcome.histogram]);
            histograms.try_for_each(|encoded| Latencies::try_from(encoded.clone()).map(drop))?;
        }
        Ok(outcomes)
    }

    pub fn point(&self) -> impl Iterator<Item = (&str, &str)> {
        self.sweep.iter().map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()))
    }

    /// The label and the swept values, or else the workload.
    pub fn name(&self) -> String {
        let label = Some(self.label.clone()).filter(|label| !label.is_empty());
        let point = self.point().map(|(key, value)| format!("{key}={value}"));
        let words: Vec<String> = label.into_iter().chain(point).collect();
        if words.is_empty() { self.workload.words().0.into() } else { words.join(" ") }
    }

    /// Adds each second's histogram to an HdrHistogram log.
    pub fn write_intervals(&self, log: &mut impl Write, tag: Option<&str>) -> Result<()> {
        let mut serializer = V2DeflateSerializer::new();
        let started = humantime::parse_rfc3339(&self.started)?;
        let mut writer = (IntervalLogWriterBuilder::new().with_start_time(started))
            .with_base_time(started)
            .with_max_value_divisor(1e6)
            .begin_log_with(log, &mut serializer)?;
        for second in &self.series {
            let latencies = Latencies::try_from(second.histogram.clone())?;
            let [at, length] = [second.at, second.seconds].map(Duration::from_secs_f64);
            (writer.write_histogram(&latencies.0, at, length, tag.and_then(Tag::new)))
                .map_err(|error| anyhow!("{error}"))?;
        }
        Ok(())
    }
}
