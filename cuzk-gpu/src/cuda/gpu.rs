//! What all keys on one GPU share: its memory, its two lanes, and the main lane's arena.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use blstrs::Scalar;
use cuzk_ffi::geometry::STACK_BYTES;
use cuzk_ffi::{
    imitate_shared_memory, reserve_stacks, DeviceBuffer, DeviceInfo, Stream, TwiddleMatrices,
};
use parking_lot::Mutex;

use super::lane::Lane;
use super::memory::{Allocation, GpuMemory, HostBuffer};
use super::staging::UploadStaging;
use crate::device::lease::Leased;
use crate::plan::{ArenaSize, DeviceLimits, FixedMemory, GpuProfile};
use crate::{Budget, DeviceError, GpuMemoryLimits, Imitation, JobToken};

/// About what the CUDA context takes besides the stacks.
const CONTEXT_BYTES: usize = 256 << 20;

pub(super) struct Gpu {
    /// Its speeds change when its kernels are timed.
    limits: Mutex<DeviceLimits>,
    pub fixed: FixedMemory,
    pub memory: GpuMemory,
    pub main: Leased<Lane>,
    /// For small critical proofs. Its kernels overtake the main lane's as blocks of those end.
    pub express: Leased<Lane>,
    /// Present if the device can convolve on its tensor cores. Both lanes read them.
    pub twiddle_matrices: Option<TwiddleMatrices>,
    /// For small copies; no kernel runs on it.
    pub copies: Stream,
    pub staging: UploadStaging,
    /// The idle buffers for witnesses and tiles that are uploaded while another caller has the lane.
    upload_buffers: Mutex<Vec<(Stream, Allocation)>>,
    /// The size that the main lane's arena has between leases.
    arena_bytes: AtomicUsize,
    /// The memory that no plan can divide: what is taken when the GPU is opened, without that arena, and
    /// the bases that callers keep here.
    pub fixed_bytes: AtomicUsize,
}

impl Gpu {
    pub fn open(
        ordinal: u32,
        info: &DeviceInfo,
        allowed: GpuMemoryLimits,
        imitation: Option<Imitation>,
    ) -> Result<Self, DeviceError> {
        reserve_stacks(ordinal, STACK_BYTES)?;
        let threads = (info.multiprocessors * info.resident_threads) as usize;
        let budget = allowed
            .cap
            .min(info.total_bytes.saturating_sub(allowed.reserve));
        let memory = GpuMemory::new(ordinal, budget, CONTEXT_BYTES + threads * STACK_BYTES)?;
        let mut limits = DeviceLimits {
            multiprocessors: info.multiprocessors as usize,
            shared_bytes: info.shared_bytes,
            hertz: 1e3 * f64::from(info.kilohertz),
            bus_bytes_per_second: measure_bus(ordinal)?,
            memory_bytes_per_second: info.memory_bytes_per_second * DeviceLimits::USABLE_BANDWIDTH,
            slowdowns: None,
        };
        if let Some(imitation) = imitation {
            limits = imitation.applied_to(limits);
            imitate_shared_memory(ordinal, limits.shared_bytes)?;
        }
        Self::new(limits, FixedMemory::for_budget(memory.available()?), memory)
    }

    pub fn new(
        limits: DeviceLimits,
        fixed: FixedMemory,
        memory: GpuMemory,
    ) -> Result<Self, DeviceError> {
        let ordinal = memory.ordinal;
        let needed = fixed.bytes() + fixed.small_arena_bytes;
        if let missing @ 1.. = needed.saturating_sub(memory.available()?) {
            return Err(memory.shortage(missing));
        }
        let lane = |compute| {
            let mut lane = Lane::new(ordinal, compute)?;
            lane.arena.resize(&memory, fixed.small_arena_bytes)?;
            Ok::<_, DeviceError>(lane)
        };
        let upload_buffer = |_| {
            Ok((
                Stream::new(ordinal)?,
                memory.allocate(FixedMemory::UPLOAD_BUFFER_BYTES)?,
            ))
        };
        let upload_buffers: Result<_, DeviceError> =
            (0..fixed.upload_buffers).map(upload_buffer).collect();
        let main = lane(Stream::new(ordinal)?)?;
        let twiddle_matrices = limits.has_tensor_convolutions().then(|| {
            let roots = main.roots.get::<Scalar>();
            TwiddleMatrices::new(ordinal, &main.compute, roots, limits.multiprocessors as u32)
        });
        Ok(Self {
            twiddle_matrices: twiddle_matrices.transpose()?,
            main: Leased::new(main),
            express: Leased::new(lane(Stream::urgent(ordinal)?)?),
            copies: Stream::new(ordinal)?,
            staging: UploadStaging::new(ordinal),
            upload_buffers: Mutex::new(upload_buffers?),
            arena_bytes: fixed.small_arena_bytes.into(),
            fixed_bytes: (memory.used() - fixed.small_arena_bytes).into(),
            limits: Mutex::new(limits),
            fixed,
            memory,
        })
    }

