//! The io_uring driver.
//!
//! An operation stays in `in_flight` until its own completion is reaped, so the kernel never sees
//! freed memory. Closing a ring does not wait for it, so dropping the driver drains or leaks.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode, squeue};
use slab::Slab;

use super::{Action, Bell, Driver, DriverOptions, Mapping, Op, SyncScope};

const BELL: u64 = u64::MAX;
const SQ_POLL_IDLE_MS: u32 = 10;
/// Takes every bell's counter. Nothing reads it, and being static it outlives a pending read.
static BELL_SINK: AtomicU64 = AtomicU64::new(0);

/// What a gathering write tells the kernel of its source, which may read it until the completion.
#[derive(Default)]
struct Parts(Vec<libc::iovec>);

// SAFETY: these only point into an `Op` that travels with them, and we never follow them.
unsafe impl Send for Parts {}

pub struct UringDriver {
    ring: IoUring,
    /// Submitted, but not in the ring yet. The ring never holds more than `depth`, so its
    /// completion queue cannot overflow.
    queued: VecDeque<Op>,
    in_flight: Slab<(Op, Parts)>,
    depth: usize,
    bell: Option<Arc<Bell>>,
    bell_armed: bool,
    registered: Option<Arc<Mapping>>,
}

/// Whether this process may use io_uring, with the likely cause and cure if not.
pub fn check_available() -> Result<(), String> {
    match IoUring::new(2) {
        Ok(ring) if ring.params().is_feature_ext_arg() => Ok(()),
        Ok(_) => Err("io_uring needs Linux 5.11 or later".into()),
        Err(error) => Err(match error.raw_os_error() {
            Some(libc::ENOMEM) => format!("io_uring_setup: {error}; raise `ulimit -l`"),
            _ => format!(
                "io_uring_setup: {error}; a seccomp profile such as Docker's default, or the \
                 sysctl kernel.io_uring_disabled, may be blocking it"
            ),
        }),
    }
}

impl UringDriver {
    pub fn new(options: DriverOptions<'_>) -> io::Result<Self> {
        let entries = (options.depth as u32 + 1).next_power_of_two();
        let ring = if options.sq_poll {
            IoUring::builder().setup_sqpoll(SQ_POLL_IDLE_MS).build(entries)?
        } else {
            let mut builder = IoUring::builder();
            builder.setup_coop_taskrun();
            if options.bell.is_some() {
                builder.setup_single_issuer().setup_defer_taskrun();
            }
            // Kernels before 6.1 lack some of those flags.
            builder.build(entries).or_else(|_| IoUring::new(entries))?
        };
        if let Some(fd) = options.lock.and_then(|lock| lock.fd()) {
            ring.submitter().register_files(&[fd.as_raw_fd()])?;
        }
        if let Some(memory) = &options.buffer {
            let whole = libc::iovec { iov_base: memory.base().cast(), iov_len: memory.size() };
            // SAFETY: `registered` keeps the mapping alive for as long as the ring.
            unsafe { ring.submitter().register_buffers(&[whole]) }.map_err(|error| {
                let size = memory.size();
                io::Error::other(format!("registering {size} bytes: {error}; raise `ulimit -l`"))
            })?;
        }
        Ok(Self {
            ring,
            queued: VecDeque::new(),
            in_flight: Slab::new(),
            depth: options.depth,
            bell: options.bell,
            bell_armed: false,
            registered: options.buffer,
        })
    }

    fn entry(&self, op: &mut Op, parts: &mut Parts) -> squeue::Entry {
        let fd = Fd(op.file.fd().expect("a real disk's files have descriptors").as_raw_fd());
        let (at, skip) = op.position();
        match &mut op.action {
            Action::Read(buffer) => {
                let rest = &mut buffer[skip..];
                opcode::Read::new(fd, rest.as_mut_ptr(), rest.len() as u32).offset(at).build()
            }
            Action::Write { source, durable } => {
                let rest = source.after(skip);
                let flags = if *durable { libc::RWF_DSYNC } else { 0 };
                let (start, len) = (rest[0].as_ptr(), rest[0].len() as u32);
                if rest.len() > 1 {
                    parts.0.extend(rest.iter().map(|part| libc::iovec {
                        iov_base: part.as_ptr().cast_mut().cast(),
                        iov_len: part.len(),
                    }));
                    let (parts, count) = (parts.0.as_ptr(), rest.len() as u32);
                    opcode::Writev::new(fd, parts, count).offset(at).rw_flags(flags).build()
                } else if self.registered.is_some() && source.last.is_none() {
                    opcode::WriteFixed::new(fd, start, len, 0).offset(at).rw_flags(flags).build()
                } else {
                    opcode::Write::new(fd, start, len).offset(at).rw_flags(flags).build()
                }
            }
            Action::Sync(SyncScope::Data) => {
                opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build()
            }
            Action::Sync(SyncScope::All) => opcode::Fsync::new(fd).build(),
        }
    }

