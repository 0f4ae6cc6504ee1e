//! A Merkle proof in the stock crates' encoding.

use blstrs::Scalar;
use serde::{Deserialize, Serialize};

use super::Shape;
use crate::error::{ensure, ensure_count, Within};
use crate::untrusted::List;
use crate::wire::Element;
use crate::{CircuitId, Fault, Request, RequestError};

/// A node's siblings, and its position among them.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Level {
    pub hashes: List<Element, 7>,
    pub index: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Path {
    path: List<Level, 31>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
enum Layout {
    Single {
        root: Element,
        leaf: Element,
        path: Path,
    },
    Sub {
        base_proof: Path,
        sub_proof: Path,
        root: Element,
        leaf: Element,
    },
    Top {
        base_proof: Path,
        sub_proof: Path,
        top_proof: Path,
        root: Element,
        leaf: Element,
    },
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct MerkleProof {
    data: Layout,
}

impl MerkleProof {
    pub fn new(shape: Shape, leaf: Scalar, root: Scalar, levels: Vec<Level>) -> Self {
        let leaf = Element(leaf);
        let root = Element(root);
        let mut levels = levels.into_iter();
        let [base_proof, sub_proof, top_proof] = shape.parts().map(|count| Path {
            path: levels.by_ref().take(count).collect(),
        });
        let data = match shape.parts() {
            [_, 0, _] => Layout::Single {
                root,
                leaf,
                path: base_proof,
            },
            [_, _, 0] => Layout::Sub {
                base_proof,
                sub_proof,
                root,
                leaf,
            },
            _ => Layout::Top {
                base_proof,
                sub_proof,
                top_proof,
                root,
                leaf,
            },
        };
        Self { data }
    }

    pub fn leaf(&self) -> Scalar {
        let (Layout::Single { leaf, .. } | Layout::Sub { leaf, .. } | Layout::Top { leaf, .. }) =
            self.data;
        leaf.0
    }

    pub fn root(&self) -> Scalar {
        let (Layout::Single { root, .. } | Layout::Sub { root, .. } | Layout::Top { root, .. }) =
            self.data;
        root.0
    }

    fn parts(&self) -> [&[Level]; 3] {
        match &self.data {
            Layout::Single { path, .. } => [&path.path, &[], &[]],
            Layout::Sub {
                base_proof,
                sub_proof,
                ..
            } => [&base_proof.path, &sub_proof.path, &[]],
            Layout::Top {
                base_proof,
                sub_proof,
                top_proof,
                ..
            } => [&base_proof.path, &sub_proof.path, &top_proof.path],
        }
    }

    /// The path's levels, from the leaf up.
    pub fn levels(&self) -> impl Iterator<Item = &Level> + Clone {
        self.parts().into_iter().flatten()
    }

    /// The node that the path says it opens.
    pub fn node(&self) -> u64 {
        let levels = Vec::from_iter(self.levels());
        levels.iter().rev().fold(0, |above: u64, level| {
            let arity = level.hashes.len() as u64 + 1;
            above.wrapping_mul(arity).wrapping_add(level.index)
        })
    }

    /// Checks everything that needs no hashing: that this is a path of `shape` from `node` to `root`.
    pub fn check_path(&self, shape: Shape, node: u64, root: Scalar) -> Result<(), Fault> {
        for (levels, expected) in self.parts().into_iter().zip(shape.parts()) {
            ensure_count("path", levels.len(), expected)?;
        }
        let mut rest = node;
        for (height, level) in self.levels().enumerate() {
            let arity = shape.arity(height);
            ensure_count("hashes", level.hashes.len(), arity - 1)
                .within(format_args!("path[{height}]"))?;
            if level.index != rest % arity as u64 {
                let problem = format_args!("does not open the challenged node {node}");
                return Err(Fault::new("path", problem));
            }
            rest /= arity as u64;
        }
        ensure(self.root() == root, "root", "is not the commitment")
    }

    /// Reports a wrong proof type if this replica proof has the length for another sector size.
    pub fn check_sector_size(&self, request: &Request) -> Result<(), RequestError> {
        let fits = |circuit: &CircuitId| {
            circuit.kind == request.kind
                && Shape::replica(*circuit).parts() == self.parts().map(<[Level]>::len)
        };
        match CircuitId::all().find(fits) {
            Some(other) if other != request.circuit()? => {
                Err(request.type_mismatch(format!("the Merkle paths are those of {other}")))
            }
            _ => Ok(()),
        }
    }
}
