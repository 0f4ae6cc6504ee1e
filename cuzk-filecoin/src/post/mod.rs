//! WindowPoSt and WinningPoSt, which share a circuit up to its dimensions.

mod challenges;
mod sample;
mod verify;
mod wire;

use std::collections::BTreeMap;
use std::iter::repeat_n;

use blstrs::Scalar;
use cuzk_synth::{Discard, Sink, Witness};
use filecoin_proofs_api::post::{verify_window_post, verify_winning_post};
use filecoin_proofs_api::{ApiVersion, PublicReplicaInfo};
use rayon::iter::Either;
use rayon::prelude::*;

pub(crate) use challenges::Slots;
pub(crate) use sample::fill_sample;

use self::wire::{SectorEntry, SectorProof};
use crate::claim::{in_parallel, Statement};
use crate::error::{ensure, ensure_count, Within};
use crate::hash::{poseidon, publish};
use crate::merkle::{trace_inclusion, Shape};
use crate::proof_type::{prover_id, ProofType};
use crate::wire::{bytes32, entry_from_bincode, from_bincode, Element};
use crate::{Fault, Kind, Request, RequestError};

/// The sectors in the largest partition.
pub(crate) const MAX_SECTORS: usize = 2349;

struct PoSt {
    proof_type: ProofType,
    slots: Slots,
    miner: u64,
    randomness: Scalar,
    partition_index: usize,
    /// Ascending by number, as verifiers order them.
    sectors: Vec<Sector>,
}

struct Sector {
    id: u64,
    comm_r: Scalar,
    proof: SectorProof,
    leaves: Vec<u64>,
}

/// The sector that a vanilla proof of spacetime is about. Its Merkle paths are not checked.
#[derive(Clone, Copy, Debug)]
pub struct ProvedSector {
    /// The sector's number.
    pub number: u64,
    /// Its CommR, or `None` if the one that the proof states is not that of the proof's trees.
    pub comm_r: Option<[u8; 32]>,
}

impl ProvedSector {
    /// Decodes one entry of a request's `vanilla_proofs`.
    pub fn read(proof: &[u8]) -> Result<Self, Fault> {
        let entry: SectorEntry = from_bincode("the vanilla proof", proof)?;
        let of_trees =
            |proof: &SectorProof| poseidon(&mut Discard, &[proof.comm_c.0, proof.comm_r_last.0]);
        let comm_r = entry.sectors.first().map(of_trees);
        Ok(Self {
            number: entry.sector_id,
            comm_r: (comm_r == Some(entry.comm_r.0)).then(|| entry.comm_r.0.to_bytes_le()),
        })
    }
}

/// The sectors whose Merkle paths a check hashes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hashed {
    AllSectors,
    /// If this one holds, the request itself is right. The witness hashes all paths in any case.
    FirstSector,
}

pub(crate) fn check(
    request: &Request,
    proof_type: ProofType,
    hashed: Hashed,
) -> Result<Box<dyn Statement>, RequestError> {
    let slots = Slots::of(proof_type);
    let randomness = bytes32("randomness", &request.randomness)?;
    let randomness = Element::parse("", &randomness).map_err(|_| RequestError::Randomness)?;
    let partition_index = match request.kind {
        Kind::WinningPoSt => 0,
        _ => request.partition_index as usize,
    };
    let mut post = PoSt {
        proof_type,
        slots,
        miner: request.miner_id,
        randomness,
        partition_index,
        sectors: Vec::new(),
    };

    let entries = ordered_entries(request, post.slots.sectors())?;
    let (sectors, mut bad): (Vec<_>, Vec<_>) =
        (entries.par_iter().enumerate()).partition_map(|(position, &(id, index))| {
            match post.decode(position, index, &request.vanilla_proofs[index]) {
                Ok(sector) => Either::Left(sector),
                Err(fault) => Either::Right((id, fault)),
            }
        });
    post.sectors = sectors;
    if hashed == Hashed::FirstSector
        && bad.is_empty()
        && post.check_sector(&post.sectors[0]).is_ok()
    {
        return Ok(Box::new(post));
    }
    bad.extend(post.bad_sectors());
    // One good sector shows that the request itself is right.
    if bad.len() == entries.len() {
        if let Some(first) = post.sectors.first() {
            post.check_type(request, first)?;
        }
        post.check_masking(request, &entries)?;
        post.check_epoch(entries.len())?;
    }
    if !bad.is_empty() {
        bad.sort_by_key(|&(id, _)| id);
        return Err(RequestError::BadSectors(bad));
    }
    Ok(Box::new(post))
}

