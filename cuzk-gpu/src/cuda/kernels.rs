//! The kernels alone, on data that stays on the GPU, for benchmarks.

use blstrs::{G1Affine, G1Projective, Scalar};
use cuzk_ffi::{device_info, CudaError, Curve, DeviceBuffer, DeviceInfo, DeviceSlice, Stream};
use cuzk_synth::{CompiledCircuit, Side, Witness};

use super::circuit::{DeviceCircuit, RowOutput};
use super::gpu::Gpu;
use super::lane::{upload_new, Lane};
use super::msm::{multiply, Operand};
use super::plain::{bytes_of, bytes_of_mut};
use super::timing::time_kernels;
use super::witness::{locate_witness, upload_witness};
use crate::plan::{ArenaSize, ArenaTooSmall, WitnessRegions};
use crate::{Budget, DeviceError, DeviceLimits, GpuMemoryLimits, JobToken, Timing};

/// A GPU without keys. Each operation waits for its result.
pub struct Kernels {
    gpu: Gpu,
    /// Its properties.
    pub info: DeviceInfo,
}

impl Kernels {
    /// Opens a GPU by its CUDA ordinal.
    pub fn new(ordinal: u32) -> Result<Self, DeviceError> {
        let info = device_info(ordinal)?;
        let gpu = Gpu::open(ordinal, &info, GpuMemoryLimits::default(), None)?;
        // A quarter of the GPU's memory, so that no MSM's time includes an allocation.
        let size = ArenaSize {
            bytes: gpu.memory.available()? / 4,
            spill_bytes: 0,
        };
        gpu.set_arena(size, &Budget::new("host memory", 0), &JobToken::default())?;
        Ok(Self { gpu, info })
    }

    /// Copies points to the start of `to`.
    pub fn upload_points(
        &self,
        to: DeviceSlice<'_>,
        points: &[G1Affine],
    ) -> Result<(), DeviceError> {
        Ok(self.gpu.copies.upload(to, bytes_of(points))?)
    }

    /// Copies scalars to the start of `to`.
    pub fn upload(&self, to: DeviceSlice<'_>, scalars: &[Scalar]) -> Result<(), DeviceError> {
        Ok(self.gpu.copies.upload(to, bytes_of(scalars))?)
    }

    /// Copies scalars from the start of `from`.
    pub fn download(
        &self,
        scalars: &mut [Scalar],
        from: DeviceSlice<'_>,
    ) -> Result<(), DeviceError> {
        Ok(self.gpu.copies.download(bytes_of_mut(scalars), from)?)
    }

    /// Writes every byte of `slice`.
    pub fn clear(&self, slice: DeviceSlice<'_>) -> Result<(), DeviceError> {
        self.run(|lane| lane.compute.fill(slice, 0))
    }

    /// `Σ scalars[i] · bases[i]`.
    pub fn msm(
        &self,
        bases: DeviceSlice<'_>,
        scalars: DeviceSlice<'_>,
    ) -> Result<G1Projective, DeviceError> {
        multiply::<G1Affine>(
            &self.gpu,
            Operand::OnDevice(bases),
            Operand::OnDevice(scalars),
            &JobToken::default(),
        )
    }

    /// Transforms in place, from natural order to bit-reversed, this many times over.
    pub fn ntt(&self, data: DeviceSlice<'_>, times: u64) -> Result<(), DeviceError> {
        self.run(|lane| {
            let roots = lane.roots.get::<Scalar>();
            (0..times).try_for_each(|_| lane.compute.ntt(Curve::G1, data, roots, false))
        })
    }

    /// Uploads a circuit and a witness. The result evaluates the rows of A and B into `out`.
    pub fn rows<'a>(
        &'a self,
        circuit: &CompiledCircuit<Scalar>,
        witness: &Witness<Scalar>,
        out: [DeviceSlice<'a>; 2],
    ) -> Result<impl Fn() -> Result<(), DeviceError> + 'a, DeviceError> {
        let gpu = &self.gpu;
        let regions = WitnessRegions::in_buffer(circuit.columns(), witness, self.info.total_bytes);
        let regions = regions.map_err(|ArenaTooSmall(bytes)| gpu.memory.shortage(bytes))?;
        let buffer =
            DeviceBuffer::new(gpu.ordinal(), regions.values.offset + regions.values.bytes)?;
        upload_witness(
            &gpu.staging,
            &gpu.copies,
            buffer.slice(),
            regions,
            witness,
            || Ok(()),
        )?;
        let circuit = DeviceCircuit::of_matrices(gpu.ordinal(), &gpu.copies, circuit, None)?;
        Ok(move || {
            let witness = locate_witness(buffer.slice(), regions)?;
            self.run(|lane| {
                [Side::A, Side::B]
                    .into_iter()
                    .zip(out)
                    .try_for_each(|(side, rows)| {
                        let output = RowOutput {
                            rows,
                            factor: None,
                            other_factor: None,
                        };
                        circuit.evaluate(
                            &lane.compute,
                            side,
                            circuit.all_instances(),
                            &witness,
                            output,
                        )
                    })
            })
        })
    }

    /// Times the competing kernels as an engine does, but on only `own` of the multiprocessors. A
    /// neighbour has the others, and either idles or takes the memory's time. Returns the limits that follow.
    pub fn time_beside(
        &self,
        own: usize,
        takes_bandwidth: bool,
    ) -> Result<DeviceLimits, DeviceError> {
        let (gpu, token) = (&self.gpu, JobToken::default());
        // Loading a kernel would wait for the neighbour to end.
        time_kernels(gpu, &token)?;
        let neighbour = Stream::new(gpu.ordinal())?;
        let stop = upload_new(gpu.ordinal(), &gpu.copies, &[0; 4])?;
        let memory = DeviceBuffer::new(
            gpu.ordinal(),
            usize::from(takes_bandwidth) * Timing::ARENA_BYTES,
        )?;
        let whole = gpu.limits();
        let part = DeviceLimits {
            multiprocessors: own,
            ..whole
        };
        let others = whole.multiprocessors.saturating_sub(own) as u32;
        neighbour.occupy(others, stop.slice(), memory.slice())?;
        gpu.set_limits(part);
        let timing = time_kernels(gpu, &token);
        gpu.set_limits(whole);
        gpu.copies.upload(stop.slice(), &[1; 4])?;
        neighbour.spin()?;
        Ok(part.corrected_by(timing?))
    }

    fn run(&self, submit: impl FnOnce(&Lane) -> Result<(), CudaError>) -> Result<(), DeviceError> {
        self.gpu.on_main_lane(0, &JobToken::default(), |lane| {
            submit(lane)?;
            Ok(lane.compute.spin()?)
        })
    }
}
