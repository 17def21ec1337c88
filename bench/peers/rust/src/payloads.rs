//! Incompressible bodies that cost nothing to make and can be told again from a message's number.

use anyhow::{Result, ensure};

/// A prime above a mebibyte, so that bodies repeat only outside the window of fast compressors.
const STARTS: u64 = 1_048_583;

#[derive(Clone, Copy)]
pub struct Payloads {
    /// Lives as long as the process, so that a peer can own a body without copying it.
    noise: &'static [u8],
    size: usize,
}

impl Payloads {
    pub(crate) fn new(size: usize) -> Self {
        let noise = vec![0; STARTS as usize + size].leak();
        fastrand::fill(noise);
        Self { noise, size }
    }

    /// The body of the message with this number.
    pub fn body(&self, message: u64) -> &'static [u8] {
        let start = (message % STARTS * self.size as u64 % STARTS) as usize;
        &self.noise[start..][..self.size]
    }

    /// Fails unless `found` is the body of the message with this number.
    pub fn check(&self, message: u64, found: &[u8]) -> Result<()> {
        ensure!(found == self.body(message), "message {message} has the wrong body");
        Ok(())
    }
}
