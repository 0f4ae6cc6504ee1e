//! A key on a GPU: it is placed by a `KeyPlan`, and each call plans its work for where the key then is.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use blstrs::Scalar;
use cuzk_ffi::DeviceSlice;
use cuzk_synth::Witness;
use parking_lot::{Mutex, RwLock, RwLockUpgradableReadGuard};

use super::batch::multiply_batch;
use super::circuit::DeviceCircuit;
use super::context::{ProveContext, UnfinishedSums};
use super::gpu::{ArenaClaim, ArenaNeeds, Gpu};
use super::lane::Lane;
use super::prefetch::BaseSource;
use super::prove::prove_partition;
use super::queue::KernelQueue;
use super::storage::{ChunkCopy, KeyReader, KeyStorage};
use super::witness::upload_witness;
use crate::budget::Reservation;
use crate::plan::{
    BatchPlan, FixedMemory, KeyBudgets, KeyDimensions, KeyPlan, Needs, PlacedKey, ProofPlan,
    ProvingNeeds, WitnessRegions,
};
use crate::{
    DeviceError, Forecast, JobToken, KeyShape, KeySource, LoadRequest, LoadedKey, Placement,
    Priority, ProofPart, QuerySums, StageTimes,
};

/// A key moves only if that brings the time of its proofs below this share.
const WORTH_MOVING: f64 = 0.97;

pub(super) struct CudaKey {
    pub gpu: Arc<Gpu>,
    pub reader: KeyReader,
    circuit: DeviceCircuit,
    /// Proofs read it, and a move waits for those.
    pub storage: RwLock<KeyStorage>,
    /// A copy of the storage's totals that can be read during a move.
    placement: Mutex<Placement>,
    _circuit_memory: Reservation,
    pub claim: ArenaClaim,
}

/// Plans a key for the memory that is free now, and for what it has itself if it is `loaded`.
fn plan_key(
    gpu: &Gpu,
    dimensions: &KeyDimensions,
    request: LoadRequest<'_>,
    loaded: Option<&CudaKey>,
) -> Result<KeyPlan, DeviceError> {
    let own_device = loaded.map_or(0, |key| {
        key.placement().device as usize + dimensions.circuit_bytes
    });
    let own_host = loaded.map_or(0, |key| key.reader.staging.lock().bytes());
    let others = gpu.needs_of_others(loaded.map(|key| &key.claim));
    let arena_bytes = gpu.arena_bytes();
    let budgets = KeyBudgets {
        device: gpu.available_for(request.token.priority())? + own_device + arena_bytes,
        others_least_arena: others.least_bytes,
        others_arena: others.wanted_bytes.min(arena_bytes),
        most_resident: request.most_resident,
        may_stream: request.may_stream,
        host: request.host.free() + request.pinned.bytes() + own_host + gpu.spill_bytes(),
    };
    KeyPlan::new(dimensions, gpu.limits, budgets).map_err(|Needs(bytes)| {
        gpu.memory
            .shortage(bytes.saturating_sub(budgets.device).max(1))
    })
}

pub(super) fn forecast(
    gpu: &Gpu,
    shape: &KeyShape,
    request: LoadRequest<'_>,
) -> Result<Forecast, DeviceError> {
    let dimensions = KeyDimensions::new(shape, request.queries());
    let plan = plan_key(gpu, &dimensions, request, None)?;
    let placement = KeyPlan::placement(&dimensions, &plan.locations);
    let staging_bytes = usize::from(placement.file > 0) * dimensions.largest_chunk_bytes();
    let working_host_bytes = plan.proving.spill_bytes + staging_bytes;
    request
        .host
        .reserve(working_host_bytes.saturating_sub(gpu.spill_bytes()))?;
    Ok(Forecast {
        placement,
        working_device_bytes: (plan.arena_bytes + dimensions.circuit_bytes) as u64,
        working_host_bytes: working_host_bytes as u64,
        bus_bytes_per_partition: plan.proving.cost.bus_bytes as u64,
        bus_bytes_per_second: gpu.limits.bus_bytes_per_second as u64,
        time_per_partition: Duration::try_from_secs_f64(plan.proving.cost.seconds).ok(),
    })
}

fn claim_arena(
    claim: &ArenaClaim,
    plan: &KeyPlan,
    is_critical: bool,
    request: LoadRequest<'_>,
) -> Result<(), DeviceError> {
    let needs = ArenaNeeds {
        least_bytes: plan.least_arena_bytes,
        wanted_bytes: plan.proving.arena_bytes.max(plan.least_arena_bytes),
        // Only a key with all the arena that it wants is sure never to spill.
        spill_bytes: (plan.arena_bytes < plan.ideal_arena_bytes)
            .then_some(plan.proving.spill_bytes),
        is_critical,
    };
    claim.set(needs, plan.arena_bytes, request.host, request.token)
}

