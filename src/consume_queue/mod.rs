//! The ConsumeQueues: for each queue, where its messages lie in the log.
//!
//! [`Queues`] holds what is known in memory and [`QueueFiles`] the files. Files only ever get entries
//! of durable records, and nothing in them counts beyond the checkpoint's table.

mod deletions;
mod files;
mod queues;

pub use self::deletions::Deletions;
pub use self::files::{QueueFiles, Run};
pub use self::queues::{GAP_ALWAYS_PLAUSIBLE, Gap, Listing, Queue, Queues};
