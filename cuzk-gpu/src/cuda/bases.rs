//! Bases that a caller keeps on the GPU, outside any key.

use std::marker::PhantomData;
use std::sync::atomic::Ordering;
use std::sync::Arc;

use super::gpu::Gpu;
use super::memory::Allocation;
use super::msm::{multiply, Operand};
use super::plain::{bytes_of, CudaGroup};
use crate::error::check_lengths;
use crate::{DeviceError, JobToken, LoadedBases};

pub(super) struct DeviceBases<G> {
    gpu: Arc<Gpu>,
    memory: Allocation,
    _group: PhantomData<G>,
}

impl<G: CudaGroup> DeviceBases<G> {
    pub fn new(gpu: Arc<Gpu>, bases: &[G]) -> Result<Self, DeviceError> {
        if let missing @ 1.. = size_of_val(bases).saturating_sub(gpu.memory.available()?) {
            return Err(gpu.memory.shortage(missing));
        }
        let memory = gpu.memory.allocate(size_of_val(bases))?;
        gpu.staging
            .upload(&gpu.copies, memory.slice(), bytes_of(bases))?;
        gpu.fixed_bytes
            .fetch_add(size_of_val(bases), Ordering::Relaxed);
        Ok(Self {
            gpu,
            memory,
            _group: PhantomData,
        })
    }
}

impl<G> Drop for DeviceBases<G> {
    fn drop(&mut self) {
        (self.gpu.fixed_bytes).fetch_sub(self.memory.slice().bytes(), Ordering::Relaxed);
    }
}

impl<G: CudaGroup> LoadedBases<G> for DeviceBases<G> {
    fn msm(&self, job: &JobToken, scalars: &[G::Scalar]) -> Result<G::Curve, DeviceError> {
        let all = self.memory.slice();
        check_lengths(
            scalars.len().min(all.bytes() / size_of::<G>()),
            scalars.len(),
        )?;
        let bases = Operand::OnDevice(all.elements(0..scalars.len(), size_of::<G>())?);
        multiply::<G>(&self.gpu, bases, Operand::OnHost(bytes_of(scalars)), job)
    }
}
