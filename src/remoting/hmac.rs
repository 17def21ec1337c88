//! HMAC-SHA1 (RFC 2104) of several messages together, which the `hmac` crate can only do in turn.

use sha1::block_api::compress;
use sha1::{Digest, Sha1};
use smallvec::SmallVec;

use super::sha1_lanes::{self, Block, LANES_MAX, State, Stream};

const BLOCK_BYTES: usize = size_of::<Block>();
const FIRST_STATE: State = [0x6745_2301, 0xEFCD_AB89, 0x98BA_DCFE, 0x1032_5476, 0xC3D2_E1F0];
/// A longer body is hashed where it lies, by itself.
const COPIED_BYTES_MAX: usize = 64 << 10;

/// More messages than this gain nothing by going together.
pub const AT_ONCE: usize = LANES_MAX;
/// One for each message.
pub type Several<T> = SmallVec<T, AT_ONCE>;
pub type Mac = [u8; size_of::<State>()];

/// Both hashes, after the block that the secret makes for each.
#[derive(Clone, Copy)]
pub struct Key {
    inner: State,
    outer: State,
}

impl Key {
    pub fn new(secret: &[u8]) -> Self {
        let digest = Sha1::digest(secret);
        let secret = if secret.len() > BLOCK_BYTES { &digest[..] } else { secret };
        let after = |pad: u8| {
            let mut state = FIRST_STATE;
            compress(&mut state, &[std::array::from_fn(|at| pad ^ secret.get(at).unwrap_or(&0))]);
            state
        };
        Self { inner: after(0x36), outer: after(0x5C) }
    }
}

/// Messages that wait for their MACs.
#[derive(Default)]
pub struct Macs {
    /// Their padded blocks, back to back.
    staged: Vec<u8>,
    /// Each one's key, and how many blocks it has there.
    waiting: Vec<(Key, usize)>,
}

impl Macs {
    /// Adds the message that consists of `pieces` and then `body`.
    #[inline]
    pub fn add<'a>(&mut self, mut key: Key, pieces: impl Iterator<Item = &'a [u8]>, body: &[u8]) {
        let (staged, mut rest) = (&mut self.staged, body);
        let start = staged.len();
        pieces.for_each(|piece| match piece {
            // Half of a send's values are one digit, which needs no call.
            [byte] => staged.push(*byte),
            _ => staged.extend_from_slice(piece),
        });
        let length = staged.len() - start + body.len();
        if body.len() > COPIED_BYTES_MAX {
            let (filling, aligned) = body.split_at(staged.len().wrapping_neg() % BLOCK_BYTES);
            staged.extend_from_slice(filling);
            compress(&mut key.inner, staged[start..].as_chunks().0);
            staged.truncate(start);
            let blocks;
            (blocks, rest) = aligned.as_chunks();
            compress(&mut key.inner, blocks);
        }
        staged.extend_from_slice(rest);
        pad(staged, length);
        self.waiting.push((key, (staged.len() - start) / BLOCK_BYTES));
    }

    /// The MACs of all that were added since the last call, in order.
    pub fn finish(&mut self) -> Several<Mac> {
        let inner = self.hash(|key| key.inner);
        for (digest, (_, blocks)) in inner.iter().zip(&mut self.waiting) {
            self.staged.extend_from_slice(digest);
            pad(&mut self.staged, digest.len());
            *blocks = 1;
        }
        let macs = self.hash(|key| key.outer);
        self.waiting.clear();
        macs
    }

    /// Uses up what is staged.
    fn hash(&mut self, first_state: fn(&Key) -> State) -> Several<Mac> {
        let mut staged = self.staged.as_chunks().0;
        let stream = |(key, count): &(Key, usize)| Stream {
            state: first_state(key),
            blocks: staged.split_off(..*count).expect("they were staged"),
        };
        let mut streams = Several::from_iter(self.waiting.iter().map(stream));
        sha1_lanes::compress(&mut streams);
        let digest = |stream: &Stream<'_>| zerocopy::transmute!(stream.state.map(u32::to_be_bytes));
        let digests = streams.iter().map(digest).collect();
        drop(streams);
        self.staged.clear();
        digests
    }
}

/// Ends a message of `length` bytes, which followed a key's block, as SHA-1 requires.
#[inline]
fn pad(staged: &mut Vec<u8>, length: usize) {
    let bits = (8 * (BLOCK_BYTES + length) as u64).to_be_bytes();
    staged.push(0x80);
    staged.resize((staged.len() + bits.len()).next_multiple_of(BLOCK_BYTES) - bits.len(), 0);
    staged.extend_from_slice(&bits);
}

#[cfg(test)]
mod tests {
    use ::hmac::{Hmac, KeyInit, Mac as _};

    use super::*;

    #[test]
    fn any_mixture_of_lengths_and_keys_agrees_with_the_hmac_crate() {
        let (mut random, mut macs) = (fastrand::Rng::with_seed(7), Macs::default());
        for round in 0..200 {
            let mut expected = Vec::new();
            for _ in 0..round % (2 * AT_ONCE + 3) {
                let least = if random.u8(..64) == 0 { COPIED_BYTES_MAX - 100 } else { 0 };
                let [secret, start, body] = [0..130, 0..130, least..least + 300].map(|lengths| {
                    let mut bytes = vec![0; random.usize(lengths)];
                    random.fill(&mut bytes);
                    bytes
                });
                macs.add(Key::new(&secret), start.chunks(random.usize(1..9)), &body);
                let other = Hmac::<Sha1>::new_from_slice(&secret).unwrap().chain_update(start);
                expected.push(Mac::from(other.chain_update(body).finalize().into_bytes()));
            }
            assert_eq!(macs.finish()[..], expected, "round {round}");
        }
    }
}
