//! Threads for the async forms of calls that touch the disk, so that they block no executor.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, Thread};

use futures_channel::oneshot;

use crate::error::{Error, IoContext, Result};
use crate::io::cpu;
use crate::sync::Mutex;

const THREADS_MAX: usize = 8;

type Job = Box<dyn FnOnce() + Send>;

/// Wraps `call` so that the future gets its result, or its panic.
fn package<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> (Job, impl Future<Output = Result<T>>) {
    let (sender, receiver) = oneshot::channel();
    let job = move || drop(sender.send(catch_unwind(AssertUnwindSafe(call))));
    let result = async {
        receiver.await.map_err(|_| Error::Closed)?.unwrap_or_else(|panic| resume_unwind(panic))
    };
    (Box::new(job), result)
}

fn spawn(body: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new().name("ring-offload".into()).spawn(body);
    thread.map(drop).doing("start a thread in", Path::new("this process"))
}

pub async fn on_new_thread<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (job, result) = package(call);
    spawn(|| {
        cpu::roam();
        job();
    })?;
    result.await
}

/// Its threads start as jobs need them, and end when it is closed.
#[derive(Default)]
pub struct Pool(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// The last to fall asleep is woken first, since its caches and its heap are warm.
    asleep: Vec<Thread>,
    threads: usize,
    is_closed: bool,
}

impl Pool {
    pub async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (job, result) = package(call);
        self.send(job)?;
        result.await
    }

    fn send(&self, job: Job) -> Result<()> {
        let mut state = self.0.lock();
        if state.is_closed {
            return Err(Error::Closed);
        }
        let sleeper = state.asleep.pop();
        if sleeper.is_none() && state.threads < THREADS_MAX {
            let shared = Arc::clone(&self.0);
            match spawn(move || work(&shared)) {
                Ok(()) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        state.jobs.push_back(job);
        drop(state);
        sleeper.inspect(|sleeper| sleeper.unpark());
        Ok(())
    }

    /// Jobs that were taken still run.
    pub fn close(&self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        state.asleep.drain(..).for_each(|sleeper| sleeper.unpark());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.close();
    }
}

fn work(shared: &Mutex<State>) {
    cpu::step_aside();
    let this = thread::current();
    loop {
        let mut state = shared.lock();
        // A wake-up can be spurious, or left over from a job that blocked.
        state.asleep.retain(|sleeper| sleeper.id() != this.id());
        if let Some(job) = state.jobs.pop_front() {
            drop(state);
            job();
        } else if state.is_closed {
            return;
        } else {
            state.asleep.push(this.clone());
            drop(state);
            thread::park();
        }
    }
}
