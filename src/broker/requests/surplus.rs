//! Messages that were read beyond what a pull asked for, and wait for the pulls that follow it.
//!
//! Clients ask for 32 messages at a time. Behind the tail a read costs two thread hops, which take
//! longer than so few messages do. So a read is for several pulls, and once a consumer has come back
//! for more, the next read runs while it takes the rest.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use ringstore::{Batch, ReadRequest, StoredMessage, TagFilter};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::broker::Broker;
use crate::broker::call::Outcome;
use crate::broker::catalog::Topic;
use crate::broker::net::Session;

/// For one core.
const BYTES_MAX: usize = 16 << 20;
const PULLS_AT_ONCE: usize = 8;
/// The consumers that are behind share this many. With more of them, each one's records lie further
/// apart, and longer reads would not fit the store's windows together.
const PULLS_SHARED: usize = 128;
/// A pull of this much is worth a read of its own.
const READ_MESSAGES: usize = 256;
const READ_BYTES: u64 = 512 << 10;
/// This bounds how old the offsets in a reply are, and how long a consumer that left costs memory.
const AGE_MAX: Duration = Duration::from_millis(250);

/// A topic's entry in the catalog, which is replaced when the topic is deleted; a queue; an offset.
type Key = (usize, u32, u64);

/// What a pull takes, and the most of it.
pub struct Wanted {
    pub topic: Topic,
    pub queue: u32,
    pub tags: TagFilter,
    pub messages: usize,
    pub bytes: u64,
}

impl Wanted {
    fn key(&self, offset: u64) -> Key {
        (Rc::as_ptr(&self.topic).addr(), self.queue, offset)
    }

    /// The most messages and bytes of a read for up to `pulls` such pulls.
    fn limits(&self, pulls: usize) -> (usize, u64) {
        let pulls = pulls.min(PULLS_AT_ONCE).min(READ_MESSAGES / self.messages).max(1);
        (pulls * self.messages, self.bytes.max(READ_BYTES.min(pulls as u64 * self.bytes)))
    }

    fn request(&self, offset: u64, (messages, bytes): (usize, u64)) -> ReadRequest {
        let request = ReadRequest::new(&self.topic.config.name, self.queue, offset);
        request.tags(self.tags.clone()).max_messages(messages).max_bytes(bytes).raw()
    }
}

struct Rest {
    messages: VecDeque<StoredMessage>,
    /// The offsets of the read, with no messages.
    read: Batch,
    read_at: Instant,
    /// The mean size of its records.
    record_bytes: usize,
    /// The read that goes on from there, and when it began.
    following: Option<(AbortOnDropHandle<Option<Batch>>, Instant)>,
    /// Of the whole read, whose buffer the messages share, and the most of the following one.
    bytes: usize,
    tags: TagFilter,
    /// Keeps the address in the key from being used again.
    _topic: Topic,
}

impl Rest {
    fn new(wanted: &Wanted, mut read: Batch, read_at: Instant) -> Self {
        let messages = VecDeque::from(std::mem::take(&mut read.messages));
        let bytes: usize = messages.iter().map(|message| message.record().len()).sum();
        let record_bytes = bytes / messages.len().max(1);
        let (tags, _topic) = (wanted.tags.clone(), Rc::clone(&wanted.topic));
        Self { messages, read, read_at, record_bytes, following: None, bytes, tags, _topic }
    }
}

#[derive(Default)]
pub struct Surplus {
    rests: RefCell<HashMap<Key, Rest>>,
    bytes: Cell<usize>,
    is_swept: Cell<bool>,
}

impl Surplus {
    /// A pull's messages from `offset` on.
    pub async fn read(
        self: &Rc<Self>,
        session: &Session,
        wanted: &Wanted,
        offset: u64,
    ) -> Outcome<Batch> {
        let broker = &session.core.broker;
        let Some(mut rest) = self.take(session, wanted, offset).await else {
            let _turn = session.reads.acquire().await;
            // What is left over shows whether the consumer comes back for more.
            let limits = wanted.limits(if self.has_room() { self.share().max(2) } else { 1 });
            let read = read_store(Arc::clone(broker), wanted.request(offset, limits)).await?;
            return Ok(self.share_out(wanted, Rest::new(wanted, read, Instant::now())));
        };
        if rest.following.is_none() && rest.read.next < rest.read.end && self.has_room() {
            let (messages, bytes) = wanted.limits(self.share());
            let usual_bytes = rest.record_bytes as u64;
            let bytes = bytes.min(2 * usual_bytes * messages as u64).max(2 * usual_bytes);
            // Any connection may come to wait for this read, so it waits for no turn of this one.
            let request = wanted.request(rest.read.next.0, (messages, bytes));
            let read = read_ahead(Arc::clone(broker), request, bytes);
            rest.following = Some((AbortOnDropHandle::new(spawn_local(read)), Instant::now()));
            rest.bytes += bytes as usize;
        }
        Ok(self.share_out(wanted, rest))
    }

