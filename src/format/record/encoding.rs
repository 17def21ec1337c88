//! Writing a record.

use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;

use super::{
    BORN_HOST_V6, FIXED_BYTES, IPV6_EXTRA_BYTES, MAGIC_BLANK, MAGIC_V1, MAGIC_V2, STORE_HOST_V6,
    crc,
};
use crate::format::compression::Codec;
use crate::format::message::Message;
use crate::format::properties::{self, CRC_BYTES};

/// Where and when the log placed a message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    pub log_offset: u64,
    pub queue_offset: u64,
    pub stored_ms: i64,
    pub size: u32,
}

impl Placement {
    pub fn end(&self) -> u64 {
        self.log_offset + u64::from(self.size)
    }
}

/// The size of the record that [`encode`] makes.
#[inline]
pub fn encoded_size(message: &Message<'_>, store_host: &SocketAddr) -> usize {
    let ipv6_hosts = usize::from(message.born_host.is_ipv6()) + usize::from(store_host.is_ipv6());
    FIXED_BYTES
        + ipv6_hosts * IPV6_EXTRA_BYTES
        + usize::from(needs_v2(message))
        + message.body().len()
        + message.topic.len()
        + message.properties.len()
        + CRC_BYTES
}

#[inline]
fn needs_v2(message: &Message<'_>) -> bool {
    message.topic.len() > i8::MAX as usize
}

/// Fills `record`, of [`encoded_size`] bytes, with a checked message and both CRCs.
pub fn encode(message: &Message<'_>, at: &Placement, store_host: &SocketAddr, record: &mut [u8]) {
    encode_with(message, crc(message.body()), at, store_host, record);
}

/// As [`encode`], given the body's [`crc`].
#[inline(always)]
pub fn encode_with(
    message: &Message<'_>,
    body_crc: u32,
    at: &Placement,
    store_host: &SocketAddr,
    record: &mut [u8],
) {
    let size = record.len();
    let body = message.body();
    let v6 = |host: &SocketAddr, bit: u32| if host.is_ipv6() { bit } else { 0 };
    let sys_flag = message.transaction as u32
        | message.codec.map_or(0, Codec::sys_flag)
        | v6(&message.born_host, BORN_HOST_V6)
        | v6(store_host, STORE_HOST_V6);

    let (covered, crc_property) = record.split_last_chunk_mut().expect("it has its encoded size");
    let mut out = &mut *covered;
    out.put_u32(size as u32);
    out.put_u32(if needs_v2(message) { MAGIC_V2 } else { MAGIC_V1 });
    out.put_u32(body_crc);
    out.put_u32(message.queue);
    out.put_i32(message.flag);
    out.put_u64(at.queue_offset);
    out.put_u64(at.log_offset);
    out.put_u32(sys_flag);
    out.put_i64(message.born_ms.unwrap_or(at.stored_ms));
    put_host(&mut out, &message.born_host);
    out.put_i64(at.stored_ms);
    put_host(&mut out, store_host);
    out.put_i32(message.reconsume_times);
    out.put_u64(0); // The prepared transaction's offset.
    out.put_u32(body.len() as u32);
    out.put_slice(body);
    if needs_v2(message) {
        out.put_u8(0);
    }
    out.put_u8(message.topic.len() as u8);
    out.put_slice(message.topic.as_bytes());
    out.put_u16((message.properties.len() + CRC_BYTES) as u16);
    out.put_slice(&message.properties);
    assert!(out.is_empty(), "the record has its encoded size");
    properties::put_crc(crc_property, crc(covered));
}

#[inline(always)]
fn put_host(out: &mut &mut [u8], host: &SocketAddr) {
    match host.ip() {
        IpAddr::V4(ip) => out.put_u32(ip.to_bits()),
        IpAddr::V6(ip) => out.put_u128(ip.to_bits()),
    }
    out.put_u32(host.port().into());
}

/// Fills the rest of a segment with the blank marker and zeros.
pub fn encode_blank(mut rest: &mut [u8]) {
    let left = rest.len() as u32;
    rest.put_u32(left);
    rest.put_u32(MAGIC_BLANK);
    rest.fill(0);
}
