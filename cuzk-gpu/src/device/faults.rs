//! A device that fails now and then, for soak tests of what lies above it.

use std::num::NonZeroUsize;
use std::sync::Arc;

use blstrs::Scalar;
use cuzk_synth::Witness;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::{
    ArenaSize, Budget, Compute, Device, DeviceError, DeviceLimits, DeviceMemory, Direction,
    FixedBase, G1Ntt, GpuProfile, Group, JobToken, KeyLayout, KeyShape, LoadRequest, LoadedKey,
    Placement, ProofPart, QuerySums, StageTimes,
};

/// A fault that passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    /// One bit of a partition's result is wrong.
    BitFlip,
    /// A load or a proof fails as it does when another process has taken a GPU's memory.
    OutOfMemory,
}

/// The probability of each fault, from 0 to 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    /// For each call of [`LoadedKey::prove`].
    pub bit_flip: f64,
    /// For each call of [`LoadedKey::prove`] and [`Device::load`].
    pub out_of_memory: f64,
}

/// Wraps a device, and injects faults into its loads and proofs. Its plain MSMs and NTTs stay right,
/// so it passes a self-test.
pub struct FaultyDevice {
    inner: Arc<dyn Device>,
    injector: Injector,
}

impl FaultyDevice {
    /// The seed decides how many chances pass before each fault, however threads take their turns.
    pub fn new(inner: Arc<dyn Device>, seed: u64, rates: Rates) -> Self {
        let injector = Injector {
            draws: Arc::new([seed, !seed].map(|seed| Mutex::new(StdRng::seed_from_u64(seed)))),
            rates,
            observer: Arc::new(|_| ()),
        };
        Self { inner, injector }
    }

    /// Has `observer` called for each fault that is injected.
    pub fn on_fault(mut self, observer: impl Fn(Fault) + Send + Sync + 'static) -> Self {
        self.injector.observer = Arc::new(observer);
        self
    }
}

#[derive(Clone)]
struct Injector {
    /// One sequence for each [`Fault`]. With a shared one, the order of threads would decide which
    /// fault gets which number.
    draws: Arc<[Mutex<StdRng>; 2]>,
    rates: Rates,
    observer: Arc<dyn Fn(Fault) + Send + Sync>,
}

impl Injector {
    /// If the fault strikes, this returns a generator for its details.
    fn strike(&self, fault: Fault, rate: f64) -> Option<StdRng> {
        let (chance, seed): (f64, u64) = self.draws[fault as usize].lock().gen();
        (chance < rate).then(|| {
            (self.observer)(fault);
            StdRng::seed_from_u64(seed)
        })
    }

    fn allocate(&self) -> Result<(), DeviceError> {
        match self.strike(Fault::OutOfMemory, self.rates.out_of_memory) {
            Some(_) => Err(DeviceError::OutOfMemory {
                memory: crate::DEVICE_MEMORY,
                needed: 1 << 30,
                free: 1 << 29,
                total: 1 << 31,
            }),
            None => Ok(()),
        }
    }

    fn corrupt(&self, sums: &mut [QuerySums]) {
        let strike = (!sums.is_empty()).then(|| self.strike(Fault::BitFlip, self.rates.bit_flip));
        let Some(mut rng) = strike.flatten() else {
            return;
        };
        let limbs = &mut sums[rng.gen_range(0..sums.len())].c.as_mut().x.l;
        // The top limb stays, so that the coordinate remains below the modulus.
        limbs[rng.gen_range(0..limbs.len() - 1)] ^= 1 << rng.gen_range(0..u64::BITS);
    }
}

impl<G: Group> Compute<G> for FaultyDevice {
    fn msm(
        &self,
        job: &JobToken,
        bases: &[G],
        scalars: &[G::Scalar],
    ) -> Result<G::Curve, DeviceError> {
        G::on(&*self.inner).msm(job, bases, scalars)
    }

    fn load_bases(&self, bases: &[G]) -> Result<Box<dyn crate::LoadedBases<G>>, DeviceError> {
        G::on(&*self.inner).load_bases(bases)
    }

    fn ntt(
        &self,
        job: &JobToken,
        values: &mut [G::Scalar],
        direction: Direction,
    ) -> Result<(), DeviceError> {
        G::on(&*self.inner).ntt(job, values, direction)
    }
}

impl Device for FaultyDevice {
    fn description(&self) -> String {
        format!("{}, with injected faults", self.inner.description())
    }

    fn memory_in_use(&self) -> Option<u64> {
        self.inner.memory_in_use()
    }

    fn memory(&self) -> Option<DeviceMemory> {
        self.inner.memory()
    }

    fn host_bytes_per_proof(&self, shape: &KeyShape, wide: usize) -> usize {
        self.inner.host_bytes_per_proof(shape, wide)
    }

    fn profile(&self) -> Result<Option<GpuProfile>, DeviceError> {
        self.inner.profile()
    }

    fn time_kernels(&self, token: &JobToken) -> Result<Option<DeviceLimits>, DeviceError> {
        self.inner.time_kernels(token)
    }

    fn has_sound_kernels(&self, token: &JobToken) -> Result<bool, DeviceError> {
        self.inner.has_sound_kernels(token)
    }

    fn set_arena(
        &self,
        size: ArenaSize,
        host: &Budget,
        token: &JobToken,
    ) -> Result<(), DeviceError> {
        self.inner.set_arena(size, host, token)
    }

    fn load(&self, request: LoadRequest<'_>) -> Result<Box<dyn LoadedKey>, DeviceError> {
        self.injector.allocate()?;
        Ok(Box::new(FaultyKey {
            inner: self.inner.load(request)?,
            injector: self.injector.clone(),
        }))
    }

    fn fixed_base(&self, count: usize) -> Result<Box<dyn FixedBase>, DeviceError> {
        self.inner.fixed_base(count)
    }

    fn g1_ntt(&self) -> &dyn G1Ntt {
        self.inner.g1_ntt()
    }
}

struct FaultyKey {
    inner: Box<dyn LoadedKey>,
    injector: Injector,
}

impl LoadedKey for FaultyKey {
    fn prove(
        &self,
        witnesses: &[&Witness<Scalar>],
        part: ProofPart,
        token: &JobToken,
        started: &dyn Fn(),
    ) -> Result<(Vec<QuerySums>, StageTimes), DeviceError> {
        self.injector.allocate()?;
        let (mut sums, times) = self.inner.prove(witnesses, part, token, started)?;
        self.injector.corrupt(&mut sums);
        Ok((sums, times))
    }

    fn best_batch_size(&self, most_wide: usize) -> NonZeroUsize {
        self.inner.best_batch_size(most_wide)
    }

    fn placement(&self) -> Placement {
        self.inner.placement()
    }

    fn place(&self, layout: &KeyLayout, token: &JobToken) -> Result<(), DeviceError> {
        self.inner.place(layout, token)
    }
}
