//! The workloads, and the steps that they share.

mod append;
mod broker;
mod check;
mod clocked;
mod reading;
mod restart;
mod slave;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ringstore::{ReadRequest, Settings, Store};

use super::ceiling::Ceiling;
use super::load::{self, DiskCap, Extent, Load, Payloads, Schedule};
use super::machine::{self, KernelIo, Machine};
use super::meter::Meter;
use super::options::{Options, Workload, size_in};
use super::plan::Trial;
use super::result::{Outcome, Second};
use super::{interrupt, units};

const TOPIC: &str = "bench";
/// For what is put after a fill: by the writers beside a backlog, and a restart's unflushed tail.
const LATER_TOPIC: &str = "bench-later";
const DISK_BYTES: u64 = 8 << 30;
const SEGMENT_BYTES: u64 = 1 << 30;

/// Hears which step a run is at and, each second, how it is going.
pub type Progress<'a> = &'a (dyn Fn(&str, Option<&Second>) + Sync);

/// Makes the puts of a schedule, as [`Load::run`] does.
type Puts<'a> = &'a (dyn Fn(&Schedule, &Meter) -> Result<Duration> + Sync);

/// How many messages a run has put to a topic.
type Sent = (&'static str, u64);

/// One trial, on a store or on a broker.
pub struct Run<'a, S = Disk<'a>> {
    trial: &'a Trial,
    options: &'a Options,
    progress: Progress<'a>,
    payloads: Payloads,
    subject: S,
}

/// What a run measures.
pub trait Subject: Sync {
    /// The kernel's counts for its disk, if that is known.
    fn kernel_io(&self) -> KernelIo {
        KernelIo::default()
    }
}

/// The directory of a run's store.
pub struct Disk<'a> {
    dir: &'a Path,
    settings: Settings,
    segment_bytes: u64,
    /// How long the log may be: whole segments, less the one that is made ahead.
    span_bytes: u64,
    /// A fill stops in time, and needs none.
    cap: Option<DiskCap>,
}

impl Subject for Disk<'_> {
    fn kernel_io(&self) -> KernelIo {
        KernelIo::now(self.dir)
    }
}

impl<S: Subject> Run<'_, S> {
    /// Notes what was run.
    fn describe_trial(&self, outcome: &mut Outcome) {
        let Trial { recipe, label, point, round, .. } = self.trial;
        let (flush, durability) = match outcome.settings.get("flushDiskType").map(String::as_str) {
            Some("SYNC_FLUSH") => ("sync", "an acknowledged message survives a power cut"),
            Some(_) => ("async", "an acknowledged message survives a killed process"),
            None => ("unknown", "the broker does not say"),
        };
        (outcome.flush, outcome.durability) = (flush.into(), durability.into());
        outcome.workload = self.options.workload;
        (outcome.label, outcome.round) = (label.clone(), *round);
        outcome.sweep = point.iter().map(|(key, value)| (key.clone(), value[..].into())).collect();
        outcome.runtime = load::runtime_name(self.options).into();
        outcome.seed = self.options.seed;
        outcome.version = env!("CARGO_PKG_VERSION").into();
        outcome.options = recipe.options().clone();
        if cfg!(debug_assertions) {
            outcome.warnings.push("this is a debug build: measure with --release".into());
        }
    }

    /// What the producer options ask for.
    fn extent(&self) -> Extent {
        let Options { messages, rate, batch, .. } = *self.options;
        let duration = messages.is_none().then(|| self.options.duration());
        Extent { first: 0, messages, duration, rate, batch }
    }

    /// Makes puts off the clock, and returns the number of the next message.
    fn put_untimed(&self, step: &str, put: Puts<'_>, extent: Extent) -> Result<u64> {
        let (schedule, meter) = (Schedule::new(extent), Meter::default());
        (self.progress)(step, None);
        let observe = |series: &[Second]| (self.progress)(step, series.last());
        meter.watch(observe, || put(&schedule, &meter)).0?;
        all_stored(&schedule)
    }

    fn warmup(&self) -> Option<Duration> {
        Some(self.options.warmup).filter(|warmup| !warmup.is_zero())
    }
}

impl<'a> Run<'a> {
    /// `dir` exists and is empty.
    pub fn new(trial: &'a Trial, dir: &'a Path, progress: Progress<'a>) -> Result<Self> {
        let (options, free) = (&trial.options, machine::free_bytes(dir)?);
        let wanted = if options.messages.is_some() { u64::MAX } else { DISK_BYTES };
        let disk_bytes = options.max_disk.unwrap_or(wanted.min(free / 2));
        let disk_bytes = if options.has_slave() { disk_bytes / 2 } else { disk_bytes };
        let (settings, segment_bytes) = within_disk(trial.settings.clone(), options, disk_bytes)?;
        let settings = slave::as_master(settings, options);
        let payloads = Payloads::new(options)?;
        let span_bytes = (disk_bytes / segment_bytes - 1) * segment_bytes;
        let cap =
            (!options.workload.reads()).then(|| DiskCap::new(options, span_bytes, segment_bytes));
        let subject = Disk { dir, settings, segment_bytes, span_bytes, cap };
        let run = Self { trial, options, progress, payloads, subject };
        let tail = run.unflushed_messages().unwrap_or(0);
        ensure!(
            !options.workload.reads() || options.messages.unwrap_or(1) + tail <= run.capacity(),
            "the messages do not fit in {}: put fewer, or raise --max-disk",
            units::bytes(disk_bytes)
        );
        Ok(run)
    }

