//! `delete`: old segments, or a topic.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ringstore::{LogOffset, Settings};

use super::output::Output;
use super::{blame_call, open_existing};

/// Delete the oldest segments, or a topic
///
/// This cannot be undone. The store is opened for writing.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Delete {
    /// The store's directory
    dir: PathBuf,
    /// Delete the segments that end at or before this offset, but never the last message's
    #[arg(long, value_name = "LOG_OFFSET", group = "what", allow_negative_numbers = true)]
    before: Option<u64>,
    /// Delete this topic's queues and offsets. Its space is freed when its segments are deleted
    #[arg(short, long, group = "what")]
    topic: Option<String>,
}

impl Delete {
    pub fn run(self, settings: Settings) -> Result<()> {
        let store = open_existing(&self.dir, settings, |store| {
            if let Some(topic) = &self.topic {
                let queues = store.queues(Some(topic)).map_err(blame_call)?;
                ensure!(!queues.is_empty(), "the store has no topic {topic}");
            }
            Ok(())
        })?;
        let done = match &self.topic {
            Some(topic) => store.delete_topic(topic).map(|()| format!("deleted topic {topic}"))?,
            None => {
                let old_start = store.metrics().log_start.0;
                let LogOffset(start) = store.delete_before(self.before.unwrap_or(0).into())?;
                format!("deleted {} bytes; the log starts at offset {start}", start - old_start)
            }
        };
        store.close()?;
        let mut output = Output::new()?;
        output.line(done)?;
        Ok(output.flush()?)
    }
}
