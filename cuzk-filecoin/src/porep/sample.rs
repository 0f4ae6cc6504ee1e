//! A PoRep request without sealing: the seed is fixed first, so only the challenged nodes need
//! true labels, and their parents can have random ones.

use std::collections::BTreeMap;

use blstrs::Scalar;
use cuzk_synth::Discard;
use ff::Field;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::graph::{replica_id, trace_label, Challenge, Parameters};
use super::wire::{
    BySize, ChallengeProof, Column, ColumnProof, ColumnProofs, Envelope, Labeling, Phase1Output,
};
use crate::hash::{decompose, poseidon};
use crate::merkle::{random_node, SampleTree, Shape};
use crate::proof_type::ProofType;
use crate::untrusted::List;
use crate::wire::{to_json, Base64, Element};
use crate::Request;

type Columns = BTreeMap<u64, Vec<Scalar>>;

/// What the sector of a sample PoRep holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SectorData {
    /// Zeros, as a committed-capacity sector does.
    Empty,
    /// Data that is random along every opened path, as that of deals is.
    Random,
}

/// Without `data`, the sector repeats a few random nodes.
pub(crate) fn fill_sample(
    request: &mut Request,
    proof_type: ProofType,
    data: Option<SectorData>,
    rng: &mut ChaCha8Rng,
) {
    let circuit = proof_type.circuit;
    let parameters = Parameters::of(proof_type);
    request.sector_number = rng.gen_range(1..1 << 20);
    let (ticket, seed) = rng.gen();
    let shape = Shape::data(circuit);
    let mut tree_d = match data {
        None => SampleTree::periodic(shape, vec![std::array::from_fn(|_| random_node(rng))]),
        Some(SectorData::Empty) => {
            SampleTree::periodic(shape, vec![[Scalar::ZERO; SampleTree::PERIOD]])
        }
        Some(SectorData::Random) => SampleTree::random(shape, rng),
    };
    let comm_d = tree_d.root();
    let replica_id = replica_id(request, proof_type.seal(), &ticket, comm_d);
    let challenges = parameters.challenges(replica_id, Scalar::ZERO, seed);

    let by_node = challenges.iter().flatten().map(|c| (c.node, *c)).collect();
    let (columns, labelings) = label(&by_node, parameters.layers, replica_id, rng);
    let hashes = columns
        .iter()
        .map(|(&node, labels)| (node, poseidon(&mut Discard, labels)));
    let mut tree_c = SampleTree::sparse(Shape::replica(circuit), hashes.collect(), rng);
    let encode = |&node: &u64| {
        (
            node,
            columns[&node][parameters.layers - 1] + tree_d.node(0, node),
        )
    };
    let replica = by_node.keys().map(encode).collect();
    let mut tree_r = SampleTree::sparse(Shape::replica(circuit), replica, rng);
    let comm_r = poseidon(&mut Discard, &[tree_c.root(), tree_r.root()]);

    let mut open_column = |&node: &u64| ColumnProof {
        column: Column {
            index: node,
            rows: columns[&node].iter().copied().map(Element).collect(),
            marker: (),
        },
        inclusion_proof: tree_c.open(node),
    };
    let mut open = |Challenge { node, parents }: &Challenge| ChallengeProof {
        comm_d_proofs: tree_d.open(*node),
        comm_r_last_proof: tree_r.open(*node),
        replica_column_proofs: ColumnProofs {
            c_x: open_column(node),
            drg_parents: parents[..6].iter().map(&mut open_column).collect(),
            exp_parents: parents[6..].iter().map(&mut open_column).collect(),
        },
        labeling_proofs: List(labelings[node].clone()),
        encoding_proof: labelings[node][parameters.layers - 1].clone(),
    };
    let partitions = challenges
        .iter()
        .map(|partition| partition.iter().map(&mut open).collect());
    let output = Phase1Output {
        registered_proof: proof_type.seal(),
        vanilla_proofs: BySize::new(circuit.size, partitions.collect()),
        comm_r: Element(comm_r),
        comm_d: Element(comm_d),
        replica_id: Element(replica_id),
        seed,
        ticket,
    };
    request.vanilla_proof = to_json(&Envelope {
        sector_num: request.sector_number,
        phase1_out: Base64(to_json(&output)),
        sector_size: circuit.sector_size(),
    });
}

/// Labels layer by layer in node order, since one challenged node may be another's parent.
fn label(
    challenges: &BTreeMap<u64, Challenge>,
    layers: usize,
    replica_id: Scalar,
    rng: &mut ChaCha8Rng,
) -> (Columns, BTreeMap<u64, Vec<Labeling>>) {
    let opened = challenges
        .values()
        .flat_map(|c| c.parents.into_iter().chain([c.node]));
    let random_column = |node| (node, (0..layers).map(|_| random_node(rng)).collect());
    let mut columns: Columns = opened.map(random_column).collect();
    let mut labelings = BTreeMap::<u64, Vec<Labeling>>::new();
    let replica_id = decompose(&mut Discard, replica_id);
    for layer in 0..layers {
        for &Challenge { node, parents } in challenges.values() {
            let parent = |i: usize, layer: usize| columns[&parents[i]][layer];
            let (label, labeling) = trace_label(&mut Discard, &replica_id, (node, layer), parent);
            columns.entry(node).or_default()[layer] = label;
            labelings.entry(node).or_default().push(labeling);
        }
    }
    (columns, labelings)
}
