//! The proofs with which a GPU shows that the kernels of large proofs work.
//!
//! Plans of this size would not take all of those kernels by themselves, so each trial forces some.

use group::Curve as _;

use super::sample::Sample;
use crate::plan::{BaseForm, ByKernel, SCALAR_BYTES};
use crate::{
    Device, DeviceError, DeviceLimits, JobToken, KeyForm, LoadedKey, ProofPart, QuerySums,
};

/// The smallest domain whose convolutions can run on the tensor cores.
const ROWS: usize = 1 << 20;

/// The form of a key's bases, and what its plans assume.
#[derive(Clone, Copy)]
pub(crate) struct Trial {
    pub form: BaseForm,
    pub limits: DeviceLimits,
    pub most_arena_bytes: usize,
}

impl Trial {
    /// One as on a card with much fast memory, and one as on a card with little slow memory.
    pub fn all(limits: DeviceLimits) -> [Self; 2] {
        let trial = |form, slowdown_of_little_traffic, most_arena_bytes| Self {
            form,
            limits: DeviceLimits {
                slowdowns: Some(ByKernel {
                    projective: slowdown_of_little_traffic,
                    plain_ntts: slowdown_of_little_traffic,
                    ..ByKernel::ONES
                }),
                ..limits
            },
            most_arena_bytes,
        };
        [
            trial(BaseForm::Weierstrass, 1e3, usize::MAX),
            trial(BaseForm::Hessian, 1e-3, ROWS * SCALAR_BYTES * 15 / 8),
        ]
    }
}

pub(crate) fn sample(cpu: &dyn Device, form: KeyForm) -> Result<Sample, DeviceError> {
    Sample::new(cpu, [ROWS / 2000 + 1, 1000], form, &[2, 2])
}

/// Proves one witness alone and then all in a batch, and compares the total with the host device's.
pub(crate) fn gives_known_answer(
    sample: &Sample,
    key: &dyn LoadedKey,
    token: &JobToken,
) -> Result<bool, DeviceError> {
    let witnesses = Vec::from_iter(&sample.witnesses);
    let mut total = QuerySums::default();
    for (witnesses, part) in [
        (&witnesses[..1], ProofPart::Whole),
        (&witnesses, ProofPart::Witness),
    ] {
        let (sums, _) = key.prove(witnesses, part, token, &|| ())?;
        sums.into_iter().for_each(|sums| total += sums);
    }
    let in_g1 = (total.a + total.c).to_affine().to_compressed();
    let in_g2 = total.b.to_affine().to_compressed();
    let fingerprint = std::array::from_fn(|index| in_g1[index] ^ in_g2[index]);
    let known = match sample.dimensions.form {
        KeyForm::Stock => 0x2719_942e_4f8b_a4ca_0a9d_8c6c_87c9_4124,
        KeyForm::Derived => 0x1293_bbba_acea_d2cd_73da_7d93_3de9_c605,
    };
    Ok(u128::from_be_bytes(fingerprint) == known)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu;
    use crate::plan::{
        cards, BatchPlan, FixedMemory, KeyLayout, Location, ProofPlan, QuotientStep,
    };

    #[test]
    fn the_known_answers_are_those_of_the_host_device() {
        let token = JobToken::default();
        for form in [KeyForm::Stock, KeyForm::Derived] {
            let sample = sample(&*cpu(), form).unwrap();
            let key = sample.with_request(&token, |request| cpu().load(request));
            assert!(gives_known_answer(&sample, &*key.unwrap(), &token).unwrap());
        }
    }

    #[test]
    fn the_trials_reach_every_path_on_every_card_in_the_smallest_arena() {
        for form in [KeyForm::Stock, KeyForm::Derived] {
            let sample = sample(&*cpu(), form).unwrap();
            for (name, limits, _) in cards::ALL {
                let [much, little] = Trial::all(limits).map(|trial| {
                    let layout = KeyLayout::uniform(&sample.dimensions, Location::File);
                    let layout = layout.in_form(trial.form);
                    let key = layout.on(&sample.dimensions, trial.limits);
                    let arena = FixedMemory::for_budget(0).small_arena_bytes;
                    let arena = arena.min(trial.most_arena_bytes);
                    let witness = &sample.witnesses[0];
                    assert!(BatchPlan::first(key, &[witness.wide().count(); 2], arena).is_some());
                    ProofPlan::new(key, ProofPart::Whole, witness, None, arena).unwrap()
                });
                let is_affine = |query: &crate::plan::QueryPlan| query.msm.has_affine_buckets();
                assert!(much.witness_queries.iter().all(is_affine), "{name}");
                assert!(!little.witness_queries.iter().any(is_affine), "{name}");
                let [much, little] = [much, little].map(|plan| plan.quotient.unwrap());
                assert!(is_affine(&much.h) && much.h.msm.accumulation(1, 0..1, true).sort_tile > 0);
                assert_eq!(much.uses_tensor_cores, limits.has_tensor_convolutions());
                assert!(!little.uses_tensor_cores && little.steps.contains(&QuotientStep::Spill));
            }
        }
    }
}
