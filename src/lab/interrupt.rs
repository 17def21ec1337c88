//! Ctrl-C ends a run by the ordinary way out, which removes its files.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static RAISED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Catches the signals that ask a process to end. A second Ctrl-C ends it at once.
pub fn catch() -> Result<()> {
    signal_hook::flag::register_conditional_default(SIGINT, Arc::clone(&RAISED))?;
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&RAISED))?;
    }
    Ok(())
}

#[inline]
pub fn is_raised() -> bool {
    RAISED.load(Ordering::Relaxed)
}

pub fn check() -> Result<()> {
    ensure!(!is_raised(), "interrupted");
    Ok(())
}
