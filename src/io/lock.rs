//! The writer's lock: three bytes of RocketMQ's `lock` file, each under an open-file lock.
//!
//! - Byte 0 is the one that RocketMQ locks. Every writing ring holds its descriptor, so it stays
//!   locked until a killed writer's last write has landed.
//! - Byte 1 has a descriptor of its own, which a kill closes at once. It tells a live ringstore,
//!   which is refused, from a dead one, which is waited for.
//! - Byte 2 tells readers that recovery is over.
#![allow(unsafe_code)]

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use super::{Holder, WriterLock};
use crate::error::{Error, IoContext, Result};

const WRITING: i64 = 0;
const ALIVE: i64 = 1;
const ANNOUNCED: i64 = 2;

/// A writer that was just killed may need this long to close its descriptors.
const EXIT_WAIT: Duration = Duration::from_millis(300);
/// And a stalled device this long to finish that writer's last writes.
const DRAIN_WAIT: Duration = Duration::from_secs(60);

pub struct FileLock {
    writing: File,
    alive: File,
}

impl FileLock {
    pub fn take(path: &Path) -> Result<Self> {
        let open = || OpenOptions::new().write(true).create(true).truncate(false).open(path);
        let lock =
            Self { writing: open().doing("open", path)?, alive: open().doing("open", path)? };
        let started = Instant::now();
        while let Some((holder, patience)) = lock.try_take().doing("lock", path)? {
            if started.elapsed() >= patience {
                return Err(Error::Locked { path: path.to_owned(), holder });
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(lock)
    }

    /// Takes the lock, or says who has it and how long to wait for them.
    fn try_take(&self) -> io::Result<Option<(&'static str, Duration)>> {
        Ok(if !try_lock(&self.alive, ALIVE)? {
            Some(("another ringstore writer", EXIT_WAIT))
        } else if try_lock(&self.writing, WRITING)? {
            None
        } else if holder_of(&self.writing, WRITING)? == Holder::Java {
            Some(("another process, most likely a RocketMQ broker", EXIT_WAIT))
        } else {
            Some(("a writer whose last writes the device has not finished", DRAIN_WAIT))
        })
    }
}

impl WriterLock for FileLock {
    fn announce(&self) -> io::Result<()> {
        fcntl(&self.alive, libc::F_OFD_SETLK, libc::F_WRLCK, ANNOUNCED, 1).map(drop)
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.writing.as_fd())
    }
}

impl Drop for FileLock {
    /// Closing is not enough: a ring's teardown, or a forked child, may hold the descriptors longer.
    fn drop(&mut self) {
        for file in [&self.writing, &self.alive] {
            let _ = fcntl(file, libc::F_OFD_SETLK, libc::F_UNLCK, 0, 0);
        }
    }
}

pub fn holder(path: &Path) -> io::Result<Holder> {
    let file = File::open(path)?;
    Ok(match (holder_of(&file, ANNOUNCED)?, holder_of(&file, WRITING)?) {
        (Holder::Ringstore, _) => Holder::Ringstore,
        (_, Holder::Java) => Holder::Java,
        _ => Holder::Nobody,
    })
}

/// Java takes a process's lock; ours belong to an open file and report no process.
fn holder_of(file: &File, byte: i64) -> io::Result<Holder> {
    let found = fcntl(file, libc::F_OFD_GETLK, libc::F_WRLCK, byte, 1)?;
    Ok(match (i32::from(found.l_type), found.l_pid) {
        (libc::F_UNLCK, _) => Holder::Nobody,
        (_, -1) => Holder::Ringstore,
        _ => Holder::Java,
    })
}

fn try_lock(file: &File, byte: i64) -> io::Result<bool> {
    match fcntl(file, libc::F_OFD_SETLK, libc::F_WRLCK, byte, 1) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        other => other.map(|_| true),
    }
}

fn fcntl(file: &File, command: i32, kind: i32, start: i64, len: i64) -> io::Result<libc::flock> {
    let (l_type, l_whence) = (kind as libc::c_short, libc::SEEK_SET as libc::c_short);
    let mut lock = libc::flock { l_type, l_whence, l_start: start, l_len: len, l_pid: 0 };
    // SAFETY: the descriptor is open, and both lock commands take a pointer to one `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}