    /// For how many pulls one read may be.
    fn share(&self) -> usize {
        PULLS_SHARED / (self.rests.borrow().len() + 1)
    }

    fn has_room(&self) -> bool {
        self.bytes.get() < BYTES_MAX
    }

    /// What was read for a pull before it came. A read that gave nothing is left for the pull to repeat.
    async fn take(&self, session: &Session, wanted: &Wanted, offset: u64) -> Option<Rest> {
        if !self.rests.borrow().contains_key(&wanted.key(offset)) {
            return None;
        }
        // Queues that overtook each other would drift apart, until each read the log by itself.
        let _in_turn = session.backlog.lock().await;
        let mut rest = self.rests.borrow_mut().remove(&wanted.key(offset))?;
        self.bytes.set(self.bytes.get() - rest.bytes);
        if rest.read_at.elapsed() >= AGE_MAX || rest.tags != wanted.tags {
            return None;
        } else if rest.messages.is_empty() {
            let (read, began) = rest.following?;
            rest = Rest::new(wanted, read.await.ok()??, began);
        }
        // An empty answer must be fresh, or it could miss a message that was acknowledged since.
        Some(rest).filter(|rest| !rest.messages.is_empty())
    }

    fn share_out(self: &Rc<Self>, wanted: &Wanted, mut rest: Rest) -> Batch {
        let mut bytes = 0;
        let fits = |message: &&StoredMessage| {
            let is_first = bytes == 0;
            bytes += message.record().len() as u64;
            is_first || bytes <= wanted.bytes
        };
        let count = rest.messages.iter().take(wanted.messages).take_while(fits).count();
        let mut batch = rest.read.clone();
        batch.messages.extend(rest.messages.drain(..count));
        batch.next = rest.messages.front().map_or(batch.next, StoredMessage::queue_offset);
        if !rest.messages.is_empty() || rest.following.is_some() {
            self.keep(wanted.key(batch.next.0), rest);
        }
        batch
    }

    fn keep(self: &Rc<Self>, key: Key, rest: Rest) {
        if !self.has_room() {
            return;
        }
        let added = rest.bytes;
        let replaced = self.rests.borrow_mut().insert(key, rest).map_or(0, |old| old.bytes);
        self.bytes.set(self.bytes.get() + added - replaced);
        if !self.is_swept.replace(true) {
            spawn_local(Rc::clone(self).sweep());
        }
    }

    /// Ends when nothing is left, so that an idle broker stays asleep.
    async fn sweep(self: Rc<Self>) {
        while self.is_swept.get() {
            sleep(AGE_MAX).await;
            let mut rests = self.rests.borrow_mut();
            rests.retain(|_, rest| rest.read_at.elapsed() < AGE_MAX);
            self.bytes.set(rests.values().map(|rest| rest.bytes).sum());
            self.is_swept.set(!rests.is_empty());
        }
    }
}

/// `None` if the read fails, or if its first message, which comes whatever its size, is over `bytes`.
async fn read_ahead(broker: Arc<Broker>, request: ReadRequest, bytes: u64) -> Option<Batch> {
    let batch = read_store(broker, request).await.ok()?;
    (batch.messages.first()?.record().len() as u64 <= bytes).then_some(batch)
}

async fn read_store(broker: Arc<Broker>, request: ReadRequest) -> Outcome<Batch> {
    let started = broker.latencies.as_ref().map(|latencies| (latencies, Instant::now()));
    let batch = broker.store.read_async(&request).await?;
    started.inspect(|(latencies, at)| latencies.pull.observe(at.elapsed().as_secs_f64()));
    Ok(batch)
}
