//! Inputs whose answers are known.

use anyhow::{ensure, Result};
use blstrs::{G1Affine, G1Projective, Scalar};
use cuzk_core::filecoin::{CircuitId, Request};
use cuzk_filecoin::Claim;
use cuzk_gpu::root_of_unity;
use cuzk_synth::{CompiledCircuit, Witness};
use ff::Field;
use group::Group;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::msm::known_terms;

/// Larger MSMs repeat the bases. Each repetition has its own memory and its own scalar.
const LOG_DIFFERENT_BASES: u32 = 20;
const TASK: usize = 1 << 14;
/// The index of the one NTT output that is checked. That output depends on every input and pass.
const PROBE: usize = 0x2d2d_2d2d;

/// A sample request's first partition, whose witness satisfies its circuit.
pub struct Partition {
    pub(super) claim: Claim,
    pub(super) circuit: CompiledCircuit<Scalar>,
    pub(super) witness: Witness<Scalar>,
}

impl Partition {
    pub(super) fn new(id: CircuitId) -> Result<Self> {
        let claim = Request::sample(id, 0).check()?;
        let circuit = id.compile()?;
        let witness = claim.witness(0)?;
        ensure!(
            circuit.first_unsatisfied_row(&witness)?.is_none(),
            "the witness is wrong"
        );
        Ok(Self {
            claim,
            circuit,
            witness,
        })
    }
}

/// Random scalars, and bases with known logarithms. A smaller size takes the first of them.
pub struct Problem {
    pub(super) scalars: Vec<Scalar>,
    pub(super) bases: Vec<G1Affine>,
    logarithms: Vec<Scalar>,
}

impl Problem {
    pub(super) fn new(log_n: u32) -> Result<Self> {
        let (bases, logarithms) = known_terms::<G1Affine>(log_n.min(LOG_DIFFERENT_BASES))?;
        let part = |task: usize| {
            let mut rng = ChaCha8Rng::seed_from_u64(!(task as u64));
            (0..TASK.min(1 << log_n)).map(move |_| Scalar::random(&mut rng))
        };
        let tasks = (0..(1usize << log_n).div_ceil(TASK)).into_par_iter();
        let scalars = tasks.flat_map_iter(part).collect();
        Ok(Self {
            scalars,
            bases,
            logarithms,
        })
    }

    pub(super) fn sum(&self, log_n: u32) -> G1Projective {
        let terms = self.scalars[..1 << log_n].par_iter().enumerate();
        let logarithm = terms.map(|(i, scalar)| scalar * self.logarithms[i % self.bases.len()]);
        G1Projective::generator() * logarithm.sum::<Scalar>()
    }

    /// An index into the transform in natural order, and the value there.
    pub(super) fn probe(&self, log_n: u32) -> (usize, Scalar) {
        let index = PROBE % (1 << log_n);
        let x = root_of_unity::<Scalar>(log_n).pow_vartime([index as u64]);
        let part = |(task, scalars): (usize, &[Scalar])| {
            let value = scalars.iter().rfold(Scalar::ZERO, |sum, s| sum * x + s);
            value * x.pow_vartime([(task * TASK) as u64])
        };
        let parts = self.scalars[..1 << log_n].par_chunks(TASK).enumerate();
        (index, parts.map(part).sum())
    }
}
