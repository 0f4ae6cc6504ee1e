//! The update circuit's values in the order of their allocation, checked as they are computed.

use blstrs::Scalar;
use cuzk_synth::{Discard, Sink};
use ff::Field;
use rayon::prelude::*;

use super::challenges::PRF;
use super::wire::{ChallengeProof, PartitionProof};
use super::Snap;
use crate::claim::in_parallel;
use crate::error::{ensure, ensure_count, Within};
use crate::hash::{poseidon, publish, sha_node};
use crate::merkle::{climb, Level, MerkleProof, Shape};
use crate::Fault;

const NOT_THE_ROOT: &str = "does not hash to the root";

/// What a partition's challenges share.
struct Shared<'a> {
    phi: Scalar,
    root_r_old: Scalar,
    root_r_new: Scalar,
    apex: &'a [Scalar],
}

impl Snap {
    /// Traces the prefix and each challenge of a partition into a sink of its own.
    pub(super) fn run<S: Sink<Scalar> + Default + Send>(&self, k: usize) -> Result<Vec<S>, Fault> {
        let params = &self.dimensions.params;
        let proof = &self.partitions[k];
        ensure_count("apex_leafs", proof.apex_leafs.len(), params.apex_leaf_count)?;
        ensure_count(
            "challenge_proofs",
            proof.challenge_proofs.len(),
            params.challenge_count,
        )?;
        let apex: Vec<Scalar> = proof.apex_leafs.iter().map(|leaf| leaf.0).collect();
        let shared = Shared {
            phi: PRF.hash(&mut Discard, &[self.comm_d_new, self.comm_r_old]),
            root_r_old: proof.challenge_proofs[0].proof_r_old.root(),
            root_r_new: proof.challenge_proofs[0].proof_r_new.root(),
            apex: &apex,
        };
        for (field, commitment, root) in [
            (
                "proof_r_old.root",
                ("comm_r_old", self.comm_r_old),
                shared.root_r_old,
            ),
            (
                "proof_r_new.root",
                ("comm_r_new", self.comm_r_new),
                shared.root_r_new,
            ),
        ] {
            let holds = poseidon(&mut Discard, &[proof.comm_c.0, root]) == commitment.1;
            let problem = format!(
                "does not hash with comm_c to the request's {}",
                commitment.0
            );
            ensure(holds, field, &problem).within("challenge_proofs[0]")?;
        }

        // The challenges come first because the prefix takes its path from the first of them.
        let nodes = self
            .dimensions
            .trace_challenges(&mut Discard, self.comm_r_new, k);
        let mut sinks = in_parallel(nodes.par_iter().enumerate().map(|(i, &node)| {
            let mut sink = S::default();
            self.trace_challenge(&mut sink, &shared, node, &proof.challenge_proofs[i])
                .within(format_args!("challenge_proofs[{i}]"))?;
            Ok(sink)
        }))?;
        sinks.insert(0, S::default());
        self.trace_prefix(&mut sinks[0], &shared, k, proof)?;
        Ok(sinks)
    }

    fn trace_prefix(
        &self,
        sink: &mut impl Sink<Scalar>,
        shared: &Shared<'_>,
        k: usize,
        proof: &PartitionProof,
    ) -> Result<(), Fault> {
        let dimensions = &self.dimensions;
        let selector = self.selector(k);
        publish(sink, Scalar::from(selector));
        sink.bits(
            selector,
            (dimensions.params.partition_bit_len + dimensions.hs.len()) as u32,
        );
        sink.field(Scalar::from(k as u64));
        for commitment in [self.comm_r_old, self.comm_d_new, self.comm_r_new] {
            publish(sink, commitment);
        }
        PRF.hash(sink, &[self.comm_d_new, self.comm_r_old]);

        let comm_c = proof.comm_c.0;
        let roots = [shared.root_r_old, shared.root_r_new];
        let values = [comm_c]
            .into_iter()
            .chain(roots)
            .chain(shared.apex.iter().copied());
        values.for_each(|value| sink.field(value));
        let partition_path = proof.challenge_proofs[0].proof_d_new.levels();
        let partition_path = partition_path.skip(dimensions.random_bits);
        allocate_siblings(sink, partition_path.clone());
        for root in roots {
            poseidon(sink, &[comm_c, root]);
        }

        let mut row = shared.apex.to_vec();
        while row.len() > 1 {
            row = row
                .chunks(2)
                .map(|pair| sha_node(sink, pair[0], pair[1]))
                .collect();
        }
        let root = climb(sink, Shape::data(self.circuit), row[0], partition_path);
        ensure(
            root == self.comm_d_new,
            "apex_leafs",
            "do not hash to comm_d_new",
        )?;
        dimensions.trace_challenges(sink, self.comm_r_new, k);
        Ok(())
    }

