//! Sectors as the miner's storage gives them: the miner says where each lies, and a server there makes its
//! vanilla proof.

use std::collections::BTreeMap;
use std::time::Instant;

use cuzk_filecoin::untrusted::List;
use cuzk_filecoin::{CircuitId, Kind, ProvedSector};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;

use super::miner::{Miner, MinerError};
use super::post_tasks::SectorChallenge;
use super::tasks::{Link, SectorId};
use crate::post::{Storage, Unreadable};

/// The sets of file types: sealed with its cache, and the same after a SnapDeals update.
const SEALED_FILES: u8 = 2 | 4;
const UPDATE_FILES: u8 = 8 | 16;
/// That of a 64 GiB WinningPoSt has 170 kB.
const MAX_VANILLA_PROOF_BYTES: usize = 256 << 10;
/// The numbers of the proof types in use at 2 KiB. The larger sizes follow each.
const SEAL_TYPE: i64 = 5;
const WINDOW_POST_TYPE: u64 = 10;

/// The sectors of one call.
pub struct MinerStorage<'a> {
    pub miner: &'a Miner,
    /// Bounds the questions to the miner.
    pub lookups: &'a Semaphore,
    pub miner_id: u64,
    pub proof_type: u64,
    pub sectors: &'a BTreeMap<u64, SectorChallenge>,
}

impl Storage for MinerStorage<'_> {
    async fn places(&self, number: u64) -> Result<Vec<String>, Unreadable> {
        #[derive(Clone, Deserialize)]
        struct Found {
            #[serde(rename = "BaseURLs")]
            base_urls: List<String, 64>,
        }

        let miner = self.miner_id;
        let files = match self.sectors[&number].update {
            true => UPDATE_FILES,
            false => SEALED_FILES,
        };
        let params = json!([SectorId { miner, number }, files, 0, false]);
        let find = || (self.miner).call::<List<Found, 64>>("StorageFindSector", params.clone());
        let _permit = self.lookups.acquire().await;
        let found = match find().await {
            Err(_) => find().await,
            found => found,
        };
        match found {
            Ok(List(stores)) => Ok(stores
                .into_iter()
                .flat_map(|store| store.base_urls.0)
                .collect()),
            Err(error @ MinerError::Failed { .. }) => Err(Unreadable::Sector(error.to_string())),
            Err(error) => Err(Unreadable::Lookup(error.to_string())),
        }
    }

    async fn read(&self, number: u64, base_url: &str) -> Result<Vec<u8>, String> {
        let sector = &self.sectors[&number];
        let body =
            json!({ "Miner": self.miner_id, "Sector": sector, "ProofType": self.proof_type });
        let url = format!("{}/vanilla/single", base_url.trim_end_matches('/'));
        (self.miner.ask_storage(&url, &body, MAX_VANILLA_PROOF_BYTES)).await
    }
}

/// Reads the vanilla proof of one of the miner's sectors, as a WindowPoSt would, and says what it found.
/// It does not know the sector's CommR, and so shows only that the storage can be reached and read.
pub async fn read_any_sector(miner: &Miner) -> Result<String, String> {
    let explain = |error: MinerError| error.to_string();
    let (miner_id, circuit) = miner.actor(Kind::WindowPoSt).await.map_err(explain)?;
    let is_smaller = |other: &CircuitId| other.kind() == circuit.kind() && *other < circuit;
    let size = CircuitId::all().filter(is_smaller).count() as u64;
    let proving = miner.call::<Option<Vec<u64>>>("SectorsListInStates", json!([["Proving"]]));
    let Some(number) = proving.await.map_err(explain)?.into_iter().flatten().next() else {
        return Ok("the miner has no sector to prove yet".into());
    };
    let mut failure = "no storage has it".to_owned();
    for update in [true, false] {
        let sector = SectorChallenge {
            seal_proof: SEAL_TYPE + size as i64,
            sector_number: number,
            sealed_cid: Link::any_comm_r(),
            challenge: (0..10).collect(),
            update,
        };
        let storage = MinerStorage {
            miner,
            lookups: &Semaphore::new(1),
            miner_id,
            proof_type: WINDOW_POST_TYPE + size,
            sectors: &BTreeMap::from([(number, sector)]),
        };
        let places = storage.places(number).await;
        let places = places.map_err(|(Unreadable::Sector(why) | Unreadable::Lookup(why))| why)?;
        for place in places {
            let start = Instant::now();
            let proof = storage.read(number, &place).await;
            let place = place.escape_debug();
            match proof.and_then(|proof| ProvedSector::read(&proof).map_err(|e| e.to_string())) {
                Ok(_) => {
                    let time = start.elapsed().as_millis();
                    return Ok(format!("read sector {number} from {place} in {time} ms"));
                }
                Err(reason) => failure = format!("{place}: {reason}"),
            }
        }
    }
    Err(format!("cannot read sector {number}: {failure}"))
}
