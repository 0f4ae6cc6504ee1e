//! What all keys on one GPU share: its memory, its two lanes, and the main lane's arena.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use blstrs::Scalar;
use cuzk_ffi::{reserve_stacks, DeviceBuffer, DeviceInfo, Stream, TwiddleMatrices};
use parking_lot::Mutex;

use super::lane::Lane;
use super::memory::{Allocation, GpuMemory, HostBuffer};
use super::staging::UploadStaging;
use crate::lease::Leased;
use crate::plan::{DeviceLimits, FixedMemory};
use crate::{Budget, DeviceError, GpuMemoryLimits, JobToken, Priority};

/// The deepest stack of any kernel, which `cargo xtask kernels` prints.
const STACK_BYTES: usize = 1792;
/// About what the CUDA context takes besides the stacks.
const CONTEXT_BYTES: usize = 256 << 20;

/// What one key, or another lasting user, asks of the main lane.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ArenaNeeds {
    /// The arena without which it cannot work.
    pub least_bytes: usize,
    /// The arena that it was planned for.
    pub wanted_bytes: usize,
    /// Present if it may spill a vector, with the pinned memory that this is expected to take.
    pub spill_bytes: Option<usize>,
    /// Whether it is the key of critical jobs, for which the critical reserve was kept.
    pub is_critical: bool,
}

pub(super) struct Gpu {
    pub limits: DeviceLimits,
    pub fixed: FixedMemory,
    pub memory: GpuMemory,
    pub main: Leased<Lane>,
    /// For small critical proofs. Its kernels overtake the main lane's as blocks of those end.
    pub express: Leased<Lane>,
    /// Present if the device has fast convolutions. Both lanes read them.
    pub twiddle_matrices: Option<TwiddleMatrices>,
    /// For small copies; no kernel runs on it.
    pub copies: Stream,
    pub staging: UploadStaging,
    /// The idle buffers for witnesses and tiles that are uploaded while another caller has the lane.
    upload_buffers: Mutex<Vec<(Stream, Allocation)>>,
    /// Held from planning a key until its memory is allocated, so that no two plan for the same.
    pub placing: Mutex<()>,
    claims: Mutex<Vec<Weak<Mutex<ArenaNeeds>>>>,
    /// The sizes of the main lane's arena and spill buffer, for those who do not hold its lease.
    arena_bytes: AtomicUsize,
    spill_bytes: AtomicUsize,
}

impl Gpu {
    pub fn open(
        ordinal: u32,
        info: &DeviceInfo,
        allowed: GpuMemoryLimits,
    ) -> Result<Self, DeviceError> {
        reserve_stacks(ordinal, STACK_BYTES)?;
        let threads = (info.multiprocessors * info.resident_threads) as usize;
        let budget = allowed
            .cap
            .min(info.total_bytes.saturating_sub(allowed.reserve));
        let memory = GpuMemory::new(ordinal, budget, CONTEXT_BYTES + threads * STACK_BYTES)?;
        let limits = DeviceLimits {
            multiprocessors: info.multiprocessors as usize,
            shared_bytes: info.shared_bytes,
            hertz: 1e3 * f64::from(info.kilohertz),
            bus_bytes_per_second: measure_bus(ordinal)?,
        };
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
        let twiddle_matrices = limits.has_fast_convolutions().then(|| {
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
            placing: Mutex::default(),
            claims: Mutex::default(),
            arena_bytes: fixed.small_arena_bytes.into(),
            spill_bytes: 0.into(),
            limits,
            fixed,
            memory,
        })
    }

