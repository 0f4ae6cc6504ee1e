//! `cuzk request`, `prove`, `verify`, and `demo`, which runs them all.

use std::path::Path;
use std::time::Instant;

use cuzk_client::{Address, Client, ClientError};
use cuzk_core::filecoin::{CircuitId, Request, RequestError};
use cuzk_core::Error;
use serde_json::json;

use super::arguments::RequestFile;
use super::report::Report;
use super::{params, proof_file, stock_verifier};
use crate::config::flags::Options;
use crate::failure::Failure;
use crate::files::{self, Output};

pub fn request(circuit: CircuitId, seed: u64, output: &Path) -> Result<Report, Failure> {
    let output = Output::prepare(output, None)?;
    let bytes = Request::sample(circuit, seed).to_json();
    output.write(&bytes)?;
    Ok(Report::new(
        format!("wrote a {circuit} request of {} bytes", bytes.len()),
        json!({ "circuit": circuit.to_string(), "seed": seed, "bytes": bytes.len() }),
    ))
}

fn read_request(
    RequestFile { path, miner }: &RequestFile,
) -> Result<(Request, CircuitId), Failure> {
    let bytes = files::read(path, Request::MAX_JSON_BYTES)?;
    let request = Request::from_json(&bytes, *miner).map_err(|error| match error {
        RequestError::MinerNeeded => files::bad_file(path, format_args!("{error} with --miner")),
        _ => files::bad_file(path, error),
    })?;
    let circuit = request.circuit().map_err(|e| files::bad_file(path, e))?;
    Ok((request, circuit))
}

pub async fn prove(
    options: &Options,
    file: &RequestFile,
    output: &Path,
) -> Result<Report, Failure> {
    let start = Instant::now();
    let output = Output::prepare(output, Some(&file.path))?;
    let (request, circuit) = read_request(file)?;
    let engine = options.open_engine()?;
    let proof = engine
        .prove_filecoin(request)
        .await
        .map_err(|error| match error {
            Error::Request(_) | Error::Unsatisfied { .. } => files::bad_file(&file.path, error),
            other => options.failure(other),
        })?;
    output.write(&proof.bytes)?;

    let seconds = start.elapsed().as_secs_f64();
    let bytes = proof.bytes.len();
    let device = engine.device();
    let key = proof.key_form.to_string();
    Ok(Report::new(
        format!(
            "proved {circuit}: {bytes} bytes in {seconds:.1} s with the {key} key's loading, on {device}"
        ),
        json!({ "circuit": circuit.to_string(), "bytes": bytes, "seconds": seconds, "device": device, "key": key }),
    ))
}

pub async fn prove_remotely(
    address: &Address,
    file: &RequestFile,
    output: &Path,
) -> Result<Report, Failure> {
    let output = Output::prepare(output, Some(&file.path))?;
    let (request, circuit) = read_request(file)?;
    let bad_file = |error| files::bad_file(&file.path, error);
    let request = cuzk_filecoin::compact(request).map_err(bad_file)?;
    let proving = async { Client::connect(address).await?.prove(request.clone()).await };
    // The exit status says whether the request is bad, also where no daemon has looked at it.
    let blame = |error: ClientError| request.check().map_or_else(bad_file, |_| error.into());
    let proof = proving.await.map_err(blame)?;
    let key = match proof.used_derived_key {
        true => "derived",
        false => "stock",
    };
    output.write(&proof.bytes)?;
    let seconds = proof.total_time.as_secs_f64();
    let bytes = proof.bytes.len();
    Ok(Report::new(
        format!("proved {circuit}: {bytes} bytes in {seconds:.1} s with the {key} key, on the daemon at {address}"),
        json!({ "circuit": circuit.to_string(), "bytes": bytes, "seconds": seconds, "job_id": proof.job_id, "key": key }),
    ))
}

pub fn verify(options: &Options, file: &RequestFile, proof_path: &Path) -> Result<Report, Failure> {
    if files::is_standard(&file.path) && files::is_standard(proof_path) {
        return Err(Failure::BadInput(
            "only one of REQUEST and PROOF can be standard input".into(),
        ));
    }
    let (request, circuit) = read_request(file)?;
    let claim = request
        .check()
        .map_err(|e| files::bad_file(&file.path, e))?;
    let proof = proof_file::read(proof_path, claim.aggregation_transcript().is_some())?;
    let config = options.config();
    let failure = |error| options.failure(error);
    config.check_verifying_key(circuit).map_err(failure)?;
    if claim.aggregation_transcript().is_some() {
        config.check_aggregation_srs().map_err(failure)?;
    }

    let rejection = stock_verifier::rejection(&claim, &proof, &options.params_dir())?;
    let valid = rejection.is_none();
    let accepted =
        valid.then(|| format!("the stock Filecoin verifier accepts the {circuit} proof"));
    let rejects = |why| {
        format!(
            "{}: the stock Filecoin verifier rejects the proof: {why}",
            files::name(proof_path)
        )
    };
    Ok(Report {
        text: accepted.unwrap_or_default(),
        json: json!({ "circuit": circuit.to_string(), "valid": valid }),
        failure: rejection.map(rejects).map(Failure::Other),
    })
}

pub async fn demo(options: &Options) -> Result<Report, Failure> {
    let scratch = tempfile::Builder::new().prefix("cuzk-demo-").tempdir();
    let scratch =
        scratch.map_err(|e| Failure::Other(format!("cannot make a temporary directory: {e}")))?;
    let options = &Options {
        params: Some(scratch.path().into()),
        derived: None,
        insecure_params: true,
        ..options.clone()
    };
    let circuit = "porep-2k"
        .parse()
        .map_err(|e| Failure::Other(format!("{e}")))?;
    let path = scratch.path().join("request.json");
    let proof = scratch.path().join("proof");
    let file = RequestFile { path, miner: None };
    let step = |number: u8, report: Report| {
        if !options.json {
            eprintln!("{number}/4 {}", report.text);
        }
        report.json
    };

    let key = step(1, params::generate(options, circuit).await?);
    let made = step(2, request(circuit, 0, &file.path)?);
    let proved = step(3, prove(options, &file, &proof).await?);
    let verdict = verify(options, &file, &proof)?;
    Ok(Report {
        text: if verdict.failure.is_none() {
            format!("4/4 {}", verdict.text)
        } else {
            String::new()
        },
        json: json!({ "key": key, "request": made, "prove": proved, "verify": verdict.json }),
        failure: verdict.failure,
    })
}
