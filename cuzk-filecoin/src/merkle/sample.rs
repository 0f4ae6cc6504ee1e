//! Trees for sample requests, of which only the opened parts are ever computed.

use std::collections::{BTreeMap, HashMap};

use blstrs::Scalar;
use cuzk_synth::Discard;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Level, MerkleProof, Shape};
use crate::hash::truncated;
use crate::wire::Element;

/// A value that fits any of the trees.
pub(crate) fn random_node(rng: &mut impl Rng) -> Scalar {
    truncated(rng.gen())
}

enum Content {
    /// These leaves, and a random hash for every subtree that holds none of them.
    Sparse(BTreeMap<u64, Scalar>, Box<ChaCha8Rng>),
    /// Equal ranges of leaves, each of which repeats its own pattern.
    Periodic(Vec<[Scalar; SampleTree::PERIOD]>),
    /// These leaves, over and over. Every level then repeats after as many nodes.
    Cyclic(Vec<Scalar>),
}

pub(crate) struct SampleTree {
    shape: Shape,
    content: Content,
    nodes: HashMap<(usize, u64), Scalar>,
}

impl SampleTree {
    /// The length of a periodic tree's patterns.
    pub const PERIOD: usize = 8;

    /// A tree that can open only the given leaves.
    pub fn sparse(shape: Shape, leaves: BTreeMap<u64, Scalar>, rng: &mut impl Rng) -> Self {
        let rng = Box::new(ChaCha8Rng::from_seed(rng.gen()));
        Self::new(shape, Content::Sparse(leaves, rng))
    }

    /// A tree that can open every leaf. The number of patterns is a power of two.
    pub fn periodic(shape: Shape, patterns: Vec<[Scalar; Self::PERIOD]>) -> Self {
        Self::new(shape, Content::Periodic(patterns))
    }

    /// A tree that can open every leaf, and whose paths are like those of random data.
    ///
    /// Its leaves repeat after a prime number of them. So no node equals its sibling, yet each level
    /// has few different nodes to hash.
    pub fn random(shape: Shape, rng: &mut impl Rng) -> Self {
        const PRIME: usize = 4093;
        let leaves = (0..PRIME).map(|_| random_node(rng)).collect();
        Self::new(shape, Content::Cyclic(leaves))
    }

    fn new(shape: Shape, content: Content) -> Self {
        let nodes = HashMap::new();
        Self {
            shape,
            content,
            nodes,
        }
    }

    pub fn root(&mut self) -> Scalar {
        self.node(self.shape.height(), 0)
    }

    pub fn open(&mut self, leaf: u64) -> MerkleProof {
        let shape = self.shape;
        let level = |height| {
            let at = leaf / shape.leaves_under(height);
            let arity = shape.arity(height) as u64;
            let index = at % arity;
            let siblings = (at - index..at - index + arity).filter(|&other| other != at);
            let hashes = siblings.map(|at| Element(self.node(height, at))).collect();
            Level { hashes, index }
        };
        let levels = (0..shape.height()).map(level).collect();
        MerkleProof::new(shape, self.node(0, leaf), self.root(), levels)
    }

    /// The node at `height` above the leaves that is `at` places from the left.
    pub fn node(&mut self, height: usize, mut at: u64) -> Scalar {
        let span = self.shape.leaves_under(height);
        let first_leaf = at * span;
        let mut given = None;
        if let Content::Periodic(patterns) = &self.content {
            let range = self.shape.leaves_under(self.shape.height()) / patterns.len() as u64;
            let phase = first_leaf % Self::PERIOD as u64;
            at = (first_leaf - first_leaf % range + phase) / span;
            given = (height == 0).then(|| patterns[(first_leaf / range) as usize][phase as usize]);
        }
        if let Content::Cyclic(leaves) = &self.content {
            at %= leaves.len() as u64;
            given = (height == 0).then(|| leaves[at as usize]);
        }
        if let Some(&known) = self.nodes.get(&(height, at)) {
            return known;
        }
        if let Content::Sparse(leaves, rng) = &mut self.content {
            given = match leaves.range(first_leaf..first_leaf + span).next() {
                None => Some(random_node(rng)),
                Some((_, &leaf)) => (height == 0).then_some(leaf),
            };
        }
        let value = given.unwrap_or_else(|| {
            let arity = self.shape.arity(height - 1) as u64;
            let children = (0..arity).map(|i| self.node(height - 1, at * arity + i));
            let children: Vec<Scalar> = children.collect();
            self.shape.hash(&mut Discard, &children)
        });
        self.nodes.insert((height, at), value);
        value
    }
}
