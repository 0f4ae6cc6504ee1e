//! Searches for the fastest MSM whose scratch memory fits.

use super::accumulation::{
    LaunchShape, AFFINE_REDUCTION_COST, RUN_ADDITION_COST, XYZZ_REDUCTION_COST,
};
use super::windows::Windows;
use super::{
    MsmDemand, MsmPlan, COUNTING_SORT_PASSES, FEWEST_WINDOWS, LONGEST_BATCH_SECONDS,
    MOST_BATCH_ENTRIES, MOST_EXTRA_WINDOWS, MOST_RUN_BASES, MOST_WINDOWS, SORT_PASS_COST,
};
use crate::plan::limits::DeviceLimits;

impl MsmPlan {
    /// The fastest plan whose scratch memory fits in `room` bytes, or else the smallest.
    pub fn new(demand: MsmDemand, limits: DeviceLimits, room: usize) -> Self {
        let candidate = |windows, batch| Self::with_windows(demand, limits, room, windows, batch);
        if demand.witnesses > 0 {
            return candidate(Windows::of_patterns(demand.witnesses), 1);
        }

        let [first_count, xyzz_count] = [AFFINE_REDUCTION_COST, XYZZ_REDUCTION_COST].map(|each| {
            let cost = |&count: &usize| {
                let buckets = Windows::of_scalar(count).all_buckets();
                count * demand.terms + (each * buckets as f64) as usize
            };
            let counts = (FEWEST_WINDOWS..=MOST_WINDOWS).rev();
            counts.min_by_key(cost).unwrap_or(MOST_WINDOWS)
        });
        let last_count = (xyzz_count + MOST_EXTRA_WINDOWS).min(MOST_WINDOWS);
        let addition = Self::addition_seconds(limits, demand.coordinate_bytes.max(48));
        let expected_terms = demand.expected_step_terms().max(1);
        let most_in_batch = (MOST_BATCH_ENTRIES / demand.step_terms.max(1))
            .min((LONGEST_BATCH_SECONDS / addition) as usize / expected_terms)
            .max(1);
        let least_entry_seconds = RUN_ADDITION_COST
            * Self::addition_seconds(limits, demand.coordinate_bytes)
            + COUNTING_SORT_PASSES * SORT_PASS_COST * Self::addition_seconds(limits, 48);

        let mut best = candidate(Windows::of_scalar(xyzz_count), 1);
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
                let plan = candidate(Windows::of_scalar(count), batch);
                let plan_merit = plan.merit(room);
                if plan_merit < best_merit {
                    (best, best_merit) = (plan, plan_merit);
                }
            }
        }
        best
    }

    /// The better of the plans with XYZZ buckets and with affine ones.
    fn with_windows(
        demand: MsmDemand,
        limits: DeviceLimits,
        room: usize,
        windows: Windows,
        batch: usize,
    ) -> Self {
        let mut xyzz = Self {
            demand,
            windows,
            shape: LaunchShape::new(limits, demand.coordinate_bytes),
            seconds: 0.0,
            limits,
            batch,
            most_runs: 0,
        };
        xyzz.seconds = xyzz.estimate();
        if xyzz.shape.run_threads == 0 || !(1..=MOST_RUN_BASES).contains(&demand.step_terms) {
            return xyzz;
        }

        // The first batch is the largest.
        let largest = xyzz.batch_size(demand.step_terms, 0..batch, demand.steps > 1);
        let with_runs = |most_runs| Self { most_runs, ..xyzz };
        let fits = |runs| with_runs(runs).scratch().bytes <= room;
        let mut affine = with_runs(xyzz.shape.in_runs(largest, fits).runs);
        affine.seconds = affine.estimate();
        match affine.merit(room) < xyzz.merit(room) {
            true => affine,
            false => xyzz,
        }
    }

    /// Plans that fit are ordered by their time, and before the others, which go by their size.
    fn merit(&self, room: usize) -> Result<f64, usize> {
        match self.scratch().bytes {
            bytes if bytes <= room => Ok(self.seconds),
            bytes => Err(bytes),
        }
    }
}
