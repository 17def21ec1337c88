//! Where the lab may write, and cleaning up afterwards.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::Advice;
use tempfile::TempDir;

/// A directory on the disk to measure, which is no store and lies in none.
pub struct Site {
    dir: PathBuf,
    /// Directories made to reach it, innermost first.
    made: Vec<PathBuf>,
}

impl Site {
    pub fn claim(dir: &Path) -> Result<Self> {
        let dir = std::path::absolute(dir).with_context(|| format!("cannot resolve {dir:?}"))?;
        let made = dir.ancestors().take_while(|dir| !dir.exists()).map(Path::to_owned).collect();
        if let Some(store) = store_around(&dir) {
            bail!("{} holds a store, and the lab never writes into one", store.display());
        }
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(Self { dir, made })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A new directory that goes away with the value.
    pub fn scratch(&self) -> Result<TempDir> {
        (tempfile::Builder::new().prefix("ringstore-lab-").tempdir_in(&self.dir))
            .with_context(|| format!("cannot write in {}", self.dir.display()))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // One that holds a kept store is not empty, and stays.
        let _ = self.made.iter().try_for_each(fs::remove_dir);
    }
}

/// The store that `dir` is, or lies in.
pub fn store_around(dir: &Path) -> Option<PathBuf> {
    let existing = nearest_existing(dir).canonicalize().ok()?;
    let is_store = |candidate: &&Path| {
        let has = |name: &str| candidate.join(name).exists();
        has("commitlog") && (*candidate == existing || has("lock") || has("consumequeue"))
    };
    existing.ancestors().find(is_store).map(Path::to_owned)
}

pub fn nearest_existing(dir: &Path) -> &Path {
    dir.ancestors().find(|dir| dir.exists()).unwrap_or(Path::new("."))
}

/// Drops every file under `dir` from the page cache. It needs no privilege.
pub fn evict(dir: &Path) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            evict(&path)?;
        } else {
            let file = File::open(&path)?;
            // Dirty pages would stay.
            file.sync_data()?;
            rustix::fs::fadvise(&file, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
}
