//! The official key files.

use storage_proofs_core::parameter_cache::{
    parameter_id, verifying_key_id, CacheableParameters, PARAMETERS, SRS_PARAMETERS,
    SRS_SHARED_KEY_NAME, VERSION,
};
use storage_proofs_porep::stacked::StackedCircuit;
use storage_proofs_post::fallback::FallbackPoStCircuit;

use super::{porep_params, with_tree, PoRep, PoSt, Snap, Tree};
use crate::post::Slots;
use crate::proof_type::ProofType;
use crate::snap::Dimensions;
use crate::{CircuitId, Kind};

/// A file of the stock parameter manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyFile {
    name: String,
}

impl KeyFile {
    /// The reference string that SnarkPack aggregates non-interactive PoReps with.
    pub fn aggregation_srs() -> Self {
        let name = format!("v{VERSION}-{SRS_SHARED_KEY_NAME}.srs");
        Self { name }
    }

    /// The file's name within the parameter directory.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The official file's BLAKE2b-512 digest, cut to 32 hexadecimal digits.
    pub fn official_digest(&self) -> Option<&'static str> {
        let entry = PARAMETERS
            .get(&self.name)
            .or(SRS_PARAMETERS.get(&self.name));
        entry.map(|entry| entry.digest.as_str())
    }
}

impl CircuitId {
    /// The `.params` file.
    pub fn proving_key(self) -> KeyFile {
        let name = parameter_id(&with_tree!(self, identifier(self)));
        KeyFile { name }
    }

    /// The `.vk` file.
    pub fn verifying_key(self) -> KeyFile {
        let name = verifying_key_id(&with_tree!(self, identifier(self)));
        KeyFile { name }
    }
}

fn identifier<T: Tree>(circuit: CircuitId) -> String {
    type Stacked<T> = StackedCircuit<T, filecoin_proofs::DefaultPieceHasher>;
    match circuit.kind {
        Kind::PoRep => <PoRep<T> as CacheableParameters<Stacked<T>, _>>::cache_identifier(
            &porep_params::<T>(circuit),
        ),
        Kind::Snap => Snap::<T>::cache_identifier(&Dimensions::of(circuit).params),
        Kind::WindowPoSt | Kind::WinningPoSt => {
            let params = Slots::of(ProofType::usual(circuit)).params;
            <PoSt<T> as CacheableParameters<FallbackPoStCircuit<T>, _>>::cache_identifier(&params)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_circuit_has_its_own_files_in_the_manifest() {
        let mut names = HashSet::new();
        for circuit in CircuitId::all() {
            for file in [circuit.proving_key(), circuit.verifying_key()] {
                assert_eq!(PARAMETERS[file.name()].sector_size, circuit.sector_size());
                names.insert(file.name);
            }
        }
        assert_eq!(names.len(), 40);
        assert!(KeyFile::aggregation_srs().official_digest().is_some());
    }
}
