//! The small files beside the log, the queues and the index.

mod config_file;
mod control;
mod history;
mod lost_ends;
mod offsets;
mod repaired;

pub use self::config_file::{CONFIG_BYTES_MAX, ConfigFile, Document};
pub use self::control::{
    JavaCheckpointFile, StateFile, is_stamped, read_table, stamp, write_table,
};
pub use self::history::{History, random_id};
pub use self::lost_ends::{LostEnd, forget_lost_ends, read_lost_ends, write_lost_ends};
pub use self::offsets::{GroupOffset, OFFSETS_FILE};
pub use self::repaired::{note_repaired, repaired_until};

pub const TOPICS_FILE: &str = "topics.json";
pub const GROUPS_FILE: &str = "subscriptionGroup.json";
pub const DELAY_OFFSETS_FILE: &str = "delayOffset.json";
