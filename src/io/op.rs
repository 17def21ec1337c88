//! Operations that own their buffers, and the channel that sees them through to the end.

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::BytesMut;
use smallvec::SmallVec;

use super::{File, Mapping, Pinned, SyncScope, aligned};

/// How often in a row an operation may make no progress.
const ATTEMPTS_MAX: u32 = 64;

/// More than a write is ever padded with.
const ZEROS_BYTES: u64 = 18 << 20;

/// Aligned zeros. They are never written to, so they take no memory.
#[allow(unsafe_code)]
fn zeros(len: usize) -> &'static [u8] {
    static ZEROS: LazyLock<Mapping> =
        LazyLock::new(|| Mapping::anonymous(ZEROS_BYTES).expect("address space for zeros"));
    // SAFETY: the mapping is private to this function, reads as zeros and is never unmapped.
    let all = unsafe { std::slice::from_raw_parts(ZEROS.base(), ZEROS.size()) };
    &all[..len]
}

/// The bytes of a write. Nothing can change them while the write holds them.
///
/// They go out as one request, since a device's cost for each can exceed that of 200 KB of data.
pub struct Source {
    pub blocks: Pinned,
    /// Comes after `blocks`.
    pub last: Option<BytesMut>,
    /// How many zeros come after that.
    pub zeros: usize,
}

impl Source {
    fn parts(&self) -> [&[u8]; 3] {
        [self.blocks.contiguous(), self.last.as_deref().unwrap_or_default(), zeros(self.zeros)]
    }

    pub fn len(&self) -> usize {
        self.parts().iter().map(|part| part.len()).sum()
    }

    /// All but the first `skip` bytes, in parts that are not empty.
    pub fn after(&self, mut skip: usize) -> SmallVec<IoSlice<'_>, 3> {
        let rest = self.parts().into_iter().map(|part| {
            let (skipped, rest) = part.split_at(skip.min(part.len()));
            skip -= skipped.len();
            IoSlice::new(rest)
        });
        rest.filter(|part| !part.is_empty()).collect()
    }
}

