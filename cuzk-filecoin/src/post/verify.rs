//! Verifies a partition that the stock crates' entry point cannot.

use bellperson::groth16::{prepare_verifying_key, verify_proof, Proof, VerifyingKey};
use blstrs::{Bls12, Scalar};
use storage_proofs_core::parameter_cache::parameter_cache_dir;

use crate::CircuitId;

/// Has bellperson verify one partition with the key in the stock crates' directory.
pub(super) fn verify_partition(
    circuit: CircuitId,
    inputs: &[Scalar],
    proof: &[u8],
) -> anyhow::Result<bool> {
    let file = std::fs::read(parameter_cache_dir().join(circuit.verifying_key().name()))?;
    let key = VerifyingKey::<Bls12>::read(file.as_slice())?;
    let proof = Proof::read_many(proof, 1)?;
    Ok(verify_proof(
        &prepare_verifying_key(&key),
        &proof[0],
        inputs,
    )?)
}
