//! What on this machine holds the store back, and how to fix it.

use std::io;
use std::path::Path;

use anyhow::{Result, ensure};
use io_uring::{IoUring, Probe, opcode, squeue};
use ringstore::{IoPath, Message, ReadRequest, Settings, Store};
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

use super::machine::{self, Device, Machine};
use super::options::{Cores, size_in};
use super::scratch::{self, Site};
use super::units;

/// The first with every io_uring feature that the store asks for.
const KERNEL_WANTED: (u32, u32) = (6, 1);
const OPEN_FILES_WANTED: u64 = 1024;
const SEGMENT_BYTES: u64 = 1 << 30;
const TRIAL_SEGMENT_BYTES: u64 = 1 << 20;
/// The segment being written, the next, and room for queue and index files.
const SEGMENTS_WANTED: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// The store runs, but slower or less safely than it could.
    Warning,
    /// The store does not run.
    Failure,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub found: String,
    pub fix: Option<&'static str>,
}

impl Finding {
    /// A warning if there is something to fix.
    fn new(check: &'static str, found: impl ToString, fix: Option<&'static str>) -> Self {
        let status = if fix.is_some() { Status::Warning } else { Status::Ok };
        Self { check, status, found: found.to_string(), fix }
    }
}

/// It writes only a small store in a scratch directory, and not even that if `dir` is a store.
pub fn examine(dir: &Path, settings: &Settings) -> Result<Vec<Finding>> {
    let dir = std::path::absolute(dir)?;
    let existing = scratch::nearest_existing(&dir);
    let (machine, device) = (Machine::under(existing), Device::under(existing));
    let ring = IoUring::new(2);
    let is_filtered =
        machine::field("/proc/self/status", "Seccomp").is_some_and(|mode| mode != "0");
    let disabled = machine::line_of("/proc/sys/kernel/io_uring_disabled");
    let is_disabled = disabled.is_some_and(|level| level != "0");
    let mut findings = vec![
        kernel(&machine.kernel),
        uring(&ring, is_disabled, is_filtered),
        seccomp(is_filtered, ring.is_err() && !is_disabled),
        locked_memory(settings),
        open_files(),
        cores(machine.cores),
        file_system(&machine),
        write_cache(&machine),
        free_space(machine::free_bytes(existing)?, settings),
    ];
    let trial = scratch::store_around(&dir).is_none().then(|| try_store(&dir, settings));
    let path = trial.as_ref().and_then(|trial| trial.as_ref().ok());
    findings.push(alignment(device.as_ref(), path));
    findings.push(match trial {
        None => Finding::new("store", "not tried: the lab never writes into a store", None),
        Some(Ok(path)) => Finding::new("store", format!("put and read a message on {path}"), None),
        Some(Err(error)) => {
            let fix =
                "choose a directory that you can write, and settings that this machine allows";
            Finding {
                status: Status::Failure,
                ..Finding::new("store", format!("{error:#}"), Some(fix))
            }
        }
    });
    Ok(findings)
}

fn try_store(dir: &Path, settings: &Settings) -> Result<IoPath> {
    let site = Site::claim(dir)?;
    let scratch = site.scratch()?;
    let store = Store::open(&scratch, settings.clone().segment_bytes(TRIAL_SEGMENT_BYTES))?;
    store.put(&Message::new("doctor", 0, "x"))?;
    let read = store.read(&ReadRequest::new("doctor", 0, 0))?.messages;
    ensure!(read.first().is_some_and(|message| message.body() == b"x"), "a message was lost");
    store.close()?;
    Ok(store.io_path().clone())
}

fn kernel(release: &str) -> Finding {
    let mut numbers = release.split(['.', '-']).map(|part| part.parse().unwrap_or(0));
    let is_old = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < KERNEL_WANTED;
    let fix = "upgrade to Linux 6.1 or later, whose io_uring is faster";
    Finding::new("kernel", format!("Linux {release}"), is_old.then_some(fix))
}