/// Each entry's sector number and its index in the request, ascending by number.
fn ordered_entries(request: &Request, limit: usize) -> Result<Vec<(u64, usize)>, RequestError> {
    let count = request.vanilla_proofs.len();
    if count == 0 {
        return Err(RequestError::NoSectors);
    }
    let mut entries = BTreeMap::new();
    for (index, entry) in request.vanilla_proofs.iter().enumerate().take(MAX_SECTORS) {
        let id: u64 = entry_from_bincode(index, entry.get(..8).unwrap_or(entry))?;
        if entries.insert(id, index).is_some() {
            return Err(RequestError::DuplicateSector(id));
        }
    }
    if count > limit {
        let problem = format!("lists {count} sectors, but this proof type holds {limit}");
        return Err(Fault::new("vanilla_proofs", problem).into());
    }
    Ok(entries.into_iter().collect())
}

impl PoSt {
    fn decode(&self, position: usize, index: usize, bytes: &[u8]) -> Result<Sector, Fault> {
        let is_unread = bytes.len() == size_of::<u64>();
        ensure(!is_unread, "vanilla_proofs", "has only the sector's number")?;
        let mut entry: SectorEntry = entry_from_bincode(index, bytes)?;
        let proof = entry.sectors.0.pop();
        let position = self.partition_index * self.slots.sectors() + position;
        Ok(Sector {
            id: entry.sector_id,
            comm_r: entry.comm_r.0,
            proof: proof.ok_or_else(|| Fault::new("sectors", "is empty"))?,
            leaves: self
                .slots
                .leaves(self.randomness, entry.sector_id, position),
        })
    }

    /// Distinguishes sectors that are all bad from randomness that only one of the request and its
    /// vanilla proofs has masked. Where both are field elements, they differ in bit 254 alone.
    fn check_masking(&mut self, request: &Request, entries: &[(u64, usize)]) -> Result<(), Fault> {
        const SECTORS_TRIED: usize = 8;
        let mut other = self.randomness.to_bytes_le();
        other[31] ^= 0x40;
        let Ok(randomness) = Element::parse("", &other) else {
            return Ok(());
        };
        self.randomness = randomness;
        let holds = |(position, &(_, index)): (usize, &(u64, usize))| {
            let sector = self.decode(position, index, &request.vanilla_proofs[index]);
            sector.and_then(|sector| self.check_sector(&sector)).is_ok()
        };
        let problem = match other[31] & 0x40 {
            0 => "it is not masked, but the vanilla proofs are for the masked value; clear the top two bits of its last byte",
            _ => "it is masked, but the vanilla proofs are for the value before masking; make them anew for this one",
        };
        let is_masking = entries.iter().enumerate().take(SECTORS_TRIED).any(holds);
        ensure(!is_masking, "randomness", problem)
    }

    /// Distinguishes sectors that are all bad from whole vanilla proofs that answer other challenges.
    fn check_epoch(&mut self, listed_sectors: usize) -> Result<(), Fault> {
        let mut sectors = std::mem::take(&mut self.sectors);
        let answers_other_challenges = |sector: &mut Sector| {
            let proofs = sector.proof.inclusion_proofs.iter();
            let opened: Vec<_> = proofs.map(|proof| proof.node()).collect();
            let challenged = std::mem::replace(&mut sector.leaves, opened);
            challenged.len() == sector.leaves.len() && self.check_sector(sector).is_ok()
        };
        let is_other_epoch =
            sectors.len() == listed_sectors && sectors.iter_mut().all(answers_other_challenges);
        let problem =
            "every sector's vanilla proof is whole, but opens other nodes than this value \
                       challenges; most likely it is of another epoch or deadline";
        ensure(!is_other_epoch, "randomness", problem)
    }

    /// Distinguishes a request with the wrong proof type from one whose sectors are all bad.
    fn check_type(&self, request: &Request, sector: &Sector) -> Result<(), RequestError> {
        let proofs = &sector.proof.inclusion_proofs;
        let other = match (proofs.len(), request.kind) {
            (66, Kind::WindowPoSt) => Kind::WinningPoSt,
            (10, Kind::WinningPoSt) => Kind::WindowPoSt,
            _ => {
                return proofs
                    .first()
                    .map_or(Ok(()), |p| p.check_sector_size(request))
            }
        };
        let evidence = format!(
            "sector {} has the {} challenges of {other}",
            sector.id,
            proofs.len()
        );
        Err(request.type_mismatch(evidence))
    }

