//! The wall clock in milliseconds, cheap enough to read for every put.
//!
//! The kernel's clock drains the CPU's pipeline, which is a seventh of a small put. So a thread keeps
//! its last reading for as long as the CPU's cycle counter proves that the millisecond cannot have
//! changed. Unlike the kernel's coarse clock, this never lags.
#![allow(unsafe_code)]

use std::cell::Cell;

use rustix::time::{ClockId, clock_gettime};

/// No constant cycle counter is slower than this.
const NANOS_PER_CYCLE_MAX: u64 = 4;
const NANOS_PER_MS: u64 = 1_000_000;

#[derive(Clone, Copy)]
struct Reading {
    ms: i64,
    /// The counter just before, and for how many cycles `ms` holds.
    at: u64,
    cycles: u64,
}

thread_local! {
    static LAST: Cell<Reading> = const { Cell::new(Reading { ms: 0, at: 0, cycles: 0 }) };
}

/// Unix milliseconds.
#[inline]
pub fn wall_ms() -> i64 {
    let (at, last) = (cycles(), LAST.get());
    if at.is_some_and(|at| at.wrapping_sub(last.at) < last.cycles) {
        return last.ms;
    }
    let now = clock_gettime(ClockId::Realtime);
    let nanos = now.tv_nsec as u64;
    let ms = now.tv_sec * 1000 + (nanos / NANOS_PER_MS) as i64;
    let cycles = (NANOS_PER_MS - nanos % NANOS_PER_MS) / NANOS_PER_CYCLE_MAX;
    LAST.set(Reading { ms, at: at.unwrap_or(0), cycles });
    ms
}

/// The cycle counter, if it runs at one rate through all power states.
#[cfg(target_arch = "x86_64")]
#[inline]
fn cycles() -> Option<u64> {
    use std::arch::x86_64::{__cpuid, _rdtsc};
    const POWER_LEAF: u32 = 0x8000_0007;
    const INVARIANT_COUNTER: u32 = 1 << 8;
    static IS_INVARIANT: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        __cpuid(0x8000_0000).eax >= POWER_LEAF && __cpuid(POWER_LEAF).edx & INVARIANT_COUNTER != 0
    });
    // SAFETY: every x86-64 CPU has this instruction, and it touches no memory.
    IS_INVARIANT.then(|| unsafe { _rdtsc() })
}

#[cfg(not(target_arch = "x86_64"))]
fn cycles() -> Option<u64> {
    None
}

#[cfg(test)]
mod tests {
    use std::time::{SystemTime, UNIX_EPOCH};

    #[test]
    fn a_reading_lies_between_the_kernels_before_and_after() {
        let exact = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        let end = exact() + 20;
        while exact() < end {
            let readings = [exact(), super::wall_ms(), exact()];
            assert!(readings.is_sorted(), "{readings:?}");
        }
    }
}