    /// Runs the workload, then reads the store back and checks it.
    pub fn measure(&self, ceiling: Option<Ceiling>) -> Result<Outcome> {
        machine::reset_peak_memory();
        let (store, mut outcome, sent) = match self.options.workload {
            Workload::Append | Workload::Tail => self.append()?,
            Workload::Backlog | Workload::Lookup => self.read()?,
            Workload::Restart => self.restart()?,
            Workload::CatchUp => self.catch_up()?,
        };
        interrupt::check()?;
        self.describe(&store, &mut outcome);
        clocked::explain(&mut outcome, ceiling);
        let closed = store.close();
        drop(store);
        if outcome.errors == 0 {
            closed?;
            if !self.options.no_check {
                (self.progress)("checking", None);
                outcome.verified_messages = self.check(self.subject.dir, &sent)?;
                if self.options.has_slave() {
                    self.check(&self.slave_dir(), &sent)?;
                }
            }
        }
        outcome.peak_memory_bytes = machine::peak_memory_bytes();
        Ok(outcome)
    }

    /// Notes what was run, and on what.
    fn describe(&self, store: &Store, outcome: &mut Outcome) {
        let rows = store.settings().describe().into_iter();
        outcome.settings = rows.map(|row| (row.key.to_owned(), row.value)).collect();
        self.describe_trial(outcome);
        outcome.io_backend = store.io_path().backend.name().into();
        outcome.machine = Machine::under(self.subject.dir);
        outcome.expired_bytes = store.metrics().log_start.0;
        if outcome.machine.is_volatile() {
            outcome.durability = "none: the file system is memory".into();
            outcome.warnings.push("this is tmpfs: the figures measure memory, not a disk".into());
        }
        if let Some(reason) = &store.io_path().fallback {
            outcome.warnings.push(format!("running on {}: {reason}", outcome.io_backend));
        }
    }

    fn open(&self) -> Result<Store> {
        Ok(Store::open(self.subject.dir, self.subject.settings.clone())?)
    }

    fn load<'b>(&'b self, store: &'b Store, topic: &'static str) -> Load<'b> {
        let (options, payloads) = (self.options, &self.payloads);
        Load {
            store,
            options,
            payloads,
            topic,
            producers: options.producers,
            cap: self.subject.cap.as_ref(),
        }
    }

    /// How many messages fit on the disk that the run may use.
    fn capacity(&self) -> u64 {
        let (mean, most) = (self.options.record_bytes(), self.options.record_bytes_max());
        // A record that does not fit in the rest of a segment leaves that empty.
        let per_segment = self.subject.segment_bytes.saturating_sub(most - mean) / mean;
        self.subject.span_bytes / self.subject.segment_bytes * per_segment.max(1)
    }

    /// Puts what the producer options ask for, or as much as leaves room for what comes later.
    fn fill(&self, store: &Store) -> Result<u64> {
        let later = self.options.writers.map(|_| self.capacity() / 2).or(self.unflushed_messages());
        let room = self.capacity() - later.unwrap_or(0);
        let extent = Extent { messages: self.options.messages.or(Some(room)), ..self.extent() };
        self.put_untimed("filling", &|plan, meter| self.load(store, TOPIC).run(plan, meter), extent)
    }
}

/// How many messages the topic has after `schedule`, unless that was cut short.
fn all_stored(schedule: &Schedule) -> Result<u64> {
    interrupt::check()?;
    match schedule.failures() {
        Some((_, reason)) => bail!("a put failed: {reason}"),
        None => Ok(schedule.end()),
    }
}

/// Returns once all that was put is durable and can be read through its queue.
fn settle(store: &Store) -> Result<()> {
    store.flush()?;
    // Any read first waits for the entries of every message that was acknowledged before it.
    store.read(&ReadRequest::new(TOPIC, 0, 0).max_messages(0))?;
    Ok(())
}

/// Sizes the segments to the disk that a run may use, and makes a run that only puts expire them.
/// Also returns their size.
fn within_disk(
    mut settings: Settings,
    options: &Options,
    disk_bytes: u64,
) -> Result<(Settings, u64)> {
    let fitting = || {
        let holds_a_record = (2 * options.size.most + (128 << 10)).next_power_of_two();
        (1 << (disk_bytes / 8).clamp(1, SEGMENT_BYTES).ilog2()).max(holds_a_record)
    };
    let segment_bytes = size_in(&settings, "mappedFileSizeCommitLog").unwrap_or_else(fitting);
    ensure!(
        disk_bytes >= 3 * segment_bytes,
        "{} of disk cannot hold three segments of {}: raise --max-disk or free some space",
        units::bytes(disk_bytes),
        units::bytes(segment_bytes)
    );
    if !options.workload.reads() {
        // The segment being written and the next one have their space already.
        let retained = (disk_bytes / segment_bytes - 2) * segment_bytes;
        let asked = size_in(&settings, "retentionBytes").unwrap_or(u64::MAX);
        settings = settings.retention_bytes(asked.min(retained));
    }
    Ok((settings.segment_bytes(segment_bytes), segment_bytes))
}
