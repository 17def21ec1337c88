//! When throughput has levelled off, and what it was before.

use serde::{Deserialize, Serialize};

/// Two stretches agree when they differ by no more than this share.
const TOLERANCE: f64 = 0.05;
/// A run gives up after this many stretches.
pub const WINDOWS_MAX: u32 = 20;
const BURST_SECONDS: usize = 3;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Steadiness {
    pub reached: bool,
    /// Over the first seconds, while caches have room.
    pub burst_messages_per_sec: f64,
    /// Over the last stretch.
    pub sustained_messages_per_sec: f64,
}

impl Steadiness {
    /// Judges a rate for each second by its last two stretches of `window` seconds.
    pub fn of(rates: &[f64], window: usize) -> Self {
        let mean = |rates: &[f64]| rates.iter().sum::<f64>() / rates.len().max(1) as f64;
        let mut stretches = rates.rchunks_exact(window).map(mean);
        let sustained = stretches.next().unwrap_or_else(|| mean(rates));
        let agrees = |before: f64| (sustained - before).abs() < TOLERANCE * before;
        Self {
            reached: stretches.next().is_some_and(agrees),
            burst_messages_per_sec: mean(&rates[..rates.len().min(BURST_SECONDS).min(window)]),
            sustained_messages_per_sec: sustained,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drive_whose_cache_fills_is_steady_only_after_the_drop() {
        let rates = [[900.0; 6].as_slice(), &[300.0; 20]].concat();
        let first = (1..rates.len()).find(|&end| Steadiness::of(&rates[..end], 5).reached);
        assert_eq!(first, Some(16));
        let steady = Steadiness::of(&rates[..16], 5);
        assert_eq!(steady.burst_messages_per_sec, 900.0);
        assert_eq!(steady.sustained_messages_per_sec, 300.0);
    }

    #[test]
    fn a_store_that_has_stopped_is_not_steady() {
        assert!(!Steadiness::of(&[0.0; 10], 2).reached);
    }
}
