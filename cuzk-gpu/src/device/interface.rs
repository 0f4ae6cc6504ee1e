//! What every device can do.

use std::num::NonZeroUsize;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_synth::Witness;
use ff::PrimeField;
use group::Group as _;
use pasta_curves::{pallas, vesta};

use crate::math::curves::AffinePoint;
use crate::plan::{ArenaSize, DeviceLimits, GpuProfile, KeyDimensions, KeyLayout};
use crate::{
    Budget, DeviceError, Direction, G1Ntt, JobToken, KeyShape, KeySource, Placement, ProofPart,
    Query, SharedChunks,
};

/// A GPU, or the host's processors.
pub trait Device:
    Compute<G1Affine> + Compute<G2Affine> + Compute<pallas::Affine> + Compute<vesta::Affine>
{
    /// One line that says what the device is.
    fn description(&self) -> String;

    /// The device's own memory that is in use by any process, if it has any.
    fn memory_in_use(&self) -> Option<u64>;

    /// What this process has of that memory, by its own accounts.
    fn memory(&self) -> Option<DeviceMemory>;

    /// The host memory that proving allocates for a witness with this many wide values.
    fn host_bytes_per_proof(&self, shape: &KeyShape, wide: usize) -> usize;

    /// What a plan needs to know of a GPU, or `None` for the host's processors. Asking stalls a GPU
    /// for a moment.
    fn profile(&self) -> Result<Option<GpuProfile>, DeviceError>;

    /// Times the kernels that compete, and returns the limits that its plans follow from now on. That
    /// takes an arena of [`Timing::ARENA_BYTES`](crate::Timing::ARENA_BYTES), and several short leases that
    /// add up to at most about two seconds. There are none for the host's processors.
    fn time_kernels(&self, token: &JobToken) -> Result<Option<DeviceLimits>, DeviceError>;

    /// Whether every kind of kernel that large proofs use gives a known answer.
    fn has_sound_kernels(&self, token: &JobToken) -> Result<bool, DeviceError>;

    /// Gives the device the working memory that all keys share. This waits for the running proof.
    fn set_arena(
        &self,
        size: ArenaSize,
        host: &Budget,
        token: &JobToken,
    ) -> Result<(), DeviceError>;

    /// Prepares a key for proving. Every point has been found on its curve once this and the first
    /// [`LoadedKey::place`] have succeeded.
    fn load(&self, request: LoadRequest<'_>) -> Result<Box<dyn LoadedKey>, DeviceError>;

    /// Prepares to make about `count` points of a new key.
    fn fixed_base(&self, count: usize) -> Result<Box<dyn FixedBase>, DeviceError>;

    /// The NTTs over G1 that derive a key.
    fn g1_ntt(&self) -> &dyn G1Ntt;
}

/// A GPU's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceMemory {
    /// The GPU's CUDA ordinal.
    pub ordinal: u32,
    /// All the memory that the GPU has.
    pub total: u64,
    /// What the engine may use, as far as other processes left it free when that was last asked.
    pub budget: u64,
    /// How much of that it has taken.
    pub used: u64,
}

impl DeviceMemory {
    /// For implementations of [`Device`] outside this crate.
    #[doc(hidden)]
    pub fn new(ordinal: u32, total: u64, budget: u64, used: u64) -> Self {
        Self {
            ordinal,
            total,
            budget,
            used,
        }
    }
}

/// The affine points of BLS12-381's G1 or G2, of Pallas, or of Vesta.
pub trait Group: AffinePoint {
    /// The device's primitives for this group.
    #[doc(hidden)]
    fn on(device: &dyn Device) -> &dyn Compute<Self>;
}

/// The scalars of BLS12-381, of Pallas, or of Vesta.
pub trait ScalarField: PrimeField {
    /// A group with these scalars.
    #[doc(hidden)]
    type Group: Group<Scalar = Self>;
}

macro_rules! groups {
    ($($affine:ty),*) => {$(
        impl Group for $affine {
            fn on(device: &dyn Device) -> &dyn Compute<Self> {
                device
            }
        }
    )*};
}

groups!(G1Affine, G2Affine, pallas::Affine, vesta::Affine);

impl ScalarField for Scalar {
    type Group = G1Affine;
}

impl ScalarField for pallas::Scalar {
    type Group = pallas::Affine;
}

impl ScalarField for vesta::Scalar {
    type Group = vesta::Affine;
}

