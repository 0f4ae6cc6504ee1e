//! The engine, keys and requests that benchmarks share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use cuzk_bench::table::Table;
use cuzk_core::filecoin::{CircuitId, ParamsDir, Request};
use cuzk_core::{Config, Engine};
use cuzk_daemon::limits::MemoryLimits;
use cuzk_daemon::snapshot::Process;
use rayon::prelude::*;

use crate::conformance::check_key_size;
use crate::programs;
use crate::target::{CompletedProof, RequestJson};

#[derive(clap::Args)]
pub struct Options {
    /// Use the keys here, and generate and keep missing ones [default: temporary keys]
    #[arg(long, value_name = "DIR")]
    params: Option<PathBuf>,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: String,
    #[command(flatten)]
    memory: MemoryLimits,
}

pub fn positive(text: &str) -> Result<usize> {
    Ok(text.parse::<std::num::NonZeroUsize>()?.get())
}

pub struct Harness {
    pub config: Config,
    pub params: ParamsDir,
    pub runtime: tokio::runtime::Runtime,
    pub device: String,
    scratch: Option<tempfile::TempDir>,
}

impl Harness {
    pub fn new(options: &Options) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let params =
            ParamsDir::new(options.params.as_deref().unwrap_or(scratch.path())).insecure(true);
        // The stock verifier finds its keys through this variable.
        std::env::set_var("FIL_PROOFS_PARAMETER_CACHE", params.path());
        let config = Config::default()
            .device(options.device.parse()?)
            .params(params.clone());
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        Ok(Self {
            config: options.memory.apply(config),
            params,
            runtime: runtime.worker_threads(2).enable_all().build()?,
            device: options.device.clone(),
            scratch: options.params.is_none().then_some(scratch),
        })
    }

    pub fn on_gpu(&self) -> Result<bool> {
        Ok(Engine::new(self.config.clone())?.status().devices[0]
            .memory
            .is_some())
    }

    /// The named circuit, or else the largest PoRep that suits the device.
    pub fn circuit(&self, named: Option<CircuitId>) -> Result<CircuitId> {
        match named {
            Some(circuit) => Ok(circuit),
            None => Ok(if self.on_gpu()? {
                "porep-32g"
            } else {
                "porep-2k"
            }
            .parse()?),
        }
    }

    /// Generates a circuit's key if it is missing, and loads it.
    pub fn load(&self, engine: &Engine, circuit: CircuitId, table: &mut Table) -> Result<()> {
        let key = self.params.proving_key(circuit);
        if !key.exists() {
            let seconds = programs::generate_key(circuit, self.params.path(), &self.device)?;
            table.add(format!("generating the {circuit} key"), seconds, "s");
        }
        check_key_size(circuit, key.metadata()?.len())?;
        let start = Instant::now();
        self.runtime.block_on(engine.preload(circuit))?;
        table.add(
            format!("compiling and loading {circuit}"),
            start.elapsed().as_secs_f64(),
            "s",
        );
        for key in engine
            .status()
            .keys
            .iter()
            .filter(|key| key.name == circuit.to_string())
        {
            let placement = key.placement;
            let parts = [
                ("  on the device", placement.device),
                ("  in host memory", placement.host),
                ("  in its file", placement.file),
            ];
            parts
                .into_iter()
                .filter(|part| part.1 > 0)
                .for_each(|(name, bytes)| table.add_size(name, bytes));
        }
        Ok(())
    }

    /// Deletes a key if it is temporary, to free its disk space.
    pub fn discard(&self, circuit: CircuitId) -> Result<()> {
        if self.scratch.is_some() {
            std::fs::remove_file(self.params.proving_key(circuit))?;
            std::fs::remove_file(self.params.verifying_key(circuit))?;
        }
        Ok(())
    }
}

pub fn samples(circuit: CircuitId, count: usize) -> Vec<RequestJson> {
    let sample = |seed| Arc::new(Request::sample(circuit, seed).to_json());
    (0..count as u64).into_par_iter().map(sample).collect()
}

/// Waits until the engine has no work left, including that of cancelled jobs.
pub async fn idle(engine: &Engine) {
    while engine.status().jobs > 0 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Fails unless the stock verifier accepts every proof.
pub fn verify_all(proofs: &[CompletedProof], table: &mut Table) -> Result<()> {
    // The verifier holds a lock while it uses the global pool, so only the checks are parallel.
    for some in proofs.chunks(rayon::current_num_threads()) {
        let claims = some
            .par_iter()
            .map(|proof| Request::from_json(&proof.request, None)?.check());
        for (claim, proof) in claims.collect::<Result<Vec<_>, _>>()?.iter().zip(some) {
            ensure!(
                claim.verify_with_stock(&proof.bytes)?,
                "the stock verifier rejects {claim:?}"
            );
        }
    }
    table.add(
        "proofs that the stock verifier accepted",
        proofs.len() as f64,
        "",
    );
    Ok(())
}

/// A device frees nothing while its keys stay loaded, so its current use is also its peak.
pub fn add_peak_memory(engine: &Engine, table: &mut Table) {
    table.add_size(
        "peak host memory of this run so far",
        Process::own().peak_resident_bytes,
    );
    if let Some(bytes) = engine.device_memory_in_use() {
        table.add_size("peak device memory", bytes);
    }
}
