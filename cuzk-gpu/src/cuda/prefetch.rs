//! Brings the steps of a query to the device on a thread of its own, one step ahead of the kernels.

use std::sync::mpsc::{channel, Receiver, Sender};
use std::thread::Scope;

use cuzk_ffi::{DeviceSlice, Event, Stream};

use super::lane::{locate, Lane};
use super::reader::{ChunkCopy, KeyReader};
use super::staging::UploadStaging;
use super::storage::KeyStorage;
use crate::device::lease::Leased;
use crate::plan::{MsmStep, Region, SlotSteps, SCALAR_BYTES};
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
    /// The lane that those values make way for.
    pub express: Option<&'a Leased<Lane>>,
}

impl<'a> BaseSource<'a> {
    /// Pauses for as long as an urgent proof runs.
    pub fn make_way(&self) -> Result<(), DeviceError> {
        (self.express).map_or(Ok(()), |express| express.wait_until_free(self.copy.token))
    }

    /// Where a step's bases and its wide values are brought to.
    fn destinations(
        &self,
        steps: &SlotSteps,
        step: &MsmStep,
        slot: Region,
    ) -> Result<[DeviceSlice<'a>; 2], DeviceError> {
        let slot = locate(self.arena, slot)?;
        let [bases, values] = steps.slot_contents(step);
        let values = match steps.values_home {
            Some(home) => {
                locate(self.arena, home)?.elements(step.streamed_values.clone(), SCALAR_BYTES)?
            }
            None => slot.get(values)?,
        };
        Ok([slot.get(bases)?, values])
    }
}

/// A step whose inputs are on the device.
pub(super) struct ReadyStep<'a> {
    pub step: &'a MsmStep,
    pub bases: DeviceSlice<'a>,
    /// The wide values that have arrived with the step.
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
    /// same memory. `values` are the witness's wide values. The thread ends when this is dropped.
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
                let [bases, streamed_values] = source.destinations(steps, step, slot)?;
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
                let own = &values[ranks.start * SCALAR_BYTES..ranks.end * SCALAR_BYTES];
                source
                    .staging
                    .upload_all(source.copy.stream, &[(streamed_values, own)], &|| {
                        source.make_way()
                    })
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
                    self.source.destinations(self.steps, step, slot)?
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
