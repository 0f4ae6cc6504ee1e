//! SnapDeals: the update of an empty sector with data.

mod challenges;
mod sample;
mod trace;
mod wire;

use blstrs::Scalar;
use cuzk_synth::{Discard, Witness};
use filecoin_proofs_api::update::verify_empty_sector_update_proof;
use filecoin_proofs_api::RegisteredUpdateProof;

pub(crate) use challenges::Dimensions;
pub(crate) use sample::fill_sample;

use self::wire::PartitionProof;
use crate::claim::Statement;
use crate::error::{ensure_count, Within};
use crate::proof_type::ProofType;
use crate::wire::{entry_from_bincode, Element};
use crate::{CircuitId, Request, RequestError};

struct Snap {
    circuit: CircuitId,
    update: RegisteredUpdateProof,
    dimensions: Dimensions,
    comm_r_old: Scalar,
    comm_d_new: Scalar,
    comm_r_new: Scalar,
    partitions: Vec<PartitionProof>,
}

pub(crate) fn check(
    request: &Request,
    proof_type: ProofType,
) -> Result<Box<dyn Statement>, RequestError> {
    let dimensions = Dimensions::of(proof_type.circuit);
    let count = dimensions.params.partition_count;
    let entries = request.vanilla_proofs.iter().enumerate().take(count);
    let partitions: Vec<PartitionProof> = entries
        .map(|(k, bytes)| entry_from_bincode(k, bytes))
        .collect::<Result<_, _>>()?;
    if let Some(first) = partitions.first().and_then(|p| p.challenge_proofs.first()) {
        first.proof_r_old.check_sector_size(request)?;
    }
    ensure_count("vanilla_proofs", request.vanilla_proofs.len(), count)?;

    let snap = Snap {
        circuit: proof_type.circuit,
        update: proof_type.update(),
        dimensions,
        comm_r_old: Element::parse("comm_r_old", &request.comm_r_old)?,
        comm_d_new: Element::parse("comm_d_new", &request.comm_d_new)?,
        comm_r_new: Element::parse("comm_r_new", &request.comm_r_new)?,
        partitions,
    };
    for k in 0..count {
        snap.run::<Discard>(k)
            .within(format_args!("vanilla_proofs[{k}]"))?;
    }
    Ok(Box::new(snap))
}

impl Snap {
    /// The first public input: the partition's number, and above it the choice of `h`.
    fn selector(&self, partition: usize) -> u64 {
        partition as u64 | self.dimensions.h_select() << self.dimensions.params.partition_bit_len
    }
}

impl Statement for Snap {
    fn partitions(&self) -> usize {
        self.partitions.len()
    }

    fn public_inputs(&self, partition: usize) -> Vec<Scalar> {
        let selector = Scalar::from(self.selector(partition));
        vec![selector, self.comm_r_old, self.comm_d_new, self.comm_r_new]
    }

    fn witness(
        &self,
        partition: usize,
        recycled: Option<Witness<Scalar>>,
    ) -> Result<Witness<Scalar>, RequestError> {
        Ok(Witness::join(self.run(partition)?, recycled))
    }

    fn verify_with_stock(&self, proof: &[u8]) -> anyhow::Result<bool> {
        let [old, new, data] =
            [self.comm_r_old, self.comm_r_new, self.comm_d_new].map(|c| c.to_bytes_le());
        verify_empty_sector_update_proof(self.update, proof, old, new, data)
    }
}
