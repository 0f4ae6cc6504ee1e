//! Derives a circuit's key once, and proves with it: `cargo run --release --example derived_key`.

use std::fs::File;

use cuzk_core::bellpepper_core::num::AllocatedNum;
use cuzk_core::bellpepper_core::{Circuit, ConstraintSystem, SynthesisError};
use cuzk_core::bellperson::groth16::{
    generate_random_parameters, prepare_verifying_key, verify_proof,
};
use cuzk_core::blstrs::{Bls12, Scalar};
use cuzk_core::rand::rngs::OsRng;
use cuzk_core::{Config, Engine, KeyForm};

const SQUARINGS: usize = 5;

/// Publishes the 32nd power of a secret.
struct Power(Option<Scalar>);

impl Circuit<Scalar> for Power {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let secret = || self.0.ok_or(SynthesisError::AssignmentMissing);
        let mut power = AllocatedNum::alloc(cs.namespace(|| "secret"), secret)?;
        for step in 0..SQUARINGS {
            power = power.square(cs.namespace(|| format!("square {step}")))?;
        }
        power.inputize(cs.namespace(|| "input"))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A real service has its key from a ceremony. Deriving needs only that file, and no trapdoor.
    let directory = tempfile::tempdir()?;
    let key = directory.path().join("power.params");
    let params = generate_random_parameters::<Bls12, _, _>(Power(None), &mut OsRng)?;
    params.write(File::create(&key)?)?;

    // This is done once. Proofs gain most where they resemble the sample, which must hold no secret.
    let engine = Engine::new(Config::default().derived_keys(directory.path()))?;
    let derived = directory.path().join("power.params.derived");
    let sample = Some(Power(Some(Scalar::from(1))));
    engine
        .derive_key(Power(None), sample, &key, derived)
        .await?;

    // The engine is given the original key as ever, and finds the derived one by its name.
    let prover = engine.register(Power(None), &key).await?;
    let proof = prover.prove(Power(Some(Scalar::from(2)))).await?;
    assert_eq!(engine.status().keys[0].form, KeyForm::Derived);

    let verifying_key = prepare_verifying_key(&params.vk);
    let input = Scalar::from(1 << 32);
    assert!(verify_proof(&verifying_key, &proof, &[input])?);
    println!("the original verifying key accepts the proof made with the derived key");
    Ok(())
}
