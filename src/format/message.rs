//! A message on its way into the log.

use std::borrow::Cow;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use bytes::Bytes;
use smallvec::SmallVec;

use super::compression::Codec;
use super::names::{self, QUEUE_ID_MAX};
use super::properties::{self, NAME_END, PAIR_END};
use super::queue_entry::SCHEDULE_TOPIC;
use super::record::Transaction;
use crate::error::{Error, Result};

/// Room for the few properties that a broker adds to a client's.
const ROOM_BYTES: usize = 128;

/// A message body: borrowed bytes, or [`Bytes`].
///
/// Either is copied once, into the log. A borrowed body is copied a second time only when its put
/// has to wait for room.
#[derive(Clone, Debug)]
pub struct Body<'a>(Storage<'a>);

#[derive(Clone, Debug)]
enum Storage<'a> {
    Borrowed(&'a [u8]),
    Shared(Bytes),
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Body<'a> {
    fn from(bytes: &'a T) -> Self {
        Self(Storage::Borrowed(bytes.as_ref()))
    }
}

macro_rules! owned_body {
    ($($owner:ty),*) => {$(
        impl From<$owner> for Body<'_> {
            fn from(bytes: $owner) -> Self {
                Self(Storage::Shared(bytes.into()))
            }
        }
    )*};
}
owned_body!(Bytes, Vec<u8>, String);

/// A message to put. Building one cannot fail: the put reports whatever is illegal.
///
/// ```
/// let message = ringstore::Message::new("orders", 0, "paid").tag("payment").key("order-17");
/// assert_eq!(message.body(), b"paid");
/// ```
#[derive(Clone, Debug)]
pub struct Message<'a> {
    pub(crate) topic: Cow<'a, str>,
    pub(crate) queue: u32,
    body: Body<'a>,
    /// Whole pairs, in stored form.
    pub(crate) properties: SmallVec<u8, 64>,
    /// Where the `KEYS` pair has its closing byte, or 0.
    keys_end: usize,
    pub(crate) flag: i32,
    pub(crate) reconsume_times: i32,
    pub(crate) born_ms: Option<i64>,
    pub(crate) born_host: SocketAddr,
    pub(crate) codec: Option<Codec>,
    pub(crate) transaction: Transaction,
    /// The first illegal part.
    fault: Option<Box<Error>>,
}

