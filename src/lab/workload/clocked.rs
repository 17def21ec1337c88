//! The timed part of a run, and what its figures say about the limit.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use ringstore::Metrics;
use rustix::time::ClockId;

use super::{Run, Subject};
use crate::lab::ceiling::Ceiling;
use crate::lab::machine::{self, KernelIo};
use crate::lab::meter::{self, Meter};
use crate::lab::options::Workload;
use crate::lab::result::{Outcome, Second, Stages};
use crate::lab::units;

/// A stage that is busy for this share of the time has little more to give.
const SATURATED: f64 = 0.85;
/// Shares of the time held at `--max-disk`: one that shows in the figures, and one that decides them.
const HELD_NOTICEABLE: f64 = 0.01;
const HELD_LIMITING: f64 = 0.25;
/// Below this, the odd write by the file system itself would look like a neighbour's.
const NEIGHBOUR_BYTES_MIN: u64 = 64 << 20;

/// What the timed work says of itself.
pub struct Finish {
    /// When the clock stops.
    pub at: u64,
    /// The CPU time of its producers or consumers, per core.
    pub busy: Duration,
    /// Bytes of records that it put or read.
    pub log_bytes: u64,
    pub metrics: Metrics,
}

impl<S: Subject> Run<'_, S> {
    /// Times `work`, which records its operations in the meter. `before` is the store as it starts.
    pub(super) fn clocked(
        &self,
        before: &Metrics,
        mut observe: impl FnMut(&[Second]) + Send,
        work: impl FnOnce(&Meter) -> Result<Finish>,
    ) -> Result<Outcome> {
        let step = self.options.workload.words().0;
        (self.progress)(step, None);
        let observe = |series: &[Second]| {
            (self.progress)(step, series.last());
            observe(series);
        };
        let (meter, started) =
            (Meter::default(), humantime::format_rfc3339_millis(SystemTime::now()).to_string());
        let cpu_time = || machine::cpu_time(ClockId::ProcessCPUTime);
        let (timed, tally, series) = meter.watch(observe, || -> Result<_> {
            let (io, cpu, start) = (self.subject.kernel_io(), cpu_time(), meter::now());
            let finish = work(&meter)?;
            let seconds = meter::seconds(finish.at.saturating_sub(start).max(1));
            Ok((finish, seconds, cpu_time() - cpu, self.subject.kernel_io().since(io)))
        });
        let (Finish { busy, log_bytes, metrics: after, .. }, seconds, cpu, kernel_bytes) = timed?;

        let share = |time: Duration| time.as_secs_f64() / seconds;
        let stage =
            |time: fn(&Metrics) -> Duration| share(time(&after).saturating_sub(time(before)));
        let grown = |count: fn(&Metrics) -> u64| count(&after) - count(before);
        let ratio = |part: u64, whole: u64| (whole > 0).then(|| part as f64 / whole as f64);
        let (commits, log_bytes_written) = (grown(|m| m.commits), grown(|m| m.log_bytes_written));
        let (written, read) = (kernel_bytes.process_written, kernel_bytes.process_read);
        let moved = match self.options.workload.is_read_bound() {
            true => read,
            false => written.filter(|&bytes| bytes > 0).or(Some(log_bytes_written)),
        };
        Ok(Outcome {
            messages: tally.messages,
            seconds,
            messages_per_sec: tally.messages as f64 / seconds,
            bytes_per_sec: tally.bytes as f64 / seconds,
            log_bytes_per_sec: log_bytes as f64 / seconds,
            latency_us: tally.latencies.percentiles(),
            stages: Stages {
                write: stage(|m| m.write_time),
                sync: stage(|m| m.sync_time),
                dispatch: stage(|m| m.dispatch_time),
                checkpoint: stage(|m| m.checkpoint_time),
                stall: stage(|m| m.stall_time),
                expiry: 0.0,
                clients: share(busy),
                cpu: share(cpu) / machine::allowed_cores().len().max(1) as f64,
            },
            cpu_us_per_message: cpu.as_secs_f64() * 1e6 / tally.messages.max(1) as f64,
            commits,
            messages_per_commit: ratio(grown(|m| m.messages), commits),
            log_writes: grown(|m| m.reactor_writes + m.caller_writes + m.loop_writes),
            log_syncs: grown(|m| m.reactor_syncs + m.caller_syncs + m.loop_syncs),
            log_bytes_written,
            kernel_bytes,
            device_bytes_per_payload_byte: moved.and_then(|bytes| ratio(bytes, tally.bytes)),
            started,
            series,
            histogram: tally.latencies.into(),
            ..Outcome::default()
        })
    }
}

