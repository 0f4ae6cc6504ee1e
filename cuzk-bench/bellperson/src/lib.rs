//! The circuits of the library's benchmark, and the one way in which every prover is timed on them.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use bellperson::gadgets::boolean::{AllocatedBit, Boolean};
use bellperson::gadgets::num::AllocatedNum;
use bellperson::gadgets::{multipack, sha256::sha256};
use bellperson::groth16::{prepare_verifying_key, verify_proof, Proof, VerifyingKey};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use generic_array::typenum::U2;
use neptune::circuit2::poseidon_hash_allocated;
use neptune::poseidon::{Poseidon, PoseidonConstants};
use sha2::{Digest, Sha256};

static CONSTANTS: LazyLock<PoseidonConstants<Scalar, U2>> = LazyLock::new(PoseidonConstants::new);

/// Calls are repeated until they have taken this long.
const MEASURED_TIME: Duration = Duration::from_millis(500);

/// The hash of a chain.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Hash {
    /// bellperson's gadget. Nearly all values are bits
    Sha256,
    /// neptune's gadget, of two inputs. No value is a bit
    Poseidon,
}

/// Publishes what a secret becomes when it is hashed again and again.
#[derive(Clone, Copy)]
pub struct Chain {
    hash: Hash,
    length: usize,
    secret: u64,
}

impl Chain {
    /// The longest chain that fits in `2^log_rows` rows, or a single hash.
    pub fn new(hash: Hash, log_rows: u32, secret: u64) -> Self {
        let (rows_of_each, other_rows) = match hash {
            Hash::Sha256 => (25_250, 300),
            Hash::Poseidon => (238, 3),
        };
        let length = ((1_usize << log_rows).saturating_sub(other_rows) / rows_of_each).max(1);
        Self {
            hash,
            length,
            secret,
        }
    }

    fn secret_bytes(self) -> [u8; 32] {
        Sha256::digest(self.secret.to_le_bytes()).into()
    }

    fn inputs(self) -> Vec<Scalar> {
        match self.hash {
            Hash::Sha256 => {
                let end = (0..self.length)
                    .fold(self.secret_bytes(), |value, _| Sha256::digest(value).into());
                multipack::compute_multipacking(&multipack::bytes_to_bits(&end))
            }
            Hash::Poseidon => {
                let hash = |value, _| Poseidon::new_with_preimage(&[value; 2], &CONSTANTS).hash();
                vec![(0..self.length).fold(self.secret.into(), hash)]
            }
        }
    }
}

impl Circuit<Scalar> for Chain {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        match self.hash {
            Hash::Sha256 => {
                let mut bits = Vec::new();
                for value in multipack::bytes_to_bits(&self.secret_bytes()) {
                    bits.push(Boolean::from(AllocatedBit::alloc(&mut *cs, Some(value))?));
                }
                for _ in 0..self.length {
                    bits = sha256(&mut *cs, &bits)?;
                }
                multipack::pack_into_inputs(cs, &bits)
            }
            Hash::Poseidon => {
                let mut value = AllocatedNum::alloc(&mut *cs, || Ok(self.secret.into()))?;
                for _ in 0..self.length {
                    value = poseidon_hash_allocated(&mut *cs, vec![value; 2], &CONSTANTS)?;
                }
                value.inputize(cs)
            }
        }
    }
}

/// What a prover is timed on.
#[derive(Clone, Copy, clap::Args)]
pub struct Task {
    /// The hash of its chains
    pub hash: Hash,
    /// The logarithm of their rows
    pub log_rows: u32,
    /// The chains in each call
    pub batch: usize,
}

impl Task {
    /// The seconds for each proof, from new circuits to proofs that bellperson has verified.
    ///
    /// The first call sets up the prover, and counts only if it takes ten seconds, of which that is a small part.
    pub fn time(
        self,
        key: &VerifyingKey<Bls12>,
        prove: impl Fn(Vec<Chain>) -> Result<Vec<Proof<Bls12>>>,
    ) -> Result<f64> {
        let key = prepare_verifying_key(key);
        let call = || {
            let chain = |_| Chain::new(self.hash, self.log_rows, rand::random());
            let chains: Vec<_> = (0..self.batch).map(chain).collect();
            let inputs: Vec<_> = chains.iter().map(|chain| chain.inputs()).collect();
            let start = Instant::now();
            let proofs = prove(chains)?;
            ensure!(proofs.len() == inputs.len(), "a proof is missing");
            for (proof, inputs) in proofs.iter().zip(&inputs) {
                ensure!(
                    verify_proof(&key, proof, inputs)?,
                    "bellperson rejects a proof"
                );
            }
            Ok(start.elapsed())
        };
        let mut times = vec![call()?];
        times.retain(|first| first.as_secs() >= 10);
        while times.iter().sum::<Duration>() < MEASURED_TIME {
            times.push(call()?);
        }
        Ok(times.iter().sum::<Duration>().as_secs_f64() / (times.len() * self.batch) as f64)
    }
}

#[cfg(test)]
mod tests {
    use bellperson::util_cs::bench_cs::BenchCS;

    use super::*;

    #[test]
    fn a_chain_nearly_fills_its_domain() {
        for (hash, log_rows) in [(Hash::Sha256, 17), (Hash::Poseidon, 12)] {
            let rows = |length| {
                let mut cs = BenchCS::new();
                Chain {
                    length,
                    ..Chain::new(hash, 0, 0)
                }
                .synthesize(&mut cs)
                .unwrap();
                cs.num_constraints() + cs.num_inputs()
            };
            let (first, each) = (rows(1), rows(2) - rows(1));
            for log_rows in log_rows..=28 {
                let rows = first + (Chain::new(hash, log_rows, 0).length - 1) * each;
                assert!(
                    rows <= 1 << log_rows && rows > 9 << log_rows >> 4,
                    "{hash:?}: {first} + {each} each"
                );
            }
        }
    }
}
