//! An update request without sealing. Its challenges depend on the new commitment, so the trees
//! must be whole: each range of nodes that shares a factor rho repeats a short random pattern.

use blstrs::Scalar;
use cuzk_synth::Discard;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::challenges::PRF;
use super::wire::{ChallengeProof, PartitionProof};
use super::Dimensions;
use crate::hash::poseidon;
use crate::merkle::{random_node, SampleTree, Shape};
use crate::proof_type::ProofType;
use crate::wire::{to_bincode, Element};
use crate::Request;

type Pattern = [Scalar; SampleTree::PERIOD];

pub(crate) fn fill_sample(request: &mut Request, proof_type: ProofType, rng: &mut ChaCha8Rng) {
    let circuit = proof_type.circuit;
    let dimensions = Dimensions::of(circuit);
    request.sector_number = rng.gen_range(1..1 << 20);
    let comm_c = random_node(rng);
    let mut patterns = || -> Vec<Pattern> {
        let pattern = |_| std::array::from_fn(|_| random_node(rng));
        (0..1 << dimensions.h).map(pattern).collect()
    };
    let old = patterns();
    let data = patterns();
    let mut tree_r_old = SampleTree::periodic(Shape::replica(circuit), old.clone());
    let mut tree_d = SampleTree::periodic(Shape::data(circuit), data.clone());
    let comm_r_old = poseidon(&mut Discard, &[comm_c, tree_r_old.root()]);
    let comm_d_new = tree_d.root();

    let phi = PRF.hash(&mut Discard, &[comm_d_new, comm_r_old]);
    let encode = |range: usize| -> Pattern {
        let rho = PRF.hash(&mut Discard, &[phi, Scalar::from(range as u64)]);
        std::array::from_fn(|i| old[range][i] + data[range][i] * rho)
    };
    let new = (0..old.len()).map(encode).collect();
    let mut tree_r_new = SampleTree::periodic(Shape::replica(circuit), new);
    let comm_r_new = poseidon(&mut Discard, &[comm_c, tree_r_new.root()]);

    let apex_count = dimensions.params.apex_leaf_count;
    for k in 0..dimensions.params.partition_count {
        let apex = (k * apex_count..(k + 1) * apex_count)
            .map(|at| Element(tree_d.node(dimensions.apex_height(), at as u64)));
        let apex_leafs = apex.collect();
        let open = |node| ChallengeProof {
            proof_r_old: tree_r_old.open(node),
            proof_d_new: tree_d.open(node),
            proof_r_new: tree_r_new.open(node),
        };
        let nodes = dimensions.trace_challenges(&mut Discard, comm_r_new, k);
        request.vanilla_proofs.push(to_bincode(&PartitionProof {
            comm_c: Element(comm_c),
            apex_leafs,
            challenge_proofs: nodes.into_iter().map(open).collect(),
        }));
    }
    request.comm_r_old = comm_r_old.to_bytes_le().to_vec();
    request.comm_d_new = comm_d_new.to_bytes_le().to_vec();
    request.comm_r_new = comm_r_new.to_bytes_le().to_vec();
}