    fn fill_ring(&mut self) {
        const ROOM: &str = "the ring has an entry for every operation and for the bell";
        while self.in_flight.len() < self.depth
            && let Some(mut op) = self.queued.pop_front()
        {
            let mut parts = Parts::default();
            let entry = self.entry(&mut op, &mut parts);
            let entry = entry.user_data(self.in_flight.insert((op, parts)) as u64);
            // SAFETY: `in_flight` owns the file and the buffers until this entry's completion is
            // reaped. Moving them does not move the memory that they point to.
            unsafe { self.ring.submission().push(&entry) }.expect(ROOM);
        }
        if let Some(bell) = self.bell.as_ref().filter(|_| !self.bell_armed) {
            let read = opcode::Read::new(Fd(bell.fd().as_raw_fd()), BELL_SINK.as_ptr().cast(), 8);
            // SAFETY: the buffer is static, and `bell` keeps the descriptor open.
            unsafe { self.ring.submission().push(&read.build().user_data(BELL)) }.expect(ROOM);
            self.bell_armed = true;
        }
    }

    fn harvest(
        &mut self,
        entered: io::Result<usize>,
        done: &mut Vec<(Op, io::Result<usize>)>,
    ) -> io::Result<()> {
        if let Err(error) = entered {
            match error.raw_os_error() {
                Some(libc::ETIME | libc::EINTR) => {}
                // The entries stay in the ring for the next call.
                Some(libc::EAGAIN | libc::EBUSY) => std::thread::sleep(Duration::from_micros(100)),
                _ => return Err(error),
            }
        }
        for completion in self.ring.completion() {
            let result = completion.result();
            match completion.user_data() {
                BELL => self.bell_armed = false,
                key => done.push((
                    self.in_flight.remove(key as usize).0,
                    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result)),
                )),
            }
        }
        Ok(())
    }
}

impl Driver for UringDriver {
    fn submit(&mut self, op: Op) {
        self.queued.push_back(op);
    }

    fn start(&mut self) {
        if self.queued.front().is_some_and(|op| !op.is_alone) {
            self.fill_ring();
            // What fails to go now stays in the ring, and `reap` reports the cause.
            let _ = self.ring.submit();
        }
    }

    fn reap(
        &mut self,
        timeout: Option<Duration>,
        done: &mut Vec<(Op, io::Result<usize>)>,
    ) -> io::Result<()> {
        // The ring would hand a sync to a kernel thread, and its completion back.
        if let Some(op) = self.queued.pop_front_if(|op| op.is_alone) {
            done.push(op.attempted());
            return Ok(());
        }
        self.fill_ring();
        // Always wait for one event: deferred completions only run when we ask for events.
        let entered = match timeout.map(Timespec::from) {
            Some(limit) => {
                self.ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&limit))
            }
            None => self.ring.submit_and_wait(1),
        };
        self.harvest(entered, done)
    }

    fn collect(&mut self, done: &mut Vec<(Op, io::Result<usize>)>) -> io::Result<()> {
        // Completions are posted whenever the submitter leaves the kernel, so this needs no call.
        let entered = if self.ring.submission().is_empty() { Ok(0) } else { self.ring.submit() };
        self.harvest(entered, done)
    }

    fn readiness(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the ring owns this descriptor, and is borrowed for as long.
        Some(unsafe { BorrowedFd::borrow_raw(self.ring.as_raw_fd()) })
    }
}

impl Drop for UringDriver {
    fn drop(&mut self) {
        self.queued.clear();
        while !self.in_flight.is_empty() {
            if self.reap(None, &mut Vec::new()).is_err() {
                std::mem::forget(std::mem::take(&mut self.in_flight));
            }
        }
    }
}
