//! The unblinded proof, which only this crate can see, against bellperson's.

#[path = "../../tests/common/mod.rs"]
mod common;

use std::fs::File;
use std::io::BufWriter;

use bellperson::groth16::{create_proof, generate_random_parameters, Parameters};
use cuzk_gpu::Sums;
use ff::Field;
use group::Group;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use self::common::Squares;
use super::*;
use crate::{Config, DeviceChoice, DeviceError};

/// Domains of 2^3, 2^9, 2^11 and 2^15 rows.
const ROUNDS: [usize; 4] = [0, 1, 5, 70];

fn bytes(proof: &Proof<Bls12>) -> Vec<u8> {
    let mut bytes = Vec::new();
    proof.write(&mut bytes).unwrap();
    bytes
}

/// Proves with a key from bellperson's generator, and has bellperson prove with one from ours.
async fn equals_bellperson(device: DeviceChoice, sizes: &[usize], stock_keys: bool) {
    let engine = Engine::new(Config::default().device(device)).unwrap();
    for &rounds in sizes {
        let directory = tempfile::tempdir().unwrap();
        let (path, blank) = (directory.path().join("key"), Squares::new(0, rounds));
        if stock_keys {
            let key =
                generate_random_parameters::<Bls12, _, _>(blank, &mut ChaCha8Rng::seed_from_u64(1));
            key.unwrap()
                .write(BufWriter::new(File::create(&path).unwrap()))
                .unwrap();
        } else {
            engine.generate_insecure_key(blank, &path).await.unwrap();
        }
        let stock = Parameters::<Bls12>::read(&std::fs::read(&path).unwrap()[..], false).unwrap();
        let key = engine.register(blank, &path).await.unwrap().key;
        // With 0 or 1, no variable is wide.
        for x in [0, 1, u64::MAX] {
            let circuit = Squares::new(x, rounds);
            let expected = create_proof(circuit, &stock, Scalar::ZERO, Scalar::ZERO).unwrap();
            let (sums, _) = key
                .loaded
                .prove(&Witness::synthesize(circuit).unwrap())
                .unwrap();
            let ours = groth16::assemble(&key.verifying, &sums);
            assert_eq!(bytes(&ours), bytes(&expected), "{rounds} rounds of {x}");
            assert!(groth16::verify(&stock.vk, &expected, &circuit.inputs()));
        }
    }
}

#[tokio::test]
async fn host_proofs_equal_bellpersons() {
    equals_bellperson(DeviceChoice::Cpu, &ROUNDS[..3], true).await;
    equals_bellperson(DeviceChoice::Cpu, &ROUNDS, false).await;
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_small_proofs_equal_bellpersons() {
    equals_bellperson(DeviceChoice::Cuda(0), &ROUNDS[..3], true).await;
    equals_bellperson(DeviceChoice::Cuda(0), &ROUNDS, false).await;
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_large_proofs_equal_bellpersons() {
    equals_bellperson(DeviceChoice::Cuda(0), &[1100], false).await;
}

/// A device that gets one of the three sums wrong.
struct Faulty(Arc<Key>, fn(&mut Sums));

impl LoadedKey for Faulty {
    fn prove(&self, witness: &Witness<Scalar>) -> Result<(Sums, StageTimes), DeviceError> {
        let (mut sums, times) = self.0.loaded.prove(witness)?;
        self.1(&mut sums);
        Ok((sums, times))
    }
}

#[tokio::test]
async fn a_wrong_result_from_the_device_is_never_returned() {
    let engine = Engine::new(Config::default().device(DeviceChoice::Cpu)).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let (path, circuit) = (directory.path().join("key"), Squares::new(3, 1));
    engine.generate_insecure_key(circuit, &path).await.unwrap();
    let sound = engine.register(circuit, &path).await.unwrap().key;
    let witness = Witness::synthesize(circuit).unwrap();
    sound.prove(&witness, &circuit.inputs()).unwrap();

    let faults: [fn(&mut Sums); 4] = [
        |sums| sums.a = sums.a.double(),
        |sums| sums.b = -sums.b,
        |sums| sums.c += blstrs::G1Projective::generator(),
        |sums| sums.c.as_mut().x.l[2] ^= 1,
    ];
    for fault in faults {
        let faulty = Key {
            path: path.clone(),
            verifying: sound.verifying.clone(),
            shape: sound.shape.clone(),
            loaded: Box::new(Faulty(sound.clone(), fault)),
        };
        let error = faulty.prove(&witness, &circuit.inputs()).unwrap_err();
        assert!(matches!(error, Error::Rejected { .. }) && !error.is_bad_input());
    }
}
