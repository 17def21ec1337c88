//! Scan, verify and repair, and stores that RocketMQ wrote.
#![allow(dead_code, unused_imports, reason = "the store's tests share their support")]

#[cfg(feature = "cli")]
mod commands;
#[path = "../store/files.rs"]
mod files;
mod fixtures;
mod refusals;
mod repair;
mod scan;
mod stores;
#[path = "../store/support.rs"]
mod support;
mod verify;
#[path = "../store/waiting.rs"]
mod waiting;
#[path = "../store/warnings.rs"]
mod warnings;
