//! A full PoSt request without sealing: the challenges do not depend on the commitments.

use cuzk_synth::Discard;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::wire::{SectorEntry, SectorProof};
use super::Slots;
use crate::hash::poseidon;
use crate::merkle::{random_node, SampleTree, Shape};
use crate::proof_type::ProofType;
use crate::untrusted::List;
use crate::wire::{to_bincode, Element};
use crate::Request;

pub(crate) fn fill_sample(request: &mut Request, proof_type: ProofType, rng: &mut ChaCha8Rng) {
    let slots = Slots::of(proof_type);
    let randomness = random_node(rng);
    let first_sector = rng.gen_range(1..1 << 20);
    let seed = rng.gen();
    let entry = |position: usize| {
        let rng = &mut ChaCha8Rng::from_seed(seed);
        rng.set_stream(position as u64);
        let sector_id = first_sector + position as u64;
        let challenged = slots.leaves(randomness, sector_id, position);
        let leaves = challenged
            .iter()
            .map(|&leaf| (leaf, random_node(rng)))
            .collect();
        let mut tree = SampleTree::sparse(Shape::replica(proof_type.circuit), leaves, rng);
        let comm_c = random_node(rng);
        let comm_r_last = tree.root();
        to_bincode(&SectorEntry {
            sector_id,
            comm_r: Element(poseidon(&mut Discard, &[comm_c, comm_r_last])),
            sectors: List(vec![SectorProof {
                inclusion_proofs: challenged.iter().map(|&leaf| tree.open(leaf)).collect(),
                comm_c: Element(comm_c),
                comm_r_last: Element(comm_r_last),
            }]),
        })
    };
    request.vanilla_proofs = (0..slots.sectors()).into_par_iter().map(entry).collect();
    request.randomness = randomness.to_bytes_le().to_vec();
}
