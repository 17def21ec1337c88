//! `find`: look-up by key or by message id.

use std::path::PathBuf;

use anyhow::{Context, Result};
use ringstore::{FindRequest, MessageId, Settings, Store, StoredMessage};

use super::output::Output;
use super::{Format, WrongCall, blame_call, time};

const PAGE_MESSAGES_MAX: usize = 4096;

/// Look messages up by key or by id
///
/// Matches are exact and come in log order. A key that no message has prints nothing; an id that
/// none has is a failure. The store is opened read-only.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ringstore find store -t orders --key order-17 --since 2h
  ringstore find store --id 7F00000100002A9F0000000000000000 --format jsonl")]
pub struct Find {
    /// The store's directory
    dir: PathBuf,
    /// The topic to search for the key
    #[arg(short, long)]
    topic: Option<String>,
    /// One of a message's keys, or its UNIQ_KEY
    #[arg(short, long, requires = "topic", required_unless_present = "id")]
    key: Option<String>,
    /// The id in a receipt or a message object
    #[arg(long, conflicts_with_all = ["topic", "key", "since", "until", "count"])]
    id: Option<MessageId>,
    /// Stored at or after: RFC 3339, Unix milliseconds, a span before now such as 10m, or now
    #[arg(long, value_name = "TIME", value_parser = time::unix_ms)]
    since: Option<i64>,
    /// Stored at or before
    #[arg(long, value_name = "TIME", value_parser = time::unix_ms)]
    until: Option<i64>,
    /// Only the newest COUNT matches
    #[arg(short = 'n', long, allow_negative_numbers = true)]
    count: Option<usize>,
    /// How to print messages
    #[arg(long, value_enum, default_value = "lines")]
    format: Format,
}

impl Find {
    pub fn run(self, settings: Settings) -> Result<()> {
        let stored_ms = self.since.unwrap_or(i64::MIN)..=self.until.unwrap_or(i64::MAX);
        if stored_ms.is_empty() {
            return Err(WrongCall::new("--since is later than --until").into());
        }
        let store = Store::open_read_only(&self.dir, settings)?;
        let mut output = Output::new()?;
        let mut print = |newest_first: &[StoredMessage]| {
            newest_first.iter().rev().try_for_each(|message| output.message(message, self.format))
        };
        if let Some(id) = self.id {
            print(&[store.find_id(id)?.with_context(|| format!("no message has the id {id}"))?])?;
        } else if let (Some(topic), Some(key)) = (&self.topic, &self.key) {
            let request = FindRequest::new(topic, key).stored_ms(stored_ms);
            let (newest, older) = pages(&store, request, self.count.unwrap_or(usize::MAX))?;
            for page in older.iter().rev() {
                print(&store.find(page)?.messages)?;
            }
            print(&newest)?;
        }
        Ok(output.flush()?)
    }
}

/// The newest page of matches, and requests that fetch the older ones again, newest first. Keeping
/// requests bounds the memory; the newest page is kept whole because a writer may add to it.
fn pages(
    store: &Store,
    mut request: FindRequest,
    mut left: usize,
) -> Result<(Vec<StoredMessage>, Vec<FindRequest>)> {
    let (mut newest, mut older) = (None, Vec::new());
    while left > 0 {
        request = request.max_messages(left.min(PAGE_MESSAGES_MAX));
        let found = store.find(&request).map_err(blame_call)?;
        left -= found.messages.len();
        match newest {
            None => newest = Some(found.messages),
            Some(_) => older.push(request.clone()),
        }
        let Some(cursor) = found.more else { break };
        request = request.after(cursor);
    }
    Ok((newest.unwrap_or_default(), older))
}
