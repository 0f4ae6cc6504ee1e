//! Proves knowledge of a square root: `cargo run --release --example square_root`.

use cuzk_core::bellpepper_core::num::AllocatedNum;
use cuzk_core::bellpepper_core::{Circuit, ConstraintSystem, SynthesisError};
use cuzk_core::bellperson::groth16::{
    generate_random_parameters, prepare_verifying_key, verify_proof,
};
use cuzk_core::blstrs::{Bls12, Scalar};
use cuzk_core::rand::rngs::OsRng;
use cuzk_core::{Config, Engine};

/// Publishes the square of a secret.
struct SquareRoot(Option<Scalar>);

impl Circuit<Scalar> for SquareRoot {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let secret = || self.0.ok_or(SynthesisError::AssignmentMissing);
        let root = AllocatedNum::alloc(cs.namespace(|| "root"), secret)?;
        let square = root.square(cs.namespace(|| "square"))?;
        square.inputize(cs.namespace(|| "input"))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A real service has its key from a ceremony. Any bellperson key will do.
    let key = tempfile::NamedTempFile::new()?;
    generate_random_parameters::<Bls12, _, _>(SquareRoot(None), &mut OsRng)?.write(&key)?;

    let engine = Engine::new(Config::default())?;
    let prover = engine.register(SquareRoot(None), key.path()).await?;
    let proof = prover.prove(SquareRoot(Some(Scalar::from(12)))).await?;

    let verifying_key = prepare_verifying_key(prover.verifying_key());
    assert!(verify_proof(&verifying_key, &proof, &[Scalar::from(144)])?);
    println!("bellperson accepts the proof made on {}", engine.device());
    Ok(())
}
