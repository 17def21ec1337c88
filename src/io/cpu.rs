//! Which cores a thread may use, and how soon it gets one.
#![allow(unsafe_code)]

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The cores that this process may run on. It asks the main thread, since the calling one may be
/// pinned already.
pub fn allowed() -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(Some(rustix::process::getpid()))?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// Confines the calling thread to `cpus`.
pub fn confine(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}

/// Lets a new thread run on any allowed core. It starts on its parent's, which may be an event
/// loop's single one.
pub fn roam() {
    let _ = allowed().and_then(|cpus| confine(&cpus));
}

/// As [`roam`], but keeps off the core of a parent that is pinned, if there is another. The scheduler
/// tends to run a woken thread on its waker's core, where it would hold an event loop up.
pub fn step_aside() {
    let (Ok(own), Ok(mut cpus)) = (sched_getaffinity(None), allowed()) else { return };
    if own.count() == 1 && cpus.len() > 1 {
        cpus.retain(|&cpu| !own.is_set(cpu));
    }
    let _ = confine(&cpus);
}

/// Asks for the shortest time slice, with which a waking thread gets a busy core at once and not a
/// few milliseconds later. It takes no privilege, and kernels before 6.12 ignore it.
pub fn ask_for_short_slices() {
    const SLICE_NANOS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>();
    // SAFETY: `sched_attr` is plain integers, and both calls take a pointer to one, of this size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let read = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0);
        if read == 0 && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = SLICE_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
