//! Timed reads of a filled store: draining a backlog, and looking up keys.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ringstore::{FindRequest, ReadRequest, Store, StoredMessage};

use super::clocked::Finish;
use super::{LATER_TOPIC, Puts, Run, Sent, Subject, TOPIC, all_stored};
use crate::lab::load::{Crew, Extent, Keys, Load, Schedule, scatter};
use crate::lab::meter::{self, Meter, Recorder};
use crate::lab::options::Workload;
use crate::lab::result::{Outcome, Writers};
use crate::lab::{interrupt, scratch};

/// Without a warm-up, writers run alone for this long to give their latency something to compare to.
const WRITERS_ALONE: Duration = Duration::from_secs(1);

/// A consumer's place in one queue.
pub struct Cursor {
    pub queue: u32,
    pub next: u64,
    request: ReadRequest,
}

impl Cursor {
    pub fn new(topic: &str, queue: u32, max_messages: u64) -> Self {
        let request = ReadRequest::new(topic, queue, 0).max_messages(max_messages as usize);
        Self { queue, next: 0, request }
    }

    pub fn read(&mut self, store: &Store) -> Result<Vec<StoredMessage>> {
        interrupt::check()?;
        let batch = store.read(&self.request.clone().at(self.next))?;
        self.next = batch.next.0;
        Ok(batch.messages)
    }
}

impl<S: Subject> Run<'_, S> {
    /// Runs `timed` while producers put to another topic, at most `room` messages before it and as
    /// many beside it. Also returns how many they put.
    pub(super) fn beside_writers(
        &self,
        put: Puts<'_>,
        room: u64,
        timed: impl FnOnce() -> Result<Outcome>,
    ) -> Result<(Outcome, u64)> {
        let (meter, batch) = (Meter::default(), self.options.batch);
        let room = room.max(1).next_multiple_of(batch);
        let duration = self.warmup().or(Some(WRITERS_ALONE));
        let rate = self.options.writer_rate;
        let extent = Extent { first: 0, messages: Some(room), duration, rate, batch };
        (self.progress)("writers alone", None);
        let alone = Schedule::new(extent);
        put(&alone, &meter)?;
        let (first, alone_latency_us) = (all_stored(&alone)?, meter.take().latencies.percentiles());

        let (beside, started) =
            (Schedule::new(Extent { first, duration: None, ..extent }), Instant::now());
        let mut outcome = thread::scope(|scope| {
            let writers = scope.spawn(|| put(&beside, &meter));
            let outcome = timed();
            beside.stop();
            meter::join(writers).and(outcome)
        })?;
        let (end, tally) = (all_stored(&beside)?, meter.take());
        if end == first + room {
            outcome.warnings.push("the writers reached --max-disk and stopped early".into());
        }
        if let Some((count, reason)) = beside.refusals() {
            outcome.errors += count;
            outcome
                .warnings
                .push(format!("writers had {count} puts refused, the first with: {reason}"));
        }
        outcome.writers = Some(Writers {
            messages_per_sec: tally.messages as f64 / started.elapsed().as_secs_f64(),
            latency_us: tally.latencies.percentiles(),
            alone_latency_us,
        });
        Ok((outcome, end))
    }

    fn read_queues(&self) -> u64 {
        self.options.read_queues.unwrap_or(self.options.queues)
    }

    /// A queue has one consumer, so more consumers than queues would have nothing to do.
    pub(super) fn consumers(&self) -> u64 {
        match self.options.workload {
            Workload::Lookup => self.options.consumers,
            _ => self.options.consumers.min(self.read_queues()),
        }
    }

    /// One consumer's share of the queues to read, which are spread over the topic.
    pub(super) fn queues_of(&self, consumer: u64) -> impl Iterator<Item = u32> {
        let (count, all) = (self.read_queues(), self.options.queues);
        let share = (consumer..count).step_by(self.consumers() as usize);
        share.map(move |index| (index * all / count) as u32)
    }
}

