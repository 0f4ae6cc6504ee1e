//! A bellperson program, ported: `cargo run --release --example from_bellperson`.
//!
//! It proves knowledge of a SHA-256 preimage. The circuit, the key and the verifier are unchanged.
//! The comments show the lines that it had before.

use bellperson::gadgets::boolean::{AllocatedBit, Boolean};
use bellperson::gadgets::{multipack, sha256::sha256};
use bellperson::groth16::{generate_random_parameters, prepare_verifying_key, verify_proof};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use cuzk_core::{Config, Engine};
use sha2::{Digest, Sha256};

/// Publishes the hash of a secret.
struct Preimage<'a>(Option<&'a [u8; 32]>);

impl Circuit<Scalar> for Preimage<'_> {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let values = self.0.map(|secret| multipack::bytes_to_bits(secret));
        let mut bits = Vec::new();
        for index in 0..256 {
            let value = values.as_ref().map(|values| values[index]);
            let bit = AllocatedBit::alloc(cs.namespace(|| format!("bit {index}")), value)?;
            bits.push(Boolean::from(bit));
        }
        let hash = sha256(cs.namespace(|| "hash"), &bits)?;
        multipack::pack_into_inputs(cs.namespace(|| "inputs"), &hash)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let rng = &mut rand::rngs::OsRng;
    let params = generate_random_parameters::<Bls12, _, _>(Preimage(None), rng)?;
    let secrets = [[1; 32], [2; 32], [3; 32]];

    // New, and once for all proofs:
    let prover = Engine::new(Config::default())?.register_blocking(Preimage(None), &params)?;

    // let proof = create_random_proof(Preimage(Some(&secrets[0])), &params, rng)?;
    let proof = prover.prove_blocking(Preimage(Some(&secrets[0])))?;

    // let others = create_random_proof_batch(circuits.collect(), &params, rng)?;
    let circuits = secrets[1..].iter().map(|secret| Preimage(Some(secret)));
    let others = prover.prove_many_blocking(circuits)?;

    let verifying_key = prepare_verifying_key(&params.vk);
    for (secret, proof) in secrets.iter().zip([Ok(proof)].into_iter().chain(others)) {
        let hash = multipack::bytes_to_bits(&Sha256::digest(secret));
        let inputs = multipack::compute_multipacking(&hash);
        assert!(verify_proof(&verifying_key, &proof?, &inputs)?);
    }
    println!("bellperson accepts all {} proofs", secrets.len());
    Ok(())
}
