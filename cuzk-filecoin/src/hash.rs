//! Traces of Filecoin's hashes over field elements.

use std::sync::LazyLock;

use blstrs::Scalar;
use cuzk_synth::gadgets::{sha256, Poseidon, Word};
use cuzk_synth::Sink;
use ff::Field;
use filecoin_hashers::{POSEIDON_CONSTANTS_11, POSEIDON_CONSTANTS_2, POSEIDON_CONSTANTS_8};

use crate::scalar_form::ScalarForm;

pub(crate) type LazyPoseidon = LazyLock<Poseidon<Scalar, ScalarForm>>;

static ARITY_2: LazyPoseidon = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_2));
static ARITY_8: LazyPoseidon = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_8));
static ARITY_11: LazyPoseidon = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_11));

/// The Poseidon hash of 2, 8 or 11 elements.
pub(crate) fn poseidon(sink: &mut impl Sink<Scalar>, preimage: &[Scalar]) -> Scalar {
    let constants = match preimage.len() {
        2 => &ARITY_2,
        8 => &ARITY_8,
        _ => &ARITY_11,
    };
    constants.hash(sink, preimage)
}

/// Allocates the 255 bits of `value`, and returns its 32 bytes as SHA-256 reads them.
pub(crate) fn decompose(sink: &mut impl Sink<Scalar>, value: Scalar) -> [Word; 8] {
    let bytes = value.to_bytes_le();
    for (&limb, count) in bytes.as_chunks().0.iter().zip([64, 64, 64, 63]) {
        sink.bits(u64::from_le_bytes(limb), count);
    }
    // The top bit of the last byte is a constant zero.
    let constant = |i| if i == 7 { 0x80 } else { 0 };
    std::array::from_fn(|i| Word::new(u32::from_be_bytes(bytes.as_chunks().0[i]), constant(i)))
}

/// SHA-256 cut to 254 bits, allocated as one element.
pub(crate) fn sha254(sink: &mut impl Sink<Scalar>, message: &[Word]) -> Scalar {
    let digest = sha256(sink, message);
    let value = truncated(std::array::from_fn(|i| digest[i / 4].to_be_bytes()[i % 4]));
    sink.field(value);
    value
}

/// A node of the binary tree over a sector's data.
pub(crate) fn sha_node(sink: &mut impl Sink<Scalar>, left: Scalar, right: Scalar) -> Scalar {
    let words = [decompose(sink, left), decompose(sink, right)];
    sha254(sink, words.as_flattened())
}

/// The field element whose value is the lowest 254 bits.
pub(crate) fn truncated(mut bytes: [u8; 32]) -> Scalar {
    bytes[31] &= 0x3f;
    Scalar::from_bytes_le(&bytes).unwrap_or(Scalar::ZERO)
}

/// Allocates `value`, and then a public input that equals it.
pub(crate) fn publish(sink: &mut impl Sink<Scalar>, value: Scalar) {
    sink.field(value);
    sink.input(value);
}