impl CudaKey {
    pub fn load(
        gpu: Arc<Gpu>,
        shape: Arc<KeyShape>,
        source: Arc<dyn KeySource>,
        request: LoadRequest<'_>,
    ) -> Result<Self, DeviceError> {
        let dimensions = KeyDimensions::new(&shape, request.queries());
        let mut storage = KeyStorage::new(&dimensions);
        let claim = ArenaClaim::new(gpu.clone());

        let placing = gpu.placing.lock();
        let plan = plan_key(&gpu, &dimensions, request, None)?;
        claim_arena(
            &claim,
            &plan,
            request.token.priority() == Priority::Critical,
            request,
        )?;
        let _circuit_memory = gpu.memory.reserve(dimensions.circuit_bytes)?;
        let circuit = DeviceCircuit::new(gpu.ordinal(), &gpu.copies, &shape)?;
        let buffers = storage.allocate(&dimensions, &plan.locations, &gpu.memory)?;
        drop(placing);

        let reader = KeyReader {
            ordinal: gpu.ordinal(),
            shape,
            dimensions,
            source,
            host: request.host.clone(),
            staging: Mutex::default(),
        };
        storage.fill(&reader, &plan.locations, buffers, request, true)?;
        Ok(Self {
            placement: Mutex::new(KeyPlan::placement(&reader.dimensions, storage.locations())),
            storage: RwLock::new(storage),
            gpu,
            reader,
            circuit,
            _circuit_memory,
            claim,
        })
    }

    pub fn placed<'a>(&'a self, storage: &'a KeyStorage) -> PlacedKey<'a> {
        PlacedKey {
            dimensions: &self.reader.dimensions,
            locations: storage.locations(),
            limits: self.gpu.limits,
        }
    }

    fn move_if_worthwhile(&self, request: LoadRequest<'_>) -> Result<bool, DeviceError> {
        let gpu = &self.gpu;
        let dimensions = &self.reader.dimensions;
        let storage = self.storage.upgradable_read();
        let is_worthwhile = |plan: &KeyPlan| {
            let now = ProvingNeeds::new(self.placed(&storage), gpu.arena_bytes());
            let is_faster = now.map_or(true, |now| {
                plan.proving.cost.seconds < WORTH_MOVING * now.cost.seconds
            });
            is_faster || self.placement().device as usize > request.most_resident
        };
        if !is_worthwhile(&plan_key(gpu, dimensions, request, Some(self))?) {
            return Ok(false);
        }

        // Waiting for this key's proofs takes a while, in which other keys may be placed.
        let storage = RwLockUpgradableReadGuard::upgrade(storage);
        let mut storage = scopeguard::guard(storage, |storage| {
            *self.placement.lock() = KeyPlan::placement(dimensions, storage.locations());
        });
        let placing = gpu.placing.lock();
        let plan = plan_key(gpu, dimensions, request, Some(self))?;
        storage.release(&plan.locations);
        claim_arena(&self.claim, &plan, self.claim.needs().is_critical, request)?;
        let buffers = storage.allocate(dimensions, &plan.locations, &gpu.memory)?;
        drop(placing);
        storage.fill(&self.reader, &plan.locations, buffers, request, false)?;
        Ok(true)
    }
}

impl LoadedKey for CudaKey {
    fn prove(
        &self,
        witnesses: &[&Witness<Scalar>],
        part: ProofPart,
        token: &JobToken,
        started: &dyn Fn(),
    ) -> Result<(Vec<QuerySums>, StageTimes), DeviceError> {
        self.reader.shape.check(witnesses)?;
        let call = ProveCall {
            key: self,
            storage: &self.storage.read(),
            token,
            started,
        };
        let mut sums = Vec::new();
        let mut times = StageTimes::default();
        while let rest @ [first, ..] = &witnesses[sums.len()..] {
            let batch = match part {
                ProofPart::Witness => call.prove_batch(rest),
                _ => Ok(None),
            };
            let outcome = batch
                .transpose()
                .unwrap_or_else(|| call.prove_one(first, part));
            let (unfinished, spent) = outcome.map_err(|error| self.gpu.memory.classify(error))?;
            sums.extend(unfinished.into_iter().map(UnfinishedSums::finish));
            times += spent;
        }
        Ok((sums, times))
    }

    fn best_batch_size(&self, most_wide: usize) -> NonZeroUsize {
        let storage = self.storage.read();
        BatchPlan::best_size(self.placed(&storage), most_wide, self.gpu.arena_bytes())
    }

    fn placement(&self) -> Placement {
        *self.placement.lock()
    }

    fn relocate(&self, request: LoadRequest<'_>) -> Result<bool, DeviceError> {
        self.move_if_worthwhile(request)
            .map_err(|error| self.gpu.memory.classify(error))
    }
}

