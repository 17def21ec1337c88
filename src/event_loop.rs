//! What the broker's and the lab's event loops share: a runtime, a core, and turning a reactor.

use std::io;
use std::os::fd::AsRawFd;
use std::task::{Context, Poll};

use ringstore::Reactor;
use rustix::thread::{CpuSet, sched_setaffinity};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Builder, Runtime};

/// A runtime that runs its tasks on the thread that blocks on it.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().max_blocking_threads(2).build()
}

/// Confines the calling thread to `cores`.
pub fn confine(cores: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    Ok(sched_setaffinity(None, &set)?)
}

/// Has the current runtime watch for `owner`'s descriptor to become readable.
#[allow(deprecated, reason = "its successor is unsafe, and an owned descriptor is sound")]
pub fn watch<T: AsRawFd>(owner: T) -> io::Result<AsyncFd<T>> {
    AsyncFd::with_interest(owner, Interest::READABLE)
}

/// Turns `reactor`, which wakes the task when it needs another turn. Fails once the store is closed.
pub fn turn(reactor: &AsyncFd<Reactor>, context: &mut Context<'_>) -> io::Result<()> {
    while let Poll::Ready(ready) = reactor.poll_read_ready(context) {
        ready?.clear_ready();
    }
    reactor.get_ref().turn(context.waker()).map_err(io::Error::other)
}