/// A device's primitives over one group. Each runs in the job's place in the device's queue.
pub trait Compute<G: Group>: Send + Sync {
    /// `Σ scalars[i] · bases[i]`.
    fn msm(
        &self,
        job: &JobToken,
        bases: &[G],
        scalars: &[G::Scalar],
    ) -> Result<G::Curve, DeviceError>;

    /// Copies bases to where the device multiplies them fastest.
    fn load_bases(&self, bases: &[G]) -> Result<Box<dyn LoadedBases<G>>, DeviceError>;

    /// The number-theoretic transform, in place and in natural order.
    fn ntt(
        &self,
        job: &JobToken,
        values: &mut [G::Scalar],
        direction: Direction,
    ) -> Result<(), DeviceError>;
}

/// Bases that stay on their device.
pub trait LoadedBases<G: Group>: Send + Sync {
    /// `Σ scalars[i] · bases[i]`, over as many of the first bases as there are scalars.
    fn msm(&self, job: &JobToken, scalars: &[G::Scalar]) -> Result<G::Curve, DeviceError>;
}

/// A key that is to be loaded.
#[derive(Clone, Copy)]
pub struct LoadRequest<'a> {
    /// Its circuit, and the columns of its queries.
    pub shape: &'a Arc<KeyShape>,
    /// What the plan knows of it.
    pub dimensions: &'a Arc<KeyDimensions>,
    /// Its points.
    pub source: &'a Arc<dyn KeySource>,
    /// What it shares with its copies on other GPUs.
    pub shared: &'a Arc<SharedChunks>,
    /// The host's memory for keys.
    pub host: &'a Budget,
    /// Gives the load its priority, and cancels it.
    pub token: &'a JobToken,
}

/// A key and its circuit, ready on a device.
pub trait LoadedKey: Send + Sync {
    /// Computes a part of each witness's sums. Callers on several threads lease the device one at
    /// a time, and `started` is called whenever this one gets the lease.
    fn prove(
        &self,
        witnesses: &[&Witness<Scalar>],
        part: ProofPart,
        token: &JobToken,
        started: &dyn Fn(),
    ) -> Result<(Vec<QuerySums>, StageTimes), DeviceError>;

    /// How many witnesses, each with at most this many wide values, [`ProofPart::Witness`] best
    /// takes in one pass over the key. It is 1 if they would share little or nothing.
    fn best_batch_size(&self, most_wide: usize) -> NonZeroUsize;

    /// Where the key is.
    fn placement(&self) -> Placement;

    /// Frees the chunks that are not where `layout` has them, and then reads those that are missing.
    ///
    /// Proofs go on meanwhile and after a failure, and read from the file what has no other place. The
    /// same call goes on where one that was cancelled, or that lacked memory, has stopped.
    fn place(&self, layout: &KeyLayout, token: &JobToken) -> Result<(), DeviceError>;
}

/// Multiplies the groups' generators, to make keys.
pub trait FixedBase: Send + Sync {
    /// Each scalar times the generator of the query's group, as a key file encodes it.
    fn multiply(&self, query: Query, scalars: &[Scalar]) -> Result<Vec<u8>, DeviceError>;
}

/// A proof before α and β are added and before it is blinded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuerySums {
    /// The A query times the witness.
    pub a: G1Projective,
    /// The B query in G2 times the witness.
    pub b: G2Projective,
    /// The H query times the quotient, plus the L query times the auxiliary variables.
    pub c: G1Projective,
}

impl Default for QuerySums {
    fn default() -> Self {
        let zero = G1Projective::identity();
        let b = G2Projective::identity();
        Self {
            a: zero,
            b,
            c: zero,
        }
    }
}

impl AddAssign for QuerySums {
    fn add_assign(&mut self, other: Self) {
        self.a += other.a;
        self.b += other.b;
        self.c += other.c;
    }
}

/// The device's time for each stage of a proof.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct StageTimes {
    /// Evaluating the rows of A and B.
    pub rows: Duration,
    /// The transforms that give the quotient: six with a stock key, and four with a derived one.
    pub ntt: Duration,
    /// The multiplication of the quotient with the H query.
    pub msm_h: Duration,
    /// The multiplications of the witness with the L, A and B queries.
    pub msm_witness: Duration,
}

impl StageTimes {
    /// All stages together. On a GPU that is the time of the kernels, without waits for the bus.
    pub fn total(&self) -> Duration {
        self.rows + self.ntt + self.msm_h + self.msm_witness
    }
}

impl AddAssign for StageTimes {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.ntt += other.ntt;
        self.msm_h += other.msm_h;
        self.msm_witness += other.msm_witness;
    }
}