impl Run<'_> {
    pub(super) fn read(&self) -> Result<(Store, Outcome, Vec<Sent>)> {
        let store = self.open()?;
        let stored = self.fill(&store)?;
        let mut store = self.reopen(store)?;
        // Also before a cold pass: in a virtual machine, memory is slow when it is first touched.
        (self.progress)("warming up", None);
        let started = Instant::now();
        for number in (1..).take_while(|&it| it == 1 || started.elapsed() < self.options.warmup) {
            self.pass(&store, stored, number, &Meter::default())?;
        }
        if self.options.cold {
            store = self.reopen(store)?;
            scratch::evict(self.subject.dir)?;
        }
        let timed =
            || self.clocked(&store.metrics(), |_| {}, |meter| self.pass(&store, stored, 0, meter));
        let (outcome, later) = match self.options.writers {
            Some(producers) => {
                let load = Load { producers, ..self.load(&store, LATER_TOPIC) };
                let room = (self.capacity() - stored) / 2;
                self.beside_writers(&|plan, meter| load.run(plan, meter), room, timed)?
            }
            None => (timed()?, 0),
        };
        Ok((store, outcome, vec![(TOPIC, stored), (LATER_TOPIC, later)]))
    }

    /// Closing finishes the background's work, and frees the store's own memory and mappings.
    fn reopen(&self, store: Store) -> Result<Store> {
        store.close()?;
        drop(store);
        self.open()
    }

    /// Reads once all that the workload reads. Each `number` looks up other keys.
    fn pass(&self, store: &Store, stored: u64, number: u64, meter: &Meter) -> Result<Finish> {
        let log_bytes = AtomicU64::new(0);
        let crew = Crew::on(&self.options.consumer_cpus, store);
        let busy = crew.run("consumer", self.consumers(), |consumer| {
            let read = match self.options.workload {
                Workload::Lookup => self.look_up(store, stored, (number, consumer), meter),
                _ => self.drain(store, stored, consumer, meter),
            };
            log_bytes.fetch_add(read?, Ordering::Relaxed);
            Ok(())
        })?;
        let log_bytes = log_bytes.into_inner();
        Ok(Finish { at: meter::now(), busy, log_bytes, metrics: store.metrics() })
    }

    /// Reads from each of the consumer's queues in turn. Returns the bytes of their records.
    fn drain(&self, store: &Store, stored: u64, consumer: u64, meter: &Meter) -> Result<u64> {
        let (mut cursors, mut recorder, mut log_bytes) =
            (self.cursors(consumer), meter.recorder(), 0);
        loop {
            cursors.retain(|cursor| cursor.next < self.queue_end(cursor.queue, stored));
            if cursors.is_empty() {
                return Ok(log_bytes);
            }
            for cursor in &mut cursors {
                let (since, from) = (meter::now(), cursor.next);
                let messages = cursor.read(store)?;
                ensure!(
                    !messages.is_empty() && cursor.next == from + messages.len() as u64,
                    "queue {} lacks messages from offset {from}",
                    cursor.queue
                );
                log_bytes += note(&mut recorder, since, &messages);
            }
        }
    }

    /// Finds the consumer's share of the keys. Returns the bytes of their records.
    fn look_up(
        &self,
        store: &Store,
        stored: u64,
        (pass, consumer): (u64, u64),
        meter: &Meter,
    ) -> Result<u64> {
        let mut random =
            fastrand::Rng::with_seed(scatter(self.options.seed) ^ pass << 32 ^ consumer);
        let (mut keys, mut recorder, mut log_bytes) = (Keys::new(), meter.recorder(), 0);
        for _ in (consumer..self.options.lookups).step_by(self.consumers() as usize) {
            interrupt::check()?;
            let number = random.u64(..stored.max(1));
            let (key, since) = (keys.of(number), meter::now());
            let found = store.find(&FindRequest::new(TOPIC, key).max_messages(1))?.messages;
            log_bytes += note(&mut recorder, since, &found);
            // Bodies are for the read-back check, off the clock.
            ensure!(
                found.first().is_some_and(|it| it.flag() == number as i32),
                "cannot find {key}"
            );
        }
        Ok(log_bytes)
    }

    pub(super) fn cursors(&self, consumer: u64) -> Vec<Cursor> {
        let cursor = |queue| Cursor::new(TOPIC, queue, self.options.read_batch);
        self.queues_of(consumer).map(cursor).collect()
    }

    /// How many of a topic's first `messages` went to `queue`.
    pub(super) fn queue_end(&self, queue: u32, messages: u64) -> u64 {
        let (batch, round) = (self.options.batch, self.options.batch * self.options.queues);
        let last_round = (messages % round).saturating_sub(u64::from(queue) * batch);
        messages / round * batch + last_round.min(batch)
    }
}

/// Records a read that has just returned `messages`, and returns the bytes of their records.
fn note(recorder: &mut Recorder<'_>, since: u64, messages: &[StoredMessage]) -> u64 {
    let now = meter::now();
    let bytes = |len: fn(&StoredMessage) -> usize| messages.iter().map(len).sum::<usize>() as u64;
    recorder.count(messages.len() as u64, bytes(|message| message.body().len()));
    recorder.record(since, now, 1);
    bytes(|message| message.record().len())
}
