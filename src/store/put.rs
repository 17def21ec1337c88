//! Puts, and waiting for their acknowledgements.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use super::engine::Engine;
use super::{Store, park};
use crate::commit_log::{Appended, Caller, Log, Mark, Placements, WhenFull};
use crate::error::{Error, Result};
use crate::format::message::Message;
use crate::format::position::{LogOffset, MessageId, QueueOffset};
use crate::format::record::Placement;
use crate::settings::Settings;

/// Where an acknowledged message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// Its place in its queue.
    pub queue_offset: QueueOffset,
    /// Where its record starts.
    pub log_offset: LogOffset,
    /// Its record's size in bytes.
    pub size: u32,
    /// When it was stored, in Unix milliseconds. This never decreases along the log.
    pub stored_ms: i64,
    store_host: SocketAddr,
}

impl Receipt {
    #[inline]
    fn new(placement: &Placement, store_host: SocketAddr) -> Self {
        let Placement { log_offset, queue_offset, stored_ms, size } = *placement;
        Self {
            queue_offset: queue_offset.into(),
            log_offset: log_offset.into(),
            size,
            stored_ms,
            store_host,
        }
    }

    /// The message's id.
    pub fn id(&self) -> MessageId {
        MessageId { host: self.store_host, log_offset: self.log_offset }
    }
}

/// Appended messages on their way to a mark.
pub(super) struct Pending<L: Deref<Target = Log>> {
    /// Taken when the outcome is handed out.
    state: Option<Result<(L, Appended)>>,
    mark: Mark,
    /// Identifies the waker that the log holds, which keeps this address from being reused.
    registered: Option<(usize, usize)>,
}

impl<L: Deref<Target = Log>> Pending<L> {
    #[inline]
    pub fn new(log: L, appended: Result<Appended>, mark: Mark) -> Self {
        Self { state: Some(appended.map(|appended| (log, appended))), mark, registered: None }
    }

    #[inline]
    fn poll(&mut self, waker: &Waker) -> Poll<Result<(Placements, SocketAddr)>> {
        let outcome = match self.state.as_mut().expect("polled after it finished") {
            Ok((log, appended)) => {
                ready!(Self::advance(log, appended, self.mark, &mut self.registered, waker))
                    .map(|placed| (placed, log.store_host()))
            }
            Err(error) => Err(error.clone()),
        };
        self.state = None;
        Poll::Ready(outcome)
    }

    #[inline]
    fn advance(
        log: &Log,
        appended: &mut Appended,
        mark: Mark,
        registered: &mut Option<(usize, usize)>,
        waker: &Waker,
    ) -> Poll<Result<Placements>> {
        if let Appended::Waiting(ticket) = appended {
            *appended = Appended::Placed(ready!(log.poll_ticket(ticket, waker))?);
        }
        let Appended::Placed(placed) = appended else { unreachable!("just left the line") };
        let end = placed.last().map_or(0, Placement::end);
        if log.mark(mark) < end {
            let identity = (waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr());
            let is_new = registered.replace(identity) != Some(identity);
            ready!(log.poll_mark(mark, end, is_new.then_some(waker)))
                .map_err(Error::OutcomeUnknown)?;
        }
        Poll::Ready(Ok(std::mem::take(placed)))
    }

    #[inline]
    pub fn wait(mut self) -> Result<(Placements, SocketAddr)> {
        match &mut self.state {
            Some(Ok((log, Appended::Placed(placed))))
                if placed.last().is_none_or(|last| last.end() <= log.mark(self.mark)) =>
            {
                Ok((std::mem::take(placed), log.store_host()))
            }
            _ => park::until_ready(None, |waker| self.poll(waker)).expect("there is no deadline"),
        }
    }
}

impl<L: Deref<Target = Log>> Drop for Pending<L> {
    #[inline]
    fn drop(&mut self) {
        if let Some(Ok((log, Appended::Waiting(ticket)))) = &self.state {
            log.cancel(ticket);
        }
    }
}

#[inline]
fn one((placed, host): (Placements, SocketAddr)) -> Receipt {
    Receipt::new(&placed[0], host)
}

fn many((placed, host): (Placements, SocketAddr)) -> Vec<Receipt> {
    placed.iter().map(|placement| Receipt::new(placement, host)).collect()
}

