//! RocketMQ's remoting protocol: frames, headers in both encodings, signatures, and a small client.

pub mod client;
pub mod code;
mod compact;
pub mod frame;
pub mod hmac;
mod sha1_lanes;
pub mod signature;
#[cfg(test)]
mod tests;
pub mod write;

pub use self::frame::{Encoding, Frame};
pub use self::write::FrameWriter;
