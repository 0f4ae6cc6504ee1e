//! Urgent requests that are sent one at a time while other work runs.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cuzk_bench::table::Table;
use cuzk_core::filecoin::CircuitId;

use super::harness::positive;
use super::target::{CompletedProof, RequestJson, Target};

/// This pause makes the next request arrive during another stage of the background work.
pub const URGENT_PAUSE: Duration = Duration::from_millis(170);

pub fn circuit_and_count(text: &str) -> Result<(CircuitId, usize)> {
    let (circuit, count) = text.split_once(':').context("write CIRCUIT:COUNT")?;
    Ok((circuit.parse()?, positive(count)?))
}

/// Sends one circuit's requests in rotation, and remembers the longest wait for a proof.
pub struct UrgentClient {
    pub circuit: CircuitId,
    pub requests: Vec<RequestJson>,
    pub slowest: Duration,
    proofs: Vec<CompletedProof>,
}

impl UrgentClient {
    /// There must be at least one request.
    pub fn new(circuit: CircuitId, requests: Vec<RequestJson>) -> Self {
        Self {
            circuit,
            requests,
            slowest: Duration::ZERO,
            proofs: Vec::new(),
        }
    }

    pub async fn prove_next(&mut self, target: &Target) -> Result<()> {
        let request = self.requests[self.proofs.len() % self.requests.len()].clone();
        let start = Instant::now();
        self.proofs.push(target.prove(request).await?);
        self.slowest = self.slowest.max(start.elapsed());
        Ok(())
    }

    /// Sends each request once. It stops early, but not before the first, when `stop` says so.
    pub async fn prove_all(&mut self, target: &Target, stop: impl Fn() -> bool) -> Result<()> {
        for _ in 0..self.requests.len() {
            self.prove_next(target).await?;
            tokio::time::sleep(URGENT_PAUSE).await;
            if stop() {
                break;
            }
        }
        Ok(())
    }

    /// Adds the slowest time since the last report to a table, and returns the proofs of that period.
    pub fn report(&mut self, period: &str, table: &mut Table) -> Vec<CompletedProof> {
        table.add(
            format!("{}{period}, slowest of {}", self.circuit, self.proofs.len()),
            std::mem::take(&mut self.slowest).as_secs_f64(),
            "s",
        );
        std::mem::take(&mut self.proofs)
    }
}
