//! The time of a non-interactive PoRep: its partitions, and their aggregation.
//!
//! Its challenges follow from CommR, so no sample can answer them. The partitions here are those of
//! interactive samples, which have the same circuit. They are aggregated as the engine does it.

use std::fs::File;
use std::time::Instant;

use anyhow::{ensure, Result};
use bellperson::groth16::aggregate::{
    aggregate_proofs, setup_fake_srs, verify_aggregate_proof, AggregateVersion,
};
use bellperson::groth16::{prepare_verifying_key, Proof, VerifyingKey};
use blstrs::Bls12;
use cuzk_bench::table::Table;
use cuzk_core::filecoin::{CircuitId, Kind, Request};
use rand::rngs::OsRng;

use crate::support::clients::Clients;
use crate::support::harness::{self, verify_all, Harness};

/// Non-interactive seal types follow those of the samples by two runs of five sizes.
const FROM_SAMPLE_TYPE: u64 = 10;
const IN_FLIGHT: usize = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: porep-32g on a GPU, and otherwise porep-2k]
    circuit: Option<CircuitId>,
    #[command(flatten)]
    options: harness::Options,
}

pub fn run(arguments: &Arguments) -> Result<Table> {
    let harness = Harness::new(&arguments.options)?;
    let circuit = harness.circuit(arguments.circuit)?;
    ensure!(circuit.kind() == Kind::PoRep, "{circuit} is no PoRep");
    let sample = Request::sample(circuit, 0);
    let per_sample = cuzk_filecoin::partitions(&sample)?;
    let seal_type = sample.registered_proof + FROM_SAMPLE_TYPE;
    let partitions = cuzk_filecoin::partitions(&Request::new(Kind::PoRep, seal_type))?;
    let requests = harness.start_samples(circuit, partitions.div_ceil(per_sample));
    let subject = format!("the {partitions} partitions of a non-interactive {circuit}");
    let (local, mut table) = harness.open(harness.config.clone(), &[circuit], subject)?;
    harness.load(&local.engine, circuit, &mut table)?;
    let requests = requests.wait()?;

    let start = Instant::now();
    let (completed, _) = harness.runtime.block_on(async {
        let mut clients = Clients::without_repeats(local.target(), &requests);
        clients.raise_to(IN_FLIGHT);
        clients.finish().await
    })?;
    table.add(
        "proving, from idle to idle",
        start.elapsed().as_secs_f64(),
        "s",
    );
    table.add(
        "  partitions proved",
        (requests.len() * per_sample) as f64,
        "",
    );
    verify_all(&completed, &mut table)?;

    let mut proofs = Vec::new();
    let mut inputs = Vec::new();
    for proof in &completed {
        let claim = Request::from_json(&proof.request, None)?.check()?;
        proofs.extend(Proof::<Bls12>::read_many(&proof.bytes, per_sample)?);
        for partition in 0..per_sample {
            inputs.push(claim.public_inputs(partition)?);
        }
    }
    let padded = partitions.next_power_of_two();
    let with_padding = (0..padded).map(|partition| partition.min(partitions - 1));
    let (proofs, inputs): (Vec<_>, Vec<_>) = with_padding
        .map(|partition| (proofs[partition].clone(), inputs[partition].clone()))
        .unzip();
    let key = VerifyingKey::<Bls12>::read(File::open(harness.params.verifying_key(circuit))?)?;
    let srs = setup_fake_srs::<Bls12, _>(&mut OsRng, padded);

    let start = Instant::now();
    let (transcript, version) = ([0; 32], AggregateVersion::V2);
    let (proving, verifying) = srs.specialize(padded);
    let key = prepare_verifying_key(&key);
    let aggregate = aggregate_proofs(&proving, &transcript, &proofs, version)?;
    let is_valid = verify_aggregate_proof(
        &verifying,
        &key,
        OsRng,
        &inputs,
        &aggregate,
        &transcript,
        version,
    )?;
    ensure!(is_valid, "bellperson rejects the aggregate");
    table.add(
        "aggregating and verifying",
        start.elapsed().as_secs_f64(),
        "s",
    );
    Ok(table)
}
