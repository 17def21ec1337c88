//! Turns a producer's orders into puts on a store.

use std::pin::Pin;
use std::task::{Context, Poll};

use ringstore::{Message, Put, PutBatch};

use super::Load;
use super::payload::Keys;
use super::producer::{Cargo, Order, Target};
use super::schedule::Setback;
use crate::lab::options::Workload;

pub enum Ack {
    One(Put),
    Many(PutBatch),
}

pub struct StoreTarget<'a> {
    load: &'a Load<'a>,
    keys: Option<Keys>,
    /// Consumers find the send time where a message has its time of birth.
    stamps: bool,
    batch: Vec<Message<'a>>,
}

impl<'a> StoreTarget<'a> {
    pub fn new(load: &'a Load<'a>) -> Self {
        let keys = load.options.keys().then(Keys::new);
        Self { load, keys, stamps: load.options.workload == Workload::Tail, batch: Vec::new() }
    }

    #[inline]
    fn queue(&self, order: &Order) -> u32 {
        (order.put % self.load.options.queues) as u32
    }

    #[inline(always)]
    fn message(&mut self, number: u64, queue: u32, since: u64) -> Message<'a> {
        let flag = number as i32;
        let load = self.load;
        let plain = || Message::new(load.topic, queue, load.payloads.body(flag)).flag(flag);
        // Each step of a builder that may or may not be taken would move the message.
        match (self.stamps.then_some(since.cast_signed()), &mut self.keys) {
            (None, None) => plain(),
            (Some(born), None) => plain().born_ms(born),
            (None, Some(keys)) => plain().key(keys.of(number)),
            (Some(born), Some(keys)) => plain().born_ms(born).key(keys.of(number)),
        }
    }

    /// Builds the messages, and gives them to `one` or to `many`.
    #[inline(always)]
    fn send<T>(
        &mut self,
        order: Order,
        one: impl FnOnce(&Message<'a>) -> T,
        many: impl FnOnce(&[Message<'a>]) -> T,
    ) -> (T, Cargo) {
        if let Some(cap) = self.load.cap {
            cap.admit(self.load.store, order.messages.end);
        }
        let queue = self.queue(&order);
        if self.load.options.batch == 1 {
            let message = self.message(order.put, queue, order.since);
            return (one(&message), order.cargo(message.body().len() as u64));
        }
        self.batch.clear();
        let mut bytes = 0;
        for number in order.messages.clone() {
            let message = self.message(number, queue, order.since);
            bytes += message.body().len() as u64;
            self.batch.push(message);
        }
        (many(&self.batch), order.cargo(bytes))
    }
}

impl Target for StoreTarget<'_> {
    type Ack = (Ack, Cargo);

    #[inline]
    fn put(&mut self, order: Order) -> Result<Cargo, Setback> {
        let store = self.load.store;
        let (outcome, cargo) = self.send(
            order,
            |one| store.put(one).map(drop),
            |many| store.put_batch(many).map(drop),
        );
        Ok(outcome.map(|()| cargo)?)
    }

    #[inline]
    fn start(&mut self, order: Order) -> (Ack, Cargo) {
        let store = self.load.store;
        self.send(
            order,
            |one| Ack::One(store.put_async(one)),
            |many| Ack::Many(store.put_batch_async(many)),
        )
    }

    #[inline]
    fn poll(
        &mut self,
        (ack, cargo): &mut (Ack, Cargo),
        context: &mut Context<'_>,
    ) -> Poll<Result<Cargo, Setback>> {
        match ack {
            Ack::One(put) => Pin::new(put).poll(context)?.map(|_| Ok(*cargo)),
            Ack::Many(batch) => Pin::new(batch).poll(context)?.map(|_| Ok(*cargo)),
        }
    }
}
