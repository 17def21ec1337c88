//! Catching what the library says through `tracing`.

use std::cell::RefCell;
use std::fmt::{Debug, Write};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

thread_local! {
    static SAID: RefCell<String> = RefCell::default();
}

struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, text: &dyn Debug| {
            SAID.with_borrow_mut(|said| writeln!(said, "{text:?}").unwrap());
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// `tracing` remembers for the whole process whether anyone listens to a call site, so the listener
/// is global and is in place before any test opens a store.
pub fn listen() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| tracing::subscriber::set_global_default(Listener).unwrap());
}

/// What `action` returns, and the warnings that it gives on this thread, one to a line.
pub fn warnings_of<T>(action: impl FnOnce() -> T) -> (T, String) {
    SAID.take();
    (action(), SAID.take())
}
