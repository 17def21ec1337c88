//! The control files in a store's root: RocketMQ's `checkpoint` and `lock`, and our state and table.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use zerocopy::{FromBytes, IntoBytes};

use crate::error::{Error, Result};
use crate::format::checkpoint::{self, JavaCheckpoint};
use crate::format::names;
use crate::format::state::{self, STATE_SLOT_BYTES, State, Table, Unreadable};
use crate::io::{Access, Files, Handle};

pub(super) const TABLE_BYTES_MAX: u64 = 4 << 30;

/// RocketMQ writes `lock` into its lock file at every start. While the file holds this instead, no
/// Java broker has run since ringstore did, and our state is current.
const STAMP: &[u8; 4] = b"ring";

pub fn is_stamped(files: &Files) -> Result<bool> {
    Ok(files.read(files.path(names::LOCK), 4096)?.is_some_and(|bytes| bytes.starts_with(STAMP)))
}

pub fn stamp(files: &Files) -> Result<()> {
    let lock = files.open(files.path(names::LOCK), Access::Write)?;
    lock.write(STAMP, 0)?;
    lock.sync()
}

/// `None` for a damaged frame. A later format is an error, so that nothing overwrites it.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], path: PathBuf) -> Result<Option<T>> {
    match state::decode_frame(bytes) {
        Ok(value) => Ok(Some(value)),
        Err(Unreadable::Damaged) => Ok(None),
        Err(Unreadable::Version(version)) => {
            let feature = format!("format version {version} of a later ringstore release");
            Err(Error::Unsupported { path, feature })
        }
    }
}

/// `None` if the table is missing or damaged. It can be rebuilt.
pub fn read_table(files: &Files) -> Result<Option<Table>> {
    let path = files.path(names::TABLE);
    let Some(bytes) = files.read(path.clone(), TABLE_BYTES_MAX)? else { return Ok(None) };
    Ok(decode(&bytes, path)?.filter(Table::is_sane))
}

pub fn write_table(files: &Files, table: &Table) -> Result<()> {
    files.install(&files.path(names::TABLE), |file| file.write(&state::encode_frame(table), 0))
}

/// Opens a file of a fixed size that is updated in place, making it first if it is not whole.
fn open_in_place(files: &Files, name: &str, content: &[u8]) -> Result<Handle> {
    let path = files.path(name);
    if files.stat(&path)?.is_none_or(|stat| stat.len != content.len() as u64) {
        files.install(&path, |file| file.write(content, 0))?;
    }
    files.open(path, Access::Write)
}

pub struct StateFile {
    file: Handle,
    pub state: State,
}

impl StateFile {
    /// The newer of the whole slots.
    pub fn read(files: &Files) -> Result<Option<State>> {
        let path = files.path(names::STATE);
        let bytes = files.read(path.clone(), 1 << 20)?.unwrap_or_default();
        let slots = bytes.chunks(STATE_SLOT_BYTES).map(|slot| decode::<State>(slot, path.clone()));
        let states = slots.collect::<Result<Vec<_>>>()?.into_iter().flatten();
        let is_sane = |state: &State| state.sizes.are_sane() && state.sequence < 1 << 63;
        Ok(states.filter(is_sane).max_by_key(|state| state.sequence))
    }

    /// Opens the file, and saves `state` as the successor of the state that [`Self::read`] gave.
    pub fn open(files: &Files, state: State) -> Result<Self> {
        let file = open_in_place(files, names::STATE, &[0; 2 * STATE_SLOT_BYTES])?;
        let mut this = Self { file, state };
        this.save()?;
        Ok(this)
    }

    pub fn save(&mut self) -> Result<()> {
        self.state.sequence += 1;
        let at = self.state.sequence % 2 * STATE_SLOT_BYTES as u64;
        let saved =
            self.file.write(&state::encode_frame(&self.state), at).and_then(|()| self.file.sync());
        // The next attempt must not touch the one slot that is known to be whole.
        saved.inspect_err(|_| self.state.sequence -= 1)
    }
}

pub struct JavaCheckpointFile {
    file: Handle,
    pub content: JavaCheckpoint,
}

impl JavaCheckpointFile {
    /// A missing file reads as zeros, as it does for RocketMQ.
    pub fn read(files: &Files) -> Result<JavaCheckpoint> {
        let bytes = files.read(files.path(names::JAVA_CHECKPOINT), 1 << 20)?.unwrap_or_default();
        Ok(JavaCheckpoint::read_from_prefix(&bytes).map(|read| read.0).unwrap_or_default())
    }

    pub fn open(files: &Files) -> Result<Self> {
        let empty = [0; checkpoint::FILE_BYTES as usize];
        let file = open_in_place(files, names::JAVA_CHECKPOINT, &empty)?;
        Ok(Self { content: file.read_value(0)?, file })
    }

    pub fn save(&self) -> Result<()> {
        self.file.write(self.content.as_bytes(), 0)?;
        self.file.sync()
    }
}
