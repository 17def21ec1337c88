//! One of RocketMQ's JSON files under `config/`, with its `.bak`.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use crate::error::{Error, Result, if_present};
use crate::format::config_json::{self, Config, DATA_VERSION, Entries};
use crate::format::names;
use crate::io::Files;
use crate::sync::{AtomicU64, Mutex, Ordering};

pub const CONFIG_BYTES_MAX: u64 = 256 << 20;

pub struct ConfigFile<T> {
    files: Files,
    name: &'static str,
    /// The content, and whether it has changed since it was last saved.
    document: Mutex<(T, bool)>,
    /// Held while saving. Says whether the main file is good enough to become the backup.
    main_is_good: Mutex<bool>,
    changes: AtomicU64,
    /// The main file's bytes, if the last reload took the content from them.
    reloaded_from: Mutex<Option<Vec<u8>>>,
}

/// A [`ConfigFile`] as a whole, whatever it holds.
pub trait Document {
    fn len(&self) -> usize;
    /// How often it has changed since it was loaded.
    fn changes(&self) -> u64;
    fn export(&self) -> Vec<u8>;
    fn import(&self, json: &[u8]) -> Result<()>;
    /// Reads the file again, for an opener that never changes it.
    fn reload(&self) -> Result<()>;
    /// Makes every earlier change durable. At each step the main file or the backup is whole.
    fn save(&self) -> Result<()>;
}

impl<T: Config> ConfigFile<T> {
    /// Reads the file, or else its backup. A file that is there but unusable, with no usable backup,
    /// is damage: taking it for "nothing stored" would send every group back to the start.
    pub fn load(files: &Files, name: &'static str) -> Result<Self> {
        let (main, backup) = paths(files, name);
        let (mut found, mut problem) = (None, None);
        // A writer in another process renames both. Looking at the main file again covers that.
        for path in [&main, &backup, &main] {
            let Some(bytes) = files.read(path.clone(), CONFIG_BYTES_MAX)? else { continue };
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
        Ok(Self { document, main_is_good, ..Self::unread(files, name) })
    }

    /// It is empty until [`Document::reload`].
    pub fn unread(files: &Files, name: &'static str) -> Self {
        Self {
            files: files.clone(),
            name,
            document: Mutex::new((T::default(), false)),
            main_is_good: Mutex::new(false),
            changes: AtomicU64::new(0),
            reloaded_from: Mutex::new(None),
        }
    }

    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.document.lock().0)
    }

    /// Changes the content in memory. `change` says whether it changed anything.
    pub fn change(&self, change: impl FnOnce(&mut T) -> bool) {
        let (document, changed) = &mut *self.document.lock();
        if change(document) {
            *changed = true;
            self.changes.fetch_add(1, Ordering::Release);
        }
    }
}

impl<T: Entries> ConfigFile<T> {
    pub fn entry(&self, name: &str) -> Result<Option<T::Entry>> {
        let entry = self.read(|all| all.table().get(name).map(T::Entry::deserialize)).transpose();
        let path = || paths(&self.files, self.name).0;
        entry.map_err(|error| Error::damaged(path(), 0, format!("the entry of {name}: {error}")))
    }
}

impl<T: Config> Document for ConfigFile<T> {
    fn len(&self) -> usize {
        self.read(T::len)
    }

    fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    fn export(&self) -> Vec<u8> {
        let document = &mut self.document.lock().0;
        // RocketMQ's slave cannot save a document that has no version.
        document.other().entry(DATA_VERSION).or_insert(json!({ "counter": 0, "timestamp": 0 }));
        serde_json::to_vec(document).expect("maps with string and integer keys serialise")
    }

    fn import(&self, json: &[u8]) -> Result<()> {
        let unreadable = |error| Error::InvalidArgument(format!("not a {}: {error}", self.name));
        let new: T = config_json::parse(json).map_err(unreadable)?;
        self.change(|document| std::mem::replace(document, new) != *document);
        Ok(())
    }

    fn reload(&self) -> Result<()> {
        let mut reloaded_from = self.reloaded_from.lock();
        let main = self.files.read(paths(&self.files, self.name).0, CONFIG_BYTES_MAX)?;
        // Comparing costs a fraction of parsing, and unlike a file's times it misses no change.
        if main.is_some() && main == *reloaded_from {
            return Ok(());
        }
        let parsed = main.and_then(|bytes| Some((config_json::parse(&bytes).ok()?, Some(bytes))));
        (self.document.lock().0, *reloaded_from) = match parsed {
            Some(parsed) => parsed,
            None => {
                (std::mem::take(&mut Self::load(&self.files, self.name)?.document.lock().0), None)
            }
        };
        Ok(())
    }

    fn save(&self) -> Result<()> {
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
        save().inspect_err(|_| self.document.lock().1 = true)
    }
}

fn paths(files: &Files, name: &str) -> (PathBuf, PathBuf) {
    let dir = files.path(names::CONFIG);
    (dir.join(name), dir.join(format!("{name}.bak")))
}
