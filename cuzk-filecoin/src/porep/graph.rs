//! Which nodes of a sector are challenged, and what their labels are made of.

use blstrs::Scalar;
use cuzk_synth::gadgets::Word;
use cuzk_synth::Sink;
use filecoin_hashers::poseidon::{PoseidonDomain, PoseidonHasher};
use filecoin_hashers::sha256::Sha256Domain;
use filecoin_proofs::parameters::setup_params;
use storage_proofs_core::drgraph::{Graph, BASE_DEGREE};
use storage_proofs_porep::stacked::{
    generate_replica_id, Challenges, PublicInputs, StackedBucketGraph, Tau, EXP_DEGREE,
    TOTAL_PARENTS,
};

use super::wire::Labeling;
use crate::hash::{decompose, sha254};
use crate::proof_type::{prover_id, ProofType};
use crate::wire::Element;
use crate::Request;

/// A challenged node with its parents: six in its own layer, then eight in the layer before.
#[derive(Clone, Copy, Debug)]
pub(super) struct Challenge {
    pub node: u64,
    pub parents: [u64; BASE_DEGREE + EXP_DEGREE],
}

/// The stock parameters of a seal type.
pub(super) struct Parameters {
    pub layers: usize,
    pub partitions: usize,
    challenges: Challenges,
    graph: StackedBucketGraph<PoseidonHasher>,
}

impl Parameters {
    pub fn of(proof_type: ProofType) -> Self {
        const VALID: &str = "a registered seal type has valid parameters";
        let config = proof_type.seal().as_v1_config();
        let setup = setup_params(&config).expect(VALID);
        let graph = StackedBucketGraph::new_stacked(
            setup.nodes,
            setup.degree,
            setup.expansion_degree,
            setup.porep_id,
            setup.api_version,
        );
        Self {
            layers: setup.num_layers,
            partitions: config.partitions.into(),
            challenges: setup.challenges,
            graph: graph.expect(VALID),
        }
    }

    pub fn challenges_per_partition(&self) -> usize {
        self.challenges.num_challenges_per_partition()
    }

    /// The challenges of every partition. Interactive types ignore `comm_r`.
    pub fn challenges(
        &self,
        replica_id: Scalar,
        comm_r: Scalar,
        seed: [u8; 32],
    ) -> Vec<Vec<Challenge>> {
        let inputs = PublicInputs::<PoseidonDomain, Sha256Domain> {
            replica_id: replica_id.into(),
            seed: Some(seed),
            tau: Some(Tau {
                comm_d: Sha256Domain::default(),
                comm_r: comm_r.into(),
            }),
            k: None,
        };
        let with_parents = |node: usize| {
            let mut parents = [0; BASE_DEGREE + EXP_DEGREE];
            let found = self.graph.parents(node, &mut parents);
            found.expect("every node of the graph has parents");
            Challenge {
                node: node as u64,
                parents: parents.map(u64::from),
            }
        };
        let partition = |k| {
            let nodes = inputs.challenges(&self.challenges, self.graph.size(), Some(k));
            nodes.into_iter().map(with_parents).collect()
        };
        (0..self.partitions).map(partition).collect()
    }
}

pub(super) fn replica_id(
    request: &Request,
    seal: filecoin_proofs_api::RegisteredSealProof,
    ticket: &[u8; 32],
    comm_d: Scalar,
) -> Scalar {
    let id = generate_replica_id::<PoseidonHasher, _>(
        &prover_id(request.miner_id),
        request.sector_number,
        ticket,
        comm_d.to_bytes_le(),
        &seal.as_v1_config().porep_id,
    );
    id.into()
}

/// Traces the label of `node` in `layer`, counted from 0. `label(parent, layer)` gives the label
/// of the parent at that position in [`Challenge::parents`].
pub(super) fn trace_label(
    sink: &mut impl Sink<Scalar>,
    replica_id: &[Word; 8],
    (node, layer): (u64, usize),
    label: impl Fn(usize, usize) -> Scalar,
) -> (Scalar, Labeling) {
    let mut parents: Vec<Scalar> = (0..BASE_DEGREE).map(|i| label(i, layer)).collect();
    if let Some(before) = layer.checked_sub(1) {
        parents.extend((0..EXP_DEGREE).map(|i| label(BASE_DEGREE + i, before)));
    }
    let words: Vec<_> = parents.iter().map(|&p| decompose(sink, p)).collect();

    let mut message = replica_id.to_vec();
    message.push(Word::constant(layer as u32 + 1));
    message.extend([(node >> 32) as u32, node as u32].map(Word::variable));
    message.resize(16, Word::constant(0));
    message.extend(words.iter().cycle().take(TOTAL_PARENTS).flatten());

    let repeated = parents.iter().cycle().take(TOTAL_PARENTS);
    let labeling = Labeling {
        parents: repeated.copied().map(Element).collect(),
        layer_index: layer as u64 + 1,
        node,
    };
    (sha254(sink, &message), labeling)
}
