//! Looking at a store's files, copying them and harming them.

use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::support::{SEGMENT_BYTES, eventually, scratch};

/// Relative paths, parents first, with the bytes of those that are files.
pub type Snapshot = Vec<(PathBuf, Option<Vec<u8>>)>;

fn try_snapshot(root: &Path, under: &Path) -> io::Result<Snapshot> {
    let mut files = Vec::new();
    for entry in fs::read_dir(root.join(under))? {
        let name = under.join(entry?.file_name());
        if root.join(&name).is_dir() {
            files.extend(try_snapshot(root, &name)?);
            files.push((name, None));
        } else {
            files.push((name.clone(), Some(fs::read(root.join(name))?)));
        }
    }
    files.sort();
    Ok(files)
}

/// Everything under `dir` as of one moment: a live store's background may be at work in it.
pub fn snapshot(dir: &Path) -> Snapshot {
    let mut last = None;
    eventually(|| {
        let before = std::mem::replace(&mut last, try_snapshot(dir, Path::new("")).ok());
        last.is_some() && last == before
    });
    last.unwrap()
}

/// What a kill of the idle store in `dir` would leave, in a new directory.
pub fn crash_image(dir: &Path) -> TempDir {
    let image = scratch();
    for (name, bytes) in snapshot(dir) {
        let path = image.path().join(name);
        bytes.map_or_else(|| fs::create_dir(&path), |bytes| fs::write(&path, bytes)).unwrap();
    }
    image
}

/// Asserts that `action` changes nothing under `dir`.
#[track_caller]
pub fn untouched<T>(dir: &Path, action: impl FnOnce() -> T) -> T {
    let before = snapshot(dir);
    let outcome = action();
    assert!(snapshot(dir) == before, "{} has changed", dir.display());
    outcome
}

/// The entries of a directory, in order. A missing one has none.
pub fn files_in(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

pub fn plant(dir: &Path, name: &str, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(dir.join(name).parent().unwrap()).unwrap();
    fs::write(dir.join(name), bytes).unwrap();
}

/// One of the files under `config/`, or null while it is not there.
pub fn config(dir: &Path, name: &str) -> serde_json::Value {
    let bytes = fs::read(dir.join("config").join(name));
    bytes.map(|bytes| serde_json::from_slice(&bytes).unwrap()).unwrap_or_default()
}

pub fn size_of_file(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}

pub fn writable(path: &Path) -> fs::File {
    fs::OpenOptions::new().write(true).open(path).unwrap()
}

pub fn overwrite(path: &Path, at: u64, bytes: &[u8]) {
    writable(path).write_all_at(bytes, at).unwrap();
}

pub fn flip_bit(path: &Path, at: u64) {
    overwrite(path, at, &[fs::read(path).unwrap()[at as usize] ^ 4]);
}

pub fn segment_path(dir: &Path, log_offset: u64) -> PathBuf {
    dir.join(format!("commitlog/{:020}", log_offset / SEGMENT_BYTES * SEGMENT_BYTES))
}

pub fn overwrite_log(dir: &Path, log_offset: u64, bytes: &[u8]) {
    overwrite(&segment_path(dir, log_offset), log_offset % SEGMENT_BYTES, bytes);
}

pub fn flip_log_bit(dir: &Path, log_offset: u64) {
    flip_bit(&segment_path(dir, log_offset), log_offset % SEGMENT_BYTES);
}
