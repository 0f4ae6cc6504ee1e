//! What must hold for every plan.

use cuzk_ffi::geometry::SORT_TILE_THREADS;

use crate::plan::arena::ArenaLayout;
use crate::plan::dimensions::WideValues;
use crate::plan::footprint::most_spill_bytes;
use crate::plan::*;
use crate::{ProofPart, Query};

/// The plans for the expected witnesses fit the arena that was chosen, and the least one.
pub fn check_key_plan(
    dimensions: &KeyDimensions,
    limits: DeviceLimits,
    arena: ArenaSize,
    plan: &KeyPlan,
) {
    for (_, locations) in plan.layout.locations.iter() {
        assert!(locations.is_sorted_by_key(|&location| location != Location::Device));
    }
    let key = plan.layout.on(dimensions, limits);
    let placement = plan.layout.placement(dimensions);
    assert!(arena.bytes >= plan.least_arena_bytes);
    for arena_bytes in [arena.bytes, plan.least_arena_bytes] {
        let proof = ProofPlan::new(key, ProofPart::Whole, dimensions, None, arena_bytes).unwrap();
        check_proof_plan(key, ProofPart::Whole, dimensions, arena_bytes, &proof);
        let streamed = (placement.host + placement.file) as usize;
        assert!(proof.cost.bus_bytes >= streamed + 2 * proof.spill_bytes());
        assert!(arena_bytes < arena.bytes || proof.spill_bytes() <= arena.spill_bytes);
    }
    if let Some(batch) = BatchPlan::first(key, &[dimensions.most_wide; 19], arena.bytes) {
        assert!((2..=10).contains(&batch.witnesses.len()));
        check_batch_plan(key, arena.bytes, &batch);
    }
}

pub fn check_batch_plan(key: PlacedKey<'_>, arena_bytes: usize, plan: &BatchPlan) {
    check_regions(&plan.layout, arena_bytes);
    for query in &plan.queries {
        check_steps(key, &query.steps);
        check_msm(&query.patterns, query.scratch);
        check_msm(&query.wide, query.scratch);
        let (count, wide) = (plan.witnesses.len(), query.wide.demand);
        let (kind, all_outputs) = (query.steps.query, count.next_multiple_of(wide.outputs));
        assert!(wide.outputs <= count);
        assert!(count * wide.output_bases * kind.point_bytes() <= query.gathered.bytes);
        let points = count + all_outputs * query.wide.shifts().len();
        assert!(points * kind.jacobian_bytes() <= query.results.bytes);
    }
}

pub fn check_proof_plan(
    key: PlacedKey<'_>,
    part: ProofPart,
    wide: &dyn WideValues,
    arena_bytes: usize,
    plan: &ProofPlan,
) {
    check_regions(&plan.layout, arena_bytes);
    let is_wanted = |&query: &Query| match query {
        Query::H => part != ProofPart::Witness,
        _ => part != ProofPart::Quotient && !key.dimensions.chunks[query].is_empty(),
    };
    let wanted = [Query::L, Query::A, Query::BG2, Query::H]
        .into_iter()
        .filter(is_wanted);
    let queries = plan
        .witness_queries
        .iter()
        .chain(plan.quotient.iter().map(|quotient| &quotient.h));
    assert!(queries.clone().map(|query| query.steps.query).eq(wanted));
    for query in queries {
        check_steps(key, &query.steps);
        check_msm(&query.msm, query.scratch);
    }

    // Each wide value is on the device whenever a step or an instance needs it.
    let (WitnessSource::Arena(regions) | WitnessSource::UploadBuffer(regions)) = plan.witness;
    let is_streamed = regions.values.bytes < wide.count() * SCALAR_BYTES;
    for step in plan
        .witness_queries
        .iter()
        .flat_map(|query| &query.steps.steps)
    {
        let needed = wide.below(64 * step.words.start)..wide.below(64 * step.words.end);
        assert!(!is_streamed || step.streamed_values == needed);
    }
    if plan.uploads_values_in_steps() {
        let first = &plan.witness_queries[0].steps;
        let mut next = 0;
        for step in &first.steps {
            let ranks = &step.streamed_values;
            assert_eq!(std::mem::replace(&mut next, ranks.end), ranks.start);
            assert!(ranks.start <= wide.below(64 * step.words.start));
            assert!(ranks.end >= wide.below(64 * step.words.end));
        }
        assert_eq!(next * SCALAR_BYTES, regions.values.bytes);
    }
    let Some(quotient) = &plan.quotient else {
        return;
    };
    if is_streamed {
        let groups = quotient.row_groups.as_ref().unwrap();
        let instances = groups
            .groups
            .iter()
            .flat_map(|(instances, _)| instances.clone());
        assert!(instances.eq(0..key.dimensions.instance_columns.len()));
        let mut next = groups.linked_values;
        for (_, ranks) in &groups.groups {
            assert_eq!(std::mem::replace(&mut next, ranks.end), ranks.start);
            assert!((groups.linked_values + ranks.len()) * SCALAR_BYTES <= groups.buffer.bytes);
        }
        assert_eq!(next, wide.count());
    }
    if quotient.steps.contains(&QuotientStep::Spill) {
        let spill = quotient.spill;
        let covered = spill.on_device.bytes + spill.host_bytes;
        assert!(covered == key.dimensions.vector_bytes() || spill.packing.is_some());
        assert!(spill.staging.bytes > 0);
        let on_host = key.dimensions.vector_bytes() - spill.on_device.bytes;
        let reserved = most_spill_bytes(key.dimensions, arena_bytes);
        assert!(on_host <= reserved || wide.count() > key.dimensions.most_wide);
    }
}