fn uring(ring: &io::Result<IoUring>, is_disabled: bool, is_filtered: bool) -> Finding {
    let ring = match ring {
        Ok(ring) => ring,
        Err(error) => {
            let fix = match (is_disabled, is_filtered, error.raw_os_error()) {
                (true, ..) => "run `sysctl kernel.io_uring_disabled=0`",
                (_, true, _) => "allow it in the seccomp filter, as below",
                (_, _, Some(libc::ENOMEM)) => "raise `ulimit -l`",
                _ => "use a kernel built with CONFIG_IO_URING, and allow it in SELinux or AppArmor",
            };
            let found = format!("refused, so the store falls back to pwrite: {error}");
            return Finding::new("io_uring", found, Some(fix));
        }
    };
    let mut probe = Probe::new();
    let needed = [opcode::Read::CODE, opcode::Write::CODE, opcode::Fsync::CODE];
    let is_whole = ring.submitter().register_probe(&mut probe).is_ok()
        && needed.iter().all(|&code| probe.is_supported(code));
    if !is_whole {
        return Finding::new("io_uring", "lacks read, write or fsync", Some("upgrade the kernel"));
    }
    let polled = IoUring::<squeue::Entry>::builder().setup_sqpoll(1).build(2);
    let found = if polled.is_ok() { "available, with SQPOLL" } else { "available, without SQPOLL" };
    Finding::new("io_uring", found, None)
}

fn seccomp(is_filtered: bool, is_uring_refused: bool) -> Finding {
    let fix = "allow io_uring_setup, io_uring_enter and io_uring_register: in Docker with \
               `--security-opt seccomp=PROFILE`, in systemd with SystemCallFilter=";
    match (is_filtered, is_uring_refused) {
        (false, _) => Finding::new("seccomp", "no filter", None),
        (true, false) => Finding::new("seccomp", "a filter is in force", None),
        (true, true) => Finding::new("seccomp", "a filter is in force", Some(fix)),
    }
}

fn locked_memory(settings: &Settings) -> Finding {
    let Some(limit) = getrlimit(Resource::Memlock).current else {
        return Finding::new("memlock", "unlimited", None);
    };
    // Each reactor registers the tail buffer, which is about a quarter of the budget.
    let listed = Cores::in_setting(settings, "reactorCpus").len().max(1) as u64;
    let reactors = size_in(settings, "reactors").unwrap_or(listed);
    let needed = size_in(settings, "memoryBudget").unwrap_or(0) / 4 * reactors;
    let is_short = settings.get("registeredBuffers").as_deref() == Some("true") && limit < needed;
    let fix = "raise `ulimit -l` (LimitMEMLOCK= in systemd), or set registeredBuffers=false";
    let (limit, needed) = (units::bytes(limit), units::bytes(needed));
    let found =
        format!("{limit}; only registeredBuffers=true needs it, and then at least {needed}");
    Finding::new("memlock", found, is_short.then_some(fix))
}

fn open_files() -> Finding {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let fix = "raise `ulimit -n` (LimitNOFILE= in systemd) to 1024 or more";
    Finding::new("open files", limit, (limit < OPEN_FILES_WANTED).then_some(fix))
}

fn cores(count: usize) -> Finding {
    let fix = "allow a second core, so that building queues does not delay commits";
    Finding::new("cores", count, (count < 2).then_some(fix))
}

fn file_system(machine: &Machine) -> Finding {
    let name = machine.file_system.as_deref().unwrap_or("unknown");
    let mut options = machine.mount_options.as_deref().unwrap_or_default().split(',');
    let skips_flushes = options
        .any(|option| matches!(option, "nobarrier" | "barrier=0" | "volatile" | "fsync=volatile"));
    let (remark, fix) = match name {
        _ if machine.is_volatile() => {
            (", which is memory: nothing survives a reboot", Some("use a directory on a disk"))
        }
        _ if skips_flushes => (
            ", mounted so that a sync does not reach the medium",
            Some("mount it without nobarrier, barrier=0 or volatile"),
        ),
        "ext4" | "xfs" => ("", None),
        "overlay" => (", a container's own layer", Some("mount a volume on ext4 or XFS")),
        "btrfs" | "zfs" | "bcachefs" => {
            (", which copies on write and so slows small commits", Some("use ext4 or XFS"))
        }
        _ => (", on which ringstore is not tested", Some("use ext4 or XFS on a local disk")),
    };
    Finding::new("file system", format!("{name}{remark}"), fix)
}

