//! All that is generic over the stock crates' tree types: their circuits and their key names.

mod compile;
mod conformance;
mod keys;

pub use conformance::ConformanceError;
pub use keys::KeyFile;

use crate::CircuitId;

/// Calls a function that is generic over the tree type with the one that `$circuit` has.
macro_rules! with_tree {
    ($circuit:expr, $function:ident($($argument:expr),*)) => {
        match $crate::merkle::Shape::replica($circuit) {
            $crate::merkle::Shape::Replica { top: true, .. } => {
                $function::<filecoin_proofs::SectorShapeTop2>($($argument),*)
            }
            $crate::merkle::Shape::Replica { sub: true, .. } => {
                $function::<filecoin_proofs::SectorShapeSub8>($($argument),*)
            }
            _ => $function::<filecoin_proofs::SectorShapeBase>($($argument),*),
        }
    };
}
use with_tree;

/// The tree types of the production circuits.
trait Tree:
    'static + filecoin_proofs::MerkleTreeTrait<Hasher = filecoin_proofs::DefaultTreeHasher>
{
}

impl Tree for filecoin_proofs::SectorShapeBase {}
impl Tree for filecoin_proofs::SectorShapeSub8 {}
impl Tree for filecoin_proofs::SectorShapeTop2 {}

type PoRep<T> =
    storage_proofs_porep::stacked::StackedCompound<T, filecoin_proofs::DefaultPieceHasher>;
type PoSt<T> = storage_proofs_post::fallback::FallbackPoStCompound<T>;
type Snap<T> = storage_proofs_update::EmptySectorUpdateCompound<T>;

fn porep_params<T: Tree>(circuit: CircuitId) -> storage_proofs_porep::stacked::PublicParams<T> {
    let config = crate::proof_type::ProofType::usual(circuit)
        .seal()
        .as_v1_config();
    let params = filecoin_proofs::parameters::public_params(&config);
    params.expect("a registered seal type has valid parameters")
}
