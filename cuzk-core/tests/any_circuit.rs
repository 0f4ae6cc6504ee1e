//! The library as a service with a circuit of its own uses it.

mod common;

use std::fs;
use std::path::PathBuf;

use bellpepper_core::{Circuit, ConstraintSystem, SynthesisError};
use bellperson::groth16::{prepare_verifying_key, verify_proof};
use blstrs::Scalar;
use common::Squares;
use cuzk_core::{Config, DeviceChoice, Direction, Engine, Error, Prover};
use group::prime::PrimeCurveAffine;
use pasta_curves::{pallas, vesta};

const ROUNDS: usize = 2;

struct Service {
    engine: Engine,
    prover: Prover,
    key: PathBuf,
    directory: tempfile::TempDir,
}

async fn service(device: DeviceChoice) -> Service {
    let engine = Engine::new(Config::default().device(device)).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let key = directory.path().join("key");
    let blank = Squares::new(0, ROUNDS);
    engine.generate_insecure_key(blank, &key).await.unwrap();
    let prover = engine.register(blank, &key).await.unwrap();
    Service {
        engine,
        prover,
        key,
        directory,
    }
}

fn complaint<T: std::fmt::Debug>(outcome: Result<T, Error>) -> String {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), cuzk_core::ErrorKind::BadInput, "{error}");
    error.to_string()
}

async fn concurrent_proofs(device: DeviceChoice) {
    let prover = service(device).await.prover;
    let key = prepare_verifying_key(prover.verifying_key());
    let circuits = [5, 5, 6, 7, 8, 9].map(|x| Squares::new(x, ROUNDS));
    let tasks = circuits.map(|circuit| {
        let prover = prover.clone();
        tokio::spawn(async move { prover.prove(circuit).await.unwrap() })
    });
    let mut proofs = Vec::new();
    for (task, circuit) in tasks.into_iter().zip(circuits) {
        let proof = task.await.unwrap();
        assert!(verify_proof(&key, &proof, &circuit.inputs()).unwrap());
        assert!(!verify_proof(&key, &proof, &Squares::new(4, ROUNDS).inputs()).unwrap());
        proofs.push(proof);
    }
    let first = &proofs[0];
    let again = &proofs[1];
    assert!(first.a != again.a && first.b != again.b && first.c != again.c);
}

#[tokio::test]
async fn concurrent_proofs_are_their_callers_own_and_freshly_blinded() {
    concurrent_proofs(DeviceChoice::Cpu).await;
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_small_concurrent_proofs() {
    concurrent_proofs(DeviceChoice::Cuda(0)).await;
}

#[tokio::test]
async fn a_bad_witness_or_circuit_gets_the_row_or_the_counts() {
    let Service {
        engine,
        prover,
        key,
        directory: _kept,
    } = service(DeviceChoice::Cpu).await;
    let mut cheat = Squares::new(3, ROUNDS);
    cheat.error = 1;
    assert_eq!(
        complaint(prover.prove(cheat).await),
        "the witness does not satisfy row 517 of the circuit"
    );
    let longer = Squares::new(3, ROUNDS + 1);
    assert_eq!(
        complaint(prover.prove(longer).await),
        "the witness has 3 public and 772 auxiliary variables, but the circuit has 3 and 515"
    );
    let other_key = complaint(engine.register(longer, &key).await);
    assert!(other_key.ends_with("its L section has 515 points, but the circuit needs 772"));
}

#[derive(Clone, Copy)]
enum Odd {
    Empty,
    Unconstrained,
    Panicking,
}

impl Circuit<Scalar> for Odd {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        match self {
            Self::Empty => Ok(()),
            Self::Unconstrained => cs.alloc(|| "", || Ok(Scalar::from(1))).map(drop),
            Self::Panicking => panic!("a bug in the caller's circuit"),
        }
    }
}

