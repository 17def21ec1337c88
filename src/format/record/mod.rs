//! One CommitLog record, and the blank marker that ends a segment.

mod encoding;

use std::net::SocketAddr;

pub use self::encoding::{Placement, encode, encode_blank, encode_with, encoded_size};
use super::names;
use super::properties::{self, Routing};

const MAGIC_V1: u32 = 0xDAA3_20A7;
/// As V1, with a 16-bit topic length.
const MAGIC_V2: u32 = 0xDAA3_20AB;
const MAGIC_BLANK: u32 = 0xCBD4_3194;
/// What both record magics start with.
pub const MAGIC_PREFIX: [u8; 3] = [0xDA, 0xA3, 0x20];

/// Size and magic, which is all of a blank marker. A record leaves room for one.
pub const PREFIX_BYTES: usize = 8;
/// A V1 record with IPv4 hosts and no body, topic or properties.
pub const FIXED_BYTES: usize = 91;
/// The header up to the end of the stored log offset.
pub const POSITION_BYTES: usize = 36;
const IPV6_EXTRA_BYTES: usize = 12;
/// All before the body, with two IPv6 hosts.
pub const HEADER_BYTES_MAX: usize = 88 + 2 * IPV6_EXTRA_BYTES;

const BODY_CRC_AT: usize = 8;
const QUEUE_AT: usize = 12;
const FLAG_AT: usize = 16;
const QUEUE_OFFSET_AT: usize = 20;
const LOG_OFFSET_AT: usize = 28;
const SYS_FLAG_AT: usize = 36;
const BORN_MS_AT: usize = 40;
const BORN_HOST_AT: usize = 48;

const BORN_HOST_V6: u32 = 0x10;
const STORE_HOST_V6: u32 = 0x20;
const TRANSACTION_BITS: u32 = 0xC;

/// RocketMQ's transaction type of a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transaction {
    /// An ordinary message.
    #[default]
    None = 0x0,
    /// Indexed by key, but in no queue.
    Prepared = 0x4,
    /// Queued and indexed like an ordinary message.
    Commit = 0x8,
    /// Neither queued nor indexed.
    Rollback = 0xC,
}

impl Transaction {
    pub(crate) fn is_queued(self) -> bool {
        matches!(self, Self::None | Self::Commit)
    }
}

/// Why some bytes are not a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("zeros where a record should start")]
    Zeros,
    #[error("unknown record magic {0:#010x}")]
    Magic(u32),
    #[error("a record size of {0} does not fit here")]
    Size(u32),
    #[error("the record's lengths do not add up to its size")]
    Lengths,
    #[error("the record claims to be at log offset {0}")]
    Position(u64),
    #[error("the record's topic, queue or queue offset is illegal")]
    Address,
    #[error("the body fails its CRC")]
    BodyCrc,
    #[error("the record fails its CRC")]
    RecordCrc,
    #[error("the segment is missing or short")]
    Missing,
}

/// Which checksum vouches for a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// None: it comes from memory that this process encoded.
    Trusted,
    /// The body's. RocketMQ's records have no other, or a stale one.
    Body,
    /// The whole record's, which must be present.
    Whole,
}

/// What the first [`PREFIX_BYTES`] at a record boundary announce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    Record { size: usize },
    EndOfSegment,
}

impl Prefix {
    /// Reads a prefix that has `left` bytes of its segment from its own start on.
    #[inline]
    pub fn parse(bytes: &[u8], left: u64) -> Result<Self, Flaw> {
        let (size, magic) = u32_at(bytes, 0).zip(u32_at(bytes, 4)).ok_or(Flaw::Lengths)?;
        let fits = size as usize >= FIXED_BYTES && u64::from(size) + PREFIX_BYTES as u64 <= left;
        match magic {
            MAGIC_V1 | MAGIC_V2 if fits => Ok(Self::Record { size: size as usize }),
            MAGIC_BLANK if u64::from(size) == left => Ok(Self::EndOfSegment),
            MAGIC_V1 | MAGIC_V2 | MAGIC_BLANK => Err(Flaw::Size(size)),
            0 if size == 0 => Err(Flaw::Zeros),
            _ => Err(Flaw::Magic(magic)),
        }
    }
}

/// Whether `header` holds `log_offset` as its own position.
pub fn claims_position(header: &[u8], log_offset: u64) -> bool {
    u64_at(header, LOG_OFFSET_AT) == Some(log_offset)
}

/// Whether the body length in `header`, of [`HEADER_BYTES_MAX`], bears out a record of `size` bytes.
pub fn bears_out_size(header: &[u8], size: usize) -> bool {
    let body_len = u32_at(header, SYS_FLAG_AT)
        .and_then(|sys_flag| u32_at(header, header_layout(sys_flag).1 - 4));
    let beside_body = body_len.and_then(|body_len| size.checked_sub(body_len as usize));
    beside_body.is_some_and(|bytes| bytes <= HEADER_BYTES_MAX + 2 + 255 + 2 + usize::from(u16::MAX))
}

