//! The unblinded proof, which only this crate can see, against bellperson's.

use std::fs::File;
use std::io::BufWriter;

use bellperson::groth16::{create_proof, generate_random_parameters, Parameters};
use cuzk_gpu::ProofPart;
use cuzk_synth::Witness;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::job::Job;
use crate::test_circuit::Squares;
use crate::{Config, DeviceChoice, Engine, Placement, Priority, Prover};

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
        let path = directory.path().join("key");
        let blank = Squares::new(0, rounds);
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
        let prover = engine.register(blank, &path).await.unwrap();
        let mut all = Vec::new();
        // With 0 or 1, no variable is wide.
        for x in [0, 1, u64::MAX, 3] {
            let circuit = Squares::new(x, rounds);
            let expected = create_proof(circuit, &stock, Scalar::ZERO, Scalar::ZERO).unwrap();
            assert!(verify(&stock.vk, &expected, &circuit.inputs()));
            let witness = Witness::synthesize(circuit).unwrap();
            for priority in [Priority::Normal, Priority::Critical] {
                let ours = unblinded(&engine, &prover, &witness, priority).await;
                assert_eq!(ours, bytes(&expected), "{rounds} rounds of {x}");
            }
            all.push((witness, bytes(&expected)));
        }
        check_batched(&engine, &prover, &all).await;
    }
}

async fn unblinded(
    engine: &Engine,
    prover: &Prover,
    witness: &Witness<Scalar>,
    priority: Priority,
) -> Vec<u8> {
    let job = Job::admit(&engine.scheduler, priority).unwrap();
    let copy = prover.circuit.copy(&prover.stock, 0).unwrap();
    let key = &copy.on_device;
    let (sums, _) = key
        .prove(&[witness], ProofPart::Whole, &job.token, &|| ())
        .unwrap();
    bytes(&assemble(prover.verifying_key(), &sums[0]))
}

/// Proves the quotients and the witness MSMs separately, each for all witnesses in one call.
async fn check_batched(engine: &Engine, prover: &Prover, all: &[(Witness<Scalar>, Vec<u8>)]) {
    let job = Job::admit(&engine.scheduler, Priority::Normal).unwrap();
    let copy = prover.circuit.copy(&prover.stock, 0).unwrap();
    let key = &copy.on_device;
    let witnesses: Vec<_> = all.iter().map(|(witness, _)| witness).collect();
    let half = |part| key.prove(&witnesses, part, &job.token, &|| ()).unwrap().0;
    for ((mut sums, rest), (_, expected)) in half(ProofPart::Quotient)
        .into_iter()
        .zip(half(ProofPart::Witness))
        .zip(all)
    {
        sums += rest;
        assert_eq!(&bytes(&assemble(prover.verifying_key(), &sums)), expected);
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

/// The key has 9 MiB and its matrices 1 MiB. The GPU gets 4 MiB for them, beyond what it takes before
/// any key and the 192 MiB that it keeps for a critical one.
#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_small_streamed_proofs_equal_the_hosts() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("key");
    let circuit = Squares::new(u64::MAX, 70);
    let host = Engine::new(Config::default().device(DeviceChoice::Cpu)).unwrap();
    host.generate_insecure_key(circuit, &path).await.unwrap();
    let witness = Witness::synthesize(circuit).unwrap();
    let prover = host.register(circuit, &path).await.unwrap();
    let expected = unblinded(&host, &prover, &witness, Priority::Normal).await;
    // More witnesses than one batched pass takes.
    let mut many = Vec::new();
    for x in 0..19 {
        let witness = Witness::synthesize(Squares::new(x, 70)).unwrap();
        let proof = unblinded(&host, &prover, &witness, Priority::Normal).await;
        many.push((witness, proof));
    }

    let gpu = Config::default().device(DeviceChoice::Cuda(0));
    let empty = Engine::new(gpu.clone().device_memory(4 << 30)).unwrap();
    let device_budget = empty.status().devices[0].memory.unwrap().used + ((192 + 4) << 20);
    // Keys get 5/16 of a small budget, less the buffers that uploads go through.
    let budget_for_half = (cuzk_gpu::STAGING_BYTES_PER_GPU as u64 + (3 << 20)) / 5 * 16;
    for (host_budget, from_file) in [(1 << 30, false), (budget_for_half, true)] {
        let config = gpu.clone().host_memory(host_budget);
        let engine = Engine::new(config.device_memory(device_budget)).unwrap();
        let prover = engine.register(circuit, &path).await.unwrap();
        let Placement {
            device, host, file, ..
        } = engine.status().keys[0].placement;
        assert!(
            device > 0 && host > 0 && (file > 0) == from_file,
            "{device} {host} {file}"
        );
        check_batched(&engine, &prover, &many).await;
        // A critical proof keeps its witness in the arena.
        for priority in [Priority::Normal, Priority::Critical] {
            assert_eq!(
                unblinded(&engine, &prover, &witness, priority).await,
                expected
            );
        }
    }
}
