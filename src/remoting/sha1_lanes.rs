//! SHA-1's block function on many messages at once, one in each lane of a vector.
//!
//! Within one message every step waits for the one before, which holds even the processor's SHA
//! instructions back. No crate offers this form for SHA-1.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

/// The widest vectors have this many words.
pub const LANES_MAX: usize = 16;
/// With narrower vectors, or fewer lanes in use, the SHA instructions are faster.
const LANES_MIN: usize = 8;
const BUSY_LANES_MIN: usize = 5;
/// How many messages then take turns.
const TURNS: usize = 4;
const ROUND_CONSTANTS: [u32; 4] = [0x5A82_7999, 0x6ED9_EBA1, 0x8F1B_BCDC, 0xCA62_C1D6];

pub type State = [u32; 5];
pub type Block = [u8; 64];

/// A hash, and the blocks that it has yet to take.
pub struct Stream<'a> {
    pub state: State,
    pub blocks: &'a [Block],
}

/// Hashes all blocks of all `streams`.
pub fn compress(streams: &mut [Stream<'_>]) {
    if streams.len() >= BUSY_LANES_MIN {
        dispatch!(Level::new(), simd => advance_if_wide(simd, streams));
    }
    streams.chunks_mut(TURNS).for_each(finish_in_turns);
}

/// Block by block, since some processors overlap the SHA instructions of different messages.
fn finish_in_turns(streams: &mut [Stream<'_>]) {
    while let busy @ 1.. = streams.iter().filter(|stream| !stream.blocks.is_empty()).count() {
        for Stream { state, blocks } in streams.iter_mut().filter(|it| !it.blocks.is_empty()) {
            let turn;
            (turn, *blocks) = blocks.split_at(if busy == 1 { blocks.len() } else { 1 });
            sha1::block_api::compress(state, turn);
        }
    }
}

#[inline(always)]
fn advance_if_wide<S: Simd>(simd: S, streams: &mut [Stream<'_>]) {
    if S::u32s::LEN >= LANES_MIN {
        advance_in_lanes::<S, S::u32s>(simd, streams);
    }
}

/// Goes on with each group of streams for as long as enough of them have blocks.
#[inline(always)]
fn advance_in_lanes<S: Simd, W: SimdInt<S, Element = u32>>(simd: S, streams: &mut [Stream<'_>]) {
    for group in streams.chunks_mut(W::LEN) {
        let mut counts = [0; LANES_MAX];
        let mut states = [W::splat(simd, 0); 5];
        for (lane, stream) in group.iter().enumerate() {
            counts[lane] = u32::try_from(stream.blocks.len()).expect("a frame is at most 16 MiB");
            for (words, word) in states.iter_mut().zip(stream.state) {
                words.as_mut_slice()[lane] = word;
            }
        }
        let ends = W::from_slice(simd, &counts[..W::LEN]);
        let steps = *counts.select_nth_unstable(LANES_MAX - BUSY_LANES_MIN).1;
        let mut blocks = [&[0; 64]; LANES_MAX];
        for step in 0..steps {
            for (block, stream) in blocks.iter_mut().zip(&mut *group) {
                *block = stream.blocks.split_off_first().unwrap_or(block);
            }
            let is_busy = ends.simd_gt(step);
            let mixed = mix(states, words_by_lane(simd, &blocks));
            for (state, mixed) in states.iter_mut().zip(mixed) {
                *state = is_busy.select(*state + mixed, *state);
            }
        }
        for (lane, stream) in group.iter_mut().enumerate() {
            stream.state = states.each_ref().map(|words| words.as_slice()[lane]);
        }
    }
}

/// The sixteen big-endian words of each lane's block.
#[inline(always)]
fn words_by_lane<S: Simd, W: SimdInt<S, Element = u32>>(
    simd: S,
    blocks: &[&Block; LANES_MAX],
) -> [W; 16] {
    let lanes = W::LEN;
    let mut words = [W::splat(simd, 0); 16];
    for (index, row) in words.iter_mut().enumerate() {
        let bytes = &blocks[index % lanes][index / lanes * 4 * lanes..][..4 * lanes];
        *row = W::from_bytes(W::ByteVector::from_slice(simd, bytes)).swap_bytes();
    }
    // A square is transposed by riffling its halves together, once for each bit of an index.
    for _ in 0..lanes.ilog2() {
        let rows = words;
        for index in (0..16).step_by(2) {
            let row = index / lanes * lanes + index % lanes / 2;
            (words[index], words[index + 1]) = rows[row].interleave(rows[row + lanes / 2]);
        }
    }
    words
}

/// The eighty rounds of FIPS 180-4, section 6.1.2.
#[inline(always)]
fn mix<S: Simd, W: SimdInt<S, Element = u32>>(mut state: [W; 5], mut words: [W; 16]) -> [W; 5] {
    // The compiler does not unroll this many by itself, and every index must be a constant.
    macro_rules! rounds {
        ($($tens:literal)+) => {$( rounds!($tens: 0 1 2 3 4 5 6 7 8 9); )+};
        ($tens:literal: $($ones:literal)+) => {$(
            round(10 * $tens + $ones, &mut state, &mut words);
        )+};
    }
    rounds!(0 1 2 3 4 5 6 7);
    state
}

// Eighty unoptimised copies would swell a debug build and its stack.
#[cfg_attr(not(debug_assertions), inline(always))]
fn round<S: Simd, W: SimdInt<S, Element = u32>>(
    number: usize,
    state: &mut [W; 5],
    words: &mut [W; 16],
) {
    let at = number % 16;
    if number >= 16 {
        let earlier = words[(at + 13) % 16] ^ words[(at + 8) % 16] ^ words[(at + 2) % 16];
        words[at] = rotated(earlier ^ words[at], 1);
    }
    let [a, b, c, d, e] = *state;
    let chosen = match number / 20 {
        0 => d ^ (b & (c ^ d)),
        2 => (b & c) | (d & (b | c)),
        _ => b ^ c ^ d,
    };
    let sum = e + words[at] + ROUND_CONSTANTS[number / 20] + chosen + rotated(a, 5);
    *state = [sum, a, rotated(b, 30), c, d];
}

#[inline(always)]
fn rotated<S: Simd, W: SimdInt<S, Element = u32>>(words: W, bits: u32) -> W {
    (words << bits) | (words >> (32 - bits))
}

#[cfg(test)]
mod tests {
    use fearless_simd::{u32x8, u32x16};

    use super::*;

    /// Wider vectors than the processor has are made of several, so this covers every width anywhere.
    #[test]
    fn every_width_agrees_with_the_sha1_crate() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut blocks = [[0; 64]; 64];
        random.fill(blocks.as_flattened_mut());
        for count in BUSY_LANES_MIN..2 * LANES_MAX {
            let starts = Vec::from_iter((0..count).map(|lane| {
                (State::default().map(|_| random.u32(..)), &blocks[lane..][..random.usize(1..6)])
            }));
            for is_widest in [false, true] {
                let stream = |&(state, blocks)| Stream { state, blocks };
                let mut streams = Vec::from_iter(starts.iter().map(stream));
                dispatch!(Level::new(), simd => match is_widest {
                    true => advance_in_lanes::<_, u32x16<_>>(simd, &mut streams),
                    false => advance_in_lanes::<_, u32x8<_>>(simd, &mut streams),
                });
                assert!(streams[0].blocks.len() < starts[0].1.len(), "no lane ran");
                for (stream, &(mut state, blocks)) in streams.iter().zip(&starts) {
                    let taken = &blocks[..blocks.len() - stream.blocks.len()];
                    sha1::block_api::compress(&mut state, taken);
                    assert_eq!(stream.state, state, "{count} streams");
                }
            }
        }
    }
}
