//! What `docs/library.md` shows must go on compiling, also in a service that spawns it. The other tests
//! run these calls.

// The functions are there to be type-checked.
#![allow(dead_code)]

use std::future::Future;
use std::path::Path;

use bellpepper_core::Circuit;
use bellperson::groth16::{Parameters, Proof};
use blstrs::{Bls12, G2Affine, Scalar};
use cuzk_core::{Config, Direction, Engine, Error, ErrorKind, KeyForm, Priority, Prover};
use pasta_curves::{pallas, vesta};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn spawn(_: impl Future<Output = Outcome> + Send + 'static) {}

/// The circuits of the blocking calls may borrow.
fn blocking<C: Circuit<Scalar> + Send>(circuit: fn() -> C, params: &Parameters<Bls12>) -> Outcome {
    let engine = Engine::new(Config::default())?;
    let prover: Prover = engine.register_blocking(circuit(), params)?;
    let _: Proof<Bls12> = prover.prove_blocking(circuit())?;
    let _: Vec<Result<Proof<Bls12>, Error>> = prover.prove_many_blocking([circuit()])?;
    engine.register_blocking(circuit(), &b"the bytes of a key"[..])?;
    Ok(())
}

fn asynchronous<C: Circuit<Scalar> + Send + 'static>(engine: Engine, circuit: fn() -> C) {
    spawn(async move {
        (engine.derive_key(circuit(), Some(circuit()), "key", "key.derived")).await?;
        engine.register_key(circuit(), Path::new("key")).await?;
        let prover = engine.register(circuit(), "key").await?.clone();
        let _: Proof<Bls12> = prover
            .with_priority(Priority::High)
            .prove(circuit())
            .await?;
        let _: Vec<Result<Proof<Bls12>, Error>> = prover.prove_many([circuit()]).await?;
        let _: KeyForm = engine.status().keys[0].form;
        Ok(())
    });
}

fn errors(error: Error) {
    let _ = [
        ErrorKind::BadInput,
        ErrorKind::Busy,
        ErrorKind::BrokenDevice,
    ]
    .contains(&error.kind());
    let _ = matches!(
        error,
        Error::Key { .. }
            | Error::Circuit(_)
            | Error::Unsatisfied { row: 0 }
            | Error::Rejected { .. }
            | Error::MemoryTaken(_)
    );
}

fn primitives(engine: &Engine, values: &mut [vesta::Scalar]) -> Outcome {
    let _: pallas::Point = engine.msm::<pallas::Affine>(&[], &[])?;
    engine.msm::<G2Affine>(&[], &[])?;
    Ok(engine.ntt(values, Direction::Forward)?)
}

#[cfg(feature = "filecoin")]
fn filecoin(json: Vec<u8>) {
    use cuzk_core::filecoin::{ParamsDir, Request};

    spawn(async move {
        let circuit = "porep-32g".parse()?;
        let config = Config::default()
            .params(ParamsDir::new("params"))
            .derived_keys("derived");
        config.forecast(circuit)?;
        config.forecast_machine(&[circuit], None)?;
        config.check_derived_key(circuit)?;
        let engine = Engine::new(config)?;
        engine.preload(circuit).await?;
        engine.derive_params(circuit).await?;
        let proof = engine
            .prove_filecoin(Request::from_json(&json, None)?)
            .await?;
        let _: (Vec<u8>, KeyForm) = (proof.bytes, proof.key_form);
        Ok(())
    });
}
