//! A PoSt for either caller, from its list of sectors to its proof or its bad sectors.
//!
//! Neither caller has a timeout, and each asks again without the sectors that are reported. So every wait
//! here has a limit, and one answer names all bad sectors: those that cannot be read, and those that the
//! daemon finds wrong among the rest.

mod limits;
mod reader;

use std::collections::BTreeMap;
use std::time::Duration;

use cuzk_client::Address;
use cuzk_filecoin::{Kind, Request};
use futures_util::future::try_join_all;
use humantime::format_duration;
use tokio::time::{timeout, Instant};

pub use self::limits::PostLimits;
use self::reader::{LookupError, Reader};
pub(crate) use self::reader::{Storage, Unreadable};
use crate::prover::Prover;
use crate::requests::BadTask;

/// What a caller wants proved.
pub(crate) struct PostTask {
    /// The first partition's request, without vanilla proofs.
    pub request: Request,
    /// The CommR that the caller gives for each sector's number.
    pub sectors: BTreeMap<u64, [u8; 32]>,
    /// How many of them make a partition.
    pub partition_sectors: usize,
}

/// The reason for each sector that cannot be proved, by its number.
pub(crate) type BadSectors = BTreeMap<u64, String>;

pub(crate) enum PostOutcome {
    /// The proofs of all partitions, joined.
    Proof(Vec<u8>),
    BadSectors(BadSectors),
}

impl PostOutcome {
    /// For WinningPoSt, which cannot leave a sector out.
    pub fn into_proof(self) -> Result<Vec<u8>, PostError> {
        match self {
            Self::Proof(proof) => Ok(proof),
            Self::BadSectors(bad) => {
                let (number, reason) = bad.into_iter().next().unwrap_or_default();
                Err(PostError::BadSector(number, reason))
            }
        }
    }
}

/// Why a PoSt has neither a proof nor a list of sectors to leave out.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PostError {
    #[error(transparent)]
    Task(#[from] BadTask),
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("sector {0} cannot be proved: {1}")]
    BadSector(u64, String),
    #[error("the daemon has given no proof within {}; see `cuzk status`", format_duration(*.0))]
    Late(Duration),
}

/// Proves one kind of PoSt. The kinds share no queue, so WinningPoSt never waits behind WindowPoSt.
pub(crate) struct PostProver {
    pub limits: PostLimits,
    pub daemon: Prover,
    reader: Reader,
}

impl PostProver {
    /// `most_reads` is how many reads at once the process has the file descriptors for.
    pub fn new(kind: Kind, daemon: Address, limits: PostLimits, most_reads: usize) -> Self {
        let limits = limits.of(kind);
        Self {
            limits,
            daemon: Prover::new(daemon),
            reader: Reader::new(limits.sector, most_reads),
        }
    }

    pub async fn prove(
        &self,
        task: &PostTask,
        storage: &impl Storage,
    ) -> Result<PostOutcome, PostError> {
        let reading_ends = Instant::now() + self.limits.reading();
        let sectors = Vec::from_iter(task.sectors.clone());
        let mut partitions = Vec::new();
        for (index, sectors) in (0..).zip(sectors.chunks(task.partition_sectors)) {
            let mut request = task.request.clone();
            request.partition_index += index;
            request.request_id += &format!("-{}", request.partition_index);
            partitions.push(self.prove_partition(request, sectors, storage, reading_ends));
        }
        if partitions.is_empty() {
            return Err(BadTask::new("the task lists no sector").into());
        }
        let outcomes = timeout(self.limits.whole, try_join_all(partitions)).await;
        let outcomes = outcomes.map_err(|_| PostError::Late(self.limits.whole))??;

        let mut joined = Vec::new();
        let mut all_bad = BadSectors::new();
        for outcome in outcomes {
            match outcome {
                PostOutcome::Proof(proof) => joined.extend(proof),
                PostOutcome::BadSectors(bad) => all_bad.extend(bad),
            }
        }
        for (sector, reason) in &all_bad {
            tracing::warn!(sector, ?reason, "bad sector");
        }
        Ok(match all_bad.is_empty() {
            true => PostOutcome::Proof(joined),
            false => PostOutcome::BadSectors(all_bad),
        })
    }

    async fn prove_partition(
        &self,
        mut request: Request,
        sectors: &[(u64, [u8; 32])],
        storage: &impl Storage,
        reading_ends: Instant,
    ) -> Result<PostOutcome, PostError> {
        let reads = self.reader.read_all(storage, sectors, reading_ends).await?;
        let mut bad = BadSectors::new();
        for (&(number, _), read) in sectors.iter().zip(reads) {
            // The challenges of older proof types depend on a sector's position. So one that cannot be
            // read keeps its place, by its number alone, while the daemon checks the others.
            request.vanilla_proofs.push(read.unwrap_or_else(|reason| {
                bad.insert(number, reason);
                number.to_le_bytes().into()
            }));
        }
        if bad.len() == sectors.len() {
            return Ok(PostOutcome::BadSectors(bad));
        }

        let build = move || Ok::<_, BadTask>(request.clone());
        let refusal = match self.daemon.prove(build).await {
            Ok(proof) => return Ok(PostOutcome::Proof(proof)),
            Err(refusal) => refusal,
        };
        for &number in &refusal.bad_sectors {
            let reason = "the daemon finds its vanilla proof wrong; `cuzk jobs` says where";
            bad.entry(number).or_insert_with(|| reason.into());
        }
        match bad.is_empty() {
            true => Err(refusal.into()),
            false => Ok(PostOutcome::BadSectors(bad)),
        }
    }
}
