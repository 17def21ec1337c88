//! Scan, verify and repair, and stores that RocketMQ wrote.

#[cfg(feature = "cli")]
mod commands;
mod fixtures;
mod refusals;
mod repair;
mod scan;
mod stores;
#[allow(dead_code, reason = "shared with the store's tests")]
#[path = "../store/support.rs"]
mod support;
mod verify;
