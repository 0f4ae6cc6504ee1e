//! The host prover against stock bellperson: whole processes, one key, one request.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use base64::engine::general_purpose::STANDARD;
use base64::Engine;
use cuzk_bench::table::Table;
use cuzk_core::filecoin::Request;
use filecoin_proofs_api::seal::seal_commit_phase2;

use crate::programs::{self, cuzk, output};

pub fn run() -> Result<Table> {
    let (circuit, scratch) = ("porep-2k".parse()?, tempfile::tempdir()?);
    let params = scratch.path();
    let (request, proof) = (params.join("request.json"), params.join("proof"));
    programs::generate_key(circuit, params, "auto")?;
    std::fs::write(&request, Request::sample(circuit, 0).to_json())?;
    let time = |command: &mut Command| -> Result<f64> {
        let start = Instant::now();
        output(command.arg(&proof))?;
        let seconds = start.elapsed().as_secs_f64();
        output(cuzk(params, "cpu")?.arg("verify").args([&request, &proof]))?;
        std::fs::remove_file(&proof)?;
        Ok(seconds)
    };

    let cores = std::thread::available_parallelism()?;
    let mut table = Table::new(format!("{circuit} on {cores} cores, whole process"));
    let ours = time(
        cuzk(params, "cpu")?
            .arg("prove")
            .arg(&request)
            .arg("--output"),
    )?;
    table.add("cuzk", ours, "s");
    let mut stock = programs::sibling("cuzk-bench")?;
    let theirs = time(
        stock
            .env("FIL_PROOFS_PARAMETER_CACHE", params)
            .arg("stock-prove")
            .arg(&request),
    )?;
    table.add("stock bellperson", theirs, "s");
    table.add("speed-up", theirs / ours, "×");
    Ok(table)
}

/// The stock crates' commit phase 2, for a sample request.
pub fn stock_prove(request: &Path, proof: &Path) -> Result<()> {
    let request = Request::from_json(&std::fs::read(request)?, None)?;
    let envelope: serde_json::Value = serde_json::from_slice(&request.vanilla_proof)?;
    let phase1 = STANDARD.decode(envelope["Phase1Out"].as_str().context("no Phase1Out")?)?;
    // Miner 1000, as in every sample.
    let mut prover_id = [0; 32];
    prover_id[..2].copy_from_slice(&[0xe8, 0x07]);
    let output = seal_commit_phase2(
        serde_json::from_slice(&phase1)?,
        prover_id,
        request.sector_number.into(),
    )?;
    Ok(std::fs::write(proof, output.proof)?)
}
