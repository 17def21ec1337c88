//! The CommitLog: its segments, the one writer that appends to them, and ways to read them.

mod admission;
mod append;
mod backlog;
mod commit;
mod committer;
mod copying;
mod counters;
mod live_page;
mod log;
mod loops;
mod mapped;
mod quorum;
mod scan;
mod segments;
mod stream;
mod stretches;
mod tail_view;
mod waiters;

pub use self::admission::Placements;
pub use self::append::{Appended, Caller, WhenFull};
pub use self::backlog::{Backlog, Fetched, Recent};
pub use self::committer::Committer;
pub use self::copying::{Edge, Tap};
pub use self::live_page::{LivePage, Marks};
pub use self::log::{Bells, Log, LogStart, Mark};
pub use self::loops::{LoopId, Seat};
pub use self::quorum::Unconfirmed;
pub use self::scan::{Rules, Scan, Source, Step};
pub use self::segments::{IoPath, Segments};
pub use self::stream::{Overlay, Stream};

/// No write reaches further than this past the durable mark, so recovery looks no further.
pub const UNSYNCED_BYTES_MAX: u64 = 64 << 20;

/// `offset`, rounded down to a multiple of `unit`.
#[inline]
pub fn floor(offset: u64, unit: u64) -> u64 {
    // Reads do this for every record, and older processors divide slowly.
    if unit.is_power_of_two() { offset & !(unit - 1) } else { offset - offset % unit }
}
