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

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bellperson::groth16::Proof;
use blstrs::{Bls12, Scalar};
use cuzk_gpu::{JobToken, KeyShape};
use cuzk_synth::CompiledCircuit;

pub use cuzk_filecoin::{CircuitId, Fault, Kind, Request, RequestError, UnknownCircuit};
pub use params::ParamsDir;

use self::aggregate::Srs;
use crate::key::{self, NewFile, Reader};
use crate::schedule::{blocking, lock, Density, Job, Program};
use crate::{Config, Engine, Error, Placement, Priority, Stage, Timings};

/// A verified proof, as the chain takes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FilecoinProof {
    /// The partitions' 192-byte proofs in order, or for a non-interactive PoRep their aggregate.
    pub bytes: Vec<u8>,
    /// Where the time went.
    pub timings: Timings,
}

/// An engine's Filecoin circuits. Each is compiled once, however many requests wait for it.
#[derive(Default)]
pub(crate) struct Programs(Mutex<HashMap<CircuitId, Arc<Slot>>>);

#[derive(Default)]
struct Slot {
    program: std::sync::OnceLock<Arc<Program>>,
    compiling: Mutex<()>,
}

fn default_priority(kind: Kind) -> Priority {
    match kind {
        Kind::WinningPoSt => Priority::Critical,
        Kind::WindowPoSt => Priority::High,
        _ => Priority::Normal,
    }
}

/// PoRep and SnapDeals are almost all SHA-256, whose variables are bits.
fn density(circuit: CircuitId) -> Density {
    match circuit.kind() {
        Kind::PoRep => Density::WideOneIn(48),
        Kind::Snap => Density::WideOneIn(16),
        _ => Density::Dense,
    }
}

/// The priority that a request names, or else its kind's.
pub fn priority(request: &Request) -> Priority {
    let named = [
        Priority::Low,
        Priority::Normal,
        Priority::High,
        Priority::Critical,
    ];
    let named = named.get((request.priority as usize).wrapping_sub(1));
    named.copied().unwrap_or(default_priority(request.kind))
}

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

    /// Where each device of a new engine would put a circuit's key, or why it could not prove the
    /// circuit. No key file is read. Blocks the thread while the circuit is compiled.
    pub fn plan(&self, circuit: CircuitId) -> Result<Vec<Placement>, Error> {
        let (engine, shape) = (
            Engine::new(self.clone())?,
            KeyShape::new(compile(self, circuit)?),
        );
        let token = JobToken::new(default_priority(circuit.kind()));
        engine.scheduler.plan(&shape, density(circuit), &token)
    }
}

impl Engine {
    /// Loads a circuit's key on every device now, so that its first request need not wait.
    pub async fn preload(&self, circuit: CircuitId) -> Result<(), Error> {
        let awaited = self.scheduler.admit(default_priority(circuit.kind()))?;
        awaited
            .0
            .preload(&self.program(&awaited.0, circuit).await?)
            .await
    }

    /// Loads a circuit's key, and keeps it from making room for others until [`Self::evict`].
    pub async fn keep(&self, circuit: CircuitId) -> Result<(), Error> {
        let awaited = self.scheduler.admit(default_priority(circuit.kind()))?;
        let program = self.program(&awaited.0, circuit).await?;
        program.kept.store(true, Ordering::Relaxed);
        awaited.0.preload(&program).await
    }

    /// Stops keeping a circuit's key, and unloads it wherever it is not in use. Returns whether it
    /// was unloaded anywhere.
    pub async fn evict(&self, circuit: CircuitId) -> Result<bool, Error> {
        let slot = lock(&self.filecoin.0).get(&circuit).cloned();
        let Some(program) = slot.and_then(|slot| slot.program.get().cloned()) else {
            return Ok(false);
        };
        program.kept.store(false, Ordering::Relaxed);
        let stations = 0..self.scheduler.stations.len();
        blocking(move || Ok(stations.filter(|&station| program.evict(station)).count() > 0)).await
    }

    /// Checks a request, then proves, verifies and joins its partitions. Dropping the future
    /// cancels the work.
    pub async fn prove_filecoin(&self, request: Request) -> Result<FilecoinProof, Error> {
        let awaited = self.scheduler.admit(priority(&request))?;
        let (job, scheduler) = (&awaited.0, self.scheduler.clone());
        // The payload, its decoded base64, and what is parsed from that.
        let payload = request.vanilla_proof.len()
            + request.vanilla_proofs.iter().map(Vec::len).sum::<usize>();
        let memory = scheduler
            .memory
            .requests
            .take(3 * payload, &job.token)
            .await?;
        let check = move || {
            let (start, claim) = (Instant::now(), request.check()?);
            let aggregated = claim.aggregation_transcript();
            let srs = aggregated.map(|_| Srs::read(&scheduler.config, claim.partitions()));
            Ok((Arc::new(claim), srs.transpose()?, start.elapsed(), memory))
        };
        let (claim, srs, check_time, _memory) = job.prepare(Stage::Check, check).await?;

        let (program, source) = (self.program(job, claim.circuit()).await?, claim.clone());
        let prepare = move |k, spent| {
            Ok((
                Arc::new(source.witness_in(k, spent)?),
                source.public_inputs(k)?,
            ))
        };
        let (proofs, mut timings) = job
            .prove(&program, claim.partitions(), Arc::new(prepare))
            .await?;

        let start = Instant::now();
        let bytes = match srs {
            Some(srs) => {
                job.compute(Stage::Finish, move || {
                    srs.aggregate(&program.verifying, &claim, proofs)
                })
                .await?
            }
            None => proofs.iter().flat_map(compressed).collect(),
        };
        timings.finish += start.elapsed();
        timings.check = check_time;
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
            let directory = &engine.config().params;
            directory.prepare_for_insecure_keys()?;
            let proving = NewFile::create(&directory.proving_key(circuit))?;
            let verifying = NewFile::create(&directory.verifying_key(circuit))?;
            let shape = KeyShape::new(compile(engine.config(), circuit)?);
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

    async fn program(&self, job: &Arc<Job>, circuit: CircuitId) -> Result<Arc<Program>, Error> {
        let slot = lock(&self.filecoin.0).entry(circuit).or_default().clone();
        if let Some(program) = slot.program.get() {
            return Ok(program.clone());
        }
        let (job, permit) = (
            job.clone(),
            job.scheduler.preparing.take(1, &job.token).await?,
        );
        blocking(move || {
            let (_permit, _alone) = (permit, lock(&slot.compiling));
            if let Some(program) = slot.program.get() {
                return Ok(program.clone());
            }
            let scheduler = &job.scheduler;
            let _span = scheduler.config.span(job.event(Stage::Compile));
            let program = job.token.compute(|| {
                let file = params::open_keys(&scheduler.config, circuit)?;
                let compiled = compile(&scheduler.config, circuit)?;
                Program::new(
                    scheduler,
                    circuit.to_string(),
                    compiled,
                    file,
                    density(circuit),
                )
            })?;
            Ok(slot.program.get_or_init(|| program).clone())
        })
        .await
    }
}

fn compile(config: &Config, circuit: CircuitId) -> Result<CompiledCircuit<Scalar>, Error> {
    let task = config.task("compiling the circuit", 1);
    task.advance(0);
    Ok(circuit.compile().inspect(|_| task.advance(1))?)
}

fn compressed(proof: &Proof<Bls12>) -> Vec<u8> {
    let (a, b, c) = (
        proof.a.to_compressed(),
        proof.b.to_compressed(),
        proof.c.to_compressed(),
    );
    [&a[..], &b, &c].concat()
}