impl<'a> Message<'a> {
    /// A message for one queue of a topic. Both come into being with their first message.
    #[inline]
    pub fn new(topic: impl Into<Cow<'a, str>>, queue: u32, body: impl Into<Body<'a>>) -> Self {
        Self {
            topic: topic.into(),
            queue,
            body: body.into(),
            properties: SmallVec::new(),
            keys_end: 0,
            flag: 0,
            reconsume_times: 0,
            born_ms: None,
            born_host: SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)),
            codec: None,
            transaction: Transaction::None,
            fault: None,
        }
    }

    /// Sets the tag that reads can filter by.
    #[must_use]
    #[inline]
    pub fn tag(mut self, tag: &str) -> Self {
        self.push_pair(properties::TAGS, tag);
        self
    }

    /// Adds a key that [`Store::find`](crate::Store::find) can look up. It cannot hold a space.
    #[must_use]
    #[inline]
    pub fn key(mut self, key: &str) -> Self {
        if key.contains(' ') {
            self.refuse(properties::KEYS, "a key cannot hold a space, which separates keys");
        } else if self.keys_end == 0 {
            self.push_pair(properties::KEYS, key);
        } else if self.accepts(properties::KEYS, key) {
            self.properties.insert(self.keys_end, b' ');
            self.properties.insert_from_slice_copy(self.keys_end + 1, key.as_bytes());
            self.keys_end += 1 + key.len();
        }
        self
    }

    /// Adds a property. Name and value are not empty and hold neither `0x01` nor `0x02`.
    #[must_use]
    pub fn property(mut self, name: &str, value: &str) -> Self {
        match properties::reserved(name.as_bytes()) {
            Some(reason) => self.refuse(name, reason),
            None => self.push_pair(name, value),
        }
        self
    }

    /// Adds properties in RocketMQ's encoding: name, `0x01`, value and `0x02`, repeated. Tag and keys
    /// are among them, as `TAGS` and `KEYS`. A checksum from an earlier record is dropped.
    #[must_use]
    pub fn encoded_properties(mut self, encoded: &[u8]) -> Self {
        if self.properties.capacity() <= self.properties.len() + encoded.len() {
            self.properties.reserve_exact(encoded.len() + ROOM_BYTES);
        }
        let is_routing = |name: &[u8]| {
            name == properties::TAGS.as_bytes() || name == properties::KEYS.as_bytes()
        };
        let objection = |name| properties::reserved(name).filter(|_| !is_routing(name));

        // Nearly always every byte is kept, and one copy does it.
        let (start, mut keys_end) = (self.properties.len(), self.keys_end);
        let mut end = start;
        for (name, value) in properties::pairs(encoded).filter(|pair| objection(pair.0).is_none()) {
            end += name.len() + value.len() + 2;
            keys_end = if name == properties::KEYS.as_bytes() { end - 1 } else { keys_end };
        }
        let unclosed = encoded.strip_suffix(&[PAIR_END]).unwrap_or(encoded);
        if end - start == unclosed.len() + 1 {
            self.properties.extend_from_slice_copy(unclosed);
            self.properties.push(PAIR_END);
            self.keys_end = keys_end;
            return self;
        }
        for (name, value) in properties::pairs(encoded) {
            match objection(name) {
                Some(_) if name == properties::RECORD_CRC.as_bytes() => {}
                Some(reason) => self.refuse(&String::from_utf8_lossy(name), reason),
                None => self.push_bytes(name, value),
            }
        }
        self
    }

    /// Removes a property.
    #[must_use]
    pub fn without_property(mut self, name: &str) -> Self {
        let old = std::mem::take(&mut self.properties);
        self.keys_end = 0;
        self.properties.reserve(old.len() + ROOM_BYTES);
        let kept = properties::pairs(&old).filter(|pair| pair.0 != name.as_bytes());
        kept.for_each(|(name, value)| self.push_bytes(name, value));
        self
    }

    /// Sends the message to another queue.
    #[must_use]
    pub fn to(mut self, topic: impl Into<Cow<'a, str>>, queue: u32) -> Self {
        (self.topic, self.queue) = (topic.into(), queue);
        self
    }

    /// Sets RocketMQ's `flag`, a number that only the application reads.
    #[must_use]
    #[inline]
    pub fn flag(mut self, flag: i32) -> Self {
        self.flag = flag;
        self
    }

    /// Sets when the producer made the message, in Unix milliseconds. The default is the store time.
    #[must_use]
    pub fn born_ms(mut self, born_ms: i64) -> Self {
        self.born_ms = Some(born_ms);
        self
    }

    /// Sets the producer's address.
    #[must_use]
    pub fn born_host(mut self, host: SocketAddr) -> Self {
        self.born_host = host;
        self
    }

    /// Sets how often consumers have already failed on this message.
    #[must_use]
    pub fn reconsume_times(mut self, times: i32) -> Self {
        self.reconsume_times = times;
        self
    }

    /// Declares that the body is already compressed with `codec`. It is stored as it is.
    #[must_use]
    pub fn compressed_with(mut self, codec: Codec) -> Self {
        self.codec = Some(codec);
        self
    }

    /// Sets RocketMQ's transaction type. Prepared and rolled-back messages enter no queue.
    #[must_use]
    pub fn transaction(mut self, transaction: Transaction) -> Self {
        self.transaction = transaction;
        self
    }

    /// The body as given.
    #[inline]
    pub fn body(&self) -> &[u8] {
        match &self.body.0 {
            Storage::Borrowed(bytes) => bytes,
            Storage::Shared(bytes) => bytes,
        }
    }

    /// The properties so far as names and values, with `TAGS` and `KEYS`.
    pub fn properties(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        properties::pairs(&self.properties)
    }

    /// The record that deletes `topic` at its place in the log.
    pub(crate) fn topic_deletion(topic: &'a str) -> Self {
        let mut marker = Self::new(topic, 0, "").transaction(Transaction::Rollback);
        marker.push_pair(properties::DELETE_TOPIC, "true");
        marker
    }

    /// This message with a copy of whatever it borrows.
    pub(crate) fn to_owned(&self) -> Message<'static> {
        self.with_body(match &self.body.0 {
            Storage::Borrowed(bytes) => Bytes::copy_from_slice(bytes),
            Storage::Shared(bytes) => bytes.clone(),
        })
    }

    pub(crate) fn with_body(&self, body: Bytes) -> Message<'static> {
        Message {
            topic: Cow::Owned(self.topic.as_ref().to_owned()),
            body: body.into(),
            properties: self.properties.clone(),
            fault: self.fault.clone(),
            ..*self
        }
    }

    /// Checks everything that does not depend on the store's settings.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        names::check_topic(&self.topic)?;
        if self.queue > QUEUE_ID_MAX {
            return Err(Error::InvalidQueue { queue: self.queue, limit: QUEUE_ID_MAX });
        }
        if let Some(fault) = &self.fault {
            return Err((**fault).clone());
        }
        let size = self.properties.len() + properties::CRC_BYTES;
        if size > properties::BYTES_MAX {
            return Err(Error::PropertiesTooLarge { size, limit: properties::BYTES_MAX });
        }
        // RocketMQ would take such a record for the end of the log.
        if self.topic == SCHEDULE_TOPIC && super::queue_entry::delay(&self.properties).is_none() {
            let reason = "in the schedule topic it must be a whole number";
            return Err(Error::InvalidProperty { name: properties::DELAY.into(), reason });
        }
        Ok(())
    }

    #[inline]
    fn push_pair(&mut self, name: &str, value: &str) {
        if self.accepts(name, value) {
            self.push_bytes(name.as_bytes(), value.as_bytes());
        }
    }

    #[inline]
    fn push_bytes(&mut self, name: &[u8], value: &[u8]) {
        self.properties.extend_from_slice_copy(name);
        self.properties.push(NAME_END);
        self.properties.extend_from_slice_copy(value);
        if name == properties::KEYS.as_bytes() {
            self.keys_end = self.properties.len();
        }
        self.properties.push(PAIR_END);
    }

    #[inline]
    fn accepts(&mut self, name: &str, value: &str) -> bool {
        let separator = |text: &str| text.bytes().any(|byte| matches!(byte, NAME_END | PAIR_END));
        if name.is_empty() || value.is_empty() {
            self.refuse(name, "RocketMQ's format cannot store an empty name or value");
        } else if separator(name) || separator(value) {
            self.refuse(name, "the bytes 0x01 and 0x02 separate properties and cannot be in one");
        }
        self.fault.is_none()
    }

    #[cold]
    fn refuse(&mut self, name: &str, reason: &'static str) {
        let name = name.chars().take(100).collect();
        self.fault.get_or_insert_with(|| Box::new(Error::InvalidProperty { name, reason }));
    }
}
