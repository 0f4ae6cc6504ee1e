//! The engine, keys and requests that benchmarks share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{ensure, Result};
use bytesize::ByteSize;
use cuzk_bench::table::Table;
use cuzk_core::filecoin::{CircuitId, FilecoinProof, ParamsDir, Request};
use cuzk_core::{Config, Engine};
use nix::sys::resource::{getrusage, UsageWho};
use nix::sys::time::TimeValLike;
use rayon::prelude::*;

use crate::conformance::check_key_size;
use crate::programs;

#[derive(clap::Args)]
pub struct Options {
    /// Use the keys here, and generate and keep missing ones [default: temporary keys]
    #[arg(long, value_name = "DIR")]
    params: Option<PathBuf>,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: String,
    /// Cap each GPU's memory, like 15GiB
    #[arg(long, value_name = "SIZE")]
    device_memory: Option<ByteSize>,
    /// The host's budget, like 16GiB
    #[arg(long, value_name = "SIZE")]
    host_memory: Option<ByteSize>,
}

pub struct Setting {
    pub config: Config,
    pub params: ParamsDir,
    pub runtime: tokio::runtime::Runtime,
    device: String,
    scratch: Option<tempfile::TempDir>,
}

/// A request as it arrives.
pub type Json = Arc<Vec<u8>>;

impl Setting {
    pub fn new(options: &Options) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let params =
            ParamsDir::new(options.params.as_deref().unwrap_or(scratch.path())).insecure(true);
        // For the stock verifier.
        std::env::set_var("FIL_PROOFS_PARAMETER_CACHE", params.path());
        let mut config = Config::default()
            .device(options.device.parse()?)
            .params(params.clone());
        if let Some(ByteSize(bytes)) = options.device_memory {
            config = config.device_memory(bytes);
        }
        if let Some(ByteSize(bytes)) = options.host_memory {
            config = config.host_memory(bytes);
        }
        Ok(Self {
            config,
            params,
            runtime: tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .build()?,
            device: options.device.clone(),
            scratch: options.params.is_none().then_some(scratch),
        })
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
            let place = key.placement;
            let parts = [
                ("  on the device", place.device),
                ("  in host memory", place.host),
                ("  in its file", place.file),
            ];
            parts
                .into_iter()
                .filter(|part| part.1 > 0)
                .for_each(|(name, bytes)| table.add_size(name, bytes));
        }
        Ok(())
    }

    /// Frees the room of a key that is temporary.
    pub fn discard(&self, circuit: CircuitId) -> Result<()> {
        if self.scratch.is_some() {
            std::fs::remove_file(self.params.proving_key(circuit))?;
            std::fs::remove_file(self.params.verifying_key(circuit))?;
        }
        Ok(())
    }
}

pub fn samples(circuit: CircuitId, count: u64) -> Vec<Json> {
    let sample = |seed| Arc::new(Request::sample(circuit, seed).to_json());
    (0..count).into_par_iter().map(sample).collect()
}

pub async fn prove(engine: &Engine, json: Json) -> Result<(Json, FilecoinProof)> {
    let text = json.clone();
    let request = tokio::task::spawn_blocking(move || Request::from_json(&text, None)).await??;
    Ok((json, engine.prove_filecoin(request).await?))
}

/// Fails unless the stock verifier accepts every proof.
pub fn verify_all(proofs: &[(Json, FilecoinProof)], table: &mut Table) -> Result<()> {
    for (json, proof) in proofs {
        let claim = Request::from_json(json, None)?.check()?;
        ensure!(
            claim.verify_with_stock(&proof.bytes)?,
            "the stock verifier rejects {claim:?}"
        );
    }
    table.add(
        "proofs that the stock verifier accepted",
        proofs.len() as f64,
        "",
    );
    Ok(())
}

/// The CPU seconds of this process so far.
pub fn cpu_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

/// Nothing on a device is freed while its keys stay loaded, so the present is its peak.
pub fn add_peak_memory(engine: &Engine, table: &mut Table) -> Result<()> {
    let peak = getrusage(UsageWho::RUSAGE_SELF)?.max_rss() as u64 * 1024;
    table.add_size("peak host memory of this run so far", peak);
    if let Some(bytes) = engine.device_memory_in_use() {
        table.add_size("peak device memory", bytes);
    }
    Ok(())
}
