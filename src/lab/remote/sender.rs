//! Turns a producer's orders into sends, with the fields and properties that RocketMQ's clients send.

use std::future::poll_fn;
use std::io;
use std::net::TcpStream;
use std::ops::Range;
use std::task::{Context, Poll, ready};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context as _;
use bytes::BufMut;
use slab::Slab;
use tokio::runtime::Runtime;

use super::link::Link;
use super::topic::TEMPLATE_TOPIC;
use super::{Topic, complaint, number_in};
use crate::event_loop;
use crate::lab::load::{Cargo, Keys, Order, Payloads, Setback, Target};
use crate::lab::meter;
use crate::lab::options::{Options, Workload};
use crate::remoting::Frame;
use crate::remoting::code::reply::{
    FLUSH_SLAVE_TIMEOUT, SLAVE_NOT_AVAILABLE, SUCCESS, SYSTEM_BUSY,
};
use crate::remoting::code::request::{SEND_BATCH_MESSAGE, SEND_MESSAGE_V2};

const READ_BYTES: usize = 16 << 10;
/// Replies that only RocketMQ's own broker gives.
const FLUSH_DISK_TIMEOUT: i32 = 10;
const FLOW_CONTROL: i32 = 215;
/// A batch entry's size, magic number, CRC, flag and two lengths.
const ENTRY_FIXED_BYTES: usize = 22;
const NANOS_PER_MILLI: u64 = 1_000_000;

/// What the producers of one topic share.
#[derive(Clone, Copy)]
pub struct Sends<'a> {
    pub topic: &'a Topic<'a>,
    pub options: &'a Options,
    pub payloads: &'a Payloads,
    pub delay_level: Option<usize>,
}

struct Flight {
    queue: u32,
    numbers: Range<u64>,
    is_subscribed: bool,
    cargo: Cargo,
}

pub struct Sender<'a> {
    sends: Sends<'a>,
    link: Link<'a>,
    /// By the ids of their requests.
    flights: Slab<Flight>,
    /// Why the connection is of no more use.
    broken: Option<String>,
    keys: Option<Keys>,
    /// The first half of each `UNIQ_KEY`. The second is the message's number.
    id_prefix: String,
    /// The Unix time at which the lab's clock started.
    origin_ms: u64,
    properties: String,
    batch: Vec<u8>,
    /// What a blocking producer waits in.
    runtime: Option<Runtime>,
}

impl<'a> Sender<'a> {
    pub fn new(sends: Sends<'a>, stream: TcpStream) -> io::Result<Self> {
        let runtime = sends.options.blocking.then(event_loop::runtime).transpose()?;
        let entered = runtime.as_ref().map(Runtime::enter);
        let link = Link::new(sends.topic.broker, stream, READ_BYTES)?;
        drop(entered);
        let unix_nanos =
            meter::nanos(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default());
        Ok(Self {
            sends,
            link,
            flights: Slab::new(),
            broken: None,
            keys: sends.options.keys().then(Keys::new),
            id_prefix: format!("{:016X}", fastrand::u64(..)),
            origin_ms: unix_nanos.saturating_sub(meter::now()) / NANOS_PER_MILLI,
            properties: String::new(),
            batch: Vec::new(),
            runtime,
        })
    }

    #[inline]
    fn spell_properties(&mut self, number: u64, tag: Option<u64>) {
        let (text, mut digits) = (&mut self.properties, itoa::Buffer::new());
        text.clear();
        text.extend(["UNIQ_KEY\x01", &self.id_prefix]);
        let hex =
            |place: u64| char::from(b"0123456789ABCDEF"[(number >> (4 * place) & 15) as usize]);
        text.extend((0..16).rev().map(hex));
        text.push_str("\x02WAIT\x01true");
        if let Some(keys) = &mut self.keys {
            text.extend(["\x02KEYS\x01", keys.of(number)]);
        }
        if let Some(tag) = tag {
            text.extend(["\x02TAGS\x01tag-", digits.format(tag)]);
        }
        if let Some(level) = self.sends.delay_level {
            text.extend(["\x02DELAY\x01", digits.format(level)]);
        }
    }

