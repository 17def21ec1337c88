//! The workloads that run on a broker: append, tail and backlog.

use std::net::TcpStream;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringstore::Metrics;

use super::clocked::{self, Finish};
use super::{Progress, Run, Subject};
use crate::lab::interrupt;
use crate::lab::load::{Crew, Keys, Payloads, Schedule, Team};
use crate::lab::machine::{self, Machine};
use crate::lab::meter::{self, Meter};
use crate::lab::options::{self, Workload};
use crate::lab::plan::Trial;
use crate::lab::remote::{Broker, Ledger, PATIENCE, Pulled, Puller, Sender, Sends, Topic};
use crate::lab::result::Outcome;

const CHECK_MESSAGES: u64 = 1024;
/// A broker keeps its times in whole milliseconds.
const EARLY_NANOS_MAX: u64 = 2_000_000;

impl Subject for Broker {}

/// The producers of one topic. They connect before any clock starts.
struct Producers<'a> {
    sends: Sends<'a>,
    streams: Vec<TcpStream>,
}

impl Producers<'_> {
    fn run(&self, schedule: &Schedule, meter: &Meter) -> Result<Duration> {
        let (options, producers) = (self.sends.options, self.streams.len() as u64);
        let team = Team { crew: Crew::beside_broker(&options.producer_cpus), options, producers };
        let sender =
            |index: u64| Sender::new(self.sends, self.streams[index as usize].try_clone()?);
        team.run(schedule, meter, sender, || Ok(None))
    }
}

impl<'a> Run<'a, Broker> {
    pub fn on_broker(trial: &'a Trial, progress: Progress<'a>) -> Result<Self> {
        let options = &trial.options;
        let (payloads, subject) = (Payloads::new(options)?, Broker::new(&options.remote)?);
        Ok(Self { trial, options, progress, payloads, subject })
    }

    /// Runs the workload, then pulls all that the broker acknowledged and checks it.
    pub fn measure_broker(&self) -> Result<Outcome> {
        machine::reset_peak_memory();
        let settings = self.subject.settings()?;
        let levels = settings.get("messageDelayLevel").map(String::as_str);
        let level = self.options.remote.delay.map(|delay| level_of(delay, levels)).transpose()?;
        let topic = Topic::open(&self.subject, self.options)?;
        let producers = self.producers(&topic, self.options.producers, level)?;
        let mut outcome = match self.options.workload {
            Workload::Backlog => self.backlog(&producers)?,
            _ => {
                let work = |schedule: &_, meter: &_, end_to_end: &_| {
                    self.send_and_follow(&producers, schedule, meter, end_to_end)
                };
                self.timed_puts(Metrics::default, work)?.0
            }
        };
        interrupt::check()?;
        (outcome.settings, outcome.machine) = (settings, Machine::without_disk());
        outcome.io_backend = "remoting".into();
        self.describe_trial(&mut outcome);
        clocked::explain(&mut outcome, None);
        let failed = "the broker fails the read-back check, which --no-check leaves out";
        match self.check_broker(&topic).context(failed) {
            // After a failed send the broker may be gone, or hold what it never acknowledged.
            Err(error) if outcome.errors > 0 => outcome.warnings.push(format!("{error:#}")),
            checked => outcome.verified_messages = checked?,
        }
        outcome.peak_memory_bytes = machine::peak_memory_bytes();
        Ok(outcome)
    }

