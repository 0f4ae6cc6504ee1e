//! The kernels alone, on data that stays on the GPU, for benchmarks.

use blstrs::{G1Affine, G1Projective, Scalar};
use cuzk_ffi::{device_info, Buffer, Curve, DeviceInfo, Span};
use cuzk_synth::{CompiledCircuit, Witness};

use super::circuit::DeviceCircuit;
use super::gpu::{Gpu, Workspace};
use super::msm::{multiply, Terms};
use super::plain::{bytes_of, bytes_of_mut};
use super::run::Parts;
use crate::{DeviceError, JobToken};

/// A GPU without keys or budgets. Each operation waits for its result.
pub struct Kernels {
    gpu: Gpu,
    /// Its properties.
    pub info: DeviceInfo,
}

impl Kernels {
    /// Opens a GPU by its CUDA ordinal.
    pub fn new(ordinal: u32) -> Result<Self, DeviceError> {
        let info = device_info(ordinal)?;
        let gpu = Gpu::new(ordinal, info.free_bytes)?;
        Ok(Self { gpu, info })
    }

    /// Copies points to the start of `to`.
    pub fn upload_points(&self, to: Span<'_>, points: &[G1Affine]) -> Result<(), DeviceError> {
        Ok(self.gpu.planner.upload(to, bytes_of(points))?)
    }

    /// Copies scalars to the start of `to`.
    pub fn upload(&self, to: Span<'_>, scalars: &[Scalar]) -> Result<(), DeviceError> {
        Ok(self.gpu.planner.upload(to, bytes_of(scalars))?)
    }

    /// Copies scalars from the start of `from`.
    pub fn download(&self, scalars: &mut [Scalar], from: Span<'_>) -> Result<(), DeviceError> {
        Ok(self.gpu.planner.download(bytes_of_mut(scalars), from)?)
    }

    /// Writes every byte of `span`.
    pub fn clear(&self, span: Span<'_>) -> Result<(), DeviceError> {
        self.on_lane(|space| Ok(space.stream.fill(span, 0)?))
    }

    /// `Σ scalars[i] · bases[i]`.
    pub fn msm(&self, bases: Span<'_>, scalars: Span<'_>) -> Result<G1Projective, DeviceError> {
        multiply::<G1Affine>(&self.gpu, Terms::OnDevice(bases, scalars))
    }

    /// Transforms in place, from natural order to bit-reversed, this many times over.
    pub fn ntt(&self, data: Span<'_>, times: u64) -> Result<(), DeviceError> {
        self.on_lane(|Workspace { stream, roots, .. }| {
            Ok((0..times).try_for_each(|_| stream.ntt(Curve::G1, data, roots, false))?)
        })
    }

    /// Uploads a circuit and a witness. The result evaluates the rows of A and B into `out`.
    pub fn rows<'a>(
        &'a self,
        circuit: &CompiledCircuit<Scalar>,
        witness: &Witness<Scalar>,
        out: [Span<'a>; 2],
    ) -> Result<impl Fn() -> Result<(), DeviceError> + 'a, DeviceError> {
        let (ordinal, planner, parts) = (self.gpu.ordinal, &self.gpu.planner, Parts::of(witness));
        let circuit = DeviceCircuit::new(ordinal, planner, circuit)?;
        let (buffer, lengths) = (
            Buffer::new(ordinal, parts.bytes())?,
            parts.0.map(<[u8]>::len),
        );
        parts.upload(planner, buffer.span())?;
        Ok(move || {
            let witness = Parts::place(lengths, buffer.span());
            self.on_lane(|space| Ok(circuit.evaluate(space.stream, witness, out)?))
        })
    }

    fn on_lane(
        &self,
        queue: impl FnOnce(Workspace<'_>) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        let mut lane = self.gpu.main.lease(&JobToken::default())?;
        let space = lane.workspace::<Scalar>(0)?;
        let stream = space.stream;
        queue(space)?;
        Ok(stream.spin()?)
    }
}
