//! The doctor's check of the lotus-miner that `cuzk lotus-worker` would call.

use std::time::Duration;

use cuzk_adapters::lotus::{read_any_sector, ApiInfo, Miner, MinerError};

use super::findings::{Findings, Level};

const SUBJECT: &str = "lotus-miner";
const STORAGE: &str = "sector storage";
const STORAGE_FIX: &str = "before the worker takes PoSt, this machine must reach the URLs of `lotus-miner storage list`; \
    the miner's own follows from RemoteListenAddress under [API]";
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// Checks the miner's address, the token, the API version and the storage, if `MINER_API_INFO` is set.
pub fn check(findings: &mut Findings) {
    let outcome = match ApiInfo::from_environment() {
        None => return,
        Some(Err(error)) => Err((error.to_string(), ApiInfo::FIX)),
        Some(Ok(info)) => ask(findings, info),
    };
    if let Err((found, fix)) = outcome {
        findings.add(Level::Problem, SUBJECT, found, fix);
    }
}

/// An error is the miner's problem, with its fix.
fn ask(findings: &mut Findings, info: ApiInfo) -> Result<(), (String, &'static str)> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build();
    let runtime = runtime.map_err(|error| (format!("cannot ask it: {error}"), ""))?;
    let checked = runtime.block_on(async {
        let miner = Miner::new(info)?;
        findings.ok(SUBJECT, miner.check().await?);
        let reading = tokio::time::timeout(READ_TIMEOUT, read_any_sector(&miner)).await;
        // A worker that only seals needs no sector, so this is no problem in itself.
        match reading.unwrap_or_else(|_| Err("no sector was read within a minute".into())) {
            Ok(found) => findings.ok(STORAGE, found),
            Err(found) => _ = findings.add(Level::Note, STORAGE, found, STORAGE_FIX),
        }
        Ok(())
    });
    checked.map_err(|error: MinerError| (error.to_string(), error.fix()))
}
