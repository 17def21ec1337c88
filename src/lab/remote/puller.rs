//! A consumer: one connection, with a pull in flight for each of its queues.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::Range;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;

use super::link::Link;
use super::{PATIENCE, Topic, complaint, number_in};
use crate::event_loop;
use crate::lab::{interrupt, meter};
use crate::remoting::Frame;
use crate::remoting::code::reply::{
    PULL_NOT_FOUND, PULL_OFFSET_MOVED, PULL_RETRY_IMMEDIATELY, SUCCESS,
};
use crate::remoting::code::request::PULL_MESSAGE;

const READ_BYTES: usize = 256 << 10;
/// A consumer that drains queues has no more pulls in flight than this.
const DRAINING_PULLS_MAX: usize = 16;
/// `sysFlag`: the pull has its subscription with it; and also waits for a message.
const SUBSCRIBES: &str = "4";
const SUBSCRIBES_AND_WAITS: &str = "6";
const HOLD_MS: &str = "15000";
/// A consumer with nothing to read looks this often whether the run is over.
const IDLE_WAIT: Duration = Duration::from_millis(20);
/// A record's `sysFlag` says which of its two hosts is IPv6.
const BORN_IPV6: u32 = 0x10;
const STORE_IPV6: u32 = 0x20;
const LONG_TOPIC_MAGIC: u32 = 0xDAA3_20AB;

/// What the lab needs of a record in a reply.
pub struct Pulled<'a> {
    pub flag: i32,
    pub offset: u64,
    pub born: u64,
    pub body: &'a [u8],
    pub record_bytes: usize,
    properties: &'a [u8],
}

impl<'a> Pulled<'a> {
    #[inline]
    fn take(records: &mut &'a [u8]) -> Option<Self> {
        let record_bytes = u32::from_be_bytes(*records.first_chunk()?) as usize;
        let record = records.split_off(..record_bytes)?;
        let word = |at: usize| record.get(at..)?.try_get_u32().ok();
        let long = |at: usize| record.get(at..)?.try_get_u64().ok();
        let longer_hosts = (word(36)? & (BORN_IPV6 | STORE_IPV6)).count_ones() as usize;
        let mut rest = record.get(84 + 12 * longer_hosts..)?;
        let mut piece = |length_bytes| {
            let length = rest.try_get_uint(length_bytes).ok()? as usize;
            rest.split_off(..length)
        };
        let body = piece(4)?;
        piece(if word(4)? == LONG_TOPIC_MAGIC { 2 } else { 1 })?;
        let (flag, offset, born) = (word(16)?.cast_signed(), long(20)?, long(40)?);
        Some(Self { flag, offset, born, body, record_bytes, properties: piece(2)? })
    }

    pub fn property(&self, name: &str) -> Option<&'a str> {
        let mut pairs = str::from_utf8(self.properties).ok()?.split('\x02');
        pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('\x01'))
    }
}

/// A consumer's place in one queue.
struct Place {
    queue: u32,
    unread: Range<u64>,
    /// When its pull left.
    since: u64,
    /// Since when the broker has lacked a message that it acknowledged.
    lacking_since: Option<u64>,
}

pub struct Puller<'a> {
    pub topic: &'a Topic<'a>,
    pub max_messages: u64,
    /// Whether it subscribes to the first tag, and not to all.
    pub filters: bool,
    /// Whether the broker holds its pulls until a message comes.
    pub waits: bool,
}

