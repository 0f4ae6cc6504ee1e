//! The two PoSt calls and their results, as Lotus encodes them.

use std::collections::BTreeMap;

use base64::prelude::{Engine, BASE64_STANDARD};
use cuzk_filecoin::untrusted::List;
use cuzk_filecoin::{Kind, Request};
use serde::{Deserialize, Serialize};
use serde_json::{json, Value};

use super::tasks::{commitment, Link, SectorId, COMM_R};
use crate::post::{PostError, PostOutcome, PostTask};
use crate::requests::{read, BadTask};

/// The sectors of the largest partition, and the challenges of a WinningPoSt.
type Sectors = List<SectorChallenge, 2349>;
type Challenges = List<u64, 66>;

/// A sector as the miner names it, and as its storage wants it named.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct SectorChallenge {
    pub seal_proof: i64,
    pub sector_number: u64,
    #[serde(rename = "SealedCID")]
    pub sealed_cid: Link,
    pub challenge: Challenges,
    /// Whether SnapDeals has replaced the sector's files.
    pub update: bool,
}

/// A call of `GenerateWindowPoSt` or `GenerateWinningPoSt`.
pub struct PostCall {
    pub task: PostTask,
    pub sectors: BTreeMap<u64, SectorChallenge>,
}

impl PostCall {
    pub fn parse(kind: Kind, params: &[u8]) -> Result<Self, BadTask> {
        let (proof_type, miner, sectors, partition, randomness): (u64, u64, Sectors, u32, String) =
            match kind {
                Kind::WinningPoSt => {
                    read(params).map(|(proof_type, miner, sectors, randomness)| {
                        (proof_type, miner, sectors, 0, randomness)
                    })?
                }
                _ => read(params)?,
            };
        let mut request = Request::new(kind, proof_type);
        request.circuit().map_err(BadTask::new)?;
        request.request_id = format!("lotus-{kind}-{miner}");
        request.miner_id = miner;
        request.partition_index = partition;
        request.randomness = (BASE64_STANDARD.decode(randomness))
            .map_err(|error| BadTask::new(format_args!("the randomness is not base64: {error}")))?;

        let sectors = (sectors.0.into_iter()).map(|sector| (sector.sector_number, sector));
        let sectors = BTreeMap::from_iter(sectors);
        let with_comm_r = |(&number, sector): (&u64, &SectorChallenge)| {
            let name = format!("the CommR of sector {number}");
            Ok::<_, BadTask>((number, commitment(&name, &sector.sealed_cid, COMM_R)?))
        };
        let task = PostTask {
            request,
            sectors: sectors.iter().map(with_comm_r).collect::<Result<_, _>>()?,
            // The miner has cut the partition already.
            partition_sectors: usize::MAX,
        };
        Ok(Self { task, sectors })
    }

    /// The method's result. Skipped sectors are a success, after which the miner asks again without them.
    pub fn result(&self, outcome: PostOutcome) -> Result<Value, PostError> {
        let request = &self.task.request;
        let typed = |proof| json!({ "PoStProof": request.registered_proof, "ProofBytes": BASE64_STANDARD.encode(proof) });
        Ok(match (request.kind, outcome) {
            (Kind::WinningPoSt, outcome) => json!([typed(outcome.into_proof()?)]),
            (_, PostOutcome::Proof(proof)) => {
                json!({ "PoStProofs": typed(proof), "Skipped": null })
            }
            (_, PostOutcome::BadSectors(bad)) => {
                let miner = request.miner_id;
                let skipped = bad.into_keys().map(|number| SectorId { miner, number });
                let no_proof = json!({ "PoStProof": 0, "ProofBytes": null });
                json!({ "PoStProofs": no_proof, "Skipped": Vec::from_iter(skipped) })
            }
        })
    }
}
