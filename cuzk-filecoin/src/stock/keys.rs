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

/// The sizes of the official `.params` files, in the order of `CircuitId::all`, as listed in
/// <https://github.com/ChainSafe/forest/issues/7592>.
const OFFICIAL_SIZES: [[&str; 5]; 4] = [
    ["1.0 GiB", "1.3 GiB", "1.9 GiB", "44.1 GiB", "44.4 GiB"],
    ["625.4 MiB", "4.0 GiB", "20.2 GiB", "32.1 GiB", "33.1 GiB"],
    ["11.0 MiB", "29.4 MiB", "43.2 MiB", "56.6 GiB", "58.3 GiB"],
    [
        "45.1 MiB",
        "108.1 MiB",
        "157.6 MiB",
        "183.2 MiB",
        "190.7 MiB",
    ],
];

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

    /// A digest as the manifest writes it: BLAKE2b-512 cut to 16 bytes, which is not BLAKE2b-128.
    pub fn digest_of(hash: blake2b_simd::Hash) -> String {
        hash.to_hex()[..32].into()
    }

    /// The official file's [digest](Self::digest_of).
    pub fn official_digest(&self) -> Option<&'static str> {
        let entry = PARAMETERS
            .get(&self.name)
            .or(SRS_PARAMETERS.get(&self.name));
        entry.map(|entry| entry.digest.as_str())
    }

    /// The size of an official `.params` file, like "44.1 GiB". The manifest has no sizes.
    pub fn official_size(&self) -> Option<&'static str> {
        let mut sizes = CircuitId::all().zip(OFFICIAL_SIZES.as_flattened());
        sizes.find_map(|(circuit, &size)| (circuit.proving_key() == *self).then_some(size))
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
