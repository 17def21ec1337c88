//! `put`: messages from a file or standard input.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use ringstore::Settings;

use super::input::{Decoder, Input, body_bytes_max, size_setting};
use super::object::Fields;
use super::output::Output;
use super::upload::Upload;
use super::{Format, WrongCall, queue_id};
use crate::cli::interrupt::PATIENCE;

/// How many blocks the reading thread may be ahead.
const BLOCKS_AHEAD_MAX: usize = 4;
/// The most that a record takes beside its body.
const RECORD_BESIDE_BODY_BYTES: usize = 64 << 10;

/// Store messages from a file or standard input
///
/// Each line is one message, empty lines too. Only the newline is taken off, and a last line needs
/// none. The store is created or recovered, even with no input.
///
/// A regular file is checked whole before anything is stored. From a pipe, what comes before a bad
/// line is stored, and the error says how much that is.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ringstore put store -t logs app.log
  echo paid | ringstore put store -t orders --tag payment --key order-17 --receipts
  ringstore dump old | ringstore put new --format jsonl")]
pub struct Put {
    /// The store's directory
    dir: PathBuf,
    /// The input; standard input if left out or -
    file: Option<PathBuf>,
    /// The topic. With jsonl, this and the next four are for objects that lack their own
    #[arg(short, long)]
    topic: Option<String>,
    /// The queue [default: 0]
    #[arg(short, long, value_name = "N", value_parser = queue_id, allow_negative_numbers = true)]
    queue: Option<u32>,
    /// A tag that `get` can filter by
    #[arg(long)]
    tag: Option<String>,
    /// A key that `find` can look up; may be repeated
    #[arg(short, long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// A property; may be repeated
    #[arg(long = "property", value_name = "NAME=VALUE")]
    properties: Vec<String>,
    /// How the input holds messages; raw makes all of it one
    #[arg(long, value_enum, default_value = "lines")]
    format: Format,
    /// Print a line of JSON as each message is acknowledged
    #[arg(long)]
    receipts: bool,
}

impl Put {
    pub fn run(self, settings: Settings) -> Result<()> {
        let defaults = self.defaults(&settings)?;
        let decoder = Decoder::new(self.format, &defaults, &settings);
        let mut input = Input::open(self.file.as_deref(), self.format, &settings)?;
        let receipts = self.receipts.then(Output::new).transpose()?;
        let mut upload = Upload::new(&self.dir, &settings, receipts);
        let reading = (self.check_file(&mut input, &defaults, &settings, &mut upload))
            .and_then(|()| pump(input, decoder, &mut upload));
        upload.finish(reading)
    }

    /// Reads a regular file through, so that a bad line in it stores nothing.
    fn check_file(
        &self,
        input: &mut Input,
        defaults: &Fields,
        settings: &Settings,
        upload: &mut Upload<'_>,
    ) -> Result<()> {
        if !input.is_regular() {
            return Ok(());
        }
        let mut check = |settings: &Settings| -> Result<()> {
            let mut decoder = Decoder::new(self.format, defaults, settings);
            input.try_for_each(|block| decoder.decode(&block?, |_| Ok(())))?;
            Ok(input.rewind()?)
        };
        check(settings)?;
        // An existing store keeps its segments, which may be too small for a line that passed.
        let kept = upload.store()?.settings();
        let segment_bytes = |settings| size_setting(settings, "mappedFileSizeCommitLog");
        let record_bytes_max = body_bytes_max(settings) + RECORD_BESIDE_BODY_BYTES;
        match segment_bytes(&kept).filter(|&bytes| bytes < record_bytes_max) {
            Some(bytes) if Some(bytes) != segment_bytes(settings) => check(&kept),
            _ => Ok(()),
        }
    }

    /// What the arguments say of every message, checked.
    fn defaults(&self, settings: &Settings) -> Result<Fields, WrongCall> {
        if self.topic.is_none() && self.format != Format::Jsonl {
            return Err(WrongCall::new("--topic is required, except with --format jsonl"));
        }
        let mut defaults = Fields {
            // Without a topic, any legal one serves to check the rest.
            topic: self.topic.clone().or(Some("t".into())),
            queue: self.queue,
            tag: self.tag.clone(),
            keys: self.keys.clone(),
            ..Fields::default()
        };
        for pair in &self.properties {
            let refuse = |reason| WrongCall::new(format!("--property {pair}: {reason}"));
            let (name, value) =
                pair.split_once('=').ok_or_else(|| refuse("expected NAME=VALUE"))?;
            if defaults.properties.insert(name.into(), value.into()).is_some() {
                return Err(refuse("the name is given twice"));
            }
        }
        settings.check_message(&defaults.message("")).map_err(WrongCall::new)?;
        Ok(Fields { topic: self.topic.clone(), ..defaults })
    }
}

/// Sends all of `input`. Another thread reads it, so that receipts never wait for more of it.
fn pump(mut input: Input, mut decoder: Decoder<'_>, upload: &mut Upload<'_>) -> Result<()> {
    // The first line may be hours away. Readers need the store before then, and the caller needs
    // to know if it is locked.
    if input.is_silent_for(PATIENCE) {
        upload.store()?;
    }
    let has_an_end = input.is_regular();
    let (sender, blocks) = mpsc::sync_channel(BLOCKS_AHEAD_MAX);
    let reader = thread::Builder::new()
        .name("input".into())
        .spawn(move || input.all(|block| sender.send(block).is_ok()))?;
    loop {
        let is_idle = upload.is_idle();
        let block = match blocks.recv_timeout(if is_idle { PATIENCE } else { Duration::ZERO }) {
            Ok(block) => Some(block),
            Err(RecvTimeoutError::Timeout) if is_idle => None,
            Err(RecvTimeoutError::Timeout) => {
                upload.settle_oldest()?;
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => {
                ensure!(reader.join().is_ok(), "reading the input failed");
                return upload.store().map(drop);
            }
        };
        ensure!(!upload.interrupt.has_come(), "interrupted");
        ensure!(
            has_an_end || !upload.has_lost_its_reader,
            "the receipts' pipe closed before the input ended"
        );
        if let Some(block) = block {
            decoder.decode(&block?, |batch| upload.send(batch))?;
        }
    }
}
