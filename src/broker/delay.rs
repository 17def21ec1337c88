//! Delayed messages. Each waits in its level's queue of the schedule topic, as in RocketMQ, and is
//! copied to its own queue when its time has come.
//!
//! The wall clock can jump, so time is counted from when the broker saw a queue grow. Only what was
//! there at the start goes by its store time. Memory holds those sightings and one batch.

use std::sync::Arc;
use std::time::Duration;

use ringstore::{Message, Position, ReadRequest, SCHEDULE_TOPIC, StoredMessage};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::requests::{bounds, stored};
use super::{Broker, unix_ms};

const DELAY: &str = "DELAY";
const REAL_TOPIC: &str = "REAL_TOPIC";
const REAL_QUEUE: &str = "REAL_QID";
/// A message is late by up to the time between two sightings. Long levels keep many, so take fewer.
const SIGHTINGS_APART: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_millis(40);
const BATCH_MESSAGES: usize = 2048;
const BATCH_BYTES: u64 = 1 << 20;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// `message`, on its way to `topic` and `queue` by way of a delay level of at least 1.
pub fn schedule<'a>(
    broker: &Broker,
    message: Message<'a>,
    topic: &str,
    queue: u32,
    level: u32,
) -> Message<'a> {
    let level = level.min(broker.settings.delays().len() as u32);
    let message = with_property(message, DELAY, itoa::Buffer::new().format(level));
    let message = with_property(message, REAL_TOPIC, topic);
    with_property(message, REAL_QUEUE, itoa::Buffer::new().format(queue))
        .to(SCHEDULE_TOPIC, level - 1)
}

/// Removing a property copies all the others, and nearly always it is absent or right already.
fn with_property<'a>(message: Message<'a>, name: &str, value: &str) -> Message<'a> {
    let present = message.properties().filter(|pair| pair.0 == name.as_bytes()).last();
    match present.map(|pair| pair.1 == value.as_bytes()) {
        Some(true) => message,
        Some(false) => message.without_property(name).property(name, value),
        None => message.property(name, value),
    }
}

/// The topic that a stored message is meant for.
pub fn real_topic(message: &StoredMessage) -> &str {
    let waits = super::catalog::is_reserved(message.topic());
    message.property(REAL_TOPIC).filter(|_| waits).unwrap_or(message.topic())
}

