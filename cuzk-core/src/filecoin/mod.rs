//! Filecoin's proofs: PoRep, SnapDeals, WindowPoSt and WinningPoSt at every sector size.
//!
//! ```no_run
//! # async fn prove(json: &[u8]) -> Result<(), cuzk_core::Error> {
//! use cuzk_core::filecoin::{ParamsDir, Request};
//! use cuzk_core::{Config, Engine};
//!
//! let engine = Engine::new(Config::default().params(ParamsDir::new("/data/params")))?;
//! let proof = engine.prove_filecoin(Request::from_json(json, None)?).await?;
//! # Ok(()) }
//! ```

mod aggregate;
mod digest;
mod params;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use bellperson::groth16::Proof;
use blstrs::Bls12;
use cuzk_filecoin::Claim;
use cuzk_gpu::KeyShape;
use cuzk_synth::CompiledCircuit;
use tokio::sync::OnceCell;

pub use cuzk_filecoin::{CircuitId, Fault, Kind, Priority, Request, RequestError, UnknownCircuit};
pub use params::ParamsDir;

use self::aggregate::Srs;
use crate::engine::{blocking, Running};
use crate::key::{self, NewFile, Reader};
use crate::prover::Key;
use crate::{Config, Engine, Error, Prover, Timings};

/// A verified proof, as the chain takes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FilecoinProof {
    /// The partitions' 192-byte proofs in order, or for a non-interactive PoRep their aggregate.
    pub bytes: Vec<u8>,
    /// Where the time went.
    pub timings: Timings,
}

/// An engine's Filecoin keys. Each is loaded once, however many requests wait for it.
#[derive(Default)]
pub(crate) struct LoadedKeys(Mutex<HashMap<CircuitId, Arc<OnceCell<Prover>>>>);

impl Config {
    /// Says where Filecoin's keys are. The default is [`ParamsDir::default`].
    pub fn params(mut self, params: ParamsDir) -> Self {
        self.params = params;
        self
    }

    /// Checks without loading them that a circuit's two key files are present, whole, a pair and,
    /// unless insecure keys are admitted, official. Blocks the thread, for a minute if a large
    /// file's digest is not yet known.
    pub fn check_params(&self, circuit: CircuitId) -> Result<(), Error> {
        params::open_keys(self, circuit).map(drop)
    }

    /// The same for a circuit's `.vk` file alone, which is all that a verifier needs.
    pub fn check_verifying_key(&self, circuit: CircuitId) -> Result<(), Error> {
        let file = Reader::open(&self.params.verifying_key(circuit))?;
        key::check_verifying_file(&file)?;
        params::check_official(self, &file, &circuit.verifying_key())
    }

    /// The same for the reference string that non-interactive PoReps are aggregated with.
    pub fn check_aggregation_srs(&self) -> Result<(), Error> {
        Srs::read(self, aggregate::MOST_PROOFS).map(drop)
    }
}

impl Engine {
    /// Loads a circuit's key now, so that its first request need not wait. Keys stay loaded for
    /// the engine's life.
    pub async fn preload(&self, circuit: CircuitId) -> Result<(), Error> {
        self.key(circuit).await.map(drop)
    }