    pub fn ordinal(&self) -> u32 {
        self.memory.ordinal
    }

    pub fn limits(&self) -> DeviceLimits {
        *self.limits.lock()
    }

    pub fn set_limits(&self, limits: DeviceLimits) {
        *self.limits.lock() = limits;
    }

    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes.load(Ordering::Relaxed)
    }

    /// Asking for the free memory stalls the device for a moment.
    pub fn profile(&self) -> Result<GpuProfile, DeviceError> {
        self.memory.available()?;
        Ok(GpuProfile {
            limits: self.limits(),
            fixed_bytes: self.fixed_bytes.load(Ordering::Relaxed),
            small_arena_bytes: self.fixed.small_arena_bytes,
            allowed_bytes: self.memory.allowed(),
            attainable_bytes: self.memory.attainable(),
            peak_attainable_bytes: self.memory.attainable(),
        })
    }

    /// Gives the main lane this working memory, once the proof that has the lane has ended.
    pub fn set_arena(
        &self,
        size: ArenaSize,
        host: &Budget,
        token: &JobToken,
    ) -> Result<(), DeviceError> {
        self.on_main_lane(0, token, |lane| {
            lane.spill.resize(self.ordinal(), size.spill_bytes, host)?;
            lane.arena.resize(&self.memory, size.bytes)?;
            self.arena_bytes.store(size.bytes, Ordering::Relaxed);
            Ok(())
        })
    }

    /// Runs `work` on the main lane, with an arena of at least `arena_bytes`. What that has beyond
    /// its usual size is given back afterwards.
    pub fn on_main_lane<T>(
        &self,
        arena_bytes: usize,
        token: &JobToken,
        work: impl FnOnce(&mut Lane) -> Result<T, DeviceError>,
    ) -> Result<T, DeviceError> {
        let mut lane = self.main.lease(token)?;
        let outcome = (self.grow(&mut lane, arena_bytes)).and_then(|()| work(&mut lane));
        // After a failure the arena has some other size, which the next proof is planned for.
        let _ = lane.arena.resize(&self.memory, self.arena_bytes());
        outcome.map_err(|error| self.memory.classify(error))
    }

    /// An idle upload buffer, if one is wanted and there is one. It is idle again when this is dropped.
    pub fn take_upload_buffer(
        &self,
        is_wanted: bool,
    ) -> impl Deref<Target = Option<(Stream, Allocation)>> + '_ {
        let buffer = is_wanted.then(|| self.upload_buffers.lock().pop());
        scopeguard::guard(buffer.flatten(), |buffer| {
            self.upload_buffers.lock().extend(buffer);
        })
    }

    /// Makes the arena of the main lane, whose lease the caller holds, at least this large.
    pub fn grow(&self, lane: &mut Lane, arena_bytes: usize) -> Result<(), DeviceError> {
        let Some(growth @ 1..) = arena_bytes.checked_sub(lane.arena.bytes()) else {
            return Ok(());
        };
        match growth.saturating_sub(self.memory.available()?) {
            0 => lane.arena.resize(&self.memory, arena_bytes),
            missing => Err(self.memory.shortage(missing)),
        }
    }
}

/// The speed of copies from the host, in bytes a second. The best of a few counts.
fn measure_bus(ordinal: u32) -> Result<f64, DeviceError> {
    const BYTES: usize = 32 << 20;
    let stream = Stream::new(ordinal)?;
    let device = DeviceBuffer::new(ordinal, BYTES)?;
    let mut host = HostBuffer::new(ordinal, BYTES)?;
    let mut fastest: f64 = 0.0;
    for _ in 0..4 {
        let start = Instant::now();
        stream.upload(device.slice(), host.bytes_mut())?;
        fastest = fastest.max(BYTES as f64 / start.elapsed().as_secs_f64());
    }
    Ok(fastest)
}
