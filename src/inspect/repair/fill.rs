//! Overwriting a lost stretch of the log with what ringstore and RocketMQ both skip: rollback
//! records, and blank markers.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::ops::Range;

use crate::commit_log::Segments;
use crate::error::Result;
use crate::format::message::Message;
use crate::format::properties::CRC_BYTES;
use crate::format::record::{self, FIXED_BYTES, PREFIX_BYTES, Placement, Transaction};
use crate::inspect::walk::FILLER_TOPIC;
use crate::io::Access;

/// The smallest record there is. Only RocketMQ writes any below [`CHECKED_BYTES_MIN`].
const BYTES_MIN: u64 = (FIXED_BYTES + FILLER_TOPIC.len()) as u64;
const CHECKED_BYTES_MIN: u64 = BYTES_MIN + CRC_BYTES as u64;
const BYTES_MAX: u64 = 1 << 20;
const HOST: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));

/// Whether [`fill`] can take every piece of `range`.
pub fn can_fill(segments: &Segments, range: Range<u64>) -> bool {
    segments.pieces(range).all(|piece| match segments.end_of(piece.start) - piece.end {
        0 => piece.end - piece.start >= PREFIX_BYTES as u64,
        left => piece.end - piece.start >= BYTES_MIN && left >= PREFIX_BYTES as u64,
    })
}

/// The nearest end for a stretch at the end of the log, where no record dictates one.
pub fn fitting_end(segments: &Segments, range: Range<u64>) -> u64 {
    let start = segments.start_of(range.end - 1).max(range.start);
    let end = range.end.max(start + CHECKED_BYTES_MIN);
    let segment_end = segments.end_of(start);
    if end + PREFIX_BYTES as u64 > segment_end { segment_end } else { end }
}

/// Fills `piece`, which lies in one segment, durably.
pub fn fill(segments: &Segments, piece: Range<u64>, stored_ms: i64) -> Result<()> {
    let segment = segments.files.open(segments.path(piece.start), Access::Write)?;
    let (mut at, mut end) = (piece.start, piece.end);
    let ends_segment = end == segments.end_of(at);
    if ends_segment {
        // One record comes before the marker, since RocketMQ dates a segment by its first.
        let has_room = end - at >= CHECKED_BYTES_MIN + PREFIX_BYTES as u64;
        end = if has_room { at + CHECKED_BYTES_MIN } else { at };
    }
    while at < end {
        let size = if end - at > 2 * BYTES_MAX { BYTES_MAX } else { end - at };
        segment.write(&filler(at, size, stored_ms), at % segments.bytes)?;
        at += size;
    }
    if ends_segment {
        let mut marker = [0; PREFIX_BYTES];
        record::encode_blank(&mut marker);
        marker[..4].copy_from_slice(&((piece.end - at) as u32).to_be_bytes());
        segment.write(&marker, at % segments.bytes)?;
    }
    segment.sync()
}

fn filler(log_offset: u64, size: u64, stored_ms: i64) -> Vec<u8> {
    let has_crc = size >= CHECKED_BYTES_MIN;
    let body = vec![0; (size - if has_crc { CHECKED_BYTES_MIN } else { BYTES_MIN }) as usize];
    let message = Message::new(FILLER_TOPIC, 0, body).transaction(Transaction::Rollback);
    let mut bytes = vec![0; record::encoded_size(&message, &HOST)];
    let at = Placement { log_offset, stored_ms, ..Placement::default() };
    record::encode(&message, &at, &HOST, &mut bytes);
    if !has_crc {
        // Without its one property, the record ends with a properties length of zero.
        bytes.truncate(size as usize - 2);
        bytes.extend([0, 0]);
        bytes[..4].copy_from_slice(&(size as u32).to_be_bytes());
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::record::{Check, Record};

    #[test]
    fn a_filler_of_any_size_is_a_record() {
        for size in BYTES_MIN..200 {
            let check = if size < CHECKED_BYTES_MIN { Check::Body } else { Check::Whole };
            let bytes = filler(77, size, 5);
            assert_eq!(Record::parse(&bytes, 77, check).unwrap().end(), 77 + size);
        }
    }
}
