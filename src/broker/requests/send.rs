//! Sends. A body goes from the socket's buffer into the log's, and is copied nowhere else.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use ringstore::{Codec, Error, Message, Put, PutBatch, Receipt, TopicConfig};
use smallvec::SmallVec;

use super::markers::{self, Markers};
use super::offsets::check_queue;
use super::{Answer, retry};
use crate::broker::access::Right;
use crate::broker::call::{Call, Outcome, Refusal, ReturnAddress};
use crate::broker::catalog::{self, RETRY_PREFIX, TEMPLATE_TOPIC, Topic};
use crate::broker::net::Outbox;
use crate::broker::{Broker, delay};
use crate::remoting::code::reply::*;
use crate::remoting::code::request::SEND_MESSAGE;
use crate::remoting::frame::take_batch_entry;

/// The reply lists every message's id, and each takes a few hundred bytes to handle.
const BATCH_MESSAGES_MAX: usize = 1 << 16;

/// The names of a send's fields, which come in a long and a short form.
struct Names {
    topic: &'static str,
    template: &'static str,
    queues: &'static str,
    queue: &'static str,
    sys_flag: &'static str,
    born_ms: &'static str,
    flag: &'static str,
    properties: &'static str,
    retries: &'static str,
    retries_max: &'static str,
    batch: &'static str,
}

macro_rules! names {
    ($($field:ident: $short:literal $long:literal,)+) => {
        static SHORT: Names = Names { $($field: $short,)+ };
        static LONG: Names = Names { $($field: $long,)+ };
    };
}

names! {
    topic: "b" "topic",
    template: "c" "defaultTopic",
    queues: "d" "defaultTopicQueueNums",
    queue: "e" "queueId",
    sys_flag: "f" "sysFlag",
    born_ms: "g" "bornTimestamp",
    flag: "h" "flag",
    properties: "i" "properties",
    retries: "j" "reconsumeTimes",
    retries_max: "l" "maxReconsumeTimes",
    batch: "m" "batch",
}

#[inline]
pub fn send(call: Call<'_>) -> Outcome<Answer> {
    let names = if call.request.code == SEND_MESSAGE { &LONG } else { &SHORT };
    let name = call.text(names.topic)?;
    call.needs(Right::Publish(name))?;
    call.needs_master()?;
    let sys_flag = call.optional::<i32>(names.sys_flag)?.unwrap_or(0).cast_unsigned();
    let codec = Codec::of(sys_flag).map_err(|error| Refusal::new(MESSAGE_ILLEGAL, error))?;
    let born_ms = call.value(names.born_ms)?;
    let retries = call.optional(names.retries)?.unwrap_or(0);
    let retrying_group = name.strip_prefix(RETRY_PREFIX);

    let (topic, saving) = writable_topic(&call, name, names)?;
    let queue = match call.value::<i32>(names.queue)? {
        ..0 if topic.config.write_queues > 0 => fastrand::u32(..topic.config.write_queues),
        queue @ ..0 => check_queue(&topic.config, 0, queue)?,
        queue => check_queue(&topic.config, topic.config.queues(), queue)?,
    };
    let cluster = &call.broker().config().cluster;
    let build = |flag, body, properties| {
        let mut message = Message::new(name, queue, body as &[u8]).encoded_properties(properties);
        let markers = Markers::of(&message, sys_flag, retrying_group.is_some())?;
        if markers.has_pop_receipt {
            message = message.without_property("POP_CK");
        }
        if !markers.has_id {
            message = message.property("UNIQ_KEY", &format!("{:032X}", fastrand::u128(..)));
        }
        if !markers.has_cluster {
            message = message.property("CLUSTER", cluster).encoded_properties(TRACE_PROPERTIES);
        }
        if let Some(codec) = codec {
            message = message.compressed_with(codec);
        }
        let message = message.flag(flag).born_ms(born_ms).born_host(call.session.peer.address);
        Outcome::Ok((message.reconsume_times(retries), markers.delay_level))
    };

    let mut body = &*call.request.body;
    let put = if call.request.field(names.batch).is_some_and(|it| it.eq_ignore_ascii_case("true")) {
        let illegal = |reason| Refusal::new(MESSAGE_ILLEGAL, reason);
        if retrying_group.is_some() || codec.is_some() {
            return Err(illegal("a batch cannot be compressed, or go to a retry topic"));
        }
        let mut messages = Vec::new();
        while messages.is_empty() || !body.is_empty() {
            let entry =
                take_batch_entry(&mut body).ok_or_else(|| illegal("the batch is cut short"))?;
            match build(entry.0, entry.1, entry.2)? {
                _ if messages.len() == BATCH_MESSAGES_MAX => {
                    return Err(illegal("a batch has at most 65,536 messages"));
                }
                (message, 0) => messages.push(message),
                _ => return Err(markers::refuse("a delay level in a batch")),
            }
        }
        InFlight::Batch(call.store().put_batch_async(&messages))
    } else {
        let properties = call.request.field(names.properties).unwrap_or_default();
        let (message, level) =
            build(call.optional(names.flag)?.unwrap_or(0), body, properties.as_bytes())?;
        let dead_letters = match retrying_group {
            Some(group) => retry::dead_letters_for_send(
                &call,
                group,
                retries,
                call.optional(names.retries_max)?,
            )?,
            None => None,
        };
        let message = match (dead_letters, level) {
            (Some(dead_letters), _) => delay::undelayed(message).to(dead_letters, 0),
            (None, 0) => message,
            (None, level) => delay::schedule(call.broker(), message, name, queue, level),
        };
        InFlight::One(call.store().put_async(&message))
    };
    Ok(Answer::Stored(Sending { put, saving, topic, queue }))
}

