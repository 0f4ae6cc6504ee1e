//! Times one circuit by the wall clock, as its callers load a daemon: sealing with several requests at
//! once, and a PoSt alone.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::time::Instant;

use cuzk_core::filecoin::{CircuitId, Request};
use futures_util::future::try_join_all;
use serde::Serialize;

use super::prover::{KeyPlacement, Prover, REQUEST_PREFIX};
use crate::engine::key_directory::is_post;
use crate::engine::progress::ProgressDisplay;
use crate::failure::Failure;

/// So many sealing requests at once keep a device busy.
const CALLERS_PER_DEVICE: usize = 4;
const PROOFS_PER_CALLER: usize = 3;
/// Curio's `LOW`, so that a daemon's real work of the same kind goes first.
const LOW_PRIORITY: u32 = 1;
const SECONDS_PER_DAY: f64 = 86_400.0;

#[derive(Serialize)]
pub struct Figures {
    pub circuit: String,
    /// `stock` or `derived`.
    pub key: String,
    placements: Vec<KeyPlacement>,
    pub proofs: usize,
    at_once: usize,
    pub seconds_per_proof: f64,
    /// Only for sealing.
    pub sectors_per_day: Option<f64>,
    /// What else the daemon did meanwhile.
    pub slowed_by: Vec<&'static str>,
}

pub struct Measurement {
    pub circuit: CircuitId,
    pub figures: Figures,
    /// Each request, with its timed proofs.
    pub proofs: Vec<(Request, Vec<Vec<u8>>)>,
}

pub async fn measure(
    prover: &Prover<'_>,
    display: &ProgressDisplay,
    circuit: CircuitId,
    devices: usize,
    proofs: Option<NonZeroUsize>,
) -> Result<Measurement, Failure> {
    let callers = if is_post(circuit) {
        1
    } else {
        CALLERS_PER_DEVICE * devices.max(1)
    };
    let count = proofs.map_or(PROOFS_PER_CALLER * callers, NonZeroUsize::get);
    // A daemon would join equal requests into one job, so each caller has its own.
    let sample = async |seed: usize| {
        let sample = tokio::task::spawn_blocking(move || Request::sample(circuit, seed as u64));
        let mut request = sample
            .await
            .map_err(|error| Failure::Other(error.to_string()))?;
        request.request_id = format!("{REQUEST_PREFIX}{circuit}-{seed}");
        request.priority = LOW_PRIORITY;
        Ok::<_, Failure>(request)
    };
    display.say(&format!(
        "{circuit}: making requests, and loading the key with a first proof"
    ));
    let requests = try_join_all((0..callers.min(count)).map(sample)).await?;
    let (_, mut form) = prover.prove(requests[0].clone()).await?;

    display.say(&format!(
        "{circuit}: timing {count} proofs, {} at once",
        requests.len()
    ));
    let task = format!("timing {circuit}");
    let (begun, done, last_form) = (Cell::new(0), Cell::new(0), Cell::from_mut(&mut form));
    let call = async |request: &Request| {
        let mut proofs = Vec::new();
        while begun.replace(begun.get() + 1) < count {
            let (proof, form) = prover.prove(request.clone()).await?;
            proofs.push(proof);
            last_form.set(form);
            done.set(done.get() + 1);
            display.update(&task, done.get(), count as u64);
        }
        Ok::<_, Failure>(proofs)
    };
    let before = prover.activity(circuit).await?;
    display.update(&task, 0, count as u64);
    let start = Instant::now();
    let proofs = try_join_all(requests.iter().map(call)).await;
    let seconds_per_proof = start.elapsed().as_secs_f64() / count as f64;
    display.end(&task);
    let proofs = proofs?;
    let after = prover.activity(circuit).await?;

    let had_company = before.has_other_jobs
        || after.has_other_jobs
        || after.completed_jobs > before.completed_jobs + count as u64;
    let is_deriving = before.is_deriving || after.is_deriving;
    let causes = [
        (is_deriving, "a key's derivation"),
        (had_company, "other jobs"),
    ];
    let figures = Figures {
        circuit: circuit.to_string(),
        key: form.to_string(),
        placements: after.placements,
        proofs: count,
        at_once: requests.len(),
        seconds_per_proof,
        sectors_per_day: (!is_post(circuit)).then_some(SECONDS_PER_DAY / seconds_per_proof),
        slowed_by: causes
            .into_iter()
            .filter_map(|(holds, cause)| holds.then_some(cause))
            .collect(),
    };
    Ok(Measurement {
        circuit,
        figures,
        proofs: requests.into_iter().zip(proofs).collect(),
    })
}
