//! One client's connection: reading requests, keeping them in flight, and writing replies.
//!
//! A connection that has too much in hand is not read, so overload slows its sender and drops
//! nothing. Sends that were read are finished whatever becomes of the socket.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use super::session::Outgoing;
use super::{Core, Outbox, Session};
use crate::broker::Broker;
use crate::broker::access::Account;
use crate::broker::call::{Call, Outcome, ReturnAddress};
use crate::broker::requests::{self, Answer, Sending};
use crate::remoting::frame::{self, Frame, Malformed};
use crate::remoting::hmac::{AT_ONCE, Several};

const READ_BYTES: usize = 256 << 10;
/// What a connection may hold however full the budget is. A larger frame gets its own buffer.
const ALLOWANCE_BYTES: usize = 64 << 10;
/// What it may hold in sends and waiting requests otherwise, and in unsent replies.
const WORK_BYTES_MAX: usize = 4 << 20;
const REPLY_BYTES_MAX: usize = 1 << 20;
/// Requests that wait for the store. Held pulls have their own limit.
const WAITING_MAX: usize = 1024;
/// Requests up to this size are limited by their number, and not charged to the budget.
const FREE_REQUEST_BYTES: usize = 2 << 10;
/// How long a client may sit on its share of a spent budget.
const PATIENCE: Duration = Duration::from_secs(1);
const LOOK_AGAIN: Duration = Duration::from_millis(10);
/// How long a client that does not read can delay a stop.
const STOP_PATIENCE: Duration = Duration::from_secs(5);
const LINGER: Duration = Duration::from_millis(500);

/// Why the broker gives a connection up.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Socket(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it has been silent for too long")]
    Silent,
    #[error("it is slow to finish a request or to read replies, and maxBufferedBytes is spent")]
    Slow,
}

/// What a connection's next request waits for. Other cores change the budget at any time, so looking
/// at it again could miss that the socket was left unread.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaits {
    Socket,
    FreeHands,
    Budget,
}

struct Connection {
    session: Rc<Session>,
    stream: TcpStream,
    /// Bytes that are read and not yet served.
    input: Vec<u8>,
    /// Whether no more requests will be read.
    ending: bool,
    outbox: Outbox,
    /// In the order of their acknowledgements, each with its size and when it was read.
    sends: VecDeque<(ReturnAddress, Sending, usize, Instant)>,
    send_bytes: usize,
    waiting: FuturesUnordered<LocalBoxFuture<'static, (ReturnAddress, Outcome, usize)>>,
    waiting_bytes: usize,
    outgoing: mpsc::Receiver<Outgoing>,
    asked: HashMap<i32, oneshot::Sender<Frame<'static>>>,
    questions: i32,
    charged: usize,
    /// The time as of this turn.
    now: Instant,
    heard: Instant,
    /// Since when the client has held memory that only it can free, and that others lack.
    hoarding: Option<Instant>,
}

pub async fn serve(core: Rc<Core>, stream: TcpStream, address: SocketAddr) {
    let stopping = core.broker.stopping.clone();
    let (session, outgoing) = Session::new(core, address);
    let now = Instant::now();
    let mut connection = Connection {
        session,
        stream,
        input: Vec::new(),
        ending: false,
        outbox: Outbox::default(),
        sends: VecDeque::new(),
        send_bytes: 0,
        waiting: FuturesUnordered::new(),
        waiting_bytes: 0,
        outgoing,
        asked: HashMap::new(),
        questions: 0,
        charged: 0,
        now,
        heard: now,
        hoarding: None,
    };
    // A token of its own spares every turn a lock that all cores share.
    let served = match stopping.child_token().run_until_cancelled(connection.run()).await {
        Some(served) => served,
        None => timeout(STOP_PATIENCE, connection.wind_down()).await.unwrap_or(Ok(())),
    };
    match served {
        Ok(()) | Err(Fault::Socket(_) | Fault::Silent) => tracing::debug!("{address}: {served:?}"),
        Err(fault) => tracing::warn!("closing the connection of {address}: {fault}"),
    }
    connection.close().await;
}

