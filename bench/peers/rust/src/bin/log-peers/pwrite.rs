//! The least that a durable append can cost: one `pwrite` with `O_DIRECT` and `O_DSYNC`, over
//! blocks that were written before, so that no metadata changes.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use ringstore_peers::{Flush, Latencies, Options, Payloads, Peer, Schedule, on_threads, require};
use serde::Deserialize;
use serde_json::json;

/// What a RocketMQ record adds to its body: the fixed fields, a short topic and the CRC property.
const RECORD_OVERHEAD_BYTES: usize = 91 + 5 + 20;
const ZERO_FILL_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Settings {
    block_bytes: usize,
    file_bytes: usize,
}

/// Zeroed memory that starts on a block boundary.
struct Aligned {
    memory: Vec<u8>,
    start: usize,
}

impl Aligned {
    fn new(bytes: usize, block_bytes: usize) -> Self {
        let memory = vec![0; bytes + block_bytes];
        let start = memory.as_ptr().align_offset(block_bytes);
        Self { memory, start }
    }

    fn first(&mut self, bytes: usize) -> &mut [u8] {
        &mut self.memory[self.start..][..bytes]
    }
}

/// A file that starts over when it is full.
pub struct Floor {
    file: File,
    /// Between writes, starts with the file's last, partial block.
    buffer: Aligned,
    block_bytes: usize,
    record_bytes: usize,
    records_per_lap: u64,
}

impl Floor {
    /// The file offset of a record's first block, its offset from there, and its blocks' length.
    fn blocks(&self, message: u64) -> (u64, usize, usize) {
        let position = (message % self.records_per_lap) as usize * self.record_bytes;
        let skip = position % self.block_bytes;
        let bytes = (skip + self.record_bytes).next_multiple_of(self.block_bytes);
        ((position - skip) as u64, skip, bytes)
    }

    fn append(&mut self, message: u64, body: &[u8]) -> Result<()> {
        let (offset, skip, bytes) = self.blocks(message);
        let blocks = self.buffer.first(bytes);
        blocks[skip..].fill(0);
        blocks[skip + RECORD_OVERHEAD_BYTES..][..body.len()].copy_from_slice(body);
        self.file.write_all_at(blocks, offset)?;
        if bytes > self.block_bytes {
            blocks.copy_within(bytes - self.block_bytes.., 0);
        }
        Ok(())
    }
}

impl Peer for Floor {
    const NAME: &str = "pwrite";

    fn open(dir: &Path, options: &Options) -> Result<Self> {
        options.require_blocking()?;
        require(options.flush == Flush::Sync, "every write is synchronous")?;
        require(
            options.producers == 1 && options.batch == 1,
            "the floor is one producer that writes one message at a time",
        )?;
        require(options.queues == 1 && !options.keys, "it has no queues and no keys")?;
        let Settings { block_bytes, file_bytes } =
            options.settings(json!({ "block_bytes": 4096, "file_bytes": 256 << 20 }))?;
        let record_bytes = RECORD_OVERHEAD_BYTES + options.size;
        require(
            block_bytes.is_power_of_two() && (512..=ZERO_FILL_BYTES).contains(&block_bytes),
            "block_bytes must be a power of two from 512 B to 1 MiB",
        )?;
        require(file_bytes >= record_bytes, "file_bytes must hold a record")?;

        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create_new(true)
            .custom_flags(libc::O_DIRECT | libc::O_DSYNC)
            .open(dir.join("log"))
            .context("cannot open a file with O_DIRECT")?;
        let mut zeros = Aligned::new(ZERO_FILL_BYTES, block_bytes);
        for offset in (0..file_bytes).step_by(ZERO_FILL_BYTES) {
            file.write_all_at(zeros.first(ZERO_FILL_BYTES), offset as u64)?;
        }
        file.sync_all()?;
        Ok(Self {
            file,
            buffer: Aligned::new(record_bytes + 2 * block_bytes, block_bytes),
            block_bytes,
            record_bytes,
            records_per_lap: (file_bytes / record_bytes) as u64,
        })
    }

    fn produce(&mut self, schedule: &Arc<Schedule>, payloads: &Payloads) -> Result<Latencies> {
        on_threads(schedule, std::slice::from_mut(self), |floor, put| {
            floor.append(put.messages.start, payloads.body(put.messages.start))
        })
    }

    fn read_back(mut self, messages: u64, payloads: &Payloads) -> Result<()> {
        let last_lap = messages.saturating_sub(1) / self.records_per_lap * self.records_per_lap;
        for message in last_lap..messages {
            let (offset, skip, bytes) = self.blocks(message);
            let blocks = self.buffer.first(bytes);
            self.file.read_exact_at(blocks, offset)?;
            payloads.check(message, &blocks[skip..][RECORD_OVERHEAD_BYTES..self.record_bytes])?;
        }
        Ok(())
    }
}
