//! The two sealing tasks, as Lotus names and encodes them.

use base64::prelude::{Engine, BASE64_STANDARD};
use cid::Cid;
use cuzk_filecoin::untrusted::List;
use cuzk_filecoin::{Kind, Phase1Text, Request};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::requests::{self, read, BadTask, PartitionProofs};

/// Seal types run through the sector sizes, and then through the variants.
const SECTOR_SIZES: u64 = 5;
const MAX_CID_BYTES: usize = 200;

/// The multicodec and the multihash of a commitment's CID.
type CidKind = (u64, u64);
pub const COMM_R: CidKind = (0xf102, 0xb401);
const COMM_D: CidKind = (0xf101, 0x1012);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Commit2,
    ProveReplicaUpdate2,
}

impl Task {
    pub const ALL: [Self; 2] = [Self::Commit2, Self::ProveReplicaUpdate2];

    /// The worker's method that starts it.
    pub fn method(self) -> &'static str {
        match self {
            Self::Commit2 => "SealCommit2",
            Self::ProveReplicaUpdate2 => "ProveReplicaUpdate2",
        }
    }

    /// The miner's method that takes its result.
    pub fn return_method(self) -> &'static str {
        match self {
            Self::Commit2 => "ReturnSealCommit2",
            Self::ProveReplicaUpdate2 => "ReturnProveReplicaUpdate2",
        }
    }

    /// Its name in the miner's scheduler.
    pub fn task_type(self) -> &'static str {
        match self {
            Self::Commit2 => "seal/v0/commit/2",
            Self::ProveReplicaUpdate2 => "seal/v0/provereplicaupdate/2",
        }
    }

    pub fn from_method(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|task| task.method() == method)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct SectorId {
    pub miner: u64,
    pub number: u64,
}

/// The first parameter of both tasks.
#[derive(Deserialize)]
pub struct SectorRef {
    #[serde(rename = "ID")]
    pub id: SectorId,
    #[serde(rename = "ProofType")]
    seal_type: i64,
}

impl SectorRef {
    /// Reads it from a task's JSON-RPC parameters, whatever the others are.
    pub fn first_of(params: &RawValue) -> Result<Self, BadTask> {
        let all: List<&RawValue, 16> = read(params.get().as_bytes())?;
        read(all.first().map_or("null", |first| first.get()).as_bytes())
    }

    fn seal_type(&self) -> Result<u64, BadTask> {
        let number = self.seal_type;
        let is_known = |&number: &u64| Request::new(Kind::PoRep, number).circuit().is_ok();
        let known = u64::try_from(number).ok().filter(is_known);
        known.ok_or_else(|| BadTask::new(format_args!("{number} is no seal proof type")))
    }
}

/// What the miner knows a call by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct CallId {
    #[serde(rename = "Sector")]
    pub sector: SectorId,
    #[serde(rename = "ID")]
    pub uuid: Uuid,
}

/// A task that the worker has accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub task: Task,
    pub id: CallId,
}

/// A call's proof, or the reason why it has none.
pub type Outcome = Result<Vec<u8>, String>;

impl Call {
    /// The daemon's request for the call's JSON-RPC parameters.
    pub fn request(&self, params: &[u8]) -> Result<Request, BadTask> {
        let mut request = match self.task {
            Task::Commit2 => commit2_request(params)?,
            Task::ProveReplicaUpdate2 => update_request(params)?,
        };
        let SectorId { miner, number } = self.id.sector;
        request.request_id = format!("lotus-{}-{miner}-{number}", self.task.method());
        Ok(request)
    }
}

fn commit2_request(params: &[u8]) -> Result<Request, BadTask> {
    let (sector, phase1): (SectorRef, &RawValue) = read(params)?;
    let SectorId { miner, number } = sector.id;
    let phase1 = Phase1Text::Base64String(phase1.get());
    requests::porep(sector.seal_type()?, miner, number, phase1)
}

fn update_request(params: &[u8]) -> Result<Request, BadTask> {
    let (sector, old_sealed, new_sealed, new_unsealed, proofs): (
        SectorRef,
        _,
        _,
        _,
        PartitionProofs<&RawValue>,
    ) = read(params)?;
    let commitments = [
        commitment("the old CommR", &old_sealed, COMM_R)?,
        commitment("the new CommR", &new_sealed, COMM_R)?,
        commitment("the new CommD", &new_unsealed, COMM_D)?,
    ];
    let decode = |(index, text): (usize, &RawValue)| {
        let text: String = read(text.get().as_bytes())?;
        let bytes = BASE64_STANDARD.decode(text);
        bytes.map_err(|e| BadTask::new(format_args!("vanilla proof {index} is not base64: {e}")))
    };
    let proofs = proofs.0.into_iter().enumerate().map(decode);
    let proofs = proofs.collect::<Result<_, _>>()?;
    let mut request = requests::snap(sector.seal_type()? % SECTOR_SIZES, commitments, proofs)?;
    request.miner_id = sector.id.miner;
    request.sector_number = sector.id.number;
    Ok(request)
}

/// A CID in JSON.
#[derive(Deserialize, Serialize)]
pub struct Link {
    #[serde(rename = "/")]
    cid: String,
}

impl Link {
    /// The CommR whose bytes are all 1, for a call that needs one and does not check it.
    pub fn any_comm_r() -> Self {
        let cid = "bagboea4b5abcaaibaeaqcaibaeaqcaibaeaqcaibaeaqcaibaeaqcaibaeaqcaib".into();
        Self { cid }
    }
}

pub fn commitment(name: &str, link: &Link, kind: CidKind) -> Result<[u8; 32], BadTask> {
    // Decoding base58 takes quadratic time.
    if link.cid.len() > MAX_CID_BYTES {
        return Err(BadTask::new(format_args!("{name} is too long for a CID")));
    }
    let cid = Cid::try_from(link.cid.as_str());
    let cid = cid.map_err(|error| BadTask::new(format_args!("{name} is no CID: {error}")))?;
    let digest = cid.hash().digest().try_into().ok();
    let is_of_kind = (cid.codec(), cid.hash().code()) == kind;
    digest.filter(|_| is_of_kind).ok_or_else(|| {
        let (codec, hash) = kind;
        BadTask::new(format_args!(
            "{name} is {cid}, which is not 32 bytes with the codec {codec:#x} and the hash {hash:#x}"
        ))
    })
}
