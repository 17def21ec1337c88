//! One of RocketMQ's JSON files under `config/`, with its `.bak`.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result, if_present};
use crate::format::{config_json, names};
use crate::io::Files;
use crate::sync::Mutex;

const FILE_BYTES_MAX: u64 = 256 << 20;

pub struct ConfigFile<T> {
    files: Files,
    name: &'static str,
    /// The content, and whether it has changed since it was last saved.
    document: Mutex<(T, bool)>,
    /// Held while saving. Says whether the main file is good enough to become the backup.
    main_is_good: Mutex<bool>,
}

impl<T: Default + Serialize + DeserializeOwned> ConfigFile<T> {
    /// Reads the file, or else its backup. A file that is there but unusable, with no usable backup,
    /// is damage: taking it for "nothing stored" would send every group back to the start.
    pub fn load(files: &Files, name: &'static str) -> Result<Self> {
        let (main, backup) = paths(files, name);
        let (mut found, mut problem) = (None, None);
        // A writer in another process renames both. Looking at the main file again covers that.
        for path in [&main, &backup, &main] {
            let Some(bytes) = files.read(path.clone(), FILE_BYTES_MAX)? else { continue };
            match config_json::parse(&bytes) {
                Ok(document) => {
                    found = Some((document, *path == main));
                    break;
                }
                Err(error) => {
                    let reason =
                        format!("{error}; mend it, or remove it and its .bak to start empty");
                    problem.get_or_insert_with(|| Error::damaged(path, 0, reason));
                }
            }
        }
        let (document, main_is_good) = match (found, problem) {
            (None, Some(problem)) => return Err(problem),
            (found, _) => found.unwrap_or_default(),
        };
        let (document, main_is_good) = (Mutex::new((document, false)), Mutex::new(main_is_good));
        Ok(Self { files: files.clone(), name, document, main_is_good })
    }

    /// Reads the file again, for an opener that never changes it.
    pub fn reload(&self) -> Result<()> {
        let fresh = Self::load(&self.files, self.name)?;
        std::mem::swap(&mut *self.document.lock(), &mut *fresh.document.lock());
        Ok(())
    }

    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.document.lock().0)
    }

    /// Changes the content in memory. `change` says whether it changed anything.
    pub fn change(&self, change: impl FnOnce(&mut T) -> bool) {
        let (document, changed) = &mut *self.document.lock();
        *changed |= change(document);
    }

    /// Makes every earlier change durable. At each step the main file or the backup is whole.
    pub fn save(&self) -> Result<()> {
        let mut main_is_good = self.main_is_good.lock();
        let bytes = match &mut *self.document.lock() {
            (_, false) => return Ok(()),
            (document, changed) => {
                *changed = false;
                config_json::render(document)
            }
        };
        let mut save = || {
            let dir = self.files.ensure_dir(names::CONFIG)?;
            let (main, backup) = paths(&self.files, self.name);
            let staged = self.files.stage(self.name, |file| file.write(&bytes, 0))?;
            if std::mem::take(&mut *main_is_good) {
                if_present(self.files.rename(&main, &backup))?;
            }
            self.files.rename(&staged, &main)?;
            *main_is_good = true;
            self.files.sync_dir(&dir)
        };
        save().inspect_err(|_| self.change(|_| true))
    }
}

fn paths(files: &Files, name: &str) -> (PathBuf, PathBuf) {
    let dir = files.path(names::CONFIG);
    (dir.join(name), dir.join(format!("{name}.bak")))
}
