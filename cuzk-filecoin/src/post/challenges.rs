//! Which leaves a proof of spacetime opens.

use blstrs::Scalar;
use filecoin_hashers::poseidon::PoseidonDomain;
use storage_proofs_post::fallback::{generate_leaf_challenge, get_challenge_index, PublicParams};

use crate::proof_type::ProofType;
use crate::Kind;

/// The circuit is a row of equal slots. WindowPoSt puts a sector with its ten challenges in each;
/// WinningPoSt puts its one sector in all 66, with one challenge each.
pub(crate) struct Slots {
    /// `sector_count` slots of `challenge_count` challenges.
    pub params: PublicParams,
    /// The number of consecutive slots that one sector fills.
    pub per_sector: usize,
}

impl Slots {
    pub fn of(proof_type: ProofType) -> Self {
        let config = proof_type.post().as_v1_config();
        let per_sector = match proof_type.circuit.kind {
            Kind::WinningPoSt => config.challenge_count,
            _ => 1,
        };
        let params = PublicParams {
            sector_size: config.sector_size.into(),
            challenge_count: config.challenge_count / per_sector,
            sector_count: config.sector_count * per_sector,
            api_version: config.api_version,
        };
        Self { params, per_sector }
    }

    /// The most sectors in one request.
    pub fn sectors(&self) -> usize {
        self.params.sector_count / self.per_sector
    }

    /// The challenged leaves of the sector at `position`, counted across partitions.
    pub fn leaves(&self, randomness: Scalar, sector: u64, position: usize) -> Vec<u64> {
        let randomness = PoseidonDomain::from(randomness);
        let count = self.params.challenge_count * self.per_sector;
        let leaf = |n| {
            let index = get_challenge_index(self.params.api_version, position, count, n);
            generate_leaf_challenge(&self.params, randomness, sector, index)
        };
        (0..count).map(leaf).collect()
    }
}
