//! `cuzk-core` beside bellperson on a circuit that is not Filecoin's: a chain of SHA-256 hashes.

use std::fs::File;
use std::io::BufReader;
use std::time::Instant;

use anyhow::{ensure, Result};
use bellperson::gadgets::boolean::{AllocatedBit, Boolean};
use bellperson::gadgets::{multipack, sha256::sha256};
use bellperson::groth16::{
    create_random_proof, create_random_proof_batch, prepare_verifying_key, verify_proof,
    Parameters, Proof,
};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use cuzk_bench::table::Table;
use cuzk_core::{Config, DeviceChoice, Engine};
use rand::rngs::OsRng;
use sha2::{Digest, Sha256};

use crate::support::harness::positive;

#[derive(clap::Args)]
pub struct Arguments {
    /// The lengths of the chains. Each hash takes about 25,000 rows
    #[arg(long, value_delimiter = ',', default_value = "1,4,16", value_parser = positive)]
    hashes: Vec<usize>,
    /// The proofs that each prover makes of each chain, first one at a time and then as a batch
    #[arg(long, default_value_t = 4, value_parser = positive)]
    proofs: usize,
    /// auto, cpu, cuda or cuda:N; bellperson always has the CPU
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
}

/// Publishes what a secret becomes when it is hashed again and again.
#[derive(Clone, Copy)]
struct Chain {
    secret: [u8; 32],
    hashes: usize,
}

impl Chain {
    fn inputs(self) -> Vec<Scalar> {
        let end = (0..self.hashes).fold(self.secret, |value, _| Sha256::digest(value).into());
        multipack::compute_multipacking(&multipack::bytes_to_bits(&end))
    }
}

impl Circuit<Scalar> for Chain {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let mut bits = Vec::new();
        for value in multipack::bytes_to_bits(&self.secret) {
            bits.push(Boolean::from(AllocatedBit::alloc(&mut *cs, Some(value))?));
        }
        for _ in 0..self.hashes {
            bits = sha256(&mut *cs, &bits)?;
        }
        multipack::pack_into_inputs(cs, &bits)
    }
}

type Prove<'a> = &'a dyn Fn(&[Chain]) -> Result<Vec<Proof<Bls12>>>;

pub fn run(arguments: &Arguments, with_peer: bool) -> Result<Table> {
    let engine = Engine::new(Config::default().device(arguments.device))?;
    let mut table = Table::new(format!(
        "chained SHA-256, per proof, on {}",
        engine.device()
    ));
    table.context.key = Some("stock".into());
    for &hashes in &arguments.hashes {
        let chain = |_| Chain {
            secret: rand::random(),
            hashes,
        };
        let chains: Vec<_> = (0..arguments.proofs).map(chain).collect();
        let parameters = generate(&engine, chains[0])?;
        let prover = engine.register_blocking(chains[0], &parameters)?;
        let key = prepare_verifying_key(&parameters.vk);
        let time = |prove: Prove<'_>| {
            let start = Instant::now();
            let proofs = prove(&chains)?;
            let seconds = start.elapsed().as_secs_f64() / chains.len() as f64;
            for (index, chain) in chains.iter().enumerate() {
                let holds = verify_proof(&key, &proofs[index], &chain.inputs())?;
                ensure!(holds, "bellperson rejects a proof of {hashes} hashes");
            }
            Ok(seconds)
        };

        let ours_alone: Prove<'_> =
            &|all| all.iter().map(|&c| Ok(prover.prove_blocking(c)?)).collect();
        let theirs_alone: Prove<'_> = &|all| {
            let prove = |&chain| Ok(create_random_proof(chain, &parameters, &mut OsRng)?);
            all.iter().map(prove).collect()
        };
        let ours_batched: Prove<'_> = &|all| {
            let results = prover.prove_many_blocking(all.to_vec())?;
            Ok(results.into_iter().collect::<Result<_, _>>()?)
        };
        let theirs_batched: Prove<'_> = &|all| {
            Ok(create_random_proof_batch(
                all.to_vec(),
                &parameters,
                &mut OsRng,
            )?)
        };
        for (manner, ours, theirs) in [
            ("one at a time", ours_alone, theirs_alone),
            ("in a batch", ours_batched, theirs_batched),
        ] {
            let ours = time(ours)?;
            let count = chains.len();
            table.add(
                format!("chain of {hashes}, {count} proofs {manner}"),
                ours,
                "s",
            );
            if with_peer {
                let theirs = time(theirs)?;
                table.add("  bellperson", theirs, "s");
                table.add("  speed-up", theirs / ours, "×");
            }
        }
    }
    Ok(table)
}

/// bellperson's own generator would take longer than all the proofs.
fn generate(engine: &Engine, blank: Chain) -> Result<Parameters<Bls12>> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("key");
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    runtime.block_on(engine.generate_insecure_key(blank, &path))?;
    Ok(Parameters::read(BufReader::new(File::open(path)?), false)?)
}