/// Where the store time and the body start.
#[inline]
fn header_layout(sys_flag: u32) -> (usize, usize) {
    let host_bytes = |bit: u32| if sys_flag & bit == 0 { 8 } else { 8 + IPV6_EXTRA_BYTES };
    let stored_ms_at = BORN_HOST_AT + host_bytes(BORN_HOST_V6);
    (stored_ms_at, stored_ms_at + 8 + host_bytes(STORE_HOST_V6) + 16)
}

/// Where the variable parts of a checked record lie.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    stored_ms_at: u8,
    body_at: u8,
    topic_len: u8,
    body_len: u32,
    topic_at: u32,
}

/// A record whose lengths and position were checked.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub bytes: &'a [u8],
    pub layout: Layout,
}

impl<'a> Record<'a> {
    /// Checks that `bytes` are exactly one record, written at `log_offset`.
    ///
    /// Returning a record from a call would cost more than checking its lengths.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8], log_offset: u64, check: Check) -> Result<Self, Flaw> {
        if Prefix::parse(bytes, u64::MAX)? != (Prefix::Record { size: bytes.len() }) {
            return Err(Flaw::Lengths);
        }
        let record = Self { bytes, layout: Self::measure(bytes).ok_or(Flaw::Lengths)? };
        if record.log_offset() != log_offset {
            return Err(Flaw::Position(record.log_offset()));
        }
        if check != Check::Trusted {
            record.verify(check)?;
        }
        Ok(record)
    }

    #[inline(always)]
    fn verify(self, check: Check) -> Result<(), Flaw> {
        let (covered, stored_crc) = self.bytes.split_last_chunk().ok_or(Flaw::Lengths)?;
        match check {
            Check::Body if crc(self.body()) != self.u32(BODY_CRC_AT) => Err(Flaw::BodyCrc),
            Check::Whole if properties::crc_in(stored_crc) != Some(crc(covered).into()) => {
                Err(Flaw::RecordCrc)
            }
            _ => Ok(()),
        }?;
        // A queue's byte positions are signed 64-bit numbers, 20 to a message.
        let addressable = self.queue().cast_signed() >= 0 && self.queue_offset() < 1 << 58;
        if addressable && names::is_safe_topic(self.topic()) { Ok(()) } else { Err(Flaw::Address) }
    }

    #[inline(always)]
    fn measure(bytes: &[u8]) -> Option<Layout> {
        let (stored_ms_at, body_at) = header_layout(u32_at(bytes, SYS_FLAG_AT)?);
        let body_len = u32_at(bytes, body_at - 4)?;
        let body_end = body_at.checked_add(body_len as usize)?;
        let (topic_at, topic_len) = match (u32_at(bytes, 4)?, bytes.get(body_end..)?) {
            (MAGIC_V1, &[len, ..]) => (body_end + 1, len),
            (MAGIC_V2, &[0, len, ..]) => (body_end + 2, len),
            _ => return None,
        };
        let rest = bytes.get(topic_at + usize::from(topic_len)..)?;
        let (properties_len, properties) = rest.split_first_chunk()?;
        (usize::from(u16::from_be_bytes(*properties_len)) == properties.len()).then_some(Layout {
            stored_ms_at: stored_ms_at as u8,
            body_at: body_at as u8,
            topic_len,
            body_len,
            topic_at: topic_at as u32,
        })
    }

    #[inline]
    fn u32(&self, at: usize) -> u32 {
        u32_at(self.bytes, at).expect("inside the measured header")
    }

    #[inline]
    fn u64(&self, at: usize) -> u64 {
        u64_at(self.bytes, at).expect("inside the measured header")
    }

    fn host(&self, at: usize, v6_bit: u32) -> SocketAddr {
        if self.sys_flag() & v6_bit == 0 {
            SocketAddr::new(self.u32(at).to_be_bytes().into(), self.u32(at + 4) as u16)
        } else {
            let ip = u128::from(self.u64(at)) << 64 | u128::from(self.u64(at + 8));
            SocketAddr::new(ip.to_be_bytes().into(), self.u32(at + 16) as u16)
        }
    }

    #[inline]
    pub fn queue(&self) -> u32 {
        self.u32(QUEUE_AT)
    }

    pub fn flag(&self) -> i32 {
        self.u32(FLAG_AT).cast_signed()
    }

    #[inline]
    pub fn queue_offset(&self) -> u64 {
        self.u64(QUEUE_OFFSET_AT)
    }

    #[inline]
    pub fn log_offset(&self) -> u64 {
        self.u64(LOG_OFFSET_AT)
    }

    /// The log offset just past this record.
    #[inline]
    pub fn end(&self) -> u64 {
        self.log_offset() + self.bytes.len() as u64
    }

    #[inline]
    pub fn sys_flag(&self) -> u32 {
        self.u32(SYS_FLAG_AT)
    }

    #[inline]
    pub fn transaction(&self) -> Transaction {
        match self.sys_flag() & TRANSACTION_BITS {
            0x0 => Transaction::None,
            0x4 => Transaction::Prepared,
            0x8 => Transaction::Commit,
            _ => Transaction::Rollback,
        }
    }

    pub fn born_ms(&self) -> i64 {
        self.u64(BORN_MS_AT).cast_signed()
    }

    pub fn born_host(&self) -> SocketAddr {
        self.host(BORN_HOST_AT, BORN_HOST_V6)
    }

    #[inline]
    pub fn stored_ms(&self) -> i64 {
        self.u64(self.layout.stored_ms_at.into()).cast_signed()
    }

    pub fn store_host(&self) -> SocketAddr {
        self.host(usize::from(self.layout.stored_ms_at) + 8, STORE_HOST_V6)
    }

    pub fn reconsume_times(&self) -> i32 {
        self.u32(usize::from(self.layout.body_at) - 16).cast_signed()
    }

    /// The body as stored, so perhaps compressed.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[self.layout.body_at.into()..][..self.layout.body_len as usize]
    }

    #[inline]
    pub fn topic(&self) -> &'a [u8] {
        &self.bytes[self.layout.topic_at as usize..][..self.layout.topic_len.into()]
    }

    #[inline]
    pub fn properties(&self) -> &'a [u8] {
        &self.bytes[self.layout.topic_at as usize + usize::from(self.layout.topic_len) + 2..]
    }

    #[inline(always)]
    pub fn routing(&self) -> Routing<'a> {
        match properties::without_crc(self.properties()) {
            [] => Routing::default(),
            properties => Routing::of(properties),
        }
    }

    /// Whether this is the marker of a topic's deletion.
    #[inline]
    pub fn deletes_topic(&self) -> bool {
        self.transaction() == Transaction::Rollback
            && properties::get(self.properties(), properties::DELETE_TOPIC).is_some()
    }
}

