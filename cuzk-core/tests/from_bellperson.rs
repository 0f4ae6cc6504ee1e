//! What a program needs that has proved with bellperson so far.

mod common;

use bellpepper_core::num::AllocatedNum;
use bellpepper_core::{Circuit, ConstraintSystem, SynthesisError};
use bellperson::groth16::{
    generate_random_parameters, prepare_verifying_key, verify_proof, Parameters, Proof,
};
use blstrs::{Bls12, Scalar};
use common::Squares;
use cuzk_core::{Config, DeviceChoice, Engine, Error, ErrorKind, KeyProblem, Prover, Stage};
use rand::SeedableRng;
use rayon::prelude::*;

/// Publishes a secret's square plus a constant, which it borrows.
#[derive(Clone, Copy)]
struct Shifted<'a> {
    constant: &'a Scalar,
    secret: Option<u64>,
    /// Added to what it publishes.
    error: u64,
}

const PANICS: u64 = 666;
const ONE: &Scalar = &<Scalar as ff::Field>::ONE;

impl Circuit<Scalar> for Shifted<'_> {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        assert_ne!(self.secret, Some(PANICS));
        let secret = || {
            self.secret
                .map(Scalar::from)
                .ok_or(SynthesisError::AssignmentMissing)
        };
        let x = AllocatedNum::alloc(&mut *cs, secret)?.get_variable();
        let shift = self.constant + Scalar::from(self.error);
        let y = cs.alloc_input(|| "", || Ok(secret()? * secret()? + shift))?;
        let square = |lc| lc + y - (*self.constant, CS::one());
        cs.enforce(|| "", |lc| lc + x, |lc| lc + x, square);
        Ok(())
    }
}

fn shifted(constant: &Scalar, secret: Option<u64>) -> Shifted<'_> {
    let error = 0;
    Shifted {
        constant,
        secret,
        error,
    }
}

fn parameters(circuit: impl Circuit<Scalar>) -> Parameters<Bls12> {
    let rng = &mut rand_chacha::ChaCha8Rng::seed_from_u64(1);
    generate_random_parameters(circuit, rng).unwrap()
}

fn engine() -> Engine {
    Engine::new(Config::default().device(DeviceChoice::Cpu)).unwrap()
}

fn holds(prover: &Prover, proof: &Proof<Bls12>, constant: &Scalar, secret: u64) -> bool {
    let key = prepare_verifying_key(prover.verifying_key());
    verify_proof(&key, proof, &[Scalar::from(secret * secret) + constant]).unwrap()
}

fn prove_blocking(secret: u64) {
    let constant = Scalar::from(secret + 1);
    let blank = shifted(&constant, None);
    let prover = engine()
        .register_blocking(blank, &parameters(blank))
        .unwrap();
    let proof = prover
        .prove_blocking(shifted(&constant, Some(secret)))
        .unwrap();
    assert!(holds(&prover, &proof, &constant, secret));
}

#[test]
fn blocking_calls_need_no_runtime_and_take_circuits_that_borrow() {
    prove_blocking(3);
}

#[tokio::test(flavor = "current_thread")]
async fn blocking_calls_are_safe_inside_a_runtime() {
    prove_blocking(4);
}

#[test]
fn blocking_calls_are_safe_on_every_thread_of_the_global_pool() {
    let blank = Squares::new(0, 8);
    let parameters = parameters(blank);
    let engine = engine();
    let everyone = std::sync::Barrier::new(rayon::current_num_threads());
    rayon::broadcast(|_| {
        everyone.wait();
        let prover = engine.register_blocking(blank, &parameters).unwrap();
        prover.prove_blocking(Squares::new(2, 8)).unwrap();
        let results = prover.prove_many_blocking([3, 4].map(|x| Squares::new(x, 8)));
        assert!(results.unwrap().par_iter().all(Result::is_ok));
    });
}

#[tokio::test]
async fn each_circuit_of_a_batch_has_its_own_result() {
    let blank = shifted(ONE, None);
    let prover = engine()
        .register_key(blank, &parameters(blank))
        .await
        .unwrap();
    let mut circuits: Vec<_> = (0..33).map(|secret| shifted(ONE, Some(secret))).collect();
    circuits[2].secret = None;
    circuits[3].secret = Some(PANICS);
    circuits[17].error = 1;
    // The last is alone in its batch.
    circuits[32].error = 1;

    let awaited = tokio::spawn({
        let (prover, circuits) = (prover.clone(), circuits.clone());
        async move { prover.prove_many(circuits).await }
    });
    for results in [awaited.await.unwrap(), prover.prove_many_blocking(circuits)] {
        let results = results.unwrap();
        assert_eq!(results.len(), 33);
        for (secret, result) in (0..).zip(results) {
            match (secret, result) {
                (2, Err(Error::Circuit(_))) | (3, Err(Error::Aborted(_))) => {}
                (17 | 32, Err(Error::Unsatisfied { row: 0 })) => {}
                (2 | 3 | 17 | 32, other) => panic!("{secret}: {other:?}"),
                (_, proof) => assert!(holds(&prover, &proof.unwrap(), ONE, secret)),
            }
        }
    }
    assert!(prover.prove_many_blocking([blank; 0]).unwrap().is_empty());
    assert!(prover.prove_many([blank]).await.unwrap()[0].is_err());
}

