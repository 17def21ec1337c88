//! The library through its public API, on real files and on every back end.

mod append;
mod read;
mod support;
