//! Which stretches readers want so much of that loading them whole pays, and what became of them.

use std::time::Duration;

use super::TRUSTED_FOR;

const STRETCHES_TRACKED: usize = 4096;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    number: u64,
    taken_bytes: u64,
    dense_until: Duration,
    cached_until: Duration,
    requested_until: Duration,
    /// How often it was read past the page cache, and how much readers took from those copies.
    pub direct_loads: u64,
    pub direct_bytes: u64,
}

impl Tally {
    /// Counts `bytes` taken from the stretch, and says whether readers have taken `enough_bytes`.
    pub fn take(&mut self, bytes: u64, enough_bytes: u64, now: Duration) -> bool {
        if now >= self.dense_until {
            self.taken_bytes += bytes;
            if self.taken_bytes >= enough_bytes {
                (self.taken_bytes, self.dense_until) = (0, now + TRUSTED_FOR);
            }
        }
        now < self.dense_until
    }

    pub fn is_cached(&self, now: Duration) -> bool {
        now < self.cached_until
    }

    pub fn note_cached(&mut self, now: Duration) {
        self.cached_until = now + TRUSTED_FOR;
    }

    /// Says whether the caller is the first lately to ask for the stretch ahead of time.
    pub fn request(&mut self, now: Duration) -> bool {
        let is_first = now >= self.requested_until && !self.is_cached(now);
        if is_first {
            self.requested_until = now + TRUSTED_FOR;
        }
        is_first
    }
}

/// The stretches used lately. Their numbers are the caller's, consecutive for neighbours.
#[derive(Default)]
pub struct Demand(Vec<Tally>);

impl Demand {
    pub fn of(&mut self, number: u64) -> &mut Tally {
        self.0.resize(STRETCHES_TRACKED, Tally::default());
        let tally = &mut self.0[number as usize % STRETCHES_TRACKED];
        if tally.number != number {
            *tally = Tally { number, ..Tally::default() };
        }
        tally
    }

    /// How many of the `limit` stretches right before this one have been dense, without a gap. It
    /// tells a scan from a lone large read.
    pub fn run_before(&self, number: u64, limit: u64) -> u64 {
        let was_dense = |&earlier: &u64| {
            let tally = self.0.get(earlier as usize % STRETCHES_TRACKED);
            tally.is_some_and(|tally| tally.number == earlier && !tally.dense_until.is_zero())
        };
        (number.saturating_sub(limit)..number).rev().take_while(was_dense).count() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_add_up_and_a_stretch_stays_dense_for_a_while() {
        let mut tally = Tally::default();
        let answers = [0; 4].map(|_| tally.take(30, 100, Duration::ZERO));
        assert_eq!(answers, [false, false, false, true]);
        assert!(tally.take(1, 100, TRUSTED_FOR / 2));
        assert!(!tally.take(99, 100, TRUSTED_FOR), "a later sparse reader starts from nothing");
        assert!(tally.take(1, 100, TRUSTED_FOR));
    }

    #[test]
    fn a_run_ends_at_a_stretch_that_was_only_touched_or_is_forgotten() {
        let mut demand = Demand::default();
        assert_eq!(demand.run_before(6, 8), 0);
        for (number, bytes) in [(1, 9), (2, 1), (3, 9), (4, 9), (5, 9)] {
            demand.of(number).take(bytes, 9, Duration::ZERO);
        }
        assert_eq!([8, 2].map(|limit| demand.run_before(6, limit)), [3, 2]);
        demand.of(4 + STRETCHES_TRACKED as u64).take(9, 9, Duration::ZERO);
        assert_eq!(demand.run_before(6, 8), 1);
    }
}
