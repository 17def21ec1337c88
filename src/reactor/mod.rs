//! The reactors: pinned threads, each with its own ring, that commit the log.

mod placement;

use std::sync::Arc;

pub use self::placement::Placement;
use crate::commit_log::{Committer, Log, Segments};
use crate::error::{Error, Result};
use crate::io::{Bell, Channel, DriverOptions, WriterLock, cpu};
use crate::settings::Settings;
use crate::sync::{AtomicBool, Ordering};

/// Builds reactor `index` of `count`. Its ring belongs to the calling thread from then on.
pub fn committer(
    log: &Arc<Log>,
    segments: &Segments,
    settings: &Settings,
    lock: Option<&dyn WriterLock>,
    bell: Option<Arc<Bell>>,
    (index, count): (usize, usize),
) -> Result<Committer> {
    let options = DriverOptions {
        uring: segments.io.uses_uring(),
        depth: Committer::share(log, count),
        bell,
        sq_poll: settings.sq_poll,
        buffer: log.registrable_memory().filter(|_| settings.registered_buffers),
        lock,
    };
    let driver = segments.files.disk.driver(options).map_err(|cause| {
        Error::BackendUnavailable { backend: segments.io.backend.name(), reason: cause.to_string() }
    })?;
    Ok(Committer::new(Arc::clone(log), Channel::new(driver), index, count))
}

/// A reactor's life: it ends once `stop` is set and the device has given back every buffer.
pub fn run(mut committer: Committer, log: &Log, stop: &AtomicBool) {
    // Where nobody waits for commits, more and smaller ones only take time from producers.
    if !log.acks_early {
        cpu::ask_for_short_slices();
    }
    while !(stop.load(Ordering::Acquire) && committer.is_idle()) {
        if let Err(error) = committer.turn(stop) {
            return log.fail(error);
        }
    }
}