type Outcome = (Vec<UnfinishedSums>, StageTimes);

/// One call of [`LoadedKey::prove`]. It plans before it asks for a lane, so that the device does not
/// wait for that, and plans again only if the arena has shrunk in between.
struct ProveCall<'a> {
    key: &'a CudaKey,
    storage: &'a KeyStorage,
    token: &'a JobToken,
    started: &'a dyn Fn(),
}

impl ProveCall<'_> {
    fn prove_one(
        &self,
        witness: &Witness<Scalar>,
        part: ProofPart,
    ) -> Result<Outcome, DeviceError> {
        let gpu = &self.key.gpu;
        let key = self.key.placed(self.storage);
        let express_arena = gpu.fixed.small_arena_bytes;
        if self.token.priority() == Priority::Critical
            && 3 * key.dimensions.vector_bytes() <= express_arena
        {
            if let Ok(plan) = ProofPlan::new(key, part, witness, None, express_arena) {
                let mut lane = gpu.express.lease(self.token)?;
                let context = self.context(&mut lane, true);
                return prove_partition(context, &plan, witness, DeviceSlice::default());
            }
        }

        let regions = WitnessRegions::in_buffer(
            key.dimensions.columns,
            witness,
            FixedMemory::UPLOAD_BUFFER_BYTES,
        )
        .ok();
        let buffer = gpu.take_upload_buffer(regions.is_some());
        let uploaded = regions.zip(buffer.as_ref());
        if let Some((regions, (stream, memory))) = uploaded {
            let make_way = || gpu.express.wait_until_free(self.token);
            upload_witness(
                &gpu.staging,
                stream,
                memory.slice(),
                regions,
                witness,
                make_way,
            )?;
        }

        // A witness that is denser than expected, or an arena that was lost, takes a larger arena.
        let plan_for = |arena_bytes| {
            let plan = |arena_bytes| {
                ProofPlan::new(
                    key,
                    part,
                    witness,
                    uploaded.map(|(regions, _)| regions),
                    arena_bytes,
                )
            };
            let plan = plan(arena_bytes).or_else(|Needs(bytes)| plan(bytes));
            plan.map_err(|Needs(bytes)| gpu.memory.shortage(bytes))
        };
        let mut plan = plan_for(gpu.arena_bytes())?;
        gpu.on_main_lane(0, self.token, |lane| {
            if lane.arena.bytes() < plan.layout_bytes() {
                plan = plan_for(lane.arena.bytes())?;
                gpu.grow(lane, plan.layout_bytes(), self.token)?;
            }
            let upload_buffer = uploaded.map(|(_, (_, memory))| memory.slice());
            let context = self.context(lane, false);
            prove_partition(context, &plan, witness, upload_buffer.unwrap_or_default())
        })
    }

    /// Multiplies L, A and B with some of the first witnesses, unless fewer than two fit.
    fn prove_batch(&self, witnesses: &[&Witness<Scalar>]) -> Result<Option<Outcome>, DeviceError> {
        let gpu = &self.key.gpu;
        let wide_counts: Vec<_> = witnesses
            .iter()
            .map(|witness| witness.wide().count())
            .collect();
        let plan_for = |arena_bytes| {
            BatchPlan::first(self.key.placed(self.storage), &wide_counts, arena_bytes)
        };
        let Some(plan) = plan_for(gpu.arena_bytes()) else {
            return Ok(None);
        };
        gpu.on_main_lane(0, self.token, |lane| {
            let plan = match lane.arena.bytes() {
                bytes if bytes < plan.layout_bytes() => plan_for(bytes),
                _ => Some(plan),
            };
            let multiply = |plan| multiply_batch(self.context(lane, false), plan, witnesses);
            plan.as_ref().map(multiply).transpose()
        })
    }

    /// Tells the caller that its work starts.
    fn context<'a>(&'a self, lane: &'a mut Lane, is_express: bool) -> ProveContext<'a> {
        let CudaKey {
            gpu,
            reader,
            circuit,
            ..
        } = self.key;
        (self.started)();
        ProveContext {
            spill: &mut lane.spill,
            queue: KernelQueue::new(
                &lane.compute,
                self.token,
                (!is_express).then_some(&gpu.express),
            ),
            uploads: &lane.uploads,
            circuit,
            bases: BaseSource {
                reader,
                storage: self.storage,
                copy: ChunkCopy {
                    stream: &lane.prefetch,
                    first_bad_point: lane.first_bad_point.slice(),
                    token: self.token,
                },
                staging: &gpu.staging,
                arena: lane.arena.slice(),
            },
            roots: lane.roots.get::<Scalar>(),
            twiddle_matrices: gpu.twiddle_matrices.as_ref(),
            results: Vec::new(),
        }
    }
}
