//! What the device gives a program that does nothing else: direct, synced I/O from plain threads.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::FallocateFlags;
use serde::{Deserialize, Serialize};

use super::scratch::Site;
use super::{interrupt, machine, meter};

const MIB: u64 = 1 << 20;
const PAGE_BYTES: usize = 4096;
const FILE_BYTES_MAX: u64 = 1 << 30;
const PROBE_TIME: Duration = Duration::from_millis(200);
/// Bytes in each request, and requests at once.
const SHAPES: [(u64, usize); 3] = [(MIB, 8), (4 * MIB, 4), (MIB, 32)];

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ceiling {
    /// The best rate of large, durable writes.
    pub write_bytes_per_sec: f64,
    pub read_bytes_per_sec: f64,
    /// The median time of one durable 4 KiB write over written space.
    pub small_write_us: f64,
}

impl Ceiling {
    /// Takes about a second, and a file of at most `disk_bytes`.
    pub fn measure(site: &Site, disk_bytes: Option<u64>) -> Result<Self> {
        let scratch = site.scratch()?;
        let room = disk_bytes.unwrap_or(u64::MAX).min(machine::free_bytes(site.dir())? / 2);
        let file_bytes = room.min(FILE_BYTES_MAX) / (4 * MIB) * (4 * MIB);
        let file = (OpenOptions::new().read(true).write(true).create_new(true))
            .custom_flags(libc::O_DIRECT | libc::O_DSYNC)
            .open(scratch.path().join("ceiling"))
            .context("cannot open a file for direct I/O")?;
        rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, file_bytes)
            .context("cannot allocate a file")?;

        let mut memory = vec![0; 4 * MIB as usize + PAGE_BYTES];
        fastrand::Rng::with_seed(0).fill(&mut memory);
        let data = &*aligned(&mut memory);
        let (mut write_bytes_per_sec, mut written) = (0.0, 0);
        for (request_bytes, depth) in SHAPES {
            let request = &data[..request_bytes as usize];
            let writer = || |at| file.write_all_at(request, at);
            let (bytes, rate) = stream(file_bytes, request_bytes, depth, writer)?;
            write_bytes_per_sec = rate.max(write_bytes_per_sec);
            written = bytes.min(file_bytes).max(written);
        }
        // Space that was never written reads as zeros without touching the device.
        let (_, read_bytes_per_sec) = stream(written, MIB, 8, || {
            let (mut memory, file) = (vec![0; MIB as usize + PAGE_BYTES], &file);
            move |at| file.read_exact_at(aligned(&mut memory), at)
        })?;
        let small_write_us = small_write_us(&file, &data[..PAGE_BYTES], written)?;
        Ok(Self { write_bytes_per_sec, read_bytes_per_sec, small_write_us })
    }
}

/// All of `memory` but one page's worth, starting on a page boundary.
fn aligned(memory: &mut [u8]) -> &mut [u8] {
    let (skip, len) = (memory.as_ptr().align_offset(PAGE_BYTES), memory.len() - PAGE_BYTES);
    &mut memory[skip..skip + len]
}

/// Goes round the first `span` bytes from `depth` threads. Returns the bytes moved, and their rate.
fn stream<Request: FnMut(u64) -> io::Result<()>>(
    span: u64,
    request_bytes: u64,
    depth: usize,
    requester: impl Fn() -> Request + Sync,
) -> Result<(u64, f64)> {
    interrupt::check()?;
    let (next, started) = (AtomicU64::new(0), Instant::now());
    let work = || -> io::Result<()> {
        let mut request = requester();
        loop {
            request(next.fetch_add(request_bytes, Ordering::Relaxed) % span)?;
            if started.elapsed() >= PROBE_TIME {
                return Ok(());
            }
        }
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..depth).map(|_| scope.spawn(work)).collect();
        threads.into_iter().try_for_each(meter::join)
    })?;
    let bytes = next.into_inner();
    Ok((bytes, bytes as f64 / started.elapsed().as_secs_f64()))
}

fn small_write_us(file: &File, page: &[u8], span: u64) -> Result<f64> {
    let (mut times, started) = (Vec::new(), Instant::now());
    while times.is_empty() || started.elapsed() < PROBE_TIME / 2 {
        let before = Instant::now();
        file.write_all_at(page, (times.len() * PAGE_BYTES) as u64 % span)?;
        times.push(before.elapsed());
    }
    times.sort_unstable();
    Ok(times[times.len() / 2].as_secs_f64() * 1e6)
}
