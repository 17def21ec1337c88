//! A record's properties: `name 0x01 value 0x02`, repeated, with no escaping.

use std::ops::Range;

pub const NAME_END: u8 = 1;
pub const PAIR_END: u8 = 2;
pub const BYTES_MAX: usize = i16::MAX as usize;

pub const TAGS: &str = "TAGS";
pub const KEYS: &str = "KEYS";
pub const UNIQ_KEY: &str = "UNIQ_KEY";
pub const DELAY: &str = "DELAY";
pub const RECORD_CRC: &str = "__CRC32#";
/// On a rollback record, which RocketMQ ignores: the record's topic was deleted here.
pub const DELETE_TOPIC: &str = "RINGSTORE_DELETE_TOPIC";

/// The length of the whole-record CRC property, which ends a record.
pub const CRC_BYTES: usize = 20;

/// Why an application may not set `name`, if it may not.
#[inline]
pub fn reserved(name: &[u8]) -> Option<&'static str> {
    let is = |names: &[&str]| names.iter().any(|it| it.as_bytes() == name);
    if is(&[TAGS]) {
        Some("it is reserved; set the message's tag instead")
    } else if is(&[KEYS]) {
        Some("it is reserved; set the message's keys instead")
    } else if is(&[RECORD_CRC, DELETE_TOPIC]) {
        Some("it is reserved for the store")
    } else if name.starts_with(b"INNER_")
        && is(&["INNER_NUM", "INNER_BASE", "INNER_MULTI_DISPATCH", "INNER_MULTI_QUEUE_OFFSET"])
    {
        Some("it is reserved for RocketMQ's batch and light queues")
    } else {
        None
    }
}

/// The pairs in stored order. As in Java, a piece without a name or a value is dropped.
#[inline]
pub fn pairs(properties: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut rest = properties;
    let pieces = std::iter::from_fn(move || {
        let end = (!rest.is_empty()).then(|| memchr::memchr(PAIR_END, rest))?;
        let piece = &rest[..end.unwrap_or(rest.len())];
        rest = rest.get(piece.len() + 1..).unwrap_or_default();
        Some(piece)
    });
    pieces.filter_map(|piece| {
        let (name, value) = piece.split_at(piece.iter().position(|&byte| byte == NAME_END)?);
        (!name.is_empty() && value.len() > 1).then(|| (name, &value[1..]))
    })
}

/// The value of `name`. Of duplicates the last wins.
pub fn get<'a>(properties: &'a [u8], name: &str) -> Option<&'a [u8]> {
    pairs(properties).filter(|pair| pair.0 == name.as_bytes()).last().map(|pair| pair.1)
}

/// The properties that queues and the index are built from. An absent one is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Routing<'a> {
    pub tag: &'a [u8],
    keys: &'a [u8],
    unique_key: &'a [u8],
}

impl<'a> Routing<'a> {
    #[inline]
    pub fn of(properties: &'a [u8]) -> Self {
        let mut routing = Self::default();
        // Looking back from the end of each name passes over other pairs at a fraction of the cost.
        for name_end in memchr::memchr_iter(NAME_END, properties) {
            let is_named = |name: &str| {
                let before = properties[..name_end].strip_suffix(name.as_bytes());
                matches!(before, Some([] | [.., PAIR_END]))
            };
            let field = if is_named(TAGS) {
                &mut routing.tag
            } else if is_named(KEYS) {
                &mut routing.keys
            } else if is_named(UNIQ_KEY) {
                &mut routing.unique_key
            } else {
                continue;
            };
            let rest = &properties[name_end + 1..];
            let value = &rest[..memchr::memchr(PAIR_END, rest).unwrap_or(rest.len())];
            if !value.is_empty() {
                *field = value;
            }
        }
        routing
    }

    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.keys.split(|&byte| byte == b' ').filter(|key| !key.is_empty())
    }

    /// Everything that the index lists the record under, in RocketMQ's order.
    #[inline]
    pub fn indexed(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        Some(self.unique_key).filter(|key| !key.is_empty()).into_iter().chain(self.keys())
    }
}

/// The CRC property of 0. Its ten decimal digits have the least significant first.
const BLANK_CRC: [u8; CRC_BYTES] = *b"__CRC32#\x010000000000\x02";
const CRC_DIGITS: Range<usize> = 9..19;

