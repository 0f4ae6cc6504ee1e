//! Searches for the fastest MSM whose scratch memory fits.

use super::accumulation::{LaunchShape, AFFINE_REDUCTION_COST, PROJECTIVE_REDUCTION_COST};
use super::windows::Windows;
use super::{
    MsmDemand, MsmPlan, FEWEST_WINDOWS, LONGEST_BATCH_SECONDS, MOST_BATCH_ENTRIES,
    MOST_EXTRA_WINDOWS, MOST_WINDOWS,
};
use crate::plan::limits::{BaseForm, Cost, DeviceLimits};

impl MsmPlan {
    /// The fastest plan whose scratch memory fits in `room` bytes, or else the smallest.
    pub fn new(demand: MsmDemand, limits: DeviceLimits, room: usize) -> Self {
        let shape = LaunchShape::new(limits, demand.coordinate_bytes, demand.form);
        let candidate =
            |windows, batch| Self::projective(demand, shape, windows, batch).or_affine(room);
        if demand.witnesses > 0 {
            return candidate(Windows::of_patterns(demand.witnesses), 1);
        }

        let windows = |count| Windows::of_scalar(count, demand.outputs);
        let [first_count, projective_count] = [AFFINE_REDUCTION_COST, PROJECTIVE_REDUCTION_COST]
            .map(|each| {
                let cost = |&count: &usize| {
                    let buckets = windows(count).all_buckets();
                    count * demand.terms + (each * buckets as f64) as usize
                };
                let counts = (FEWEST_WINDOWS..=MOST_WINDOWS).rev();
                counts.min_by_key(cost).unwrap_or(MOST_WINDOWS)
            });
        let last_count = (projective_count + MOST_EXTRA_WINDOWS).min(MOST_WINDOWS);
        let addition =
            LaunchShape::new(limits, demand.coordinate_bytes.max(48), demand.form).addition_seconds;
        let expected_terms = demand.expected_step_terms().max(1);
        let most_in_batch = (MOST_BATCH_ENTRIES / demand.step_terms.max(1))
            .min((LONGEST_BATCH_SECONDS / addition) as usize / expected_terms)
            .max(1);
        let least_entry_seconds = shape.least_entry_seconds();

        let mut best = candidate(windows(projective_count), 1);
        let mut best_merit = best.merit(room);
        for count in first_count..=last_count {
            let least_seconds = (count * demand.terms) as f64 * least_entry_seconds;
            if best_merit.is_ok_and(|seconds| seconds < least_seconds) {
                break;
            }
            let mut sizes =
                Vec::from([1, 2, 3, 4, 6, 8, count].map(|batches| count.div_ceil(batches)));
            sizes.dedup();
            for batch in sizes.into_iter().filter(|&batch| batch <= most_in_batch) {
                let plan = candidate(windows(count), batch);
                let plan_merit = plan.merit(room);
                if plan_merit < best_merit {
                    (best, best_merit) = (plan, plan_merit);
                }
            }
        }
        best
    }

    /// The plan that `plan::timing` times. It is the same whatever the device's speeds are, and has affine
    /// buckets if its bases can.
    pub(in crate::plan) fn for_timing(terms: usize, form: BaseForm, limits: DeviceLimits) -> Self {
        let demand = MsmDemand {
            form,
            ..MsmDemand::in_one_step(48, terms)
        };
        let shape = LaunchShape::new(limits, demand.coordinate_bytes, form);
        let projective = Self::projective(demand, shape, Windows::of_scalar(14, 1), 7);
        projective.affine(0).unwrap_or(projective)
    }

    fn projective(demand: MsmDemand, shape: LaunchShape, windows: Windows, batch: usize) -> Self {
        let mut plan = Self {
            demand,
            windows,
            shape,
            cost: Cost::default(),
            batch,
            most_runs: 0,
        };
        plan.cost = plan.estimate();
        plan
    }

    /// The same windows and batches with affine buckets, and with as many runs as pay and fit in `room`.
    fn affine(self, room: usize) -> Option<Self> {
        let MsmDemand {
            steps, step_terms, ..
        } = self.demand;
        if self.shape.run_threads == 0 || step_terms == 0 {
            return None;
        }
        // The first batch is the largest.
        let largest = self.batch_size(step_terms, 0..self.batch, steps > 1);
        let with_runs = |most_runs| Self { most_runs, ..self };
        let fits = |runs| with_runs(runs).scratch().bytes <= room;
        let mut plan = with_runs(self.shape.in_runs(largest, fits).runs);
        plan.cost = plan.estimate();
        Some(plan)
    }

    fn or_affine(self, room: usize) -> Self {
        let is_better = |affine: &Self| affine.merit(room) < self.merit(room);
        self.affine(room).filter(is_better).unwrap_or(self)
    }

    /// Plans that fit are ordered by their time, and before the others, which go by their size.
    fn merit(&self, room: usize) -> Result<f64, usize> {
        match self.scratch().bytes {
            bytes if bytes <= room => Ok(self.cost.seconds),
            bytes => Err(bytes),
        }
    }
}