    /// Returns the bytes of its bodies.
    fn spell_batch(&mut self, numbers: Range<u64>, tag: Option<u64>) -> usize {
        self.batch.clear();
        let mut bytes = 0;
        for number in numbers {
            self.spell_properties(number, tag);
            let (body, properties) =
                (self.sends.payloads.body(number as i32), self.properties.as_bytes());
            self.batch.put_u32((ENTRY_FIXED_BYTES + body.len() + properties.len()) as u32);
            self.batch.put_u64(0);
            self.batch.put_i32(number as i32);
            self.batch.put_u32(body.len() as u32);
            self.batch.put_slice(body);
            self.batch.put_u16(properties.len() as u16);
            self.batch.put_slice(properties);
            bytes += body.len();
        }
        bytes
    }
}

impl Sends<'_> {
    #[inline]
    fn settle(&self, flight: Flight, reply: &Frame<'_>) -> anyhow::Result<Result<Cargo, Setback>> {
        let outcome = match reply.code {
            SUCCESS => Ok(flight.cargo),
            // It is stored, so it will be read back, but it lacks the durability that was asked for.
            FLUSH_DISK_TIMEOUT | SLAVE_NOT_AVAILABLE | FLUSH_SLAVE_TIMEOUT => {
                Err(Setback::Refused(complaint(reply)))
            }
            SYSTEM_BUSY | FLOW_CONTROL => return Ok(Err(Setback::Refused(complaint(reply)))),
            _ => return Ok(Err(Setback::Failed(complaint(reply)))),
        };
        // A delayed message has no offset in its own queue yet.
        let offset = if self.delay_level.is_some() { 0 } else { number_in(reply, "queueOffset")? };
        self.topic.note(flight.queue, flight.numbers, offset, flight.is_subscribed);
        Ok(outcome)
    }
}

impl Target for Sender<'_> {
    type Ack = ();

    fn put(&mut self, order: Order) -> Result<Cargo, Setback> {
        self.start(order);
        let runtime = self.runtime.take().expect("a blocking producer has a runtime");
        let outcome = runtime.block_on(poll_fn(|context| self.poll(&mut (), context)));
        self.runtime = Some(runtime);
        outcome
    }

    #[inline]
    fn start(&mut self, order: Order) {
        let Sends { topic, options, payloads, .. } = self.sends;
        let (queue, flag) = ((order.put % options.queues) as u32, order.messages.start as i32);
        let tag = options.remote.tags.map(|tags| order.put / options.queues % tags);
        let is_batch = options.batch > 1;
        let (code, properties, body, bytes) = if is_batch {
            let bytes = self.spell_batch(order.messages.clone(), tag);
            (SEND_BATCH_MESSAGE, "WAIT\x01true", &self.batch[..], bytes)
        } else {
            self.spell_properties(order.put, tag);
            let body = payloads.body(flag);
            (SEND_MESSAGE_V2, &self.properties[..], body, body.len())
        };
        // Consumers find the send time where a message has its time of birth.
        let born = match options.workload {
            Workload::Tail => order.since,
            _ => self.origin_ms + order.since / NANOS_PER_MILLI,
        };
        let [mut queue_digits, mut born_digits, mut flag_digits] = [itoa::Buffer::new(); 3];
        let fields = [
            ("a", &topic.name[..]),
            ("b", &topic.name),
            ("c", TEMPLATE_TOPIC),
            ("d", "4"),
            ("e", queue_digits.format(queue)),
            ("f", "0"),
            ("g", born_digits.format(born)),
            ("h", flag_digits.format(flag)),
            ("i", properties),
            ("j", "0"),
            ("k", "false"),
            ("m", if is_batch { "true" } else { "false" }),
        ];
        let (cargo, is_subscribed) = (order.cargo(bytes as u64), tag.is_none_or(|tag| tag == 0));
        let id =
            self.flights.insert(Flight { queue, numbers: order.messages, is_subscribed, cargo });
        self.link.send(code, id, &fields, body);
    }

    #[inline]
    fn poll(&mut self, (): &mut (), context: &mut Context<'_>) -> Poll<Result<Cargo, Setback>> {
        if let Some(reason) = &self.broken {
            return Poll::Ready(Err(Setback::Failed(reason.clone())));
        }
        let answered = ready!(self.link.poll_reply(context, |reply| {
            let flight = self.flights.try_remove(reply.opaque as usize);
            self.sends
                .settle(flight.context("the broker answered a send that was not made")?, reply)
        }));
        Poll::Ready(answered.unwrap_or_else(|error| {
            Err(Setback::Failed(self.broken.insert(format!("{error:#}")).clone()))
        }))
    }
}