/// Writes the CRC property for `crc`.
#[inline]
pub fn put_crc(property: &mut [u8; CRC_BYTES], crc: u32) {
    static PAIRS: [[u8; 2]; 100] = {
        let (mut pairs, mut number) = ([[0; 2]; 100], 0);
        while number < 100 {
            pairs[number as usize] = [b'0' + number % 10, b'0' + number / 10];
            number += 1;
        }
        pairs
    };
    *property = BLANK_CRC;
    // No division waits for another.
    let scales = [1, 100, 10_000, 1_000_000, 100_000_000];
    for (pair, scale) in property[CRC_DIGITS].as_chunks_mut().0.iter_mut().zip(scales) {
        *pair = PAIRS[(crc / scale % 100) as usize];
    }
}

#[inline(always)]
fn is_crc(property: &[u8; CRC_BYTES]) -> bool {
    property.starts_with(&BLANK_CRC[..CRC_DIGITS.start])
        && property[CRC_DIGITS.end] == PAIR_END
        && property[CRC_DIGITS].iter().fold(true, |so_far, digit| so_far & digit.is_ascii_digit())
}

/// The number in a whole CRC property.
#[inline(always)]
pub fn crc_in(property: &[u8; CRC_BYTES]) -> Option<u64> {
    let digits =
        u128::from_le_bytes(*property.last_chunk()?) >> (8 * (CRC_DIGITS.start + 16 - CRC_BYTES));
    // Neighbours are joined side by side, so that no product waits for more than two others.
    let join = |lanes: u64, scale: u64, bits: u32, mask: u64| {
        (lanes & mask) + (lanes >> bits & mask) * scale
    };
    let pairs = |digits: u64| join(digits, 10, 8, 0x000F_000F_000F_000F);
    let low = join(join(pairs(digits as u64), 100, 16, 0x00FF_0000_00FF), 10_000, 32, 0xFFFF);
    is_crc(property).then(|| low + pairs(u64::from((digits >> 64) as u16)) * 100_000_000)
}

/// `properties` without a whole CRC property at the end, which dispatch need not parse.
#[inline]
pub fn without_crc(properties: &[u8]) -> &[u8] {
    match properties.split_last_chunk() {
        Some((rest @ ([] | [.., PAIR_END]), crc)) if is_crc(crc) => rest,
        _ => properties,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parsing_follows_java() {
        let stored = b"a\x011\x02\x02junk\x02\x01x\x02b\x01\x02a\x012\x013\x02KEYS\x01 k1  k2";
        assert_eq!(get(stored, "a"), Some(&b"2\x013"[..]));
        assert_eq!(get(stored, "b"), None);
        assert_eq!(Routing::of(stored).keys().collect::<Vec<_>>(), [b"k1", b"k2"]);
    }

    #[test]
    fn routing_finds_what_the_pairs_hold() {
        let words = [TAGS, KEYS, UNIQ_KEY, "x", "\x01", "\x01", "\x02", "\x02"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text: String = (0..random.usize(..14)).map(|_| words[random.usize(..8)]).collect();
            let routing = Routing::of(text.as_bytes());
            let expected =
                [TAGS, KEYS, UNIQ_KEY].map(|name| get(text.as_bytes(), name).unwrap_or_default());
            assert_eq!([routing.tag, routing.keys, routing.unique_key], expected, "{text:?}");
        }
    }

    #[test]
    fn crc_digits_run_backwards() {
        assert_eq!(crc_in(b"__CRC32#\x014321000000\x02"), Some(1234));
        assert_eq!(crc_in(b"__CRC32#\x0143210000x0\x02"), None);
        for crc in (0..20_000).flat_map(|step| [step, step * 10_000, step * 107_371]) {
            let digits: String = format!("{crc:010}").chars().rev().collect();
            let mut property = [0; CRC_BYTES];
            put_crc(&mut property, crc);
            assert_eq!(property, format!("__CRC32#\x01{digits}\x02").as_bytes());
            assert_eq!(crc_in(&property), Some(crc.into()));
        }
        // Damage can spell a number that no CRC has.
        let mut random = fastrand::Rng::with_seed(1);
        for number in (0..1000).map(|_| random.u64(..10_000_000_000)).chain([0, 9_999_999_999]) {
            let mut property = BLANK_CRC;
            property[CRC_DIGITS].copy_from_slice(format!("{number:010}").as_bytes());
            property[CRC_DIGITS].reverse();
            assert_eq!(crc_in(&property), Some(number));
        }
    }
}