/// Regions lie in the arena, and those that are alive together do not overlap.
fn check_regions(layout: &ArenaLayout, arena_bytes: usize) {
    let regions: Vec<_> = layout
        .regions
        .iter()
        .filter(|named| named.region.bytes > 0)
        .collect();
    let end = |region: Region| region.offset + region.bytes;
    for (index, one) in regions.iter().enumerate() {
        assert!(
            end(one.region) <= arena_bytes && one.region.offset % 256 == 0,
            "{} {one:?}",
            one.name
        );
        for other in &regions[..index] {
            let apart_in_time = one.lifetime.end() < other.lifetime.start()
                || other.lifetime.end() < one.lifetime.start();
            let apart_in_space =
                end(one.region) <= other.region.offset || end(other.region) <= one.region.offset;
            assert!(apart_in_time || apart_in_space, "{one:?} {other:?}");
        }
    }
}

/// Every base is used once, from where it lies, and each step fits its slot.
fn check_steps(key: PlacedKey<'_>, steps: &SlotSteps) {
    let query = steps.query;
    let mut next = 0;
    for (step, slot) in steps.with_slots() {
        assert_eq!(
            std::mem::replace(&mut next, step.points.end),
            step.points.start
        );
        for location in &key.locations[query][step.chunks.clone()] {
            assert_eq!(step.streams_bases, *location != Location::Device);
        }
        assert!(steps.slot_contents(step)[1].end <= slot.map_or(0, |slot| slot.bytes));
    }
    let last = key.dimensions.chunks[query].last();
    assert_eq!(next, last.map_or(0, |chunk| chunk.points.end));
}

/// Whatever number of terms a step turns out to have, the launcher's conditions hold.
fn check_msm(msm: &MsmPlan, region: Region) {
    let scratch = msm.scratch();
    let MsmDemand {
        coordinate_bytes,
        step_terms,
        ..
    } = msm.demand;
    assert!(scratch.bytes <= region.bytes && msm.shifts().len() <= MOST_PARTIAL_SUMS);
    assert!(msm.batches().flatten().eq(0..msm.windows.count));
    for terms in
        [1, step_terms / 7, step_terms * 2 / 3, step_terms].map(|terms| terms.min(step_terms))
    {
        for (windows, has_content) in msm.batches().zip([true, false].into_iter().cycle()) {
            let entries = terms * windows.len();
            let has_content = has_content && msm.demand.steps > 1;
            let how = msm.accumulation(terms, windows.clone(), has_content);
            let buckets = msm.windows.buckets(windows.clone());
            assert!(4 * buckets <= scratch.bucket_ends.bytes);
            if how.sort_tile > 0 {
                // Five words for each group of buckets and for each tile.
                let width = 255 / msm.windows.count;
                let bits = width + msm.demand.outputs.next_power_of_two().ilog2() as usize;
                let low_bits = bits.div_ceil(2).min(width - 1);
                assert!(low_bits <= 11 && msm.windows.buckets(0..1) >> low_bits <= 1 << 11);
                let groups = buckets >> low_bits;
                let words = 5 * (groups + entries / (SORT_TILE_THREADS * how.sort_tile));
                assert!(msm.demand.witnesses == 0 && 4 * words <= scratch.sort.bytes);
            }
            assert!(16 * entries.max(how.runs * how.run_length) <= scratch.entries.bytes);
            if !msm.has_affine_buckets() {
                assert!(how.segments > 0 || entries == 0);
                assert!(how.segments * msm.shape.sum_bytes <= scratch.head_sums.bytes);
                continue;
            }
            assert_eq!(msm.demand.form, BaseForm::Weierstrass);
            let threads = msm.run_threads();
            assert!(how.runs * how.run_length >= entries && how.runs.is_multiple_of(threads));
            assert!(how.runs * 2 * coordinate_bytes <= scratch.run_sums.bytes);
            let numerators = how.runs.max(msm.shape.resident_threads);
            assert!(numerators * msm.shape.numerator_bytes <= scratch.numerators.bytes);
            let tails = usize::from(has_content) * msm.windows.buckets(windows);
            assert!(tails * 2 * coordinate_bytes <= scratch.tails.bytes);
        }
    }
}