macro_rules! put_future {
    ($(#[$doc:meta])* $name:ident, $output:ty, $convert:ident) => {
        $(#[$doc])*
        ///
        /// Await it, or block with `wait`. If it is dropped first, what it carried may or may not be
        /// stored.
        #[must_use = "a put that is dropped may never be stored"]
        pub struct $name(Pending<Arc<Log>>);

        impl $name {
            /// Blocks until the acknowledgement.
            #[inline]
            pub fn wait(self) -> Result<$output> {
                self.0.wait().map($convert)
            }
        }

        impl Future for $name {
            type Output = Result<$output>;

            #[inline]
            fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
                self.0.poll(context.waker()).map_ok($convert)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

put_future! {
    /// A put in flight.
    Put, Receipt, one
}

put_future! {
    /// A batch in flight.
    PutBatch, Vec<Receipt>, many
}

impl Engine {
    /// Checks all of `messages`, then appends them.
    #[inline]
    fn append(
        &self,
        messages: &[Message<'_>],
        when_full: WhenFull,
        caller: Caller,
    ) -> Result<(&Arc<Log>, Appended)> {
        let log = &self.writer()?.log;
        for message in messages {
            self.shelf.settings.check_message_for(message, self.shelf.sizes.segment_bytes)?;
        }
        Ok((log, log.append(&compress(messages, &self.shelf.settings), when_full, caller)?))
    }

    #[inline]
    pub fn put(&self, messages: &[Message<'_>]) -> Result<(Placements, SocketAddr)> {
        let (log, appended) = self.append(messages, WhenFull::Wait, Caller::Blocks)?;
        Pending::new(&**log, Ok(appended), Mark::Visible).wait()
    }

    #[inline]
    fn start_put(&self, messages: &[Message<'_>], when_full: WhenFull) -> Pending<Arc<Log>> {
        let appended = self.append(messages, when_full, Caller::Continues);
        let state = Some(appended.map(|(log, appended)| (Arc::clone(log), appended)));
        Pending { state, mark: Mark::Visible, registered: None }
    }

    pub fn flush(&self) -> Result<()> {
        let log = &self.writer()?.log;
        Pending::new(&**log, log.flush(false), Mark::Durable).wait().map(drop)
    }
}

#[inline]
fn compress<'a, 'b>(messages: &'a [Message<'b>], settings: &Settings) -> Cow<'a, [Message<'b>]> {
    let Some(codec) = settings.compression else { return Cow::Borrowed(messages) };
    let compress = |message: &Message<'b>| {
        let body = message.body();
        let wanted = message.codec.is_none() && body.len() as u64 >= settings.compress_from_bytes;
        match wanted.then(|| codec.compress(body)).filter(|smaller| smaller.len() < body.len()) {
            Some(smaller) => message.with_body(smaller.into()).compressed_with(codec),
            None => message.clone(),
        }
    };
    messages.iter().map(compress).collect()
}

impl Store {
    /// Stores a message and blocks until it is acknowledged.
    ///
    /// # Errors
    ///
    /// After [`Error::OutcomeUnknown`] the message may be stored; after any other error it is not.
    #[inline]
    pub fn put(&self, message: &Message<'_>) -> Result<Receipt> {
        self.engine().put(std::slice::from_ref(message)).map(one)
    }

    /// Starts a put, and waits for nothing. Only under `ASYNC_FLUSH` can a stalled file system hold it
    /// up, in a page fault on the tail file.
    ///
    /// The message takes its place in the log's order during this call, so one caller's puts keep
    /// their order however their futures are polled. If the disk is behind, the put holds a copy of
    /// the message until there is room, so bound how many you keep in flight.
    #[inline]
    pub fn put_async(&self, message: &Message<'_>) -> Put {
        Put(self.engine().start_put(std::slice::from_ref(message), WhenFull::Wait))
    }

    /// As [`Store::put_async`], but answers [`Error::Busy`] at once if there is no room now.
    pub fn try_put(&self, message: &Message<'_>) -> Result<Put> {
        let pending = self.engine().start_put(std::slice::from_ref(message), WhenFull::Refuse);
        match &pending.state {
            Some(Err(error)) => Err(error.clone()),
            _ => Ok(Put(pending)),
        }
    }

    /// Stores messages next to each other, for any queues, and blocks until all are acknowledged.
    ///
    /// If one is illegal, none is stored. A crash, or [`Error::OutcomeUnknown`], may leave a prefix.
    pub fn put_batch(&self, messages: &[Message<'_>]) -> Result<Vec<Receipt>> {
        self.engine().put(messages).map(many)
    }

    /// Starts a batch, as [`Store::put_async`] starts one message.
    pub fn put_batch_async(&self, messages: &[Message<'_>]) -> PutBatch {
        PutBatch(self.engine().start_put(messages, WhenFull::Wait))
    }

    /// Blocks until every earlier put is durable, in either flush mode.
    pub fn flush(&self) -> Result<()> {
        self.engine().flush()
    }

    /// Starts a [`Store::flush`] of the puts made before this call.
    pub fn flush_async(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let start = |log: &Arc<Log>| Pending::new(Arc::clone(log), log.flush(false), Mark::Durable);
        let pending = self.engine().writer().map(|writer| start(&writer.log));
        async {
            let mut pending = pending?;
            std::future::poll_fn(|context| pending.poll(context.waker())).await.map(drop)
        }
    }
}
