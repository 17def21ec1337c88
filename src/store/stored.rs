//! A message as a read returns it.

use std::fmt;
use std::net::SocketAddr;

use bytes::Bytes;

use crate::commit_log::Segments;
use crate::error::{Error, Result};
use crate::format::compression::Codec;
use crate::format::message::Message;
use crate::format::properties::{self, KEYS, RECORD_CRC, TAGS};
use crate::format::record::{Layout, Record, Transaction};
use crate::position::{LogOffset, MessageId, QueueOffset};

/// A stored message whose checksum has been checked.
///
/// It is a view of its record, which it shares with the rest of its read's buffer. Fields are decoded
/// when asked for, and cloning copies no bytes.
#[derive(Clone)]
pub struct StoredMessage {
    record: Bytes,
    layout: Layout,
    expanded: Option<Bytes>,
}

impl StoredMessage {
    /// `record` must be the bytes that `layout` was measured from.
    #[inline]
    pub(crate) fn new(record: Bytes, layout: Layout) -> Self {
        Self { record, layout, expanded: None }
    }

    /// Expands a compressed body of at most `limit` bytes.
    #[inline(always)]
    pub(crate) fn expand(mut self, limit: u64, segments: &Segments) -> Result<Self> {
        let record = self.view();
        let at = record.log_offset();
        let undecodable =
            |cause| segments.damaged(at, format!("the body does not expand: {cause}"));
        if let Some(codec) = Codec::of(record.sys_flag()).map_err(undecodable)? {
            let body = codec.expand(record.body(), limit).map_err(undecodable)?;
            let what = || format!("the expanded body at log offset {at}");
            let too_large =
                || Error::LimitReached { what: what(), limit, remedy: "raise maxExpandedSize" };
            self.expanded = Some(body.ok_or_else(too_large)?.into());
        }
        Ok(self)
    }

    #[inline]
    pub(crate) fn view(&self) -> Record<'_> {
        Record { bytes: &self.record, layout: self.layout }
    }

    /// What the message counts for against a read's byte limit.
    #[inline]
    pub(crate) fn weight(&self) -> u64 {
        (self.record.len() + self.expanded.as_ref().map_or(0, Bytes::len)) as u64
    }

    /// The body as it was put. After a [`raw`](crate::ReadRequest::raw) read it is as stored.
    #[inline]
    pub fn body(&self) -> &[u8] {
        self.expanded.as_deref().unwrap_or_else(|| self.view().body())
    }

    /// [`Self::body`], shared and not copied.
    pub fn body_bytes(&self) -> Bytes {
        self.expanded.clone().unwrap_or_else(|| self.record.slice_ref(self.view().body()))
    }

    /// The whole record, exactly as it is in the log and on RocketMQ's wire.
    pub fn record(&self) -> &Bytes {
        &self.record
    }

    /// How the body in [`Self::record`] is compressed.
    pub fn codec(&self) -> Option<Codec> {
        Codec::of(self.view().sys_flag()).ok()?
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        str::from_utf8(self.view().topic()).expect("a checked topic is ASCII")
    }

    /// The queue's id.
    #[inline]
    pub fn queue(&self) -> u32 {
        self.view().queue()
    }

    /// The message's place in its queue.
    #[inline]
    pub fn queue_offset(&self) -> QueueOffset {
        self.view().queue_offset().into()
    }

    /// Where its record starts.
    #[inline]
    pub fn log_offset(&self) -> LogOffset {
        self.view().log_offset().into()
    }

    /// The message's id.
    pub fn id(&self) -> MessageId {
        MessageId { host: self.view().store_host(), log_offset: self.log_offset() }
    }

    /// The tag.
    pub fn tag(&self) -> Option<&str> {
        str::from_utf8(self.view().routing().tag).ok().filter(|tag| !tag.is_empty())
    }

    /// The keys, in the order given.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.view().routing().keys().filter_map(|key| str::from_utf8(key).ok())
    }

    /// The properties other than tag, keys and checksum.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        properties::pairs(self.view().properties())
            .filter_map(|(name, value)| {
                Some((str::from_utf8(name).ok()?, str::from_utf8(value).ok()?))
            })
            .filter(|(name, _)| ![TAGS, KEYS, RECORD_CRC].contains(name))
    }

    /// One of [`Self::properties`].
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties().filter(|pair| pair.0 == name).last().map(|pair| pair.1)
    }

    /// The application's flag.
    pub fn flag(&self) -> i32 {
        self.view().flag()
    }

    /// When the producer made the message, in Unix milliseconds.
    pub fn born_ms(&self) -> i64 {
        self.view().born_ms()
    }

    /// The producer's address.
    pub fn born_host(&self) -> SocketAddr {
        self.view().born_host()
    }

    /// When the message was stored, in Unix milliseconds.
    pub fn stored_ms(&self) -> i64 {
        self.view().stored_ms()
    }

    /// How often consumers had failed on it before this copy.
    pub fn reconsume_times(&self) -> i32 {
        self.view().reconsume_times()
    }

    /// A message that stores a copy of this one: the body as stored, the properties, the flag and
    /// the producer's marks.
    pub fn to_message(&self) -> Message<'_> {
        let record = self.view();
        let mut message = Message::new(self.topic(), self.queue(), record.body())
            .encoded_properties(record.properties())
            .flag(self.flag())
            .born_ms(self.born_ms())
            .born_host(self.born_host())
            .reconsume_times(self.reconsume_times());
        message.codec = self.codec();
        message
    }

    /// RocketMQ's transaction type.
    pub fn transaction(&self) -> Transaction {
        self.view().transaction()
    }
}

impl fmt::Debug for StoredMessage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("StoredMessage"))
            .field("topic", &self.topic())
            .field("queue", &self.queue())
            .field("queue_offset", &self.queue_offset().0)
            .field("log_offset", &self.log_offset().0)
            .field("body_len", &self.body().len())
            .finish_non_exhaustive()
    }
}
