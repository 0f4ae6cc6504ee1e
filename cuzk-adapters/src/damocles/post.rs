//! The PoSt stages, whose tasks name the sectors' files. The stock crates read those.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{Engine, BASE64_STANDARD};
use cuzk_filecoin::untrusted::List;
use cuzk_filecoin::{prover_id, Kind, Request};
use filecoin_proofs_api::post::{
    generate_fallback_sector_challenges, generate_single_vanilla_proof,
};
use filecoin_proofs_api::{PrivateReplicaInfo, RegisteredPoStProof, SectorId};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{json, Value};

use super::tasks::task;
use crate::blocking;
use crate::post::{PostError, PostOutcome, PostProver, PostTask, Storage, Unreadable};
use crate::requests::BadTask;

/// More than the chain takes in one message.
const MOST_REPLICAS: usize = 1 << 16;
const CHALLENGES_PER_THREAD: usize = 8;
/// A read of a file cannot be interrupted, so one that hangs keeps its threads.
const MOST_UNFINISHED_READS: usize = 256;

#[derive(Deserialize)]
struct Task {
    miner_id: u64,
    proof_type: RegisteredPoStProof,
    replicas: List<Replica, MOST_REPLICAS>,
    seed: [u8; 32],
}

#[derive(Deserialize)]
struct Replica {
    sector_id: u64,
    comm_r: [u8; 32],
    cache_dir: PathBuf,
    sealed_file: PathBuf,
}

/// For each place, a token that every read there holds until it returns.
type UnfinishedReads = Mutex<HashMap<String, Arc<()>>>;

/// What a processor keeps between its PoSt tasks.
pub struct PostStage {
    kind: Kind,
    prover: PostProver,
    unfinished: Arc<UnfinishedReads>,
}

impl PostStage {
    pub fn new(kind: Kind, prover: PostProver) -> Self {
        Self {
            kind,
            prover,
            unfinished: Arc::default(),
        }
    }

    /// The `output` for a line from the parent.
    pub async fn output(&self, line: Vec<u8>) -> Result<Value, PostError> {
        let (kind, unfinished) = (self.kind, self.unfinished.clone());
        let (task, files) = blocking(move || parse(kind, &line, unfinished)).await?;
        let outcome = self.prover.prove(&task, &files).await?;
        let proofs = |proof| [BASE64_STANDARD.encode(proof)];
        Ok(match (kind, outcome) {
            (Kind::WinningPoSt, outcome) => json!({ "proofs": proofs(outcome.into_proof()?) }),
            (_, PostOutcome::Proof(proof)) => json!({ "proofs": proofs(proof), "faults": [] }),
            (_, PostOutcome::BadSectors(bad)) => {
                json!({ "proofs": [], "faults": Vec::from_iter(bad.into_keys()) })
            }
        })
    }
}

/// The files and the challenges of a task's sectors.
pub struct SectorFiles {
    proof_type: RegisteredPoStProof,
    replicas: BTreeMap<u64, Replica>,
    challenges: BTreeMap<SectorId, Vec<u64>>,
    unfinished: Arc<UnfinishedReads>,
}

pub fn parse(
    kind: Kind,
    line: &[u8],
    unfinished: Arc<UnfinishedReads>,
) -> Result<(PostTask, SectorFiles), BadTask> {
    let Task {
        miner_id,
        proof_type,
        replicas,
        seed,
    } = task(line)?;
    let mut request = Request::new(kind, proof_type as u64);
    request.circuit().map_err(BadTask::new)?;
    request.request_id = format!("damocles-{kind}-{miner_id}");
    request.miner_id = miner_id;
    request.randomness = seed.into();

    // The manager puts a good sector in the place of each bad one, so a sector may be listed many times.
    let replicas = (replicas.0.into_iter()).map(|replica| (replica.sector_id, replica));
    let replicas = BTreeMap::from_iter(replicas);
    if replicas.is_empty() || kind == Kind::WinningPoSt && replicas.len() > 1 {
        let count = replicas.len();
        return Err(BadTask::new(format_args!(
            "a {kind} cannot have {count} sectors"
        )));
    }
    let ids: Vec<_> = replicas.keys().map(|&number| number.into()).collect();
    let challenges =
        generate_fallback_sector_challenges(proof_type, &seed, &ids, prover_id(miner_id));
    let challenges = challenges
        .map_err(|error| BadTask::new(format_args!("the seed gives no challenges: {error:#}")))?;
    let task = PostTask {
        request,
        sectors: (replicas.values())
            .map(|replica| (replica.sector_id, replica.comm_r))
            .collect(),
        partition_sectors: proof_type.sector_count(),
    };
    let files = SectorFiles {
        proof_type,
        replicas,
        challenges,
        unfinished,
    };
    Ok((task, files))
}

impl Storage for SectorFiles {
    /// A store keeps all its sealed files in one directory.
    async fn places(&self, sector: u64) -> Result<Vec<String>, Unreadable> {
        let directory = self.replicas[&sector].sealed_file.parent();
        Ok(vec![directory
            .unwrap_or(Path::new(""))
            .display()
            .to_string()])
    }

    async fn read(&self, sector: u64, place: &str) -> Result<Vec<u8>, String> {
        let token = (self.unfinished.lock().entry(place.into()).or_default()).clone();
        if Arc::strong_count(&token) > MOST_UNFINISHED_READS {
            return Err(format!(
                "{MOST_UNFINISHED_READS} reads there have never returned"
            ));
        }
        let (proof_type, replica) = (self.proof_type, &self.replicas[&sector]);
        let (cache, sealed) = (replica.cache_dir.clone(), replica.sealed_file.clone());
        let info = PrivateReplicaInfo::new(proof_type, replica.comm_r, cache, sealed);
        let challenges = self.challenges.get(&sector.into()).cloned();
        let challenges = challenges.unwrap_or_default();

        // The stock function reads on the threads of the pool that calls it. In a shared pool, one file
        // that hangs would stop all others.
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(challenges.len().div_ceil(CHALLENGES_PER_THREAD).max(1))
            .panic_handler(drop)
            .build();
        let pool = pool.map_err(|error| format!("cannot start a thread: {error}"))?;
        let (sender, result) = tokio::sync::oneshot::channel();
        pool.spawn(move || {
            let _token = token;
            let proof =
                generate_single_vanilla_proof(proof_type, sector.into(), &info, &challenges);
            let _ = sender.send(proof.map_err(|error| format!("{error:#}")));
        });
        (result.await).unwrap_or_else(|_| Err("the stock crates panicked on its files".into()))
    }
}
