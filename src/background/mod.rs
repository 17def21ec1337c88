//! The background core: everything that is derived from the log or kept off the commit path.
//!
//! Each job is a step function that does what is due and says when to call it again. Threads, or a
//! simulator, only decide when the steps run.

mod checkpoint;
mod config;
mod dispatch;
mod freeing;
mod gate;
mod heal;
mod keeper;
mod retention;
mod shelf;
mod shortage;
mod thread;
mod writer;

pub use self::checkpoint::Checkpointer;
pub use self::config::ConfigDocument;
pub use self::dispatch::Derived;
pub use self::keeper::{Debt, Keeper};
pub use self::shelf::{Bounds, Shelf};
pub use self::thread::is_store_thread;
pub use self::writer::{Alarms, Writer};