/// An aligned copy of `parts` in one piece.
pub fn joined(parts: &[IoSlice<'_>]) -> BytesMut {
    let mut copy = aligned(parts.iter().map(|part| part.len()).sum(), 4096);
    copy.clear();
    parts.iter().for_each(|part| copy.extend_from_slice(part));
    copy
}

pub enum Action {
    /// Fills the whole buffer.
    Read(BytesMut),
    Write {
        source: Source,
        durable: bool,
    },
    Sync(SyncScope),
}

pub struct Op {
    pub file: Arc<dyn File>,
    pub action: Action,
    /// The submitter's own.
    pub tag: u64,
    /// Nothing else is in flight, and the submitter would only wait. So a system call will do.
    pub is_alone: bool,
    at: u64,
    /// A short transfer resumes at a multiple of this.
    block_bytes: usize,
    done: usize,
    attempts: u32,
}

impl Op {
    pub fn new(file: Arc<dyn File>, at: u64, block_bytes: u64, action: Action, tag: u64) -> Self {
        let block_bytes = block_bytes as usize;
        Self { file, action, tag, is_alone: false, at, block_bytes, done: 0, attempts: 0 }
    }

    /// Where the next attempt starts: in the file, and in the buffer.
    pub fn position(&self) -> (u64, usize) {
        (self.at + self.done as u64, self.done)
    }

    /// [`Self::attempt`], as a driver reports it.
    pub fn attempted(mut self) -> (Self, io::Result<usize>) {
        let result = self.attempt();
        (self, result)
    }

    /// One system call for what is left.
    pub fn attempt(&mut self) -> io::Result<usize> {
        let (at, skip) = self.position();
        match &mut self.action {
            Action::Read(buffer) => self.file.read_at(&mut buffer[skip..], at),
            Action::Write { source, durable } => {
                self.file.write_parts_at(&source.after(skip), at, *durable)
            }
            Action::Sync(scope) => self.file.sync(*scope).map(|()| 0),
        }
    }

    /// Runs the operation to its end on this thread.
    pub fn run(&mut self) -> io::Result<()> {
        loop {
            let result = self.attempt();
            if let Some(outcome) = self.account(result) {
                return outcome;
            }
        }
    }

    /// Takes in one attempt's result. `None` asks for another attempt.
    fn account(&mut self, result: io::Result<usize>) -> Option<io::Result<()>> {
        let (len, cut_short) = match &self.action {
            Action::Read(buffer) => (buffer.len(), io::ErrorKind::UnexpectedEof),
            Action::Write { source, .. } => (source.len(), io::ErrorKind::WriteZero),
            Action::Sync(_) => (0, io::ErrorKind::Other),
        };
        let stalled_by = match result {
            Ok(bytes) if self.done + bytes == len => return Some(Ok(())),
            Ok(0) => return Some(Err(cut_short.into())),
            Ok(bytes) if bytes >= self.block_bytes => {
                self.done += bytes - bytes % self.block_bytes;
                self.attempts = 0;
                return None;
            }
            Ok(_) => cut_short.into(),
            // These three mean that nothing happened. Any other failed sync is final: a second one
            // can report success for data that is already lost.
            Err(error) => match error.raw_os_error() {
                Some(libc::EAGAIN | libc::EINTR | libc::ECANCELED) => error,
                _ => return Some(Err(error)),
            },
        };
        self.attempts += 1;
        (self.attempts == ATTEMPTS_MAX).then_some(Err(stalled_by))
    }
}

/// Carries out single attempts, in any order.
pub trait Driver: Send {
    fn submit(&mut self, op: Op);

    /// Starts what was submitted, if that takes no waiting.
    fn start(&mut self) {}

    /// Starts what was submitted, then waits for a completion, the bell or the timeout. It may
    /// return early. After an error the driver is only fit to be dropped.
    fn reap(
        &mut self,
        timeout: Option<Duration>,
        done: &mut Vec<(Op, io::Result<usize>)>,
    ) -> io::Result<()>;

    /// As [`Self::reap`], but takes only what has completed already. For a driver without a bell.
    fn collect(&mut self, done: &mut Vec<(Op, io::Result<usize>)>) -> io::Result<()> {
        self.reap(Some(Duration::ZERO), done)
    }

    /// Readable when there is something to collect.
    fn readiness(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// A driver whose operations complete whole or fail: it resumes short and interrupted ones.
pub struct Channel {
    driver: Box<dyn Driver>,
    attempts: Vec<(Op, io::Result<usize>)>,
    in_flight: usize,
}

impl Channel {
    pub fn new(driver: Box<dyn Driver>) -> Self {
        Self { driver, attempts: Vec::new(), in_flight: 0 }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn submit(&mut self, op: Op) {
        self.in_flight += 1;
        self.driver.submit(op);
    }

    pub fn start(&mut self) {
        self.driver.start();
    }

    pub fn readiness(&self) -> Option<BorrowedFd<'_>> {
        self.driver.readiness()
    }

    /// As [`Driver::reap`].
    pub fn reap(
        &mut self,
        timeout: Option<Duration>,
        finished: impl FnMut(Op, io::Result<()>),
    ) -> io::Result<()> {
        self.driver.reap(timeout, &mut self.attempts).map(|()| self.account(finished))
    }

    /// As [`Driver::collect`].
    pub fn collect(&mut self, finished: impl FnMut(Op, io::Result<()>)) -> io::Result<()> {
        self.driver.collect(&mut self.attempts).map(|()| self.account(finished))
    }

    fn account(&mut self, mut finished: impl FnMut(Op, io::Result<()>)) {
        for (mut op, result) in self.attempts.drain(..) {
            match op.account(result) {
                Some(outcome) => {
                    self.in_flight -= 1;
                    finished(op, outcome);
                }
                None => self.driver.submit(op),
            }
        }
    }
}