impl Puller<'_> {
    /// Reads these offsets of these queues, or stops when `is_over`. `take` gets each reply's queue,
    /// the time of its pull and its messages. Returns how many messages had expired.
    pub fn run(
        &self,
        queues: impl Iterator<Item = (u32, Range<u64>)>,
        mut is_over: impl FnMut() -> Result<bool>,
        mut take: impl FnMut(u32, u64, &[Pulled<'_>]) -> Result<()>,
    ) -> Result<u64> {
        let place = |(queue, unread)| Place { queue, unread, since: 0, lacking_since: None };
        let mut places = Vec::from_iter(queues.filter(|queue| !queue.1.is_empty()).map(place));
        let mut idle = VecDeque::from_iter(0..places.len());
        let mut room = if self.waits { usize::MAX } else { DRAINING_PULLS_MAX };
        let (mut unfinished, mut expired) = (places.len(), 0);
        event_loop::runtime()?.block_on(async {
            let mut link = Link::new(self.topic.broker, self.topic.broker.connect()?, READ_BYTES)?;
            let mut looks = tokio::time::interval(IDLE_WAIT);
            while unfinished > 0 && !is_over()? {
                interrupt::check()?;
                while room > 0
                    && let Some(index) = idle.pop_front()
                {
                    self.pull(&mut link, index, &mut places[index]);
                    room -= 1;
                }
                let mut answer = |reply: &Frame<'_>| {
                    let index = reply.opaque as usize;
                    let place =
                        places.get_mut(index).context("the broker answered no pull of ours")?;
                    expired += (self.advance(place, reply, &mut take)).with_context(|| {
                        format!("queue {}, offset {}", place.queue, place.unread.start)
                    })?;
                    match place.unread.is_empty() {
                        true => unfinished -= 1,
                        false => idle.push_back(index),
                    }
                    room += 1;
                    Ok(())
                };
                poll_fn(|context| match link.poll_reply(context, &mut answer) {
                    Poll::Pending => looks.poll_tick(context).map(|_| Ok(())),
                    answered => answered,
                })
                .await?;
            }
            Ok(expired)
        })
    }

    fn pull(&self, link: &mut Link<'_>, id: usize, place: &mut Place) {
        let [mut queue, mut offset, mut count] = [itoa::Buffer::new(); 3];
        let fields = [
            ("consumerGroup", &self.topic.name[..]),
            ("topic", &self.topic.name),
            ("queueId", queue.format(place.queue)),
            ("queueOffset", offset.format(place.unread.start)),
            ("maxMsgNums", count.format(self.max_messages)),
            ("sysFlag", if self.waits { SUBSCRIBES_AND_WAITS } else { SUBSCRIBES }),
            ("commitOffset", "0"),
            ("suspendTimeoutMillis", HOLD_MS),
            ("subscription", if self.filters { "tag-0" } else { "*" }),
            ("subVersion", "0"),
            ("expressionType", "TAG"),
        ];
        place.since = meter::now();
        link.send(PULL_MESSAGE, id, &fields, &[]);
    }

    /// Moves `place` as `reply` says. Returns how many messages had expired.
    fn advance(
        &self,
        place: &mut Place,
        reply: &Frame<'_>,
        take: &mut impl FnMut(u32, u64, &[Pulled<'_>]) -> Result<()>,
    ) -> Result<u64> {
        let (from, next) = (place.unread.start, number_in(reply, "nextBeginOffset"));
        let next = match reply.code {
            SUCCESS | PULL_NOT_FOUND | PULL_RETRY_IMMEDIATELY | PULL_OFFSET_MOVED => next?,
            _ => bail!("the broker refused a pull with {}", complaint(reply)),
        };
        // RocketMQ's broker builds its queues after it acknowledges.
        if next <= from && reply.code != SUCCESS {
            let lacking = meter::now() - *place.lacking_since.get_or_insert(place.since);
            ensure!(
                self.waits || lacking < meter::nanos(PATIENCE),
                "an acknowledged message is missing"
            );
            return Ok(0);
        }
        (place.unread.start, place.lacking_since) = (next, None);
        if reply.code == PULL_OFFSET_MOVED {
            return Ok(next.min(place.unread.end) - from);
        }
        let (mut records, mut messages, mut expected) = (&reply.body[..], Vec::new(), from);
        while !records.is_empty() {
            let message = Pulled::take(&mut records).context("a record is malformed")?;
            let is_in_turn =
                message.offset == expected || self.filters && message.offset > expected;
            ensure!(
                is_in_turn && message.offset < next,
                "offset {} comes out of turn",
                message.offset
            );
            expected = message.offset + 1;
            messages.push(message);
        }
        ensure!(
            next > from && (self.filters || expected == next),
            "a reply skips messages or has none"
        );
        take(place.queue, place.since, &messages).map(|()| 0)
    }
}
