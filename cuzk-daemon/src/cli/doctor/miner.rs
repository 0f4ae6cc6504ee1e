//! The doctor's check of the lotus-miner that `cuzk lotus-worker` would call.

use cuzk_adapters::lotus::{ApiInfo, Miner};

use super::findings::{Findings, Level};

const SUBJECT: &str = "lotus-miner";

/// Checks the miner's address, the token and the API version, if `MINER_API_INFO` is set.
pub fn check(findings: &mut Findings) {
    let outcome = match ApiInfo::from_environment() {
        None => return,
        Some(Err(error)) => Err((error.to_string(), ApiInfo::FIX)),
        Some(Ok(info)) => ask(info),
    };
    match outcome {
        Ok(miner) => findings.ok(SUBJECT, miner),
        Err((found, fix)) => _ = findings.add(Level::Problem, SUBJECT, found, fix),
    }
}

/// The miner's description, or the problem and its fix.
fn ask(info: ApiInfo) -> Result<String, (String, &'static str)> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build();
    let runtime = runtime.map_err(|error| (format!("cannot ask it: {error}"), ""))?;
    let checked = runtime.block_on(async { Miner::new(info)?.check().await });
    checked.map_err(|error| (error.to_string(), error.fix()))
}
