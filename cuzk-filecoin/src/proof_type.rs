//! The registered proof types, by the numbers that requests carry.

use filecoin_proofs_api::{
    RegisteredPoStProof as PoSt, RegisteredSealProof as Seal, RegisteredUpdateProof as Update,
};

use crate::circuit_id::SIZES;
use crate::error::ensure;
use crate::{CircuitId, Fault, Kind, RequestError};

const SEAL: [Seal; 20] = [
    Seal::StackedDrg2KiBV1,
    Seal::StackedDrg8MiBV1,
    Seal::StackedDrg512MiBV1,
    Seal::StackedDrg32GiBV1,
    Seal::StackedDrg64GiBV1,
    Seal::StackedDrg2KiBV1_1,
    Seal::StackedDrg8MiBV1_1,
    Seal::StackedDrg512MiBV1_1,
    Seal::StackedDrg32GiBV1_1,
    Seal::StackedDrg64GiBV1_1,
    Seal::StackedDrg2KiBV1_1_Feat_SyntheticPoRep,
    Seal::StackedDrg8MiBV1_1_Feat_SyntheticPoRep,
    Seal::StackedDrg512MiBV1_1_Feat_SyntheticPoRep,
    Seal::StackedDrg32GiBV1_1_Feat_SyntheticPoRep,
    Seal::StackedDrg64GiBV1_1_Feat_SyntheticPoRep,
    Seal::StackedDrg2KiBV1_2_Feat_NonInteractivePoRep,
    Seal::StackedDrg8MiBV1_2_Feat_NonInteractivePoRep,
    Seal::StackedDrg512MiBV1_2_Feat_NonInteractivePoRep,
    Seal::StackedDrg32GiBV1_2_Feat_NonInteractivePoRep,
    Seal::StackedDrg64GiBV1_2_Feat_NonInteractivePoRep,
];

const POST: [PoSt; 15] = [
    PoSt::StackedDrgWinning2KiBV1,
    PoSt::StackedDrgWinning8MiBV1,
    PoSt::StackedDrgWinning512MiBV1,
    PoSt::StackedDrgWinning32GiBV1,
    PoSt::StackedDrgWinning64GiBV1,
    PoSt::StackedDrgWindow2KiBV1,
    PoSt::StackedDrgWindow8MiBV1,
    PoSt::StackedDrgWindow512MiBV1,
    PoSt::StackedDrgWindow32GiBV1,
    PoSt::StackedDrgWindow64GiBV1,
    PoSt::StackedDrgWindow2KiBV1_2,
    PoSt::StackedDrgWindow8MiBV1_2,
    PoSt::StackedDrgWindow512MiBV1_2,
    PoSt::StackedDrgWindow32GiBV1_2,
    PoSt::StackedDrgWindow64GiBV1_2,
];

const UPDATE: [Update; 5] = [
    Update::StackedDrg2KiBV1,
    Update::StackedDrg8MiBV1,
    Update::StackedDrg512MiBV1,
    Update::StackedDrg32GiBV1,
    Update::StackedDrg64GiBV1,
];

/// A circuit and one of the variants that share it. Numbers run through the sizes, then variants.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProofType {
    pub circuit: CircuitId,
    pub number: usize,
}

impl ProofType {
    pub fn new(kind: Kind, number: u64) -> Result<Self, RequestError> {
        let (first, last) = match kind {
            Kind::PoRep => (0, 19),
            Kind::WindowPoSt => (5, 14),
            Kind::Snap | Kind::WinningPoSt => (0, 4),
        };
        if !(first..=last).contains(&number) {
            return Err(RequestError::UnknownProofType {
                kind,
                number,
                first,
                last,
            });
        }
        let number = number as usize;
        let size = number % SIZES.len();
        let circuit = CircuitId { kind, size };
        Ok(Self { circuit, number })
    }

    /// The variant that sample requests use and that stands for the circuit's shape.
    pub fn usual(circuit: CircuitId) -> Self {
        let variant = match circuit.kind {
            Kind::PoRep => 1,
            Kind::WindowPoSt => 2,
            Kind::Snap | Kind::WinningPoSt => 0,
        };
        let number = variant * SIZES.len() + circuit.size;
        Self { circuit, number }
    }

    pub fn seal(self) -> Seal {
        SEAL[self.number]
    }

    pub fn post(self) -> PoSt {
        POST[self.number]
    }

    pub fn update(self) -> Update {
        UPDATE[self.number]
    }
}

/// The prover id of a miner: its number in unsigned LEB128, padded with zeros.
pub fn prover_id(miner: u64) -> [u8; 32] {
    std::array::from_fn(|i| {
        let rest = miner.checked_shr(7 * i as u32).unwrap_or(0);
        (rest & 0x7f) as u8 | if rest > 0x7f { 0x80 } else { 0 }
    })
}

/// The miner that has this prover id. Requests name the miner, and so can carry no other id.
pub(crate) fn miner_of(id: [u8; 32]) -> Result<u64, Fault> {
    let digits = id.iter().rev().map(|byte| u64::from(byte & 0x7f));
    let miner = digits.fold(0, |number, digit| number << 7 | digit);
    let problem = "must be a miner's actor number in unsigned LEB128, padded with zeros";
    ensure(prover_id(miner) == id, "prover_id", problem).map(|()| miner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_those_of_the_stock_registry() {
        assert!((0..).zip(SEAL).all(|(number, t)| t as u64 == number));
        assert!((0..).zip(POST).all(|(number, t)| t as u64 == number));
        assert!((0..).zip(UPDATE).all(|(number, t)| t as u64 == number));
    }

    #[test]
    fn prover_ids_are_leb128() {
        assert_eq!(prover_id(1000)[..3], [0xe8, 0x07, 0]);
        assert_eq!(prover_id(127)[..2], [0x7f, 0]);
        assert_eq!(prover_id(u64::MAX)[8..11], [0xff, 0x01, 0]);
    }
}
