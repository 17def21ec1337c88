//! Standard output, in large pieces. Every failure is an [`io::Error`], so a closed pipe is known.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;

use comfy_table::{CellAlignment, Table, presets};
use ringstore::StoredMessage;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

use super::{Format, object};

const BUFFER_BYTES: usize = 256 << 10;

/// Bypasses [`io::Stdout`], which would search every piece for its last line.
pub struct Output(BufWriter<Stdout>);

/// Names itself in errors, so that its full disk is not taken for the store's.
struct Stdout(File);

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Output {
    pub fn new() -> io::Result<Self> {
        let stdout = io::stdout().as_fd().try_clone_to_owned()?;
        Ok(Self(BufWriter::with_capacity(BUFFER_BYTES, Stdout(stdout.into()))))
    }

    #[inline]
    pub fn message(&mut self, message: &StoredMessage, format: Format) -> io::Result<()> {
        match format {
            Format::Lines => self.line(message.body()),
            Format::Jsonl => self.json(&object::Printed::of(message)),
            Format::Raw => self.0.write_all(message.body()),
        }
    }

    #[inline]
    pub fn line(&mut self, line: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.write_all(line.as_ref())?;
        self.0.write_all(b"\n")
    }

    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, value)?;
        self.line("")
    }

    /// Prints columns. Those from `first_number` on are aligned to the right.
    pub fn table<const COLUMNS: usize>(
        &mut self,
        header: [&str; COLUMNS],
        first_number: usize,
        rows: impl Iterator<Item = [String; COLUMNS]>,
    ) -> io::Result<()> {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if index >= first_number {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        self.line(table.trim_fmt())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    /// Whether the reader has gone, which a command with nothing to write would never learn.
    pub fn is_closed(&self) -> bool {
        let mut watched = [PollFd::new(&self.0.get_ref().0, PollFlags::empty())];
        poll(&mut watched, Some(&Timespec::default())).is_ok()
            && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
    }
}