/// A copy of `message` that no level delays.
pub fn undelayed(message: Message<'_>) -> Message<'_> {
    message.without_property(DELAY)
}

pub fn start(broker: &Arc<Broker>, tasks: &mut JoinSet<()>) -> ringstore::Result<()> {
    if broker.is_slave {
        return Ok(());
    }
    let delays = broker.settings.delays();
    let mut ends =
        std::collections::BTreeMap::from_iter((0..delays.len() as u32).map(|it| (it, 0)));
    // Queues of levels that the settings no longer have are drained too.
    ends.extend(broker.store.queues(Some(SCHEDULE_TOPIC))?.iter().map(|it| (it.queue, it.end.0)));
    for (queue, end) in ends {
        let delay = delays[(queue as usize).min(delays.len() - 1)];
        let next = broker.store.delay_offset(queue)?.0;
        let (sightings, sighted) = mpsc::unbounded_channel();
        let (watcher, level) =
            (Arc::clone(broker), Level { broker: Arc::clone(broker), queue, delay, next });
        tasks.spawn(async move {
            let watching = watch(&watcher, queue, end, delay, sightings);
            if let Some(Err(error)) = watcher.stopping.run_until_cancelled(watching).await {
                tracing::error!("delay level {} has stopped: {error}", queue + 1);
            }
        });
        tasks.spawn(async move { level.run(end, sighted).await.unwrap_or(()) });
    }
    Ok(())
}

/// Reports each time by which a queue had reached an offset.
async fn watch(
    broker: &Broker,
    queue: u32,
    mut end: u64,
    delay: Duration,
    sightings: mpsc::UnboundedSender<(u64, Instant)>,
) -> ringstore::Result<()> {
    let apart = (delay / 4096).clamp(*SIGHTINGS_APART.start(), *SIGHTINGS_APART.end());
    loop {
        broker
            .store
            .wait_any_async(&[Position::new(SCHEDULE_TOPIC, queue, end)], Duration::MAX)
            .await?;
        match bounds(&broker.store, SCHEDULE_TOPIC, queue).await {
            Ok(bounds) => end = bounds.end.0,
            Err(refusal) => tracing::error!("delay level {}: {}", queue + 1, refusal.remark),
        }
        let _ = sightings.send((end, Instant::now()));
        sleep(apart).await;
    }
}

struct Level {
    broker: Arc<Broker>,
    queue: u32,
    delay: Duration,
    next: u64,
}

impl Level {
    /// Ends, with `None`, when the broker stops.
    async fn run(
        mut self,
        old_end: u64,
        mut sighted: mpsc::UnboundedReceiver<(u64, Instant)>,
    ) -> Option<()> {
        let (started, started_ms, delay) = (Instant::now(), unix_ms(), self.delay);
        // Both times are cut to whole milliseconds, and one less keeps that from making it early.
        let age = |message: &StoredMessage| (started_ms - message.stored_ms() - 1).max(0) as u64;
        let due =
            |it: &StoredMessage| started + delay.saturating_sub(Duration::from_millis(age(it)));
        self.deliver(old_end, due).await?;
        loop {
            let (end, seen) = sighted.recv().await?;
            // Reading first would hold a batch for the whole delay.
            self.broker.stopping.run_until_cancelled(sleep_until(seen + delay)).await?;
            self.deliver(end, |_| seen + delay).await?;
        }
    }

    /// Delivers everything before `end`, however long the store refuses.
    async fn deliver(&mut self, end: u64, due: impl Fn(&StoredMessage) -> Instant) -> Option<()> {
        // A batch that is refused may leave a prefix, which every new attempt would repeat.
        let mut singly_until = 0;
        while self.next < end {
            let count = if self.next < singly_until { 1 } else { BATCH_MESSAGES };
            if let Err(error) = self.deliver_batch(end, count, &due).await {
                singly_until = self.next + BATCH_MESSAGES as u64;
                tracing::error!(
                    "delay level {} is held up at offset {}: {error}",
                    self.queue + 1,
                    self.next
                );
                self.broker.pause(RETRY_PAUSE).await;
            }
            if self.broker.stopping.is_cancelled() {
                return None;
            }
        }
        Some(())
    }

    async fn deliver_batch(
        &mut self,
        end: u64,
        count: usize,
        due: impl Fn(&StoredMessage) -> Instant,
    ) -> ringstore::Result<()> {
        let (broker, count) = (&*self.broker, count.min((end - self.next) as usize));
        let request = ReadRequest::new(SCHEDULE_TOPIC, self.queue, self.next).raw();
        let batch =
            broker.store.read_async(&request.max_messages(count).max_bytes(BATCH_BYTES)).await?;
        if let expired @ 1.. = batch.first.0.min(end).saturating_sub(self.next) {
            let level = self.queue + 1;
            tracing::warn!(
                "retention deleted {expired} messages that waited at delay level {level}"
            );
        }
        let mut rest =
            &batch.messages[..batch.messages.partition_point(|it| it.queue_offset().0 < end)];
        while let Some(first) = rest.first() {
            if broker.stopping.run_until_cancelled(sleep_until_due(due(first))).await.is_none() {
                return Ok(());
            }
            let now = Instant::now();
            let ripe;
            (ripe, rest) = rest.split_at(rest.partition_point(|message| due(message) <= now));
            let copies = ripe.iter().filter_map(|message| copy(broker, message).transpose());
            let copies: Vec<_> = copies.collect::<ringstore::Result<_>>()?;
            stored(broker.store.put_batch_async(&copies).await)?;
            // The offset must not reach the disk before the copies do.
            broker.store.flush_async().await?;
            self.next = ripe.last().map_or(self.next, |last| last.queue_offset().0 + 1);
            broker.store.commit_delay_offset(self.queue, self.next)?;
            if let Some(latencies) = &broker.latencies {
                let late = due(first).elapsed().as_secs_f64();
                ripe.iter().for_each(|_| latencies.delay.observe(late));
            }
        }
        // Messages that expired or were lost to damage leave a gap.
        self.next = if batch.next.0 >= batch.end.0 { end } else { batch.next.0.min(end) };
        broker.store.commit_delay_offset(self.queue, self.next)
    }
}

/// A timer takes a millisecond even for a time that has passed.
async fn sleep_until_due(due: Instant) {
    if due > Instant::now() {
        sleep_until(due).await;
    }
}

fn copy<'a>(broker: &Broker, message: &'a StoredMessage) -> ringstore::Result<Option<Message<'a>>> {
    let queue = message.property(REAL_QUEUE).and_then(|queue| queue.parse().ok());
    let is_legal = |&(topic, queue): &(&str, u32)| {
        topic != SCHEDULE_TOPIC
            && broker.settings.check_message(&Message::new(topic, queue, "")).is_ok()
    };
    let Some((topic, queue)) = message.property(REAL_TOPIC).zip(queue).filter(is_legal) else {
        tracing::error!(
            "delayed message {} names no queue to go to, and stays where it is",
            message.id()
        );
        return Ok(None);
    };
    // A copy would bring the topic back, or turn up in a new one of its name.
    let is_deleted = broker.store.is_deleted_since(topic, message.log_offset())?;
    Ok((!is_deleted).then(|| undelayed(message.to_message()).to(topic, queue)))
}
