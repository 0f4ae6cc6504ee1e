//! The digests that tie a derived key to its circuit and to its stock key.

use blake2b_simd::{Params, State};
use blstrs::Scalar;
use cuzk_gpu::{KeyShape, KeySource, Query};
use cuzk_synth::{CompiledCircuit, Side};
use rayon::prelude::*;

use crate::keys::KeyFile;
use crate::Error;

pub(super) const DIGEST_BYTES: usize = 32;
pub(super) type Digest = [u8; DIGEST_BYTES];

struct Hasher(State);

impl Hasher {
    fn new() -> Self {
        Self(Params::new().hash_length(DIGEST_BYTES).to_state())
    }

    fn number(&mut self, number: usize) {
        self.0.update(&(number as u64).to_le_bytes());
    }

    /// Hashes the list's length and the digests of its parts, which are computed in parallel.
    fn list<T: Sync, const BYTES: usize>(&mut self, items: &[T], encode: fn(&T) -> [u8; BYTES]) {
        const ITEMS_PER_PART: usize = 1 << 14;
        let digest = |part: &[T]| {
            let encoded: Vec<[u8; BYTES]> = part.iter().map(encode).collect();
            let mut hasher = Self::new();
            hasher.0.update(encoded.as_flattened());
            hasher.finish()
        };
        let parts: Vec<Digest> = items.par_chunks(ITEMS_PER_PART).map(digest).collect();
        self.number(items.len());
        self.0.update(parts.as_flattened());
    }

    fn finish(self) -> Digest {
        let hash = self.0.finalize();
        std::array::from_fn(|index| hash.as_bytes()[index])
    }
}

/// Covers every term of the matrices, and their division into blocks, which the reference follows.
pub(super) fn of_circuit(circuit: &CompiledCircuit<Scalar>) -> Digest {
    let mut hasher = Hasher::new();
    hasher.number(circuit.inputs());
    hasher.number(circuit.aux());
    hasher.number(circuit.blocks().len());
    for block in circuit.blocks() {
        hasher.list(block.coefficients(), Scalar::to_bytes_le);
        for side in Side::ALL {
            let matrix = block.matrix(side);
            hasher.list(matrix.starts(), |start| start.to_le_bytes());
            hasher.list(matrix.terms(), |term| {
                (u64::from(term.coefficient) << 32 | u64::from(term.column)).to_le_bytes()
            });
        }
    }
    for instance in circuit.instances() {
        hasher.number(instance.block);
        hasher.number(instance.first_column);
        hasher.list(&instance.links, |link| link.to_le_bytes());
    }
    hasher.finish()
}

/// Covers the verifying key and a few points of each query, so it takes milliseconds for any key.
///
/// The verifying key depends on every secret of the setup, and those determine all other points. So
/// this tells apart the keys of any two setups, and of any two contributions to one ceremony. It
/// does not notice damage to the points that it skips. If the stock key was damaged when a key was
/// derived from it, the proofs of both fail their verification.
pub(super) fn of_stock_key(stock: &KeyFile, shape: &KeyShape) -> Result<Digest, Error> {
    const SAMPLES: u64 = 16;
    stock.check_counts(shape)?;
    let mut hasher = Hasher::new();
    hasher.0.update(&stock.verifying_bytes()?);
    for query in Query::ALL {
        hasher.number(shape.points(query));
        let Some(last) = shape.points(query).checked_sub(1) else {
            continue;
        };
        let mut point = vec![0; query.point_bytes()];
        for sample in 0..SAMPLES {
            let index = last as u64 * sample / (SAMPLES - 1);
            let read = stock.read(query, index as usize, &mut point);
            read.map_err(|error| stock.reader.fault(error))?;
            hasher.0.update(&point);
        }
    }
    Ok(hasher.finish())
}
