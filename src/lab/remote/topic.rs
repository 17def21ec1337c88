//! A run's topic and consumer group, and what the broker has acknowledged in it.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use serde_json::json;

use super::{Broker, number_in};
use crate::lab::load::{fingerprint, scatter};
use crate::lab::options::Options;
use crate::remoting::Frame;
use crate::remoting::code::request::{
    DELETE_SUBSCRIPTIONGROUP, DELETE_TOPIC_IN_BROKER, GET_MAX_OFFSET,
    UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, UPDATE_AND_CREATE_TOPIC,
};

pub const TEMPLATE_TOPIC: &str = "TBW102";
const READ_AND_WRITE: u8 = 6;

/// Sums up messages in any order. One that is missing, doubled or misplaced changes it.
#[derive(Default)]
pub struct Ledger {
    digest: AtomicU64,
    count: AtomicU64,
}

impl Ledger {
    /// Enters messages of one queue, each with its flag and its offset.
    #[inline]
    pub fn enter(&self, queue: u32, messages: impl Iterator<Item = (i32, u64)>) {
        let (mut digest, mut count) = (0u64, 0);
        for (flag, offset) in messages {
            let place = fingerprint(flag, queue);
            (digest, count) = (digest.wrapping_add(scatter(place ^ offset)), count + 1);
        }
        self.digest.fetch_add(digest, Relaxed);
        self.count.fetch_add(count, Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        (self.count(), self.digest.load(Relaxed)) == (other.count(), other.digest.load(Relaxed))
    }
}

/// Dropping it removes a topic that it made.
pub struct Topic<'a> {
    pub broker: &'a Broker,
    /// The group's name too.
    pub name: String,
    is_own: bool,
    /// For each queue, the offset of the run's first message and how many it has stored.
    queues: Vec<(u64, AtomicU64)>,
    pub stored: Ledger,
    /// How many of them have the tag that consumers subscribe to.
    subscribed: AtomicU64,
}

impl<'a> Topic<'a> {
    pub fn open(broker: &'a Broker, options: &Options) -> Result<Self> {
        let fresh = || format!("ringstore-bench-{:016x}", fastrand::u64(..));
        let mut topic = Self {
            broker,
            name: options.remote.topic.clone().unwrap_or_else(fresh),
            is_own: false,
            queues: (0..options.queues).map(|_| Default::default()).collect(),
            stored: Ledger::default(),
            subscribed: AtomicU64::new(0),
        };
        match options.remote.topic {
            Some(_) => topic.find_ends()?,
            None => topic.create().context(
                "cannot make a topic and a group (an account that is no admin needs --topic)",
            )?,
        }
        Ok(topic)
    }

    fn create(&mut self) -> Result<()> {
        let topic = (Frame::new(UPDATE_AND_CREATE_TOPIC).with("topic", &self.name))
            .with("defaultTopic", TEMPLATE_TOPIC)
            .with("readQueueNums", self.queues.len())
            .with("writeQueueNums", self.queues.len())
            .with("perm", READ_AND_WRITE)
            .with("topicFilterType", "SINGLE_TAG")
            .with("order", false);
        let group = Frame::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP)
            .with_body(json!({ "groupName": self.name }).to_string());
        self.broker.session(async |client| {
            client.expect(topic).await?;
            self.is_own = true;
            client.expect(group).await.map(drop)
        })
    }

    fn find_ends(&mut self) -> Result<()> {
        self.broker.session(async |client| {
            for (queue, (first, _)) in self.queues.iter_mut().enumerate() {
                let request = Frame::new(GET_MAX_OFFSET).with("topic", &self.name);
                *first =
                    number_in(&client.expect(request.with("queueId", queue)).await?, "offset")?;
            }
            Ok(())
        })
    }

    /// Notes that the broker has stored the messages with these numbers, from `offset` on.
    #[inline]
    pub fn note(&self, queue: u32, numbers: Range<u64>, offset: u64, is_subscribed: bool) {
        let count = numbers.end - numbers.start;
        self.queues[queue as usize].1.fetch_add(count, Relaxed);
        self.stored.enter(queue, numbers.map(|number| number as i32).zip(offset..));
        if is_subscribed {
            self.subscribed.fetch_add(count, Relaxed);
        }
    }

    /// Where the run's messages are in a queue.
    pub fn offsets(&self, queue: u32) -> Range<u64> {
        let (first, count) = &self.queues[queue as usize];
        *first..first + count.load(Relaxed)
    }

    pub fn subscribed(&self) -> u64 {
        self.subscribed.load(Relaxed)
    }
}

impl Drop for Topic<'_> {
    fn drop(&mut self) {
        let topic = Frame::new(DELETE_TOPIC_IN_BROKER).with("topic", &self.name);
        let group = Frame::new(DELETE_SUBSCRIPTIONGROUP).with("groupName", &self.name);
        if self.is_own
            && let Err(error) = self.broker.session(async |client| {
                client.expect(topic).await?;
                client.expect(group.with("cleanOffset", true)).await
            })
        {
            tracing::warn!("the topic or the group {} is left on the broker: {error:#}", self.name);
        }
    }
}
