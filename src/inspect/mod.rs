//! Looking into a store and rescuing it. Unlike [`Store`](crate::Store), these go on past damage.

mod repair;
mod scan;
mod verify;
mod walk;

use serde::de::DeserializeOwned;

pub use self::repair::{LostMessages, LostRange, Repair, plan_repair, repair};
pub use self::scan::{Scanned, scan};
pub use self::verify::{Problem, Verification, verify};
use crate::error::{Error, Result};
use crate::format::{config_json, names};
use crate::io::Files;
use crate::metadata::CONFIG_BYTES_MAX;

/// Calls `$call::<Document>(..., file name)` for each file under `config/`, up to the first error.
macro_rules! each_config {
    ($call:ident($($argument:expr),*)) => {{
        use crate::format::config_json::{ConsumerOffsets, DelayOffsets, Groups, Topics};
        use crate::metadata::{DELAY_OFFSETS_FILE, GROUPS_FILE, OFFSETS_FILE, TOPICS_FILE};
        $call::<Topics>($($argument,)* TOPICS_FILE)?;
        $call::<ConsumerOffsets>($($argument,)* OFFSETS_FILE)?;
        $call::<Groups>($($argument,)* GROUPS_FILE)?;
        $call::<DelayOffsets>($($argument,)* DELAY_OFFSETS_FILE)?;
    }};
}
use each_config;

/// How far a long job has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// What this pass over the log does.
    pub stage: &'static str,
    /// The bytes of log behind it.
    pub done_bytes: u64,
    /// The bytes of log in all. In RocketMQ's stores this includes the last segment's free space.
    pub total_bytes: u64,
}

/// A report must come out even if a directory's name is not UTF-8.
fn serialize_path<S: serde::Serializer>(path: &std::path::Path, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&path.display())
}

/// What is wrong with one file under `config/`, if it is there. Its backup plays no part.
fn config_fault<T: DeserializeOwned>(files: &Files, name: &str) -> Result<Option<String>> {
    match files.read(files.path(names::CONFIG).join(name), CONFIG_BYTES_MAX) {
        Err(Error::Damaged { reason, .. }) => Ok(Some(reason)),
        read => {
            Ok(read?.and_then(|bytes| Some(config_json::parse::<T>(&bytes).err()?.to_string())))
        }
    }
}