    fn trace_challenge(
        &self,
        sink: &mut impl Sink<Scalar>,
        shared: &Shared<'_>,
        node: u64,
        proof: &ChallengeProof,
    ) -> Result<(), Fault> {
        let high = self.trace_high_bits(sink, node);
        let rho = PRF.hash(sink, &[shared.phi, high]);
        let old = proof.proof_r_old.leaf();
        let data = proof.proof_d_new.leaf();
        let new = old + data * rho;
        for value in [old, data, data * rho, new] {
            sink.field(value);
        }

        let shape = Shape::replica(self.circuit);
        for (name, path, root) in [
            ("proof_r_old", &proof.proof_r_old, shared.root_r_old),
            ("proof_r_new", &proof.proof_r_new, shared.root_r_new),
        ] {
            path.check_path(shape, node, root).within(name)?;
            allocate_siblings(sink, path.levels());
            let holds = climb(sink, shape, path.leaf(), path.levels()) == root;
            ensure(holds, "path", NOT_THE_ROOT).within(name)?;
        }
        self.trace_data_path(sink, shared.apex, node, &proof.proof_d_new)
            .within("proof_d_new")?;
        let encoded = proof.proof_r_new.leaf() == new;
        ensure(
            encoded,
            "proof_r_new.leaf",
            "is not the old leaf encoded with the data",
        )
    }

    /// The circuit computes the node's high bits for every allowed `h`, and keeps one.
    fn trace_high_bits(&self, sink: &mut impl Sink<Scalar>, node: u64) -> Scalar {
        let dimensions = &self.dimensions;
        let high = |h: usize| Scalar::from(node >> (dimensions.params.challenge_bit_len - h));
        for (i, &h) in dimensions.hs.iter().enumerate() {
            let selected = dimensions.h_select() >> i & 1 == 1;
            sink.field(high(h));
            sink.field(if selected { high(h) } else { Scalar::ZERO });
        }
        sink.field(high(dimensions.h));
        high(dimensions.h)
    }

    /// The circuit follows the path only up to an apex leaf; the rest is checked outside it.
    fn trace_data_path(
        &self,
        sink: &mut impl Sink<Scalar>,
        apex: &[Scalar],
        node: u64,
        proof: &MerkleProof,
    ) -> Result<(), Fault> {
        let shape = Shape::data(self.circuit);
        let height = self.dimensions.apex_height();
        proof.check_path(shape, node, self.comm_d_new)?;
        let mut candidates = apex;
        while candidates.len() > 1 {
            let (low, high) = candidates.split_at(candidates.len() / 2);
            let is_high = (node >> height) as usize & low.len() != 0;
            candidates = if is_high { high } else { low };
            candidates.iter().for_each(|&leaf| sink.field(leaf));
        }
        allocate_siblings(sink, proof.levels().take(height));
        let reached = climb(sink, shape, proof.leaf(), proof.levels().take(height));
        let root = climb(&mut Discard, shape, reached, proof.levels().skip(height));
        ensure(root == self.comm_d_new, "path", NOT_THE_ROOT)?;
        ensure(
            reached == candidates[0],
            "path",
            "does not pass through its apex leaf",
        )
    }
}

fn allocate_siblings<'a>(sink: &mut impl Sink<Scalar>, levels: impl Iterator<Item = &'a Level>) {
    let siblings = levels.flat_map(|level| level.hashes.iter());
    siblings.for_each(|sibling| sink.field(sibling.0));
}
