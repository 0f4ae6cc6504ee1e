//! The peer's program, as `cuzk-bench library` calls it.

use std::fs::File;
use std::process::{Command, Output};

use bellperson::groth16::generate_random_parameters;
use blstrs::Bls12;
use cuzk_bellperson::{Chain, Hash};
use rand::rngs::StdRng;
use rand::SeedableRng;

/// Runs the program on Poseidon chains of `2^8` rows, with the key of chains of `2^key_log_rows`.
fn run_with_key_of(key_log_rows: u32) -> Output {
    let chain = Chain::new(Hash::Poseidon, key_log_rows, 0);
    let mut rng = StdRng::seed_from_u64(1);
    let parameters = generate_random_parameters::<Bls12, _, _>(chain, &mut rng).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let key = directory.path().join("key");
    parameters.write(File::create(&key).unwrap()).unwrap();
    Command::new(env!("CARGO_BIN_EXE_cuzk-bellperson"))
        .args(["poseidon", "8", "2"])
        .arg(key)
        .output()
        .unwrap()
}

#[test]
fn it_gives_a_time_only_for_proofs_that_verify() {
    let right = run_with_key_of(8);
    let answer: serde_json::Value = serde_json::from_slice(&right.stdout).unwrap();
    assert!(answer["seconds"].as_f64().unwrap() > 0.0, "{right:?}");

    let wrong = run_with_key_of(9);
    assert!(
        !wrong.status.success() && wrong.stdout.is_empty(),
        "{wrong:?}"
    );
}
