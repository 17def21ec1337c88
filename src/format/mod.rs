//! The bytes of every file in a store: RocketMQ's, and those that ringstore adds. No I/O.

pub mod catalog;
pub mod checkpoint;
pub mod compression;
pub mod config_json;
pub mod index;
pub mod message;
mod message_id;
pub mod names;
pub mod properties;
pub mod queue_entry;
pub mod record;
pub mod state;
pub mod tags;

/// Java's `String.hashCode`, continued from `hash` over UTF-8 `text`.
#[inline]
pub fn java_hash(hash: i32, text: &[u8]) -> i32 {
    let mix = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(i32::from(unit));
    if text.is_ascii() {
        // Four at a time, so that few products wait for each other.
        let (fours, rest) = text.as_chunks::<4>();
        let mix_four = |hash: i32, four: &[u8; 4]| {
            hash.wrapping_mul(31_i32.pow(4))
                .wrapping_add(four.map(u16::from).into_iter().fold(0, mix))
        };
        rest.iter().copied().map(u16::from).fold(fours.iter().fold(hash, mix_four), mix)
    } else {
        String::from_utf8_lossy(text).encode_utf16().fold(hash, mix)
    }
}

#[cfg(test)]
mod tests {
    use super::java_hash;

    #[test]
    fn hash_runs_over_utf16_units() {
        assert_eq!(java_hash(0, b"TagA"), 0x27A807);
        assert_eq!(java_hash(0, b"refund") as u32, 0xC847DF78);
        assert_eq!(java_hash(0, "\u{1F600}".as_bytes()), 0x1B0D63);
    }
}
