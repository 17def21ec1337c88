//! Runs one core's async producers.

use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use ringstore::Reactor;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::unix::AsyncFd;

use super::producer::{NAP_NANOS_MAX, Pause, Producer, Target};
use crate::event_loop::{self, turn, watch};
use crate::lab::meter;

static HAS_URING: LazyLock<bool> = LazyLock::new(|| io_uring::IoUring::new(2).is_ok());

pub fn name() -> &'static str {
    if *HAS_URING { "tokio-uring" } else { "tokio" }
}

/// Makes producers and runs them to their end, on a runtime of this thread's own. They borrow the
/// run's state, so they are joined in one task and not spawned.
pub fn run<'a, T: Target>(
    producers: impl Iterator<Item = io::Result<Producer<'a, T>>>,
    reactor: Option<Reactor>,
    tick: Duration,
) -> io::Result<()> {
    let work = async move {
        let mut producers = producers.collect::<io::Result<Vec<_>>>()?;
        let mut alarm = Alarm::new(meter::nanos(tick))?;
        let reactor = reactor.map(watch).transpose()?;
        poll_fn(|context| {
            loop {
                if let Some(reactor) = &reactor {
                    turn(reactor, context)?;
                }
                let (mut yielded, mut due) = (false, u64::MAX);
                producers.retain_mut(|producer| {
                    let pause = producer.turn(context);
                    yielded |= pause == Pause::Yield;
                    if let Pause::Until(time) = pause {
                        due = due.min(time);
                    }
                    pause != Pause::Finished
                });
                if producers.is_empty() {
                    return Poll::Ready(Ok(()));
                }
                if !yielded && (due == u64::MAX || alarm.poll(due, context)?.is_pending()) {
                    return Poll::Pending;
                }
            }
        })
        .await
    };
    if *HAS_URING {
        tokio_uring::Runtime::new(&tokio_uring::builder())?.block_on(work)
    } else {
        event_loop::runtime()?.block_on(work)
    }
}

/// A timer that is finer than tokio's millisecond, and does not spin.
struct Alarm {
    timer: AsyncFd<OwnedFd>,
    tick_nanos: u64,
    /// When it rings, if it is set.
    rings_at: Option<u64>,
}

impl Alarm {
    fn new(tick_nanos: u64) -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = watch(timerfd_create(TimerfdClockId::Monotonic, flags)?)?;
        Ok(Self { timer, tick_nanos: tick_nanos.max(1), rings_at: None })
    }

    /// Wakes the task at `due`, but no sooner than a tick from now. `Ready` may come early.
    fn poll(&mut self, due: u64, context: &mut Context<'_>) -> io::Result<Poll<()>> {
        if let Poll::Ready(ready) = self.timer.poll_read_ready(context) {
            // Setting the timer again clears its count, which saves a read.
            ready?.clear_ready();
            self.rings_at = None;
            return Ok(Poll::Ready(()));
        }
        let now = meter::now();
        let nap = due.saturating_sub(now).max(self.tick_nanos).min(NAP_NANOS_MAX);
        if self.rings_at.is_none_or(|rings_at| rings_at > now + nap) {
            let it_value = Timespec { tv_sec: 0, tv_nsec: nap.cast_signed() };
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
            self.rings_at = Some(now + nap);
        }
        Ok(Poll::Pending)
    }
}