    pub fn ordinal(&self) -> u32 {
        self.memory.ordinal
    }

    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes.load(Ordering::Relaxed)
    }

    pub fn spill_bytes(&self) -> usize {
        self.spill_bytes.load(Ordering::Relaxed)
    }

    /// The most that any claim asks for, this one aside. The small arena is always there.
    pub fn needs_of_others(&self, own: Option<&ArenaClaim>) -> ArenaNeeds {
        let mut all = ArenaNeeds {
            least_bytes: self.fixed.small_arena_bytes,
            wanted_bytes: self.fixed.small_arena_bytes,
            ..ArenaNeeds::default()
        };
        let claims = self.claims.lock();
        let claims = claims.iter().filter_map(Weak::upgrade);
        for needs in claims.filter(|needs| own.is_none_or(|own| !Arc::ptr_eq(needs, &own.needs))) {
            let needs = *needs.lock();
            all.least_bytes = all.least_bytes.max(needs.least_bytes);
            all.wanted_bytes = all.wanted_bytes.max(needs.wanted_bytes);
            all.spill_bytes = all.spill_bytes.max(needs.spill_bytes);
            all.is_critical |= needs.is_critical;
        }
        all
    }

    /// The bytes that can be allocated now for work of this priority.
    pub fn available_for(&self, priority: Priority) -> Result<usize, DeviceError> {
        let reserve = match priority == Priority::Critical || self.needs_of_others(None).is_critical
        {
            true => 0,
            false => FixedMemory::CRITICAL_RESERVE,
        };
        Ok(self.memory.available()?.saturating_sub(reserve))
    }

    /// Runs `work` on the main lane, with an arena of at least `arena_bytes`. What that has beyond
    /// the claims on it is given back afterwards.
    pub fn on_main_lane<T>(
        &self,
        arena_bytes: usize,
        token: &JobToken,
        work: impl FnOnce(&mut Lane) -> Result<T, DeviceError>,
    ) -> Result<T, DeviceError> {
        let mut lane = self.main.lease(token)?;
        let outcome = self
            .grow(&mut lane, arena_bytes, token)
            .and_then(|()| work(&mut lane));
        self.trim(&mut lane);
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
    pub fn grow(
        &self,
        lane: &mut Lane,
        arena_bytes: usize,
        token: &JobToken,
    ) -> Result<(), DeviceError> {
        let Some(growth @ 1..) = arena_bytes.checked_sub(lane.arena.bytes()) else {
            return Ok(());
        };
        match growth.saturating_sub(self.available_for(token.priority())?) {
            0 => lane.arena.resize(&self.memory, arena_bytes),
            missing => Err(self.memory.shortage(missing)),
        }
    }

    fn trim(&self, lane: &mut Lane) {
        let claimed = self.needs_of_others(None);
        if lane.arena.bytes() > claimed.wanted_bytes {
            // After a failure the arena has some other size, which the next plan is made for.
            let _ = lane.arena.resize(&self.memory, claimed.wanted_bytes);
        }
        if claimed.spill_bytes.is_none() {
            lane.spill = Default::default();
        }
        self.arena_bytes
            .store(lane.arena.bytes(), Ordering::Relaxed);
        self.spill_bytes
            .store(lane.spill.bytes(), Ordering::Relaxed);
    }
}

/// Keeps the main lane's arena at a size. When it is dropped, the arena shrinks to the other claims.
pub(super) struct ArenaClaim {
    gpu: Arc<Gpu>,
    needs: Arc<Mutex<ArenaNeeds>>,
}

impl ArenaClaim {
    /// A claim on nothing yet.
    pub fn new(gpu: Arc<Gpu>) -> Self {
        let needs = Arc::default();
        let mut claims = gpu.claims.lock();
        claims.retain(|claim| claim.strong_count() > 0);
        claims.push(Arc::downgrade(&needs));
        drop(claims);
        Self { gpu, needs }
    }

    pub fn needs(&self) -> ArenaNeeds {
        *self.needs.lock()
    }

    /// Changes the claim, and makes the arena exactly `arena_bytes`, which may be less than other
    /// claims want. This waits for the lane only if something must change there.
    pub fn set(
        &self,
        needs: ArenaNeeds,
        arena_bytes: usize,
        host: &Budget,
        token: &JobToken,
    ) -> Result<(), DeviceError> {
        let gpu = &self.gpu;
        let before = std::mem::replace(&mut *self.needs.lock(), needs);
        let spill_bytes = needs.spill_bytes.unwrap_or(0);
        let stops_spilling = before.spill_bytes.is_some() && needs.spill_bytes.is_none();
        let keeps_spill_buffer = spill_bytes <= gpu.spill_bytes() && !stops_spilling;
        if arena_bytes == gpu.arena_bytes() && keeps_spill_buffer {
            return Ok(());
        }
        let outcome = gpu.on_main_lane(0, token, |lane| {
            lane.spill.reserve(gpu.ordinal(), spill_bytes, host)?;
            lane.arena.resize(&gpu.memory, arena_bytes)
        });
        outcome.inspect_err(|_| *self.needs.lock() = before)
    }
}

impl Drop for ArenaClaim {
    fn drop(&mut self) {
        *self.needs.lock() = ArenaNeeds::default();
        let others = self.gpu.needs_of_others(None);
        let frees_spill_buffer = others.spill_bytes.is_none() && self.gpu.spill_bytes() > 0;
        if self.gpu.arena_bytes() > others.wanted_bytes || frees_spill_buffer {
            // The lane is trimmed at the end of every lease, so a short one is all that this needs.
            let _ = self
                .gpu
                .on_main_lane(0, &JobToken::new(Priority::Critical), |_| Ok(()));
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
