//! The small files beside the log, the queues and the index.

mod config_file;
mod control;
mod offsets;

pub use self::config_file::ConfigFile;
pub use self::control::{
    JavaCheckpointFile, StateFile, is_stamped, read_table, stamp, write_table,
};
pub use self::offsets::{GroupOffset, OFFSETS_FILE};

pub const TOPICS_FILE: &str = "topics.json";