fn write_cache(machine: &Machine) -> Finding {
    let found = match (machine.write_cache.as_deref(), machine.fua) {
        (Some("write back"), Some(true)) => "volatile, with FUA: syncMethod=dsync may be faster",
        (Some("write back"), _) => "volatile, without FUA: each commit flushes it",
        (Some(_), _) => "none reported, so no flushes are sent: the device must protect its cache",
        (None, _) => {
            let fix = "check on the host that the disk behind this directory honours flushes";
            return Finding::new("write cache", "unknown: no block device in sight", Some(fix));
        }
    };
    Finding::new("write cache", found, None)
}

fn free_space(free_bytes: u64, settings: &Settings) -> Finding {
    let segment_bytes = size_in(settings, "mappedFileSizeCommitLog").unwrap_or(SEGMENT_BYTES);
    let fix = "make room for three segments, or lower mappedFileSizeCommitLog";
    let is_short = free_bytes < SEGMENTS_WANTED * segment_bytes;
    Finding::new("free space", units::bytes(free_bytes), is_short.then_some(fix))
}

fn alignment(device: Option<&Device>, path: Option<&IoPath>) -> Finding {
    let number = |name| device?.attribute(name)?.parse::<i64>().ok();
    let sectors = number("queue/logical_block_size").zip(number("queue/physical_block_size"));
    let sectors = sectors.map_or("sector size unknown".into(), |(logical, physical)| {
        format!("sectors of {logical} bytes, physically {physical}")
    });
    let (remark, fix) = match path.map(|path| (path.direct_block_bytes, &path.fallback)) {
        _ if number("alignment_offset").is_some_and(|offset| offset != 0) => (
            "; the partition starts inside a physical sector".into(),
            Some("make the partition start on a multiple of 1 MiB"),
        ),
        Some((Some(block), _)) => (format!("; direct I/O in blocks of {block}"), None),
        Some((None, Some(_))) => (
            "; no direct I/O, so the log goes through the page cache".into(),
            Some("use ext4 without data=journal, or XFS"),
        ),
        _ => (String::new(), None),
    };
    Finding::new("alignment", sectors + &remark, fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_ring_gets_the_fix_for_its_cause() {
        let fix = |errno, is_disabled, is_filtered| {
            uring(&Err(io::Error::from_raw_os_error(errno)), is_disabled, is_filtered).fix.unwrap()
        };
        assert!(fix(libc::EPERM, true, true).contains("sysctl"));
        assert!(fix(libc::EPERM, false, true).contains("seccomp"));
        assert!(fix(libc::ENOMEM, false, false).contains("ulimit -l"));
        assert!(fix(libc::ENOSYS, false, false).contains("CONFIG_IO_URING"));
    }

    #[test]
    fn file_systems_that_lose_data_get_a_warning() {
        let status = |name: &str, options: &str| {
            let (file_system, mount_options) = (Some(name.into()), Some(options.into()));
            super::file_system(&Machine { file_system, mount_options, ..Machine::default() }).status
        };
        assert_eq!(status("ext4", "rw,discard"), Status::Ok);
        assert_eq!(status("ext4", "rw,nobarrier"), Status::Warning);
        assert_eq!(status("tmpfs", "rw"), Status::Warning);
    }

    #[test]
    fn kernels_compare_by_number() {
        assert_eq!(kernel("5.15.0-91-generic").status, Status::Warning);
        assert_eq!(kernel("6.12.3").status, Status::Ok);
    }
}
