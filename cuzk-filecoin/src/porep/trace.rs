//! The PoRep circuit's values in the order of their allocation, checked as they are computed.

use blstrs::Scalar;
use cuzk_synth::{Discard, Sink};

use super::graph::{trace_label, Challenge};
use super::wire::{ChallengeProof, ColumnProof};
use crate::error::{ensure, ensure_count, ensure_number, Within};
use crate::hash::{decompose, poseidon, publish};
use crate::merkle::{trace_inclusion, Shape};
use crate::{CircuitId, Fault};

/// What all challenges of a sector are checked against.
pub(super) struct Sector {
    pub circuit: CircuitId,
    pub layers: usize,
    pub replica_id: Scalar,
    pub comm_d: Scalar,
    pub comm_r: Scalar,
    pub comm_c: Scalar,
    pub comm_r_last: Scalar,
}

impl Sector {
    pub fn trace_prefix(&self, sink: &mut impl Sink<Scalar>) -> Result<(), Fault> {
        publish(sink, self.replica_id);
        decompose(sink, self.replica_id);
        publish(sink, self.comm_d);
        publish(sink, self.comm_r);
        sink.field(self.comm_r_last);
        sink.field(self.comm_c);
        let comm_r = poseidon(sink, &[self.comm_c, self.comm_r_last]);
        ensure(
            comm_r == self.comm_r,
            "comm_r",
            "is not the hash of the proofs' roots",
        )
    }

    pub fn trace_challenge(
        &self,
        sink: &mut impl Sink<Scalar>,
        challenge: &Challenge,
        proof: &ChallengeProof,
    ) -> Result<(), Fault> {
        let node = challenge.node;
        let data = proof.comm_d_proofs.leaf();
        sink.field(data);
        let data_tree = Shape::data(self.circuit);
        trace_inclusion(
            sink,
            &proof.comm_d_proofs,
            data_tree,
            (node, data),
            self.comm_d,
        )
        .within("comm_d_proofs")?;

        let columns = &proof.replica_column_proofs;
        let (drg, exp) = challenge.parents.split_at(6);
        let mut parents = Vec::with_capacity(challenge.parents.len());
        for (name, opened, nodes) in [
            ("drg_parents", &columns.drg_parents[..], drg),
            ("exp_parents", &columns.exp_parents[..], exp),
        ] {
            ensure_count(name, opened.len(), nodes.len()).within("replica_column_proofs")?;
            for (i, (opened, &parent)) in opened.iter().zip(nodes).enumerate() {
                let labels: Vec<Scalar> = opened.column.rows.iter().map(|row| row.0).collect();
                labels.iter().for_each(|&label| sink.field(label));
                self.trace_column(sink, opened, parent, &labels)
                    .within(format_args!("replica_column_proofs.{name}[{i}]"))?;
                parents.push(labels);
            }
        }

        sink.bits(node, 64);
        sink.input(Scalar::from(node));
        let labels = self.trace_labels(sink, node, &parents, proof)?;

        let encoded = labels[self.layers - 1] + data;
        sink.field(encoded);
        let path = &proof.comm_r_last_proof;
        let tree = Shape::replica(self.circuit);
        trace_inclusion(sink, path, tree, (node, encoded), self.comm_r_last)
            .within("comm_r_last_proof")?;
        self.trace_column(sink, &columns.c_x, node, &labels)
            .within("replica_column_proofs.c_x")
    }

    /// The circuit hashes the opened columns and ignores the labeling proofs, while the stock
    /// vanilla check does the reverse. Both must hold, so they are compared.
    fn trace_labels(
        &self,
        sink: &mut impl Sink<Scalar>,
        node: u64,
        parents: &[Vec<Scalar>],
        proof: &ChallengeProof,
    ) -> Result<Vec<Scalar>, Fault> {
        const DISAGREES: &str = "disagrees with the challenge or with the opened parents";
        ensure_count("labeling_proofs", proof.labeling_proofs.len(), self.layers)?;
        let replica_id = decompose(&mut Discard, self.replica_id);
        let mut labels = Vec::with_capacity(self.layers);
        for (layer, stated) in proof.labeling_proofs.iter().enumerate() {
            let (label, labeling) =
                trace_label(sink, &replica_id, (node, layer), |i, l| parents[i][l]);
            if labeling != *stated {
                return Err(Fault::new(
                    format_args!("labeling_proofs[{layer}]"),
                    DISAGREES,
                ));
            }
            labels.push(label);
        }
        let last = proof.labeling_proofs.last();
        ensure(
            last == Some(&proof.encoding_proof),
            "encoding_proof",
            DISAGREES,
        )?;
        Ok(labels)
    }

    /// Checks that `labels` are the column of `node` under comm_c.
    fn trace_column(
        &self,
        sink: &mut impl Sink<Scalar>,
        opened: &ColumnProof,
        node: u64,
        labels: &[Scalar],
    ) -> Result<(), Fault> {
        let rows = &opened.column.rows;
        ensure_count("column.rows", rows.len(), self.layers)?;
        ensure_number("column.index", opened.column.index, node)?;
        let same = rows.iter().map(|row| &row.0).eq(labels);
        ensure(
            same,
            "column.rows",
            "are not the labels that the parents give",
        )?;
        let hash = poseidon(sink, labels);
        let tree = Shape::replica(self.circuit);
        trace_inclusion(
            sink,
            &opened.inclusion_proof,
            tree,
            (node, hash),
            self.comm_c,
        )
        .within("inclusion_proof")
    }
}
