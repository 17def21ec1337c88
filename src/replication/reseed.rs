//! Emptying a slave that cannot follow its master any more.

use std::path::PathBuf;

use crate::error::Result;
use crate::format::names;
use crate::io::{Access, Files};
use crate::recovery::layout;

/// What is derived goes before the log and what describes it after, so that a crash leaves either
/// a store that opens or one that a second run finishes.
const MOVED: [&str; 12] = [
    names::TABLE,
    names::CONSUME_QUEUE,
    names::INDEX,
    names::COMMIT_LOG,
    names::CONFIG,
    names::HISTORY,
    names::REPAIRED,
    names::LOST_ENDS,
    names::JAVA_CHECKPOINT,
    names::ABORT,
    names::LIVE_PAGE,
    names::STATE,
];

/// Moves all that the store holds into a new one, and returns where that is.
pub fn reseed(files: &Files) -> Result<PathBuf> {
    layout::check_is_store(files, false)?;
    let _lock = files.disk.lock(&files.path(names::LOCK))?;
    let aside = files.ensure_dir(names::SET_ASIDE)?;
    let kept =
        Files { root: aside.join(format!("store-{}", files.disk.wall_ms())), ..files.clone() };
    kept.create_dirs(&kept.root, &mut Vec::new())?;
    files.sync_dir(&aside)?;
    // The lock file says who wrote last.
    let stamp = files.read(files.path(names::LOCK), 4096)?.unwrap_or_default();
    let lock = kept.open(kept.path(names::LOCK), Access::Create)?;
    lock.write(&stamp, 0)?;
    lock.sync()?;
    for name in MOVED {
        if files.stat(&files.path(name))?.is_some() {
            files.rename(&files.path(name), &kept.path(name))?;
            files.sync_all([].iter(), [kept.root.clone(), files.root.clone()].iter())?;
        }
    }
    Ok(kept.root)
}
