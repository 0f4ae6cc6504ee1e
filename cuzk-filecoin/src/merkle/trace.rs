//! Traces of the stock inclusion gadgets.

use blstrs::Scalar;
use cuzk_synth::Sink;

use super::{Level, MerkleProof, Shape};
use crate::error::ensure;
use crate::Fault;

/// Checks that `leaf` is node `node` under `root`, as the gadget that allocates each level's index
/// bits and siblings and publishes the node's number.
pub(crate) fn trace_inclusion(
    sink: &mut impl Sink<Scalar>,
    proof: &MerkleProof,
    shape: Shape,
    (node, leaf): (u64, Scalar),
    root: Scalar,
) -> Result<(), Fault> {
    proof.check_path(shape, node, root)?;
    ensure(proof.leaf() == leaf, "leaf", "is not the opened value")?;
    let mut current = leaf;
    for level in proof.levels() {
        sink.bits(level.index, (level.hashes.len() + 1).ilog2());
        level.hashes.iter().for_each(|hash| sink.field(hash.0));
        current = climb(sink, shape, current, [level]);
    }
    sink.input(Scalar::from(node));
    ensure(current == root, "path", "does not hash to the root")
}

/// Hashes `node` up through checked levels whose index bits and siblings are already allocated.
pub(crate) fn climb<'a>(
    sink: &mut impl Sink<Scalar>,
    shape: Shape,
    mut node: Scalar,
    levels: impl IntoIterator<Item = &'a Level>,
) -> Scalar {
    for level in levels {
        let children = insert(sink, node, level);
        node = shape.hash(sink, &children[..=level.hashes.len()]);
    }
    node
}

/// Puts `node` among its 1 or 7 siblings. The gadget allocates the result of every selection.
fn insert(sink: &mut impl Sink<Scalar>, node: Scalar, level: &Level) -> [Scalar; 8] {
    let index = level.index as usize;
    // What position `at` would hold if the node belonged at `index`.
    let child = |index: usize, at: usize| match at.cmp(&index) {
        std::cmp::Ordering::Less => level.hashes[at].0,
        std::cmp::Ordering::Equal => node,
        std::cmp::Ordering::Greater => level.hashes[at - 1].0,
    };
    let mut children = [node; 8];
    if level.hashes.len() == 1 {
        children[..2].copy_from_slice(&[child(index, 0), child(index, 1)]);
        children[..2].iter().for_each(|&value| sink.field(value));
        return children;
    }

    let low = index & 3;
    sink.bits(u64::from(low == 0) | u64::from(low == 3) << 1, 2);
    for (at, slot) in children.iter_mut().enumerate() {
        // It decides from the lowest index bit up, assuming that the higher bits are those of `at`.
        if matches!(at & 3, 1 | 2) {
            sink.field(child(at & 6 | index & 1, at));
        }
        sink.field(child(at & 4 | low, at));
        *slot = child(index, at);
        sink.field(*slot);
    }
    children
}