    /// Checks a request, then proves, verifies and joins its partitions.
    ///
    /// Dropping the future cancels the partitions that have not started.
    pub async fn prove_filecoin(&self, request: Request) -> Result<FilecoinProof, Error> {
        let (start, config) = (Instant::now(), self.config.clone());
        let (claim, srs) = blocking(move || {
            let claim = request.check()?;
            let aggregated = claim.aggregation_transcript();
            let srs = aggregated.map(|_| Srs::read(&config, claim.partitions()));
            Ok((Arc::new(claim), srs.transpose()?))
        })
        .await?;
        let mut timings = Timings {
            check: start.elapsed(),
            ..Timings::default()
        };

        let key = self.key(claim.circuit()).await?;
        let task = Arc::new(self.config.start("proving", claim.partitions() as u64));
        let (mut running, mut proofs) = (VecDeque::new(), Vec::new());
        while proofs.len() < claim.partitions() {
            // A few ahead keep the workers busy; more would only be wasted after a failure.
            let partition = proofs.len() + running.len();
            if partition < claim.partitions() && running.len() < 3 {
                let (key, claim, task) = (key.clone(), claim.clone(), task.clone());
                let work =
                    move || prove_partition(&key, &claim, partition).inspect(|_| task.advance(1));
                running.push_back(self.workers.start(work).await);
            } else if let Some(oldest) = running.pop_front() {
                let (proof, spent) = oldest.finish().await?;
                proofs.push(proof);
                timings += spent;
            }
        }

        let start = Instant::now();
        let bytes = match srs {
            Some(srs) => blocking(move || srs.aggregate(&key, &claim, proofs)).await?,
            None => proofs.iter().flat_map(compressed).collect(),
        };
        timings.finish += start.elapsed();
        Ok(FilecoinProof { bytes, timings })
    }

    /// Writes a circuit's two key files under their official names and in their official format,
    /// from a trapdoor that this process knew. No file is ever replaced.
    ///
    /// With a PoRep key comes a small reference string for aggregation, unless there is one. The
    /// configured directory must have been named explicitly and must admit insecure keys.
    pub async fn generate_insecure_params(&self, circuit: CircuitId) -> Result<(), Error> {
        let engine = self.clone();
        blocking(move || {
            let directory = &engine.config.params;
            directory.prepare_for_insecure_keys()?;
            let proving = NewFile::create(&directory.proving_key(circuit))?;
            let verifying = NewFile::create(&directory.verifying_key(circuit))?;
            let shape = KeyShape::new(compile(&engine.config, circuit)?);
            verifying.write_at(0, &key::generate(&engine, &shape, &proving)?)?;
            proving.finish()?;
            verifying.finish()?;
            match circuit.kind() {
                Kind::PoRep => aggregate::ensure_insecure_srs(&directory.aggregation_srs()),
                _ => Ok(()),
            }
        })
        .await
    }

    async fn key(&self, circuit: CircuitId) -> Result<Arc<Key>, Error> {
        let cell = {
            let mut cells = self.keys.0.lock().unwrap_or_else(PoisonError::into_inner);
            cells.entry(circuit).or_default().clone()
        };
        if let Some(prover) = cell.get() {
            return Ok(prover.key.clone());
        }
        let engine = self.clone();
        let load = move || {
            let file = params::open_keys(&engine.config, circuit)?;
            Prover::load(&engine, compile(&engine.config, circuit)?, &file)
        };
        // A task of its own, so that a caller who gives up does not leave a second load to start.
        let loading = tokio::spawn(async move {
            let prover = cell.get_or_try_init(|| blocking(load)).await?;
            Ok(prover.key.clone())
        });
        Running(loading).finish().await
    }
}

fn compile(config: &Config, circuit: CircuitId) -> Result<CompiledCircuit<blstrs::Scalar>, Error> {
    let task = config.start("compiling the circuit", 1);
    Ok(circuit.compile().inspect(|_| task.advance(1))?)
}

fn prove_partition(
    key: &Key,
    claim: &Claim,
    partition: usize,
) -> Result<(Proof<Bls12>, Timings), Error> {
    let start = Instant::now();
    let witness = claim.witness(partition)?;
    let witness_time = start.elapsed();
    let (proof, mut timings) = key.prove(&witness, &claim.public_inputs(partition)?)?;
    timings.witness = witness_time;
    Ok((proof, timings))
}

fn compressed(proof: &Proof<Bls12>) -> Vec<u8> {
    let (a, b, c) = (
        proof.a.to_compressed(),
        proof.b.to_compressed(),
        proof.c.to_compressed(),
    );
    [&a[..], &b, &c].concat()
}