    /// Hashes every sector's paths, and returns the number and the fault of each bad one, in order.
    fn bad_sectors(&self) -> Vec<(u64, Fault)> {
        let fault_of = |sector: &Sector| Some((sector.id, self.check_sector(sector).err()?));
        self.sectors.par_iter().filter_map(fault_of).collect()
    }

    fn check_sector(&self, sector: &Sector) -> Result<(), Fault> {
        let slots = (0..self.slots.per_sector).into_par_iter();
        in_parallel(slots.map(|slot| self.trace_slot(&mut Discard, sector, slot))).map(drop)
    }

    fn trace_slot(
        &self,
        sink: &mut impl Sink<Scalar>,
        sector: &Sector,
        slot: usize,
    ) -> Result<(), Fault> {
        let proofs = &sector.proof.inclusion_proofs;
        ensure_count("inclusion_proofs", proofs.len(), sector.leaves.len())?;
        let comm_c = sector.proof.comm_c.0;
        let root = sector.proof.comm_r_last.0;
        let shape = Shape::replica(self.proof_type.circuit);
        let per_slot = self.slots.params.challenge_count;
        sink.field(root);
        sink.field(comm_c);
        publish(sink, sector.comm_r);
        let holds = poseidon(sink, &[comm_c, root]) == sector.comm_r;
        ensure(holds, "comm_r", "is not the hash of comm_c and comm_r_last")?;
        for n in slot * per_slot..(slot + 1) * per_slot {
            let opened = (sector.leaves[n], proofs[n].leaf());
            sink.field(opened.1);
            trace_inclusion(sink, &proofs[n], shape, opened, root)
                .within(format_args!("inclusion_proofs[{n}]"))?;
        }
        Ok(())
    }

    /// A short partition repeats its last sector, challenges included.
    fn padding_instances(&self) -> usize {
        self.slots.params.sector_count - self.sectors.len() * self.slots.per_sector
    }
}

impl Statement for PoSt {
    fn partitions(&self) -> usize {
        1
    }

    fn public_inputs(&self, _: usize) -> Vec<Scalar> {
        let slots = self.sectors.iter().flat_map(|sector| {
            let per_slot = sector.leaves.chunks(self.slots.params.challenge_count);
            per_slot.map(|leaves| {
                let leaves = leaves.iter().copied().map(Scalar::from);
                [sector.comm_r].into_iter().chain(leaves)
            })
        });
        let slots: Vec<_> = slots.collect();
        let copies = repeat_n(slots.last().cloned(), self.padding_instances()).flatten();
        slots.into_iter().chain(copies).flatten().collect()
    }

    fn witness(
        &self,
        _: usize,
        recycled: Option<Witness<Scalar>>,
    ) -> Result<Witness<Scalar>, RequestError> {
        let per_sector = self.slots.per_sector;
        let last = self.sectors.len() * per_sector - 1;
        Witness::from_instances(last, self.padding_instances(), recycled, |slot, trace| {
            self.trace_slot(trace, &self.sectors[slot / per_sector], slot % per_sector)
        })
        .map_err(|_| RequestError::BadSectors(self.bad_sectors()))
    }

    fn verify_with_stock(&self, proof: &[u8]) -> anyhow::Result<bool> {
        // Before version 1.2 the challenges depend on the partition's index, and the stock entry
        // point takes only whole proofs. A later partition therefore gets only that entry point's
        // last step, the Groth16 check.
        if self.partition_index > 0 && self.slots.params.api_version < ApiVersion::V1_2_0 {
            return verify::verify_partition(
                self.proof_type.circuit,
                &self.public_inputs(0),
                proof,
            );
        }
        let registered = self.proof_type.post();
        let replica = |sector: &Sector| {
            let info = PublicReplicaInfo::new(registered, sector.comm_r.to_bytes_le());
            (sector.id.into(), info)
        };
        let replicas = self.sectors.iter().map(replica).collect();
        let randomness = self.randomness.to_bytes_le();
        let prover = prover_id(self.miner);
        match self.proof_type.circuit.kind {
            Kind::WinningPoSt => verify_winning_post(&randomness, proof, &replicas, prover),
            _ => verify_window_post(&randomness, &[(registered, proof)], &replicas, prover),
        }
    }
}