    fn producers<'b>(
        &'b self,
        topic: &'b Topic<'b>,
        count: u64,
        delay_level: Option<usize>,
    ) -> Result<Producers<'b>> {
        let sends = Sends { topic, options: self.options, payloads: &self.payloads, delay_level };
        let streams = (0..count).map(|_| self.subject.connect()).collect::<Result<_>>()?;
        Ok(Producers { sends, streams })
    }

    fn puller<'b>(&self, topic: &'b Topic<'b>) -> Puller<'b> {
        Puller {
            topic,
            max_messages: self.options.read_batch,
            filters: self.options.remote.tags.is_some(),
            waits: self.options.workload == Workload::Tail,
        }
    }

    fn consume(&self, consumer: impl Fn(u64) -> Result<()> + Sync) -> Result<Duration> {
        Crew::beside_broker(&self.options.consumer_cpus).run("consumer", self.consumers(), consumer)
    }

    /// Ends when the messages are acknowledged, and any consumers have them.
    fn send_and_follow(
        &self,
        producers: &Producers<'_>,
        schedule: &Schedule,
        meter: &Meter,
        end_to_end: &Meter,
    ) -> Result<Finish> {
        let topic = producers.sends.topic;
        let starts =
            Vec::from_iter((0..self.options.queues as u32).map(|queue| topic.offsets(queue).end));
        let (received, received_at) = (AtomicU64::new(topic.subscribed()), AtomicU64::new(0));
        let (sent_at, delay) = (OnceLock::new(), self.options.remote.delay.map_or(0, meter::nanos));
        let is_over = || {
            let Some(&sent_at) = sent_at.get() else { return Ok(false) };
            let missing = topic.subscribed().saturating_sub(received.load(Relaxed));
            let awaited_since = received_at.load(Relaxed).max(sent_at + delay);
            let is_late = meter::now() > awaited_since + meter::nanos(PATIENCE);
            ensure!(missing == 0 || !is_late, "consumers missed {missing} messages");
            Ok(missing == 0 || schedule.failures().is_some())
        };
        let follow = |consumer| {
            let mut recorder = end_to_end.recorder();
            let queues =
                self.queues_of(consumer).map(|queue| (queue, starts[queue as usize]..u64::MAX));
            let followed = self.puller(topic).run(queues, is_over, |_, _, messages| {
                let now = meter::now();
                for together in messages.chunk_by(|one, next| one.born == next.born) {
                    let due = together[0].born.saturating_add(delay);
                    ensure!(due <= now + EARLY_NANOS_MAX, "a message came before its time");
                    recorder.record(due, now, together.len() as u64);
                }
                received_at.fetch_max(now, Relaxed);
                received.fetch_add(messages.len() as u64, Relaxed);
                Ok(())
            });
            followed.map(drop).inspect_err(|_| schedule.stop())
        };
        let busy = thread::scope(|scope| {
            let is_tail = self.options.workload == Workload::Tail;
            let consumers = is_tail.then(|| scope.spawn(|| self.consume(follow)));
            let busy = producers.run(schedule, meter);
            sent_at.get_or_init(meter::now);
            consumers.map(meter::join).transpose().and(busy)
        })?;
        // The wait for delayed messages is not part of the rate at which they pass.
        let received_at = received_at.into_inner().saturating_sub(delay);
        let at = sent_at.into_inner().max(schedule.planned_end()).unwrap_or(0).max(received_at);
        Ok(Finish { at, busy, log_bytes: 0, metrics: Metrics::default() })
    }

    fn backlog(&self, producers: &Producers<'_>) -> Result<Outcome> {
        self.put_untimed("filling", &|plan, meter| producers.run(plan, meter), self.extent())?;
        let (topic, started) = (producers.sends.topic, Instant::now());
        while started.elapsed() < self.options.warmup {
            (self.progress)("warming up", None);
            self.drain_broker(topic, &Meter::default())?;
        }
        let timed =
            || self.clocked(&Metrics::default(), |_| {}, |meter| self.drain_broker(topic, meter));
        let Some(count) = self.options.writers else { return timed() };
        let later = Topic::open(&self.subject, self.options)?;
        let writers = self.producers(&later, count, None)?;
        let (outcome, _) =
            self.beside_writers(&|plan, meter| writers.run(plan, meter), 1 << 48, timed)?;
        self.check_broker(&later).context("the writers' topic fails the read-back check")?;
        Ok(outcome)
    }

    fn drain_broker(&self, topic: &Topic<'_>, meter: &Meter) -> Result<Finish> {
        let log_bytes = AtomicU64::new(0);
        let busy = self.consume(|consumer| {
            let mut recorder = meter.recorder();
            let queues = self.queues_of(consumer).map(|queue| (queue, topic.offsets(queue)));
            let take = |_, since, messages: &[Pulled<'_>]| {
                let sum =
                    |len: fn(&Pulled<'_>) -> usize| messages.iter().map(len).sum::<usize>() as u64;
                recorder.count(messages.len() as u64, sum(|message| message.body.len()));
                recorder.record(since, meter::now(), 1);
                log_bytes.fetch_add(sum(|message| message.record_bytes), Relaxed);
                Ok(())
            };
            self.puller(topic).run(queues, || Ok(false), take).map(drop)
        })?;
        let log_bytes = log_bytes.into_inner();
        Ok(Finish { at: meter::now(), busy, log_bytes, metrics: Metrics::default() })
    }

    /// Returns how many messages it compared: all that have not expired.
    fn check_broker(&self, topic: &Topic<'_>) -> Result<u64> {
        if self.options.no_check {
            return Ok(0);
        }
        (self.progress)("checking", None);
        let puller = Puller { topic, max_messages: CHECK_MESSAGES, filters: false, waits: false };
        let queues = (0..self.options.queues as u32).map(|queue| (queue, topic.offsets(queue)));
        let (seen, is_delayed) = (Ledger::default(), self.options.remote.delay.is_some());
        let compare = |queue, _, messages: &[Pulled<'_>]| {
            for message in messages {
                let key = || message.property("KEYS").and_then(Keys::flag_of);
                ensure!(
                    self.is_as_sent(message.flag, message.body, key),
                    "offset {} is not the message that was sent",
                    message.offset
                );
            }
            let offset = |message: &Pulled<'_>| if is_delayed { 0 } else { message.offset };
            seen.enter(queue, messages.iter().map(|message| (message.flag, offset(message))));
            Ok(())
        };
        let (expired, stored) = (puller.run(queues, || Ok(false), compare)?, &topic.stored);
        ensure!(
            seen.agrees_with(stored) || expired > 0 && seen.count() + expired == stored.count(),
            "it does not hold each of the {} messages once, at the offset that it acknowledged",
            stored.count()
        );
        if expired > 0 {
            tracing::warn!("{expired} messages expired on the broker before they were checked");
        }
        Ok(seen.count())
    }
}

/// The number of the level that lasts `delay`, among a broker's `messageDelayLevel`.
fn level_of(delay: Duration, levels: Option<&str>) -> Result<usize> {
    let levels =
        levels.context("--delay needs the broker's messageDelayLevel, which it does not tell")?;
    let found =
        levels.split_whitespace().position(|level| options::span(level).ok() == Some(delay));
    Ok(1 + found.with_context(|| format!("--delay is none of the broker's levels, {levels:?}"))?)
}
