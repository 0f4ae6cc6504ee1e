//! Makes a new key's points on the GPU, from the host's tables.

use std::sync::Arc;

use blstrs::Scalar;
use cuzk_ffi::Buffer;

use super::curve_of;
use super::gpu::{aligned, copy_in, take, Gpu, Workspace};
use super::plain::bytes_of;
use crate::budget::Reservation;
use crate::host::fixed_base::Tables;
use crate::{DeviceError, FixedBase, JobToken, Query};

pub(super) struct DeviceTables {
    gpu: Arc<Gpu>,
    g1: Buffer,
    g2: Buffer,
    _memory: Reservation,
}

impl DeviceTables {
    pub fn new(gpu: Arc<Gpu>, count: usize) -> Result<Self, DeviceError> {
        let tables = Tables::new(count);
        let _memory = gpu
            .budget
            .take(size_of_val(&tables.g1[..]) + size_of_val(&tables.g2[..]), 0)?;
        let g1 = copy_in(gpu.ordinal, &gpu.planner, bytes_of(&tables.g1))?;
        let g2 = copy_in(gpu.ordinal, &gpu.planner, bytes_of(&tables.g2))?;
        Ok(Self {
            gpu,
            g1,
            g2,
            _memory,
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
        let bytes = aligned(scalars.len()) + 3 * aligned(encoded.len());
        let mut lane = self.gpu.main.lease(&JobToken::default())?;
        let Workspace {
            stream, mut free, ..
        } = lane.workspace::<Scalar>(bytes)?;

        let [input, output] = [scalars.len(), encoded.len()].map(|bytes| take(&mut free, bytes));
        stream.upload(input, scalars)?;
        stream.multiply_generator(curve_of(query), output, input, table.span(), free)?;
        stream.download(&mut encoded, output)?;
        Ok(encoded)
    }
}
