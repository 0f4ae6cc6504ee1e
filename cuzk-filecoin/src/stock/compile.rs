//! Records the stock circuits, so that the official keys fit.

use blstrs::Scalar;
use cuzk_synth::{CompiledCircuit, Import, Repetition, SynthError};
use storage_proofs_core::compound_proof::CompoundProof;

use super::{porep_params, with_tree, PoRep, PoSt, Snap, Tree};
use crate::post::Slots;
use crate::proof_type::ProofType;
use crate::snap::Dimensions;
use crate::{porep, CircuitId, Kind};

impl CircuitId {
    /// Compiles the stock circuit. Only its first challenge or sector is synthesized.
    pub fn compile(self) -> Result<CompiledCircuit<Scalar>, SynthError> {
        with_tree!(self, compile(self))
    }
}

fn compile<T: Tree>(circuit: CircuitId) -> Result<CompiledCircuit<Scalar>, SynthError> {
    let shared = &|import: Import| import.variable;
    match circuit.kind {
        Kind::PoRep => CompiledCircuit::compile_repeated(
            PoRep::<T>::blank_circuit(&porep_params(circuit)),
            &Repetition {
                first: "challenge_0",
                second: "challenge_1",
                count: porep::challenges_per_partition(circuit),
                import: shared,
            },
        ),
        Kind::Snap => {
            let dimensions = Dimensions::of(circuit);
            CompiledCircuit::compile_repeated(
                Snap::<T>::blank_circuit(&dimensions.params),
                &Repetition {
                    first: "get_challenge_high_bits (c_index=0)",
                    second: "get_challenge_high_bits (c_index=1)",
                    count: dimensions.params.challenge_count,
                    import: &|import| dimensions.import(import),
                },
            )
        }
        Kind::WindowPoSt | Kind::WinningPoSt => {
            let mut params = Slots::of(ProofType::usual(circuit)).params;
            let count = std::mem::replace(&mut params.sector_count, 1);
            CompiledCircuit::compile_repeated(
                PoSt::<T>::blank_circuit(&params),
                &Repetition {
                    first: "sector_0",
                    second: "sector_1",
                    count,
                    import: shared,
                },
            )
        }
    }
}
