//! Chooses the form of each key's bases. All GPUs get the same, since they share its pinned chunks.

use super::inputs::{GpuProfile, Machine, PlannedKey};
use crate::plan::dimensions::Location;
use crate::plan::footprint::{KeyLayout, ProofFootprint};
use crate::plan::limits::BaseForm;

/// The form in which the GPUs together prove the most partitions in a second. Other keys and programs do
/// not count, so that their coming and going has no key read again.
pub(super) fn best_form(machine: &Machine, key: &PlannedKey) -> BaseForm {
    let dimensions = &*key.dimensions;
    let [weierstrass, hessian] = BaseForm::ALL.map(|form| {
        let layout = KeyLayout::uniform(dimensions, Location::Device).in_form(form);
        let rate = |gpu: &GpuProfile| {
            let arena_bytes = (gpu.peak_attainable_bytes)
                .saturating_sub(gpu.fixed_bytes + dimensions.circuit_bytes);
            let footprint = ProofFootprint::new(layout.on(dimensions, gpu.limits), arena_bytes);
            footprint.map_or(0.0, |footprint| footprint.cost.seconds.recip())
        };
        machine.devices.iter().flatten().map(rate).sum::<f64>()
    });
    match hessian > weierstrass {
        true => BaseForm::Hessian,
        false => BaseForm::Weierstrass,
    }
}
