//! Whole proofs beside other provers, on the same key.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{ensure, Context, Result};
use base64::engine::general_purpose::STANDARD;
use base64::Engine;
use cuzk_bench::table::Table;
use cuzk_core::filecoin::{CircuitId, Kind, Request};
use filecoin_proofs_api::post::generate_single_window_post_with_vanilla;
use filecoin_proofs_api::seal::seal_commit_phase2;
use filecoin_proofs_api::RegisteredPoStProof as PoSt;

use crate::support::harness::Harness;
use crate::support::programs::{self, cuzk, output};

/// Beyond these, the stock prover needs hours and hundreds of GiB.
const STOCK_SIZES: [(u64, PoSt); 3] = [
    (2 << 10, PoSt::StackedDrgWindow2KiBV1_2),
    (8 << 20, PoSt::StackedDrgWindow8MiBV1_2),
    (512 << 20, PoSt::StackedDrgWindow512MiBV1_2),
];

/// Runs supraseal-c2, if this is a PoRep on a GPU. `ours` is the wall clock's time per proof.
pub fn supraseal(
    harness: &Harness,
    circuit: CircuitId,
    ours: Option<f64>,
    table: &mut Table,
) -> Result<()> {
    if circuit.kind() == Kind::PoRep && harness.on_gpu() {
        let mut peer = programs::sibling("cuzk-peer")?;
        peer.args(["supraseal", &circuit.to_string()]);
        let theirs = programs::seconds(peer.arg(harness.params.proving_key(circuit)))?;
        table.add("supraseal-c2, proving alone", theirs, "s");
        ours.into_iter()
            .for_each(|ours| table.add("speed-up", theirs / ours, "×"));
    }
    Ok(())
}

/// Runs each peer that can prove this circuit here.
pub fn all(
    harness: &Harness,
    circuit: CircuitId,
    ours: Option<f64>,
    table: &mut Table,
) -> Result<()> {
    supraseal(harness, circuit, ours, table)?;
    let fits = STOCK_SIZES
        .iter()
        .any(|&(size, _)| size == circuit.sector_size());
    if fits && matches!(circuit.kind(), Kind::PoRep | Kind::WindowPoSt) {
        let [ours, theirs] = beside_stock(harness.params.path(), &harness.device, circuit)?;
        table.add("cuzk, whole process", ours, "s");
        table.add("stock bellperson on the CPU, whole process", theirs, "s");
        table.add("  speed-up", theirs / ours, "×");
    }
    Ok(())
}

/// Both provers on the CPU, whatever else the machine has.
pub fn host(scratch: &Path, with_peer: bool) -> Result<Table> {
    ensure!(with_peer, "without the peer, use `proofs porep-2k`");
    let circuit = "porep-2k".parse()?;
    let params = tempfile::tempdir_in(scratch)?;
    programs::generate_key(circuit, params.path(), None, "auto")?;
    let cores = std::thread::available_parallelism()?;
    let mut table = Table::new(format!("{circuit} on {cores} cores, whole process"));
    let [ours, theirs] = beside_stock(params.path(), "cpu", circuit)?;
    table.add("cuzk", ours, "s");
    table.add("stock bellperson", theirs, "s");
    table.add("speed-up", theirs / ours, "×");
    Ok(table)
}

/// Times whole processes, since the stock prover has no warm state. It runs on the CPU.
fn beside_stock(params: &Path, device: &str, circuit: CircuitId) -> Result<[f64; 2]> {
    let scratch = tempfile::tempdir()?;
    let request = scratch.path().join("request.json");
    let proof = scratch.path().join("proof");
    std::fs::write(&request, Request::sample(circuit, 0).to_json())?;
    let time = |command: &mut Command| -> Result<f64> {
        let start = Instant::now();
        output(command.arg(&proof))?;
        let seconds = start.elapsed().as_secs_f64();
        output(cuzk(params, "cpu")?.arg("verify").args([&request, &proof]))?;
        std::fs::remove_file(&proof)?;
        Ok(seconds)
    };

    let ours = time(
        cuzk(params, device)?
            .arg("prove")
            .arg(&request)
            .arg("--output"),
    )?;
    let theirs = time(
        programs::sibling("cuzk-bench")?
            .env("FIL_PROOFS_PARAMETER_CACHE", params)
            .arg("stock-prove")
            .arg(&request),
    )?;
    Ok([ours, theirs])
}

/// The stock crates' proof for a sample request.
pub fn stock_prove(request: &Path, path: &Path) -> Result<()> {
    let request = Request::from_json(&std::fs::read(request)?, None)?;
    // Miner 1000, as in every sample.
    let mut prover_id = [0; 32];
    prover_id[..2].copy_from_slice(&[0xe8, 0x07]);
    let proof = if request.kind == Kind::PoRep {
        let envelope: serde_json::Value = serde_json::from_slice(&request.vanilla_proof)?;
        let phase1 = STANDARD.decode(envelope["Phase1Out"].as_str().context("no Phase1Out")?)?;
        seal_commit_phase2(
            serde_json::from_slice(&phase1)?,
            prover_id,
            request.sector_number.into(),
        )?
        .proof
    } else {
        let registered = STOCK_SIZES
            .iter()
            .find(|&&(size, _)| size == request.sector_size);
        let registered = registered.context("the sector is too large")?.1;
        let randomness = request.randomness[..].try_into()?;
        generate_single_window_post_with_vanilla(
            registered,
            &randomness,
            prover_id,
            &request.vanilla_proofs,
            0,
        )?
        .0
    };
    Ok(std::fs::write(path, proof)?)
}
