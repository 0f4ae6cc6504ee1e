//! Brings the steps of a query to the device on a thread of its own, one step ahead of the kernels.

use std::sync::mpsc::{channel, Receiver, Sender};
use std::thread::Scope;

use cuzk_ffi::{DeviceSlice, Event, Stream};

use super::lane::locate;
use super::reader::{ChunkCopy, KeyReader};
use super::staging::UploadStaging;
use super::storage::KeyStorage;
use crate::plan::{MsmStep, SlotSteps, SCALAR_BYTES};
use crate::DeviceError;

/// Where the bases of steps come from, and the arena that their slots lie in.
#[derive(Clone, Copy)]
pub(super) struct BaseSource<'a> {
    pub reader: &'a KeyReader,
    pub storage: &'a KeyStorage,
    pub copy: ChunkCopy<'a>,
    /// What a witness's values pass through.
    pub staging: &'a UploadStaging,
    pub arena: DeviceSlice<'a>,
}

/// A step whose inputs are on the device.
pub(super) struct ReadyStep<'a> {
    pub step: &'a MsmStep,
    pub bases: DeviceSlice<'a>,
    /// The step's part of a streamed witness's wide values.
    pub values: DeviceSlice<'a>,
}

pub(super) struct Prefetcher<'a> {
    source: BaseSource<'a>,
    steps: &'a SlotSteps,
    compute: &'a Stream,
    /// A message for each slot that has been filled.
    filled: Receiver<Result<(), DeviceError>>,
    /// For each step that used a slot, the end of its kernels.
    released: Sender<Event>,
}

impl<'a> Prefetcher<'a> {
    /// Starts to fill the slots once the kernels queued so far have ended, since those may use the
    /// same memory. `values` are a streamed witness's wide values. The thread ends when this is dropped.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        source: BaseSource<'a>,
        steps: &'a SlotSteps,
        values: &'a [u8],
        compute: &'a Stream,
    ) -> Result<Self, DeviceError>
    where
        'a: 'scope,
    {
        let (report, filled) = channel();
        let (released, slots_are_free) = channel::<Event>();
        if steps.steps.iter().any(MsmStep::uses_slot) {
            for _ in &steps.slots {
                let _ = released.send(compute.record()?);
            }
            let fill = move |step: &MsmStep, slot, is_free: Event| {
                is_free.wait()?;
                let [bases, streamed_values] =
                    slot_contents(locate(source.arena, slot)?, steps, step)?;
                if step.streams_bases {
                    source.reader.copy_chunks(
                        source.storage,
                        source.copy,
                        steps.query,
                        step.chunks.clone(),
                        bases,
                    )?;
                }
                let ranks = &step.streamed_values;
                source.staging.upload(
                    source.copy.stream,
                    streamed_values,
                    &values[ranks.start * SCALAR_BYTES..ranks.end * SCALAR_BYTES],
                )
            };
            scope.spawn(move || {
                let with_slots = steps
                    .with_slots()
                    .filter_map(|(step, slot)| Some((step, slot?)));
                for ((step, slot), is_free) in with_slots.zip(slots_are_free) {
                    if report.send(fill(step, slot, is_free)).is_err() {
                        break;
                    }
                }
            });
        }
        Ok(Self {
            source,
            steps,
            compute,
            filled,
            released,
        })
    }

    /// Has `submit` queue the kernels of each step in turn. It is also given the step's number.
    pub fn for_each_step(
        self,
        mut submit: impl FnMut(usize, ReadyStep<'a>) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        let query = self.steps.query;
        for (number, (step, slot)) in self.steps.with_slots().enumerate() {
            let [mut bases, values] = match slot {
                Some(slot) => {
                    // The thread ends early only by a panic, which its scope passes on.
                    self.filled.recv().unwrap_or(Err(DeviceError::Cancelled))?;
                    slot_contents(locate(self.source.arena, slot)?, self.steps, step)?
                }
                None => Default::default(),
            };
            if !step.streams_bases {
                bases = self
                    .source
                    .storage
                    .resident_bases(query)
                    .elements(step.points.clone(), query.point_bytes())?;
            }
            submit(
                number,
                ReadyStep {
                    step,
                    bases,
                    values,
                },
            )?;
            if slot.is_some() {
                // After the last step, no one listens.
                let _ = self.released.send(self.compute.record()?);
            }
        }
        Ok(())
    }
}

fn slot_contents<'a>(
    slot: DeviceSlice<'a>,
    steps: &SlotSteps,
    step: &MsmStep,
) -> Result<[DeviceSlice<'a>; 2], DeviceError> {
    let [bases, values] = step.slot_contents(steps.query);
    Ok([slot.get(bases)?, slot.get(values)?])
}
