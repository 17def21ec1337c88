//! How much a reader may ask of the device at once while somebody waits for commits.
//!
//! A commit's write and its sync each queue behind the reads that the device holds. So beside a
//! writer there is one read at a time, and it is small. It grows with the writer's rate, so that a
//! consumer still gains on the log's end; such a writer's commits are long anyway.

use std::time::Duration;

use super::STRETCH_BYTES;

const PIECE_BYTES_MIN: u64 = 128 << 10;
/// The writer's rate is taken over this long, and so a log that has been still for it is idle.
const PERIOD: Duration = Duration::from_millis(250);
/// A writer has also stopped once it has been still for as long as it took to write this much, and at
/// least for [`STILL_MIN`].
const STILL_BYTES: f64 = (1 << 20) as f64;
const STILL_MIN: Duration = Duration::from_millis(20);
/// How many times as fast as the writer a reader may go.
const GAIN: f64 = 2.0;

#[derive(Debug, Default)]
pub struct Pace {
    /// When the present period began, and where the log ended then.
    since: Duration,
    end: u64,
    /// The latest end, and when it was first seen.
    latest: (u64, Duration),
    /// In the period before.
    written_bytes_per_sec: f64,
    /// A moving mean.
    read_time: Duration,
}

impl Pace {
    pub fn new(end: u64, now: Duration) -> Self {
        Self { since: now, end, latest: (end, now), ..Self::default() }
    }

    /// The most to read at once, now that the log has reached `end`. `None` sets no limit.
    pub fn piece_bytes(&mut self, end: u64, now: Duration) -> Option<u64> {
        let elapsed = now.saturating_sub(self.since);
        if elapsed >= PERIOD {
            self.written_bytes_per_sec =
                end.saturating_sub(self.end) as f64 / elapsed.as_secs_f64();
            (self.since, self.end) = (now, end);
        }
        if end != self.latest.0 {
            self.latest = (end, now);
        }
        let still = now.saturating_sub(self.latest.1);
        let has_stopped =
            still >= STILL_MIN && still.as_secs_f64() * self.written_bytes_per_sec >= STILL_BYTES;
        let is_writing = !has_stopped && (self.written_bytes_per_sec > 0.0 || end > self.end);
        let fair_bytes = (GAIN * self.written_bytes_per_sec * self.read_time.as_secs_f64()) as u64;
        (is_writing && fair_bytes <= STRETCH_BYTES / 2)
            .then(|| fair_bytes.next_power_of_two().max(PIECE_BYTES_MIN))
    }

    pub fn note_read(&mut self, took: Duration) {
        self.read_time = (7 * self.read_time + took) / 8;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_are_small_from_the_first_commit_until_the_log_has_been_still() {
        let mut pace = Pace::new(100, Duration::ZERO);
        assert_eq!(pace.piece_bytes(100, PERIOD / 4), None);
        assert_eq!(pace.piece_bytes(200, PERIOD / 2), Some(PIECE_BYTES_MIN));
        assert_eq!(pace.piece_bytes(200, PERIOD), Some(PIECE_BYTES_MIN));
        assert_eq!(pace.piece_bytes(200, 2 * PERIOD), None);
    }

    #[test]
    fn a_busy_writer_is_soon_seen_to_have_stopped_and_to_be_back() {
        let (mut pace, end) = (Pace::new(0, Duration::ZERO), 100 << 20);
        assert_eq!(pace.piece_bytes(end, PERIOD), Some(PIECE_BYTES_MIN));
        assert_eq!(pace.piece_bytes(end, PERIOD + STILL_MIN / 2), Some(PIECE_BYTES_MIN));
        assert_eq!(pace.piece_bytes(end, PERIOD + STILL_MIN), None);
        assert_eq!(pace.piece_bytes(end + 1, PERIOD + 2 * STILL_MIN), Some(PIECE_BYTES_MIN));
    }

    #[test]
    fn a_reader_may_always_outrun_the_writer() {
        let piece_beside = |bytes_per_sec: u64| {
            let mut pace = Pace::new(0, Duration::ZERO);
            (0..100).for_each(|_| pace.note_read(Duration::from_millis(1)));
            pace.piece_bytes(bytes_per_sec, Duration::from_secs(1))
        };
        assert_eq!(piece_beside(20_000_000), Some(PIECE_BYTES_MIN));
        assert_eq!(piece_beside(200_000_000), Some(512 << 10));
        assert_eq!(piece_beside(2_000_000_000), None);
    }
}
