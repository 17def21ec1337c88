//! A store that is unlike the benchmarks': mixed sizes, many topics, skewed queues, keys and groups.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result};
use fastrand::Rng;
use ringstore::{GroupConfig, Message, MessageId, Receipt, Settings, Store};

pub const QUEUES_PER_TOPIC: u32 = 10;
const TOPICS_PER_GIBIBYTE: u32 = 100;
const GROUPS_PER_GIBIBYTE: u32 = 50;
const TOPICS_PER_GROUP: u32 = 4;
const BODY_BYTES_MAX: usize = 512 << 10;
const BATCH_MESSAGES: usize = 4096;
const MESSAGES_PER_SAMPLE: usize = 512;

/// One stored message to ask for, and a group that reads its topic.
pub struct Sample {
    pub topic: String,
    pub queue: u32,
    pub offset: u64,
    pub key: String,
    pub id: MessageId,
    pub stored_ms: i64,
    pub group: String,
}

pub struct Shape {
    pub dir: PathBuf,
    pub topics: u32,
    pub groups: u32,
    pub log_bytes: u64,
    messages: u64,
    samples: Vec<Sample>,
}

pub fn topic(number: u32) -> String {
    format!("topic-{number}")
}

pub fn group(number: u32) -> String {
    format!("group-{number}")
}

/// Nine in ten are small, and one in a thousand is large.
fn body_bytes(random: &mut Rng) -> usize {
    match random.u32(..1000) {
        0 => random.usize(16 << 10..BODY_BYTES_MAX),
        1..100 => random.usize(1 << 10..16 << 10),
        _ => random.usize(16..1 << 10),
    }
}

impl Shape {
    /// With no size it has one message in each queue of one topic, so that every look-up finds one.
    pub fn fill(dir: PathBuf, gibibytes: u32) -> Result<Self> {
        let topics = (gibibytes * TOPICS_PER_GIBIBYTE).max(1);
        let groups = (gibibytes * GROUPS_PER_GIBIBYTE).max(1);
        let queues = topics * QUEUES_PER_TOPIC;
        let names = Vec::from_iter((0..topics).map(topic));
        let mut random = Rng::with_seed(1);
        let bytes = Vec::from_iter((0..BODY_BYTES_MAX).map(|_| random.alphanumeric() as u8));
        let store = Store::open(&dir, Settings::new())?;

        let (mut messages, mut picked) = (0, Vec::new());
        while messages == 0 || store.metrics().visible.0 < u64::from(gibibytes) << 30 {
            // The first batch reaches every queue. Later a tenth of them get nearly half.
            let count = if messages == 0 { queues as usize } else { BATCH_MESSAGES };
            let batch = Vec::from_iter((0..count as u32).map(|index| {
                let skewed = (random.f64().powi(3) * f64::from(queues)) as u32;
                let place = if messages == 0 { index } else { skewed };
                let name = &names[(place / QUEUES_PER_TOPIC) as usize];
                Message::new(name, place % QUEUES_PER_TOPIC, &bytes[..body_bytes(&mut random)])
                    .tag(["new", "paid", "sent", "lost"][random.usize(..4)])
                    .key(&format!("order-{}", messages + u64::from(index)))
            }));
            let (receipts, first) = (store.put_batch(&batch)?, random.usize(..count));
            let receipts = receipts[first % MESSAGES_PER_SAMPLE..].iter();
            picked.extend(receipts.step_by(MESSAGES_PER_SAMPLE).map(Receipt::id));
            messages += count as u64;
        }

        for number in 0..groups {
            store.create_group(&GroupConfig::new(&group(number)))?;
            for name in (0..TOPICS_PER_GROUP).map(|next| topic((number * 2 + next) % topics)) {
                for queue in store.queues(Some(&name))? {
                    store.commit_offset(&group(number), &name, queue.queue, queue.end.0 / 2)?;
                }
            }
        }
        random.shuffle(&mut picked);
        let samples = picked.into_iter().map(|id| Sample::of(&store, id)).collect::<Result<_>>()?;
        let log_bytes = store.metrics().visible.0;
        store.close()?;
        Ok(Self { dir, topics, groups, log_bytes, messages, samples })
    }

    pub fn sample(&self, round: usize) -> &Sample {
        &self.samples[round % self.samples.len()]
    }

    /// The directory that holds the store, and what else a row needs.
    pub fn beside(&self) -> &Path {
        self.dir.parent().expect("the store is in a scratch directory")
    }

    /// Puts back the store that `reseed` has set aside.
    pub fn undo_reseed(&self) -> Result<()> {
        let emptied = self.beside().join("emptied");
        fs::rename(&self.dir, &emptied)?;
        let kept = (fs::read_dir(emptied.join("ringstore.set-aside"))?.flatten())
            .find(|entry| entry.file_name().to_string_lossy().starts_with("store-"));
        fs::rename(kept.context("no store was set aside")?.path(), &self.dir)?;
        Ok(fs::remove_dir_all(emptied)?)
    }
}

impl Sample {
    /// A new message for its queue.
    pub fn message(&self) -> Message<'_> {
        Message::new(&self.topic, self.queue, "a message")
    }

    fn of(store: &Store, id: MessageId) -> Result<Self> {
        let message = store.find_id(id)?.expect("it was just stored");
        Ok(Self {
            topic: message.topic().into(),
            queue: message.queue(),
            offset: message.queue_offset().0,
            key: message.keys().collect(),
            id,
            stored_ms: message.stored_ms(),
            group: group(message.topic().trim_start_matches("topic-").parse::<u32>()? / 2),
        })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { messages, log_bytes, topics, groups, .. } = self;
        write!(
            formatter,
            "{messages} messages, {log_bytes} bytes, {topics} topics, {groups} groups"
        )
    }
}
