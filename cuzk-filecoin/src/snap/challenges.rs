//! The dimensions of the update circuit, and the challenges that it derives for itself.

use std::sync::LazyLock;

use bellpepper_core::{Index, Variable};
use blstrs::Scalar;
use cuzk_synth::gadgets::Poseidon;
use cuzk_synth::{Import, Sink, Trace, Witness};
use ff::{Field, PrimeField};
use storage_proofs_update::constants::{h_default, hs, POSEIDON_CONSTANTS_GEN_RANDOMNESS};
use storage_proofs_update::PublicParams;

use crate::hash::{decompose, LazyPoseidon};
use crate::CircuitId;

/// The Poseidon instance from which challenges and the encoding's factors come.
pub(super) static PRF: LazyPoseidon =
    LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_GEN_RANDOMNESS));

pub(crate) struct Dimensions {
    pub params: PublicParams,
    /// The numbers of a node's high bits that the circuit can derive its factor rho from.
    pub(super) hs: [usize; 6],
    /// The number of high bits that the network uses.
    pub h: usize,
    /// The bits of a challenge that are not the partition's number.
    pub(super) random_bits: usize,
    per_digest: usize,
    digests: usize,
    /// The variables that the circuit allocates for each digest.
    digest_aux: usize,
}

impl Dimensions {
    pub fn of(circuit: CircuitId) -> Self {
        let params = PublicParams::from_sector_size(circuit.sector_size());
        let random_bits = params.challenge_bit_len - params.partition_bit_len;
        let per_digest = Scalar::CAPACITY as usize / random_bits;
        let mut one_digest = Trace::default();
        trace_digest(&mut one_digest, Scalar::ZERO, 0);
        Self {
            hs: hs(params.sector_nodes),
            h: h_default(params.sector_nodes),
            random_bits,
            per_digest,
            digests: params.challenge_count.div_ceil(per_digest),
            digest_aux: Witness::from_traces(vec![one_digest]).aux(),
            params,
        }
    }

    /// One bit for each of `hs`, set for the first that is `h`.
    pub(super) fn h_select(&self) -> u64 {
        storage_proofs_update::constants::h_select(self.params.sector_nodes, self.h)
    }

    /// The height of the apex leaves in the data tree.
    pub(super) fn apex_height(&self) -> usize {
        self.random_bits - self.params.apex_leaf_bit_len
    }

    /// Traces the digests that end the prefix, and cuts a partition's challenges from them.
    pub(super) fn trace_challenges(
        &self,
        sink: &mut impl Sink<Scalar>,
        comm_r_new: Scalar,
        partition: usize,
    ) -> Vec<u64> {
        let indices = partition * self.digests..(partition + 1) * self.digests;
        let digests: Vec<_> = indices.map(|i| trace_digest(sink, comm_r_new, i)).collect();
        let challenge = |n: usize| {
            let digest = &digests[n / self.per_digest];
            let first = n % self.per_digest * self.random_bits;
            let bits = (first..first + self.random_bits).rev();
            bits.fold(partition as u64, |high, i| {
                high << 1 | u64::from(digest[i / 8] >> (i % 8) & 1)
            })
        };
        (0..self.params.challenge_count).map(challenge).collect()
    }

    /// Each challenge reads its own range of the digests' bits. All its other variables are shared.
    pub fn import(&self, import: Import) -> Variable {
        let last_bits = import.prefix_aux - Scalar::NUM_BITS as usize;
        let first_bits = last_bits - (self.digests - 1) * self.digest_aux;
        match import.variable.get_unchecked() {
            Index::Aux(index) if index >= first_bits => {
                let digest = import.copy / self.per_digest;
                let place = import.copy % self.per_digest;
                let shift = digest * self.digest_aux + place * self.random_bits;
                Variable::new_unchecked(Index::Aux(index + shift))
            }
            _ => import.variable,
        }
    }
}

fn trace_digest(sink: &mut impl Sink<Scalar>, comm_r_new: Scalar, index: usize) -> [u8; 32] {
    let index = Scalar::from(index as u64);
    sink.field(index);
    let digest = PRF.hash(sink, &[comm_r_new, index]);
    decompose(sink, digest);
    digest.to_bytes_le()
}