/// Sets the figures against the device's, names the limit, and warns of what spoils them.
pub fn explain(outcome: &mut Outcome, ceiling: Option<Ceiling>) {
    let read_per_sec = outcome.kernel_bytes.process_read.unwrap_or(0) as f64 / outcome.seconds;
    outcome.ceiling = ceiling;
    outcome.ceiling_share = ceiling.map(|ceiling| match outcome.workload.is_read_bound() {
        true => read_per_sec / ceiling.read_bytes_per_sec,
        false => outcome.log_bytes_per_sec / ceiling.write_bytes_per_sec,
    });
    outcome.limited_by = limit(outcome).into();
    if let Some(pacing) = outcome.pacing.filter(|pacing| pacing.fell_behind) {
        outcome.warnings.push(format!(
            "the generator fell behind its rate: {} of puts left late, by up to {}, and {} \
             messages were never sent; latencies include the delay",
            units::percent(pacing.late_share),
            units::micros(pacing.lag_max_us),
            pacing.unsent
        ));
    }
    if outcome.stages.expiry >= HELD_NOTICEABLE {
        outcome.warnings.push(format!(
            "producers waited for old segments to expire for {} of the time: raise --max-disk",
            units::percent(outcome.stages.expiry)
        ));
    }
    if outcome.steady.is_some_and(|steady| !steady.reached) {
        outcome.warnings.push("throughput never levelled off".into());
    }
    let KernelIo { process_written, device_written, .. } = outcome.kernel_bytes;
    if let Some((own, all)) = process_written.zip(device_written)
        && all.saturating_sub(own) > (own / 10).max(NEIGHBOUR_BYTES_MIN)
    {
        let others = units::bytes(all - own);
        outcome.warnings.push(format!("the device took {others} of writes from elsewhere"));
    }
}

fn limit(outcome: &Outcome) -> &'static str {
    let (stages, reads) = (outcome.stages, outcome.workload.reads());
    let has_read = outcome.kernel_bytes.process_read.is_some_and(|bytes| bytes > 0);
    let is_disk_busy = stages.write + stages.sync >= 0.5;
    let candidates = [
        (outcome.errors > 0, "errors"),
        (outcome.pacing.is_some_and(|pacing| !pacing.fell_behind), "the offered rate"),
        (stages.expiry >= HELD_LIMITING, "expiry at --max-disk"),
        (outcome.ceiling_share.is_some_and(|share| share >= SATURATED), "device bandwidth"),
        (outcome.workload == Workload::Restart, "recovery"),
        (outcome.workload == Workload::CatchUp, "transfer and checksums"),
        (stages.dispatch >= SATURATED, "building queues and index"),
        (stages.cpu >= SATURATED, "CPU on all cores"),
        (stages.clients >= SATURATED && reads, "CPU on the consumers' cores"),
        (stages.clients >= SATURATED, "CPU on the producers' cores"),
        (stages.clients + stages.dispatch >= SATURATED, "CPU for producers and queue building"),
        (outcome.options.contains_key("broker"), "the broker or the network"),
        (reads && has_read, "read latency"),
        (stages.stall >= 0.5 && stages.checkpoint >= SATURATED, "checkpoints"),
        (is_disk_busy && stages.sync >= stages.write, "log syncs"),
        (is_disk_busy && 2 * outcome.log_syncs < outcome.commits, "synced log writes"),
        (is_disk_busy, "log writes"),
    ];
    candidates.iter().find(|candidate| candidate.0).map_or("waiting for a core", |found| found.1)
}