/// What RocketMQ's broker adds for the clients' trace hooks.
const TRACE_PROPERTIES: &[u8] = b"MSG_REGION\x01DefaultRegion\x02TRACE_ON\x01true";

/// Makes a new topic durable. After a kill, the log alone would give it only the queues that have a
/// message.
type Saving = Option<LocalBoxFuture<'static, ()>>;

#[inline]
fn writable_topic(call: &Call<'_>, name: &str, names: &Names) -> Outcome<(Topic, Saving)> {
    if catalog::is_reserved(name) {
        return Err(Refusal::new(
            NO_PERMISSION,
            format!("only the broker writes to topic {name:?}"),
        ));
    } else if name.starts_with("%LMQ%") {
        return Err(markers::refuse("light queues"));
    }
    let (topic, saving) = match call.catalog().find_topic(name)? {
        Some(topic) => (topic, None),
        None => {
            let store = call.store().clone();
            // The reply is about the message, which is stored whatever becomes of this.
            let saving = async move { drop(store.save_offsets_async().await) };
            (create_topic(call, name, names)?, Some(saving.boxed_local()))
        }
    };
    if topic.config.perm & TopicConfig::WRITE == 0 {
        return Err(Refusal::new(NO_PERMISSION, format!("topic {name:?} is not writable")));
    }
    Ok((topic, saving))
}

#[cold]
fn create_topic(call: &Call<'_>, name: &str, names: &Names) -> Outcome<Topic> {
    call.broker().settings.check_message(&Message::new(name, 0, ""))?;
    if let Some(group) = catalog::owner(name) {
        let retry_queues = call.catalog().group(group)?.config.retry_queues.max(1);
        return call
            .catalog()
            .ensure_topic(name, if name.starts_with(RETRY_PREFIX) { retry_queues } else { 1 });
    }
    let template =
        call.catalog().find_topic(call.request.field(names.template).unwrap_or(TEMPLATE_TOPIC))?;
    let may_create = |it: &Topic| {
        it.config.perm & TopicConfig::INHERIT != 0 && call.broker().config().create_topics
    };
    let template = template.filter(may_create).ok_or_else(|| catalog::no_topic(name))?;
    let wanted = call.optional::<u32>(names.queues)?.unwrap_or(4);
    call.catalog().ensure_topic(name, wanted.min(template.config.write_queues).max(1))
}

enum InFlight {
    One(Put),
    Batch(PutBatch),
}

/// The reply code of messages that are in this broker's log, and their receipts.
type Stored = (i32, SmallVec<Receipt, 1>);

/// Takes a put that no slave has confirmed for what it is: stored.
#[inline]
pub fn stored<R: Into<SmallVec<Receipt, 1>>>(outcome: Result<R, Error>) -> Result<Stored, Error> {
    match outcome {
        Ok(receipts) => Ok((SUCCESS, receipts.into())),
        Err(Error::NoSlave { receipts }) => Ok((SLAVE_NOT_AVAILABLE, receipts.into())),
        Err(Error::SlaveTimeout { receipts }) => Ok((FLUSH_SLAVE_TIMEOUT, receipts.into())),
        Err(error) => Err(error),
    }
}

/// A send that waits for its acknowledgement.
pub struct Sending {
    put: InFlight,
    saving: Saving,
    topic: Topic,
    queue: u32,
}

impl Sending {
    #[inline]
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Stored, Error>> {
        if let Some(saving) = &mut self.saving {
            ready!(saving.poll_unpin(context));
            self.saving = None;
        }
        match &mut self.put {
            InFlight::One(put) => Pin::new(put).poll(context).map_ok(|it| [it]).map(stored),
            InFlight::Batch(batch) => Pin::new(batch).poll(context).map(stored),
        }
    }

    #[inline]
    pub fn reply(
        &self,
        stored: Result<Stored, Error>,
        to: ReturnAddress,
        broker: &Broker,
        outbox: &mut Outbox,
    ) {
        let (code, receipts) = match stored {
            Ok(stored) => stored,
            Err(error) => return to.reply(Err(error.into()), broker, outbox),
        };
        self.topic.meter.count(receipts.len(), receipts.iter().map(|it| u64::from(it.size)).sum());
        if let Some(mut reply) = to.begin(code, "", outbox) {
            reply.display("msgId", Ids(&receipts));
            reply.number("queueId", self.queue);
            reply.number("queueOffset", receipts[0].queue_offset.0);
            reply.finish(0);
        }
    }
}

struct Ids<'a>(&'a [Receipt]);

impl fmt::Display for Ids<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0[0].id().fmt(formatter)?;
        self.0[1..].iter().try_for_each(|receipt| write!(formatter, ",{}", receipt.id()))
    }
}