#[test]
fn a_batch_shares_one_pass_over_the_witness_queries() {
    let (sender, passes) = std::sync::mpsc::channel();
    let config = Config::default()
        .device(DeviceChoice::Cpu)
        .timeline(move |event| {
            if event.stage == Stage::Device && event.is_end {
                sender.send(event.partition).unwrap();
            }
        });
    let blank = Squares::new(0, 1);
    let prover = Engine::new(config)
        .unwrap()
        .register_blocking(blank, &parameters(blank));
    let circuits = [(2, 1), (3, 2), (4, 1), (5, 1)].map(|(x, rounds)| Squares::new(x, rounds));
    let results = prover.unwrap().prove_many_blocking(circuits).unwrap();
    assert!(matches!(
        results[..],
        [Ok(_), Err(Error::Circuit(_)), Ok(_), Ok(_)]
    ));
    let mut passes: Vec<_> = passes.try_iter().collect();
    passes.sort();
    assert_eq!(passes, [None, Some(0), Some(1), Some(2)]);
}

#[test]
fn a_key_may_end_with_the_contributions_of_its_ceremony() {
    let blank = Squares::new(0, 1);
    let mut key = Vec::new();
    parameters(blank).write(&mut key).unwrap();
    let with_tail = |count: u32, bytes: usize| {
        [&key[..], &[7; 64], &count.to_be_bytes(), &vec![9; bytes]].concat()
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let engine = engine();
    for bytes in [key.clone(), with_tail(0, 0), with_tail(3, 3 * 544)] {
        std::fs::write(&file, &bytes).unwrap();
        let from_file = engine.register_blocking(blank, file.path());
        for prover in [from_file, engine.register_blocking(blank, &bytes[..])] {
            let inputs = Squares::new(5, 1).inputs();
            let prover = prover.unwrap();
            let proof = prover.prove_blocking(Squares::new(5, 1)).unwrap();
            let key = prepare_verifying_key(prover.verifying_key());
            assert!(verify_proof(&key, &proof, &inputs).unwrap());
        }
    }
    for (bytes, message) in [
        (
            with_tail(3, 3 * 544 - 1),
            "1699 bytes follow its last point",
        ),
        (with_tail(u32::MAX, 0), "68 bytes follow its last point"),
        (Vec::new(), "\"the key in memory\": the file is empty"),
    ] {
        let error = engine.register_blocking(blank, &bytes[..]).unwrap_err();
        assert!(error.to_string().ends_with(message), "{error}");
    }
}

#[test]
fn a_key_for_a_circuit_with_the_same_counts_is_blamed() {
    let other = parameters(shifted(ONE, None));
    let two = Scalar::from(2);
    let prover = engine()
        .register_blocking(shifted(&two, None), &other)
        .unwrap();
    let error = prover.prove_blocking(shifted(&two, Some(3))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadInput);
    assert!(matches!(
        error,
        Error::Key {
            problem: KeyProblem::Mismatched,
            ..
        }
    ));
}

#[tokio::test]
async fn a_witness_of_another_shape_is_the_circuits_fault() {
    let blank = Squares::new(0, 1);
    let prover = engine()
        .register_key(blank, &parameters(blank))
        .await
        .unwrap();
    let longer = Squares::new(2, 2);
    assert!(matches!(prover.prove(longer).await, Err(Error::Circuit(_))));
    assert!(matches!(
        prover.prove_blocking(longer),
        Err(Error::Circuit(_))
    ));
}

#[test]
fn a_dangling_link_names_its_target() {
    let directory = tempfile::tempdir().unwrap();
    let link = directory.path().join("key");
    std::os::unix::fs::symlink("unmounted/key", &link).unwrap();
    let error = engine()
        .register_blocking(Squares::new(0, 1), link)
        .unwrap_err();
    assert!(error
        .to_string()
        .ends_with("a link to \"unmounted/key\", which does not exist"));
}
