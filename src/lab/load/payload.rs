//! Bodies and keys as a function of a message's number, so that checking them needs no memory.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, ensure};

use crate::lab::options::{Options, Sizes};

/// Bodies start anywhere in this many random bytes.
const RANDOM_BYTES: usize = 1 << 20;
const FILE_BYTES_MAX: u64 = 64 << 20;
const KEY_PREFIX: &str = "key-";

pub struct Payloads {
    pool: Vec<u8>,
    starts: u64,
    /// From one body's start to the next, in 2³² parts of `starts`. The peers also take theirs in
    /// order, and a producer's own are in its cache.
    step: u64,
    sizes: Sizes,
    salt: u64,
}

/// Spreads consecutive numbers over all 64 bits.
#[inline]
pub fn scatter(number: u64) -> u64 {
    let product = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ (product >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Stands for a message in its queue. Sums of these compare sets of messages.
#[inline]
pub fn fingerprint(flag: i32, queue: u32) -> u64 {
    scatter(u64::from(flag.cast_unsigned()) << 32 | u64::from(queue))
}

impl Payloads {
    pub fn new(options: &Options) -> Result<Self> {
        let (mut random, mut pool) = (fastrand::Rng::with_seed(options.seed), Vec::new());
        let (sizes, salt) = (options.size, random.u64(..));
        let with = |pool, starts: usize| {
            let step = (((sizes.most + 1) << 32) / starts as u64) as u32 | 1;
            Self { pool, starts: starts as u64, step: step.into(), sizes, salt }
        };
        let Some(path) = &options.payload else {
            pool.resize(RANDOM_BYTES + sizes.most as usize, 0);
            random.fill(&mut pool);
            return Ok(with(pool, RANDOM_BYTES));
        };
        (File::open(path).and_then(|file| file.take(FILE_BYTES_MAX).read_to_end(&mut pool)))
            .with_context(|| format!("cannot read the payload {}", path.display()))?;
        ensure!(!pool.is_empty(), "the payload {} is empty", path.display());
        // A body that starts near the file's end goes on at its beginning.
        let starts = pool.len();
        (0..sizes.most as usize).for_each(|index| pool.push(pool[index]));
        Ok(with(pool, starts))
    }

    /// The body of the message whose number ends in these 32 bits, which it carries as its flag.
    #[inline]
    pub fn body(&self, flag: i32) -> &[u8] {
        let bits = scatter(u64::from(flag.cast_unsigned()) ^ self.salt);
        let below = |bound: u64, bits: u64| ((bits & 0xffff_ffff) * bound) >> 32;
        let start = below(self.starts, u64::from(flag.cast_unsigned()) * self.step);
        let len = self.sizes.least + below(self.sizes.most - self.sizes.least + 1, bits);
        &self.pool[start as usize..(start + len) as usize]
    }
}

/// Spells keys without allocating.
pub struct Keys(String);

impl Keys {
    pub fn new() -> Self {
        Self(KEY_PREFIX.into())
    }

    #[inline]
    pub fn of(&mut self, number: u64) -> &str {
        self.0.truncate(KEY_PREFIX.len());
        self.0.push_str(itoa::Buffer::new().format(number));
        &self.0
    }

    /// The flag of the message that has this key.
    pub fn flag_of(key: &str) -> Option<i32> {
        Some(key.strip_prefix(KEY_PREFIX)?.parse::<u64>().ok()? as i32)
    }
}
