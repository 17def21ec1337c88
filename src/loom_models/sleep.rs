//! Threads and sleeping, in ways that loom sees.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use loom::sync::{Condvar, Mutex};
use loom::thread::{Builder, JoinHandle};

use crate::io::{Driver, Op};

/// loom's default is too small for the store.
const STACK_WORDS: usize = 32 << 10;

/// Runs `model` under every schedule within `LOOM_MAX_PREEMPTIONS`. It may start three threads.
pub fn check(model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.max_branches = 10_000;
    let schedules = Arc::new(AtomicU64::new(0));
    let counted = Arc::clone(&schedules);
    builder.check(move || {
        counted.fetch_add(1, Ordering::Relaxed);
        spawn(model).join().unwrap();
    });
    println!("{schedules:?} schedules: {}", std::thread::current().name().unwrap_or_default());
}

pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().stack_size(STACK_WORDS).spawn(body).unwrap()
}

/// As the store's eventfd and a parked thread: a ring is kept for the next wait. loom's `Notify`
/// would also wake for no reason, which multiplies the schedules and shows no more lost wake-ups.
#[derive(Default)]
pub struct Bell {
    rung: Mutex<bool>,
    sleeper: Condvar,
}

impl Bell {
    pub fn wait(&self) {
        let mut rung = self.rung.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = self.sleeper.wait(rung).unwrap();
        }
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        *self.rung.lock().unwrap() = true;
        self.sleeper.notify_one();
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, bell) = (pin!(future), Arc::<Bell>::default());
    let waker = Waker::from(Arc::clone(&bell));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => bell.wait(),
        }
    }
}

/// A ring that completes its newest operation first.
pub struct Ring {
    queued: VecDeque<Op>,
    bell: Arc<Bell>,
    /// An event loop sleeps on the bell, which then stands for the ring's descriptor too.
    is_polled: bool,
}

impl Ring {
    pub fn new(bell: Arc<Bell>) -> Self {
        Self { queued: VecDeque::new(), bell, is_polled: false }
    }

    pub fn polled(bell: Arc<Bell>) -> Self {
        Self { is_polled: true, ..Self::new(bell) }
    }
}

impl Driver for Ring {
    fn submit(&mut self, op: Op) {
        self.queued.push_front(op);
        if self.is_polled {
            self.bell.wake_by_ref();
        }
    }

    fn collect(&mut self, done: &mut Vec<(Op, io::Result<usize>)>) -> io::Result<()> {
        while !self.queued.is_empty() {
            self.reap(None, done)?;
        }
        Ok(())
    }

    fn reap(
        &mut self,
        _: Option<Duration>,
        done: &mut Vec<(Op, io::Result<usize>)>,
    ) -> io::Result<()> {
        match self.queued.pop_front().map(Op::attempted) {
            Some(completion) => done.push(completion),
            None => self.bell.wait(),
        }
        Ok(())
    }
}