impl Connection {
    fn broker(&self) -> &Broker {
        &self.session.core.broker
    }

    async fn run(&mut self) -> Result<(), Fault> {
        let mut alarm = pin!(sleep_until(self.now));
        poll_fn(|context| self.turn(alarm.as_mut(), context)).await
    }

    async fn wind_down(&mut self) -> Result<(), Fault> {
        self.ending = true;
        self.run().await?;
        // Closing with unread input would reset the connection, and destroy replies on their way.
        self.stream.shutdown().await?;
        let _ = timeout(LINGER, tokio::io::copy(&mut self.stream, &mut tokio::io::sink())).await;
        Ok(())
    }

    async fn close(self) {
        let Self { session, sends, send_bytes, mut charged, .. } = { self };
        let broker = &session.core.broker;
        broker.members.leave_all(broker, &session.peer);
        broker.budget.charge(&mut charged, send_bytes);
        // A put that still waits for room would be dropped with its future.
        for (_, mut sending, ..) in sends {
            let _ = poll_fn(|context| sending.poll(context)).await;
        }
        broker.budget.charge(&mut charged, 0);
    }

    fn turn(
        &mut self,
        alarm: Pin<&mut Sleep>,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Fault>> {
        self.now = Instant::now();
        self.finish_sends(context);
        let received = self.receive(context);
        self.finish_sends(context);
        self.finish_waiting(context);
        let unsent = self.outbox.len();
        let _ = self.outbox.poll_write(&mut self.stream, context)?;
        // The requests before a malformed one still get the replies that are ready.
        let awaits = received?;
        if self.outbox.len() < unsent {
            self.heard = self.now;
        }
        self.settle();

        let is_held_back = self.has_its_hands_full();
        if awaits == Awaits::FreeHands && !is_held_back
            || unsent >= REPLY_BYTES_MAX && self.outbox.len() < REPLY_BYTES_MAX
        {
            context.waker().wake_by_ref();
        } else if self.ending && !is_held_back && self.sends.is_empty() && self.outbox.len() == 0 {
            // Held pulls end by themselves when the broker stops, but not when the client goes.
            if self.waiting.is_empty() || !self.broker().stopping.is_cancelled() {
                return Poll::Ready(Ok(()));
            }
        }
        let wants_budget = awaits == Awaits::Budget || is_held_back && !self.is_at_its_own_limit();
        self.watch_clock(wants_budget, alarm, context)
    }

    fn held_bytes(&self) -> usize {
        self.send_bytes + self.waiting_bytes + self.outbox.len()
    }

    fn is_at_its_own_limit(&self) -> bool {
        self.held_bytes() >= WORK_BYTES_MAX
            || self.outbox.len() >= REPLY_BYTES_MAX
            || self.waiting.len() >= WAITING_MAX + self.session.held_pulls.get()
    }

    fn has_its_hands_full(&self) -> bool {
        self.is_at_its_own_limit()
            || self.held_bytes() > ALLOWANCE_BYTES && self.broker().budget.is_spent()
    }

    /// Serves what has arrived.
    fn receive(&mut self, context: &mut Context<'_>) -> Result<Awaits, Fault> {
        loop {
            if !self.input.is_empty() {
                let input = std::mem::take(&mut self.input);
                let rest = self.serve_frames(&input, context)?;
                self.input = if rest.len() == input.len() { input } else { rest.to_vec() };
            }
            let length = frame::length(&self.input)?.unwrap_or(0);
            let is_large = length > ALLOWANCE_BYTES && length > self.input.len();
            let has_begun = is_large && self.input.capacity() >= length;
            let is_whole = (1..=self.input.len()).contains(&length);
            if is_whole || self.has_its_hands_full() && !has_begun {
                return Ok(Awaits::FreeHands);
            } else if self.ending {
                return Ok(Awaits::Socket);
            }
            if is_large && !has_begun {
                if self.broker().budget.is_spent() {
                    return Ok(Awaits::Budget);
                }
                self.input.reserve_exact(length - self.input.len());
                self.settle();
            }
            let read = match is_large {
                true => poll_read(&mut self.stream, &mut self.input, context)?,
                false => self.read_small_frames(context)?,
            };
            let Poll::Ready(bytes) = read else { return Ok(Awaits::Socket) };
            (self.heard, self.ending) = (self.now, bytes == 0);
            if bytes >= READ_BYTES / 2 {
                // There is more, but the commit and the other connections go first.
                context.waker().wake_by_ref();
                return Ok(Awaits::Socket);
            }
        }
    }

    fn read_small_frames(&mut self, context: &mut Context<'_>) -> Result<Poll<usize>, Fault> {
        if self.stream.poll_read_ready(context)?.is_pending() {
            return Ok(Poll::Pending);
        }
        let mut buffer = self.session.core.read_buffer.take();
        buffer.clear();
        buffer.reserve_exact(READ_BYTES);
        buffer.extend_from_slice(&self.input);
        let read = poll_read(&mut self.stream, &mut buffer, context)?;
        self.input = self.serve_frames(&buffer, context)?.to_vec();
        self.session.core.read_buffer.set(buffer);
        Ok(read)
    }

    /// Serves whole frames while there is room, and returns the rest.
    fn serve_frames<'a>(
        &mut self,
        mut bytes: &'a [u8],
        context: &mut Context<'_>,
    ) -> Result<&'a [u8], Fault> {
        while !self.has_its_hands_full() {
            let Some(first) = take_sized(&mut bytes)? else { break };
            let Some(access) = &self.session.core.broker.access else {
                self.serve_frame(first, Ok(None), context);
                continue;
            };
            // Signatures are checked faster together. What is not served now is taken again later.
            let mut ahead = bytes;
            let more = std::iter::from_fn(|| take_sized(&mut ahead).ok()?);
            let frames = Several::from_iter([first].into_iter().chain(more).take(AT_ONCE));
            let requests = frames.iter().map(|frame| &frame.0);
            let Session { account: last, core, .. } = &*self.session;
            let accounts =
                access.authenticate(requests, &mut last.borrow_mut(), &mut core.macs.borrow_mut());
            for (index, (frame, account)) in frames.into_iter().zip(accounts).enumerate() {
                if index > 0 && self.has_its_hands_full() {
                    break;
                } else if index > 0 {
                    bytes = &bytes[frame.1..];
                }
                self.serve_frame(frame, account.map(Some), context);
            }
        }
        Ok(bytes)
    }

    #[inline]
    fn serve_frame(
        &mut self,
        (request, size): (Frame<'_>, usize),
        account: Outcome<Option<Rc<Account>>>,
        context: &mut Context<'_>,
    ) {
        if size > ALLOWANCE_BYTES {
            self.hoarding = None;
        }
        if request.is_reply() {
            let asker = self.asked.remove(&request.opaque);
            return drop(asker.map(|asker| asker.send(request.into_owned())));
        }
        let (to, session) = (ReturnAddress::of(&request), Rc::clone(&self.session));
        let answer =
            account.and_then(|account| requests::answer(Call { session, request, account }));
        let outcome = match answer {
            Ok(Answer::Stored(sending)) => {
                self.send_bytes += size;
                return self.sends.push_back((to, sending, size, self.now));
            }
            Ok(Answer::Now(reply)) => Ok(reply),
            // Polling it now keeps the order of requests, as far as each gets without waiting.
            Ok(Answer::Later(mut future)) => match future.poll_unpin(context) {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => {
                    let size = if size > FREE_REQUEST_BYTES { size } else { 0 };
                    self.waiting_bytes += size;
                    return self.waiting.push(future.map(move |it| (to, it, size)).boxed_local());
                }
            },
            Err(refusal) => Err(refusal),
        };
        to.reply(outcome, &self.session.core.broker, &mut self.outbox);
    }

    fn finish_sends(&mut self, context: &mut Context<'_>) {
        let Core { broker, send_latencies, .. } = &*self.session.core;
        while let Some((to, sending, size, read_at)) = self.sends.front_mut()
            && let Poll::Ready(stored) = sending.poll(context)
        {
            sending.reply(stored, *to, broker, &mut self.outbox);
            if let Some(latencies) = send_latencies {
                latencies.observe((self.now - *read_at).as_secs_f64());
            }
            self.send_bytes -= *size;
            self.sends.pop_front();
        }
        send_latencies.iter().for_each(|latencies| latencies.flush());
    }

    fn finish_waiting(&mut self, context: &mut Context<'_>) {
        while self.outbox.len() < REPLY_BYTES_MAX
            && let Poll::Ready(Some((to, outcome, size))) = self.waiting.poll_next_unpin(context)
        {
            self.waiting_bytes -= size;
            to.reply(outcome, &self.session.core.broker, &mut self.outbox);
        }
        while self.outbox.len() < REPLY_BYTES_MAX
            && let Poll::Ready(Some((request, asker))) = self.outgoing.poll_recv(context)
        {
            self.questions = self.questions.wrapping_add(1);
            self.asked.retain(|_, asker| !asker.is_closed());
            self.asked.extend(asker.map(|asker| (self.questions, asker)));
            Frame { opaque: self.questions, ..request }.write(&mut self.outbox.tail);
        }
    }

    /// Tells the budget what the connection holds beyond its allowance and one read. All of that
    /// ends by itself or with a [`Fault::Slow`]. Anything else could keep the budget spent for good,
    /// as the first bytes of the frames that wait for it would.
    fn settle(&mut self) {
        let (input, unread) = (self.input.capacity(), self.waiting_bytes + self.outbox.len());
        let is_unfinished = input > self.input.len().max(ALLOWANCE_BYTES);
        let input = if is_unfinished || input > READ_BYTES { input } else { 0 };
        let unread = if unread > ALLOWANCE_BYTES { unread } else { 0 };
        let budget = &self.session.core.broker.budget;
        budget.charge(&mut self.charged, input + self.send_bytes + unread);
        let is_hoarding = is_unfinished || unread > 0;
        let since = || self.hoarding.filter(|_| budget.is_spent()).unwrap_or(self.now);
        self.hoarding = is_hoarding.then(since);
    }

    /// Gives up on a silent or slow client, or sets the alarm for when it may have become one.
    fn watch_clock(
        &mut self,
        wants_budget: bool,
        mut alarm: Pin<&mut Sleep>,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Fault>> {
        if wants_budget && self.outbox.len() == 0 || !self.sends.is_empty() {
            self.heard = self.now;
        }
        let mut next = self.heard + self.broker().config().idle_timeout;
        if next <= self.now {
            return Poll::Ready(Err(Fault::Silent));
        }
        if let Some(since) = self.hoarding {
            if since + PATIENCE <= self.now && self.broker().budget.is_spent() {
                return Poll::Ready(Err(Fault::Slow));
            }
            next = next.min(self.now + PATIENCE / 4);
        }
        if wants_budget {
            next = self.now + LOOK_AGAIN;
        }
        // Moving a timer costs more than one that rings early.
        if alarm.is_elapsed() || next < alarm.deadline() {
            alarm.as_mut().reset(next);
        }
        ready!(alarm.poll(context));
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

/// As [`Frame::take`], with the frame's size.
#[inline]
fn take_sized<'a>(bytes: &mut &'a [u8]) -> Result<Option<(Frame<'a>, usize)>, Malformed> {
    let before = bytes.len();
    Ok(Frame::take(bytes)?.map(|frame| (frame, before - bytes.len())))
}

/// Reads into the room that `buffer` has.
fn poll_read(
    stream: &mut TcpStream,
    buffer: &mut Vec<u8>,
    context: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    pin!(stream.read_buf(buffer)).poll(context)
}
