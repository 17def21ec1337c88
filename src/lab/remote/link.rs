//! A connection with many requests in flight. Those made between two polls leave in one write.

use std::io;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::{Result, anyhow};
use smallvec::SmallVec;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::{Broker, PATIENCE};
use crate::lab::interrupt;
use crate::remoting::hmac::{AT_ONCE, Macs};
use crate::remoting::signature::{self, ACCESS_KEY, SIGNATURE, Signature};
use crate::remoting::{Frame, FrameWriter, frame};

const TICK: Duration = Duration::from_secs(1);

pub struct Link<'a> {
    broker: &'a Broker,
    stream: TcpStream,
    output: Vec<u8>,
    written: usize,
    /// Where in `output` the signatures go that `macs` is to give.
    unsigned: Vec<Range<usize>>,
    macs: Macs,
    input: Vec<u8>,
    taken: usize,
    /// The least room for a read.
    read_bytes: usize,
    ticks: Interval,
    silent_for: Duration,
}

impl<'a> Link<'a> {
    /// It belongs to the runtime that this is called in.
    pub fn new(
        broker: &'a Broker,
        stream: std::net::TcpStream,
        read_bytes: usize,
    ) -> io::Result<Self> {
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            broker,
            stream: TcpStream::from_std(stream)?,
            output: Vec::new(),
            written: 0,
            unsigned: Vec::new(),
            macs: Macs::default(),
            input: Vec::new(),
            taken: 0,
            read_bytes,
            ticks,
            silent_for: Duration::ZERO,
        })
    }

    /// The reply has `id` as its `opaque`.
    #[inline]
    pub fn send(&mut self, code: i32, id: usize, fields: &[(&str, &str)], body: &[u8]) {
        let (encoding, opaque) = (self.broker.encoding, id as i32);
        let mut writer = FrameWriter::new(&mut self.output, encoding, (code, opaque, 0), "");
        fields.iter().for_each(|(name, value)| writer.text(name, value));
        if let Some(credentials) = &self.broker.credentials {
            let mut signed = SmallVec::<_, 16>::from(fields);
            signed.push((ACCESS_KEY, &credentials.access_key));
            credentials.start(&mut self.macs, (&signed, body), |_| true);
            writer.text(ACCESS_KEY, &credentials.access_key);
            self.unsigned.push(writer.blank(SIGNATURE, size_of::<Signature>()));
        }
        writer.finish(body.len());
        self.output.extend_from_slice(body);
        if self.unsigned.len() == AT_ONCE {
            self.sign();
        }
    }

    fn sign(&mut self) {
        for (blank, mac) in self.unsigned.drain(..).zip(&self.macs.finish()) {
            self.output[blank].copy_from_slice(&signature::spell(mac));
        }
    }

    /// Sends what waits, and shows `take` the next reply.
    #[inline]
    pub fn poll_reply<T>(
        &mut self,
        context: &mut Context<'_>,
        take: impl FnOnce(&Frame<'_>) -> Result<T>,
    ) -> Poll<Result<T>> {
        loop {
            let mut rest = &self.input[self.taken..];
            let frame = Frame::take(&mut rest)?;
            self.taken = self.input.len() - rest.len();
            match frame {
                Some(reply) if reply.is_reply() => return Poll::Ready(take(&reply)),
                Some(_) => {}
                None => ready!(self.poll_transfer(context))?,
            }
        }
    }

    /// Ready when more bytes have come.
    fn poll_transfer(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        if !self.unsigned.is_empty() {
            self.sign();
        }
        while self.written < self.output.len()
            && let Poll::Ready(bytes) =
                Pin::new(&mut self.stream).poll_write(context, &self.output[self.written..])?
        {
            self.written += bytes;
        }
        if self.written * 2 >= self.output.len() {
            self.output.drain(..std::mem::take(&mut self.written));
        }
        self.input.drain(..std::mem::take(&mut self.taken));
        let missing = frame::length(&self.input)?.unwrap_or(0).saturating_sub(self.input.len());
        self.input.reserve(missing.max(self.read_bytes));
        if let Poll::Ready(bytes) = pin!(self.stream.read_buf(&mut self.input)).poll(context)? {
            self.silent_for = Duration::ZERO;
            return Poll::Ready(match bytes {
                0 => Err(anyhow!("the broker closed the connection")),
                _ => Ok(()),
            });
        }
        while self.silent_for <= PATIENCE {
            ready!(self.ticks.poll_tick(context));
            interrupt::check()?;
            self.silent_for += TICK;
        }
        Poll::Ready(Err(anyhow!("the broker has not answered for {PATIENCE:?}")))
    }
}
