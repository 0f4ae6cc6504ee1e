//! Makes a new key's points on the GPU, from the host's tables.

use std::sync::Arc;

use blstrs::Scalar;

use super::gpu::Gpu;
use super::memory::Allocation;
use super::plain::{bytes_of, curve_of};
use crate::host::fixed_base::Tables;
use crate::plan::aligned;
use crate::{DeviceError, FixedBase, JobToken, Query};

pub(super) struct DeviceTables {
    gpu: Arc<Gpu>,
    g1: Allocation,
    g2: Allocation,
}

impl DeviceTables {
    pub fn new(gpu: Arc<Gpu>, count: usize) -> Result<Self, DeviceError> {
        let tables = Tables::new(count);
        let upload = |bytes: &[u8]| {
            let table = gpu.memory.allocate(bytes.len())?;
            gpu.copies.upload(table.slice(), bytes)?;
            Ok::<_, DeviceError>(table)
        };
        Ok(Self {
            g1: upload(bytes_of(&tables.g1))?,
            g2: upload(bytes_of(&tables.g2))?,
            gpu,
        })
    }
}

impl FixedBase for DeviceTables {
    fn multiply(&self, query: Query, scalars: &[Scalar]) -> Result<Vec<u8>, DeviceError> {
        let table = if query == Query::BG2 {
            &self.g2
        } else {
            &self.g1
        };
        // Not zeros, so that the pages are faulted in here and not while the lease is held.
        let mut encoded = vec![1; scalars.len() * query.point_bytes()];
        let scalars = bytes_of(scalars);
        let arena_bytes = aligned(scalars.len()) + 3 * aligned(encoded.len());
        self.gpu
            .on_main_lane(arena_bytes, &JobToken::default(), |lane| {
                let (input, rest) = lane.arena.slice().split_at(aligned(scalars.len()))?;
                let (output, scratch) = rest.split_at(aligned(encoded.len()))?;
                let input = input.get(0..scalars.len())?;
                lane.compute.upload(input, scalars)?;
                lane.compute.multiply_generator(
                    curve_of(query, crate::BaseForm::Weierstrass),
                    output,
                    input,
                    table.slice(),
                    scratch,
                )?;
                Ok(lane.compute.download(&mut encoded, output)?)
            })?;
        Ok(encoded)
    }
}
