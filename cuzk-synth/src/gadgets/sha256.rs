//! The twin of `bellperson::gadgets::sha256`. The algorithm is that of FIPS 180-4.

use super::Word;
use crate::yield_hook::yield_point;
use crate::Sink;

const INITIAL_STATE: [u32; 8] = [
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
];

const ROUND_CONSTANTS: [u32; 64] = [
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
];

/// Pads and hashes a message of big-endian words.
pub fn sha256<F>(sink: &mut impl Sink<F>, message: &[Word]) -> [u32; 8] {
    let bits = 32 * message.len() as u64;
    let mut padded = message.to_vec();
    padded.push(Word::constant(1 << 31));
    padded.resize(
        (padded.len() + 2).next_multiple_of(16) - 2,
        Word::constant(0),
    );
    padded.extend([(bits >> 32) as u32, bits as u32].map(Word::constant));

    let mut state = INITIAL_STATE.map(Word::constant);
    for block in padded.chunks_exact(16) {
        yield_point();
        state = compress(sink, state, block);
    }
    state.map(Word::value)
}

fn compress<F>(sink: &mut impl Sink<F>, state: [Word; 8], block: &[Word]) -> [Word; 8] {
    let mut w = [Word::default(); 64];
    w[..16].copy_from_slice(block);
    for i in 16..64 {
        let s0 = mix(sink, w[i - 15], 7, 18, w[i - 15].shift_right(3));
        let s1 = mix(sink, w[i - 2], 17, 19, w[i - 2].shift_right(10));
        w[i] = Word::sum(sink, [w[i - 16], s0, w[i - 7], s1]);
    }

    // The gadget adds up a round's new `a` and `e` only where the next round first needs them.
    let [mut a, mut b, mut c, mut d, mut e, mut f, mut g, mut h] = state;
    let mut next_a = [Word::default(); 7];
    let mut next_e = [Word::default(); 6];
    for (i, (&k, &w)) in ROUND_CONSTANTS.iter().zip(&w).enumerate() {
        if i > 0 {
            e = Word::sum(sink, next_e);
        }
        let s1 = mix(sink, e, 6, 11, e.rotate_right(25));
        let choice = Word::choose(sink, e, f, g);
        if i > 0 {
            a = Word::sum(sink, next_a);
        }
        let s0 = mix(sink, a, 2, 13, a.rotate_right(22));
        let majority = Word::majority(sink, a, b, c);

        let k = Word::constant(k);
        next_e = [h, s1, choice, k, w, d];
        next_a = [h, s1, choice, k, w, s0, majority];
        (h, g, f, d, c, b) = (g, f, e, c, b, a);
    }

    let last_a: [Word; 8] = std::array::from_fn(|i| *next_a.get(i).unwrap_or(&state[0]));
    let last_e: [Word; 7] = std::array::from_fn(|i| *next_e.get(i).unwrap_or(&state[4]));
    [
        Word::sum(sink, last_a),
        Word::sum(sink, [state[1], b]),
        Word::sum(sink, [state[2], c]),
        Word::sum(sink, [state[3], d]),
        Word::sum(sink, last_e),
        Word::sum(sink, [state[5], f]),
        Word::sum(sink, [state[6], g]),
        Word::sum(sink, [state[7], h]),
    ]
}

/// The σ and Σ functions: two rotations of `x` and a third term, xored from left to right.
#[inline]
fn mix<F>(sink: &mut impl Sink<F>, x: Word, first: u32, second: u32, third: Word) -> Word {
    x.rotate_right(first)
        .xor(sink, x.rotate_right(second))
        .xor(sink, third)
}