#[tokio::test]
async fn odd_circuits_fail_alone() {
    let service = service(DeviceChoice::Cpu).await;
    let engine = &service.engine;
    let path = service.directory.path().join("odd");
    let refusal = engine
        .generate_insecure_key(Odd::Unconstrained, &path)
        .await;
    assert_eq!(
        complaint(refusal),
        "auxiliary variable 0 occurs in no constraint"
    );
    assert_eq!(fs::read_dir(&service.directory).unwrap().count(), 1);

    // More often than there are workers.
    for _ in 0..3 {
        let outcome = service.prover.prove(Odd::Panicking).await;
        assert!(matches!(outcome, Err(Error::Aborted(_))));
    }
    engine
        .generate_insecure_key(Odd::Empty, &path)
        .await
        .unwrap();
    let empty = engine.register(Odd::Empty, &path).await.unwrap();
    empty.prove(Odd::Empty).await.unwrap();
}

async fn damaged_keys(device: DeviceChoice) {
    let service = service(device).await;
    let good = fs::read(&service.key).unwrap();
    let blank = Squares::new(0, ROUNDS);
    let exists = complaint(
        service
            .engine
            .generate_insecure_key(blank, &service.key)
            .await,
    );
    assert!(exists.ends_with("keys are never overwritten"));
    assert!(fs::read(&service.key).unwrap() == good);

    // After the verifying key with its three inputs come 1,023 points of H and 515 each of L and
    // A, less the two results of xor, and with the inputs.
    let h = 864 + 4 + 3 * 96 + 4;
    let b_g1 = h + (1023 + 515 + 516) * 96 + 3 * 4;
    let with = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    let flipped = |at: usize| with(at, &[good[at] ^ 1]);
    let identity = [&[0x40][..], &[0; 95]].concat();
    for (content, message) in [
        (vec![], "the file is empty"),
        (
            good[..100].to_vec(),
            "it has 100 bytes, but needs at least 868",
        ),
        (good[..good.len() - 1].to_vec(), "is cut short"),
        (
            [&good[..], &[0; 5]].concat(),
            "5 bytes follow its last point",
        ),
        (with(h - 4, &[0xff; 4]), "is cut short"),
        (
            flipped(50),
            "a point of its verifying key is not in its group",
        ),
        (
            flipped(h + 7 * 96 + 60),
            "point 7 of its H section is not on the curve",
        ),
        (with(h + 96, &[0; 96]), "point 1 of its H section"),
        (with(h + 96, &identity), "point 1 of its H section"),
        (with(h, &[good[h] | 0x80]), "point 0 of its H section"),
        (flipped(b_g1 + 20), "point 0 of its B-G1 section"),
        (
            flipped(good.len() - 1),
            "of its B-G2 section is not on the curve",
        ),
    ] {
        fs::write(&service.key, content).unwrap();
        let error = complaint(service.engine.register(blank, &service.key).await);
        assert!(error.contains(message), "{error}");
        assert!(error.starts_with(&format!("{:?}: ", service.key)));
    }
    fs::remove_file(&service.key).unwrap();
    let missing = complaint(service.engine.register(blank, &service.key).await);
    assert!(missing.ends_with("the file is missing"));
}

#[tokio::test]
async fn damaged_keys_are_refused_by_name_and_cause() {
    damaged_keys(DeviceChoice::Cpu).await;
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_small_damaged_keys() {
    damaged_keys(DeviceChoice::Cuda(0)).await;
}

#[test]
fn pasta_primitives_are_reachable_from_the_engine() {
    let engine = Engine::new(Config::default().device(DeviceChoice::Cpu)).unwrap();
    let g = pallas::Affine::generator();
    let sum = engine
        .msm(&[g, g], &[2, 3].map(pallas::Scalar::from))
        .unwrap();
    assert_eq!(sum, g * pallas::Scalar::from(5));
    let mut values = [7, 2].map(vesta::Scalar::from);
    engine.ntt(&mut values, Direction::Forward).unwrap();
    assert_eq!(values, [9, 5].map(vesta::Scalar::from));
}
