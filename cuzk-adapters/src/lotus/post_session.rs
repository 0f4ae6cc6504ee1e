//! One kind of PoSt, which the miner registers as a separate worker.
//!
//! While such a worker answers `Session`, the miner does not prove that kind itself, and waits for a call
//! until its deadline has closed. So `Session` fails whenever the daemon cannot prove that kind.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cuzk_filecoin::{CircuitId, Kind};
use serde_json::Value;
use tokio::sync::{watch, Semaphore};
use tokio::time::timeout;
use tracing::Instrument;
use uuid::Uuid;

use super::miner::Miner;
use super::post_tasks::PostCall;
use super::storage::MinerStorage;
use crate::post::PostProver;

const CONCURRENT_LOOKUPS: usize = 32;
/// How long the daemon may take to say whether it can prove.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(3);
/// A WindowPoSt waits for a daemon that cannot prove for its time limit divided by this. By default that
/// is 30 seconds, which outlasts a restart.
const PARTS_OF_TIME_LIMIT: u32 = 60;

pub struct PostSession {
    pub kind: Kind,
    pub id: Uuid,
    /// Whether the miner may send a call, because its latest `Session` succeeded.
    pub is_enabled: AtomicBool,
    pub is_stopping: AtomicBool,
    /// Why the daemon cannot prove this kind now.
    problem: watch::Sender<Option<String>>,
    prover: PostProver,
    lookups: Semaphore,
}

impl PostSession {
    pub fn new(kind: Kind, prover: PostProver) -> Self {
        Self {
            kind,
            id: Uuid::new_v4(),
            is_enabled: false.into(),
            is_stopping: false.into(),
            problem: watch::Sender::new(Some("the daemon has not been asked yet".into())),
            prover,
            lookups: Semaphore::new(CONCURRENT_LOOKUPS),
        }
    }

    fn by_kind<T>(&self, for_window: T, for_winning: T) -> T {
        match self.kind {
            Kind::WinningPoSt => for_winning,
            _ => for_window,
        }
    }

    /// The path of its URL.
    pub fn path(&self) -> &'static str {
        self.by_kind("/window/rpc/v0", "/winning/rpc/v0")
    }

    /// Its name in the miner's scheduler.
    pub fn task_type(&self) -> &'static str {
        self.by_kind("post/v0/windowproof", "post/v0/winningproof")
    }

    pub fn method(&self) -> &'static str {
        self.by_kind("GenerateWindowPoSt", "GenerateWinningPoSt")
    }

    /// Asks the daemon whether it can prove the miner's circuit, and logs each change.
    pub async fn check_daemon(&self, circuit: CircuitId) -> bool {
        let problem = match timeout(HEALTH_TIMEOUT, self.prover.daemon.can_prove(circuit)).await {
            Ok(Ok(true)) => None,
            Ok(Ok(false)) => Some(format!(
                "the daemon cannot prove {circuit}; see `cuzk status`"
            )),
            Ok(Err(error)) => Some(error.to_string()),
            Err(_) => Some("the daemon does not answer".into()),
        };
        if self.problem.send_replace(problem.clone()) != problem {
            match &problem {
                Some(problem) => tracing::warn!("leaving {} to the miner: {problem}", self.kind),
                None => tracing::info!("taking {}", self.kind),
            }
        }
        problem.is_none()
    }

    /// The answer to the miner's `Session`.
    pub fn heartbeat(&self) -> Result<Uuid, String> {
        let stopping = (self.is_stopping.load(Relaxed)).then(|| "the worker is stopping".into());
        let problem = stopping.or_else(|| self.problem.borrow().clone());
        self.is_enabled.store(problem.is_none(), Relaxed);
        problem.map_or(Ok(self.id), Err)
    }

    /// Answers a call. When the miner hangs up this is dropped, which ends the reads and the daemon's job.
    pub async fn generate(&self, miner: &Miner, params: &[u8]) -> Result<Value, String> {
        let call = PostCall::parse(self.kind, params).map_err(|error| error.to_string())?;
        let request = &call.task.request;
        let storage = MinerStorage {
            miner,
            lookups: &self.lookups,
            miner_id: request.miner_id,
            proof_type: request.registered_proof,
            sectors: &call.sectors,
        };
        let answer = async {
            let start = Instant::now();
            tracing::info!(sectors = call.sectors.len(), "received");
            let answer = tokio::select! {
                outcome = self.prover.prove(&call.task, &storage) => {
                    outcome.and_then(|outcome| call.result(outcome)).map_err(|error| error.to_string())
                }
                // The miner starts a WindowPoSt again after an error, but a block has one chance.
                problem = self.lasting_problem(), if self.kind == Kind::WindowPoSt => Err(problem),
            };
            match &answer {
                Ok(_) => tracing::info!(seconds = start.elapsed().as_secs_f32(), "answered"),
                Err(error) => tracing::warn!(?error, "failed"),
            }
            answer
        };
        let (kind, miner, partition) = (self.kind, request.miner_id, request.partition_index);
        let span = tracing::error_span!("post", %kind, miner, partition);
        answer.instrument(span).await
    }

    /// Completes when the daemon has been unable to prove for longer than a restart takes.
    async fn lasting_problem(&self) -> String {
        let patience = self.prover.limits.whole / PARTS_OF_TIME_LIMIT;
        let mut problems = self.problem.subscribe();
        loop {
            let _ = problems.wait_for(Option::is_some).await;
            if timeout(patience, problems.wait_for(Option::is_none))
                .await
                .is_err()
            {
                return problems.borrow().clone().unwrap_or_default();
            }
        }
    }
}
