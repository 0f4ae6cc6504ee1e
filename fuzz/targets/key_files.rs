//! A stock key, or a derived key beside a good stock one, as an engine loads it and proves with it.
//!
//! A bad stock key must give an error that blames the input. A bad derived key must cost no proof.

#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use bellperson::gadgets::num::AllocatedNum;
use bellperson::groth16::generate_random_parameters;
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use cuzk_core::{Config, DeviceChoice, Engine, Error, ErrorKind, Key};
use cuzk_fuzz::{for_parser, seed};
use rand::rngs::StdRng;
use rand::SeedableRng;
use tempfile::TempDir;

/// A derived key's header ends with the CRC-32 of these bytes.
const CHECKED_HEADER_BYTES: usize = 112;

struct SquareRoot;

impl Circuit<Scalar> for SquareRoot {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let root = AllocatedNum::alloc(cs.namespace(|| "root"), || Ok(Scalar::from(12)))?;
        let square = root.square(cs.namespace(|| "square"))?;
        square.inputize(cs.namespace(|| "input"))
    }
}

struct Keys {
    stock: PathBuf,
    derived: PathBuf,
    config: Config,
    _directory: TempDir,
}

static KEYS: LazyLock<Keys> = LazyLock::new(|| {
    let directory = tempfile::tempdir().expect("there is a temporary directory");
    Keys {
        stock: directory.path().join("key.params"),
        derived: directory.path().join("key.params.derived"),
        config: Config::default()
            .device(DeviceChoice::Cpu)
            .derived_keys(directory.path()),
        _directory: directory,
    }
});
static ENGINE: LazyLock<Engine> =
    LazyLock::new(|| Engine::new(KEYS.config.clone()).expect("the CPU is usable"));

fn seeds() -> Result<[Vec<u8>; 3], Box<dyn std::error::Error>> {
    let mut stock = Vec::new();
    let rng = &mut StdRng::seed_from_u64(0);
    generate_random_parameters::<Bls12, _, _>(SquareRoot, rng)?.write(&mut stock)?;
    fs::write(&KEYS.stock, &stock)?;
    let derive = ENGINE.derive_key(SquareRoot, Some(SquareRoot), &KEYS.stock, &KEYS.derived);
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(derive)?;
    let with_contribution = [&stock[..], &[0; 64], &1_u32.to_be_bytes(), &[0; 544]].concat();
    let derived = fs::read(&KEYS.derived)?;
    Ok([
        for_parser(0, stock),
        for_parser(0, with_contribution),
        for_parser(1, derived),
    ])
}

fn prove(key: impl Into<Key>) -> Result<(), Error> {
    let prover = ENGINE.register_blocking(SquareRoot, key)?;
    prover.prove_blocking(SquareRoot).map(drop)
}

fn with_header_checksum(file: &[u8]) -> Vec<u8> {
    match file.split_at_checked(CHECKED_HEADER_BYTES) {
        Some((header, [_, _, _, _, rest @ ..])) => {
            [header, &crc32fast::hash(header).to_le_bytes(), rest].concat()
        }
        _ => file.into(),
    }
}

libfuzzer_sys::fuzz_target!(
    init: seed("key_files", seeds().expect("the keys can be made")),
    |input: &[u8]| {
        match input {
            [0, stock @ ..] => {
                if let Err(error) = prove(stock) {
                    assert_eq!(error.kind(), ErrorKind::BadInput, "{error}");
                }
            }
            [1, derived @ ..] => {
                fs::write(&KEYS.derived, with_header_checksum(derived)).expect("it can be written");
                prove(&*KEYS.stock).expect("the stock key serves");
            }
            _ => {}
        }
    }
);