/// RocketMQ's checksum: CRC-32 without its top bit.
#[inline]
pub fn crc(bytes: &[u8]) -> u32 {
    libdeflater::crc32(bytes) & 0x7FFF_FFFF
}

#[inline]
fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_be_bytes)
}

#[inline]
fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.get(at..)?.first_chunk().copied().map(u64::from_be_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::message::Message;

    fn encoded(message: &Message, at: &Placement, host: &str) -> Vec<u8> {
        let host = host.parse().unwrap();
        let mut bytes = vec![0; encoded_size(message, &host)];
        encode(message, at, &host, &mut bytes);
        bytes
    }

    fn example() -> Vec<u8> {
        let message = Message::new("orders", 1, "hello")
            .tag("refund")
            .key("k1")
            .born_ms(1_700_000_000_000)
            .born_host("10.0.0.1:40000".parse().unwrap());
        let at = Placement { stored_ms: 1_700_000_000_005, ..Placement::default() };
        encoded(&message, &at, "10.0.0.2:10911")
    }

    #[test]
    fn a_known_record_has_rocketmqs_size_and_checksums() {
        let bytes = example();
        assert_eq!(bytes.len(), 142);
        assert_eq!(u32_at(&bytes, BODY_CRC_AT), Some(0x3610a686));
        assert!(bytes.ends_with(b"__CRC32#\x013227058461\x02"));
    }

    #[test]
    fn long_topics_and_ipv6_hosts_round_trip() {
        let topic = format!("%RETRY%{}", "g".repeat(200));
        let born = "[2001:db8::7]:9".parse().unwrap();
        let message =
            Message::new(&*topic, 3, "").born_host(born).key("a").tag("é").key("b").flag(-2);
        let at = Placement { log_offset: 99, queue_offset: 7, stored_ms: 5, size: 0 };
        let bytes = encoded(&message.reconsume_times(4), &at, "[::1]:10911");
        let record = Record::parse(&bytes, 99, Check::Whole).unwrap();
        assert_eq!((record.topic(), record.queue(), record.flag()), (topic.as_bytes(), 3, -2));
        assert_eq!((record.born_host(), record.store_host().port()), (born, 10911));
        assert_eq!((record.stored_ms(), record.reconsume_times()), (5, 4));
        assert_eq!(record.routing().keys().collect::<Vec<_>>(), [b"a", b"b"]);
        assert_eq!(record.routing().tag, "é".as_bytes());
    }

    #[test]
    fn every_flipped_bit_and_every_zeroed_suffix_is_caught() {
        let good = example();
        for at in 0..good.len() {
            for bit in 0..8 {
                let mut bytes = good.clone();
                bytes[at] ^= 1 << bit;
                assert!(Record::parse(&bytes, 0, Check::Whole).is_err(), "bit {bit} of {at}");
            }
            let mut bytes = good.clone();
            bytes[at..].fill(0);
            assert!(Record::parse(&bytes, 0, Check::Whole).is_err(), "zeros from {at}");
        }
    }
}
