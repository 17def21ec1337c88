//! The bytes of both streams: RocketMQ's classic one, and ours. No I/O.
//!
//! A slave of ours opens with [`OFFER`] and a classic report. RocketMQ takes the first for "no
//! report yet" and obeys the second. A master of ours skips the second and answers [`GREETING`],
//! which no classic chunk starts with. So neither side has to guess or to wait.

use bytes::{Buf, BufMut};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::format::state::{Encoded, QueueRow};
use crate::metadata::History;

pub const OFFER: [u8; 8] = (-1i64).to_be_bytes();
/// Negative as an offset. The last byte is the stream's version.
pub const GREETING: [u8; 8] = *b"\xffringha\x01";

const HEADER_BYTES: usize = 32;
const CLASSIC_HEADER_BYTES: usize = 12;
pub const FROM_MASTER_BYTES_MAX: usize = 256 << 20;
/// Enough for the longest history.
pub const FROM_SLAVE_BYTES_MAX: usize = 128 << 10;

/// Which stream a connection carries, and in which direction it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    ClassicFromMaster,
    ClassicFromSlave,
    Own { payload_bytes_max: usize },
}

impl Dialect {
    pub fn is_own(self) -> bool {
        matches!(self, Self::Own { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The log from `offset` on. Without a payload it is a heartbeat.
    Log = 1,
    /// The slave holds the log before `offset`.
    Report,
    Hello,
    Welcome,
    /// Why the sender hangs up, as text.
    Refusal,
    /// The JSON of the configuration document whose number is `offset`.
    Config,
    /// The slave leaves on purpose.
    Farewell,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: Kind,
    pub offset: u64,
    /// Where the master's log ends. The classic stream does not say.
    pub end: u64,
    pub payload: &'a [u8],
}

/// What a slave holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// Tells one running slave from another, so that none counts twice.
    pub instance: u64,
    pub segment_bytes: u64,
    pub history: Option<History>,
    pub start: u64,
    pub end: u64,
}

/// Where the stream goes on, and what a slave must know to take it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub history: History,
    pub encoded: Encoded,
    pub resume: u64,
    /// The CRC-32 of the master's log from `sample_start` to `resume`.
    pub sample_start: u64,
    pub sample_crc: u32,
    /// For an empty slave: the queues whose first messages have expired.
    pub queues: Vec<QueueRow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Garbled {
    #[error("a frame fails its CRC")]
    Crc,
    #[error("a frame is of unknown kind {0}")]
    Kind(u32),
    #[error("a frame of {0} bytes is too long")]
    Length(u32),
    #[error("an offset is negative")]
    Offset,
    #[error("a handshake cannot be decoded")]
    Payload,
}

/// What the start of a stream holds.
#[derive(Debug, PartialEq, Eq)]
pub enum Parsed<'a> {
    /// A frame, and its length with its header.
    Frame(Frame<'a>, usize),
    /// It takes at least this many bytes in all to say more.
    Short(usize),
}

impl<'a> Frame<'a> {
    pub fn new(kind: Kind, offset: u64, payload: &'a [u8]) -> Self {
        Self { kind, offset, end: 0, payload }
    }

    /// What goes before the payload. The classic stream has only [`Kind::Log`] and [`Kind::Report`].
    pub fn header(&self, is_own: bool) -> Vec<u8> {
        let mut header = Vec::with_capacity(HEADER_BYTES);
        header.put_u64(self.offset);
        if is_own || self.kind == Kind::Log {
            header.put_u32(self.payload.len() as u32);
        }
        if is_own {
            header.put_u32(self.kind as u32);
            header.put_u64(self.end);
            header.put_u32(libdeflater::crc32(self.payload));
            header.put_u32(libdeflater::crc32(&header));
        }
        header
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Garbled> {
        postcard::from_bytes(self.payload).map_err(|_| Garbled::Payload)
    }
}

pub fn encode(handshake: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(handshake).expect("plain structs serialise")
}

pub fn parse(bytes: &[u8], dialect: Dialect) -> Result<Parsed<'_>, Garbled> {
    let (header_bytes, payload_bytes_max) = match dialect {
        Dialect::ClassicFromSlave => (8, 0),
        Dialect::ClassicFromMaster => (CLASSIC_HEADER_BYTES, FROM_MASTER_BYTES_MAX),
        Dialect::Own { payload_bytes_max } => (HEADER_BYTES, payload_bytes_max),
    };
    let Some((header, rest)) = bytes.split_at_checked(header_bytes) else {
        return Ok(Parsed::Short(header_bytes));
    };
    let mut fields = header;
    let (offset, len) = (fields.get_u64(), fields.try_get_u32().unwrap_or(0));
    let (kind, end, crc) = match dialect {
        Dialect::ClassicFromSlave => (Kind::Report, 0, None),
        Dialect::ClassicFromMaster => (Kind::Log, 0, None),
        Dialect::Own { .. } => {
            let (number, end, crc) = (fields.get_u32(), fields.get_u64(), fields.get_u32());
            // The header has a CRC of its own, so that a damaged length is never waited for.
            if fields.get_u32() != libdeflater::crc32(&header[..HEADER_BYTES - 4]) {
                return Err(Garbled::Crc);
            }
            let kinds = [
                Kind::Log,
                Kind::Report,
                Kind::Hello,
                Kind::Welcome,
                Kind::Refusal,
                Kind::Config,
                Kind::Farewell,
            ];
            let kind = kinds.into_iter().find(|&kind| kind as u32 == number);
            (kind.ok_or(Garbled::Kind(number))?, end, Some(crc))
        }
    };
    if offset.cast_signed() < 0 {
        return Err(Garbled::Offset);
    } else if len as usize > payload_bytes_max {
        return Err(Garbled::Length(len));
    }
    let frame_bytes = header_bytes + len as usize;
    match rest.get(..len as usize) {
        None => Ok(Parsed::Short(frame_bytes)),
        Some(payload) if crc.is_some_and(|crc| crc != libdeflater::crc32(payload)) => {
            Err(Garbled::Crc)
        }
        Some(payload) => Ok(Parsed::Frame(Frame { kind, offset, end, payload }, frame_bytes)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_of_our_frames_is_caught_and_every_prefix_is_short() {
        let dialect = Dialect::Own { payload_bytes_max: 100 };
        let frame = Frame { kind: Kind::Log, offset: 7, end: 99, payload: b"bytes" };
        let good = [frame.header(true), frame.payload.to_vec()].concat();
        assert_eq!(parse(&good, dialect), Ok(Parsed::Frame(frame, good.len())));
        for at in 0..good.len() {
            assert!(matches!(parse(&good[..at], dialect), Ok(Parsed::Short(len)) if len > at));
            for bit in 0..8 {
                let mut bytes = good.clone();
                bytes[at] ^= 1 << bit;
                assert_eq!(parse(&bytes, dialect), Err(Garbled::Crc));
            }
        }
    }
}
