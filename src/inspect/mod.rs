//! Looking into a store and rescuing it. Unlike [`Store`](crate::Store), these go on past damage.

mod scan;
mod walk;

pub use self::scan::{Scanned, scan};
