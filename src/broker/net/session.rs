//! A connection as requests see it, and as other threads do.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore, SemaphorePermit, mpsc, oneshot};

use super::Core;
use crate::broker::access::Remembered;
use crate::broker::call::{Outcome, Refusal};
use crate::remoting::Frame;
use crate::remoting::code::reply::{SYSTEM_BUSY, SYSTEM_ERROR};
use crate::remoting::frame::ONEWAY_FLAG;

/// Requests to a client that it has not been sent yet. More are dropped.
const OUTGOING_MAX: usize = 256;
/// Reads of the store that one connection has running, each of which may hold a whole reply.
const READS_MAX: usize = 4;
/// What one connection's heartbeats may leave in memory, and what a group costs beside its text.
const JOINED_BYTES_MAX: usize = 8 << 20;
const GROUP_BYTES: usize = 1 << 10;

/// A request to a client, and who waits for its reply.
pub type Outgoing = (Frame<'static>, Option<oneshot::Sender<Frame<'static>>>);

/// A connection from any thread. Two are the same if they are one allocation.
pub struct Peer {
    pub address: SocketAddr,
    outgoing: mpsc::Sender<Outgoing>,
}

impl Peer {
    /// Sends a oneway request, unless the client is gone or far behind.
    pub fn tell(&self, request: Frame<'static>) {
        let _ = self.outgoing.try_send((Frame { flag: ONEWAY_FLAG, ..request }, None));
    }

    /// The client's reply, or `None` if it goes away first.
    pub async fn ask(&self, request: Frame<'static>) -> Option<Frame<'static>> {
        let (sender, reply) = oneshot::channel();
        self.outgoing.try_send((request, Some(sender))).ok()?;
        reply.await.ok()
    }
}

pub struct Session {
    pub core: Rc<Core>,
    pub peer: Arc<Peer>,
    pub reads: Semaphore,
    /// Keeps the pulls that are behind in the order of their arrival.
    pub backlog: Mutex<()>,
    pub(super) held_pulls: Cell<usize>,
    pub account: RefCell<Remembered>,
    /// What each group's latest heartbeat weighs, and all of them.
    joined: RefCell<(HashMap<String, usize>, usize)>,
}

impl Session {
    pub fn new(core: Rc<Core>, address: SocketAddr) -> (Rc<Self>, mpsc::Receiver<Outgoing>) {
        let (outgoing, receiver) = mpsc::channel(OUTGOING_MAX);
        let peer = Arc::new(Peer { address, outgoing });
        let session = Self {
            core,
            peer,
            reads: Semaphore::new(READS_MAX),
            backlog: Mutex::default(),
            held_pulls: Cell::new(0),
            account: RefCell::default(),
            joined: RefCell::default(),
        };
        (Rc::new(session), receiver)
    }

    /// Makes room for a group's part of a heartbeat, in place of its last one.
    pub fn join(&self, group: &str, text_bytes: usize) -> Outcome<()> {
        let (groups, total) = &mut *self.joined.borrow_mut();
        let bytes = GROUP_BYTES + text_bytes;
        let with_it = *total + bytes - groups.get(group).unwrap_or(&0);
        if with_it > JOINED_BYTES_MAX {
            let reason = "this connection's groups and subscriptions would take more than 8 MiB";
            return Err(Refusal::new(SYSTEM_ERROR, reason));
        }
        groups.insert(group.into(), bytes);
        *total = with_it;
        Ok(())
    }

    pub fn leave(&self, group: &str) {
        let (groups, total) = &mut *self.joined.borrow_mut();
        *total -= groups.remove(group).unwrap_or(0);
    }

    /// A place among the held pulls. One connection gets a quarter of them at most.
    pub fn hold(&self) -> Outcome<Hold<'_>> {
        let broker = &self.core.broker;
        let busy = |who| {
            Refusal::new(SYSTEM_BUSY, format!("{who} holds too many pulls; raise maxHeldPulls"))
        };
        if self.held_pulls.get() as u64 >= broker.config().max_held_pulls / 4 {
            return Err(busy("this connection"));
        }
        let _slot = broker.budget.held_pulls.try_acquire().map_err(|_| busy("the broker"))?;
        self.held_pulls.update(|held| held + 1);
        Ok(Hold { held: &self.held_pulls, _slot })
    }
}

pub struct Hold<'a> {
    held: &'a Cell<usize>,
    _slot: SemaphorePermit<'a>,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.held.update(|held| held - 1);
    }
}
