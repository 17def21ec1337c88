//! Reading files ahead of their readers, without getting in the way of commits.
//!
//! The kernel's own read-ahead is off for every file: it cannot see that the consumers of many
//! queues add up to one scan, nor that a commit is about to queue behind it. A load that fails
//! reports nothing, and leaves the error for a plain read to meet.

mod demand;
mod helper;
mod loader;
mod pace;
mod probes;
mod windows;

use std::time::Duration;

pub use self::demand::Demand;
pub use self::helper::Helper;
pub use self::loader::Loader;
pub use self::probes::Probes;
pub use self::windows::{Window, Windows};
use crate::io::HUGE_PAGE_BYTES;

/// Files are loaded in aligned stretches of this size.
pub const STRETCH_BYTES: u64 = HUGE_PAGE_BYTES as u64;
/// Readers move on and the kernel evicts, so what is known of a stretch holds only this long.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
