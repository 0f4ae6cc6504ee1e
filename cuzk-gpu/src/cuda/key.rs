//! A key on a GPU: it lies where it is told to, and each call plans its work for where it then is.

use std::num::NonZeroUsize;
use std::sync::Arc;

use blstrs::Scalar;
use cuzk_ffi::DeviceSlice;
use cuzk_synth::Witness;
use parking_lot::{Mutex, RwLock};

use super::batch::multiply_batch;
use super::circuit::DeviceCircuit;
use super::context::{ProveContext, UnfinishedSums};
use super::gpu::Gpu;
use super::lane::Lane;
use super::prefetch::BaseSource;
use super::prove::prove_partition;
use super::queue::KernelQueue;
use super::reader::{ChunkCopy, KeyReader};
use super::storage::KeyStorage;
use super::witness::upload_witness;
use crate::device::budget::Reservation;
use crate::device::trial::Trial;
use crate::plan::{
    ArenaTooSmall, BatchPlan, FixedMemory, KeyLayout, Location, PlacedKey, ProofPlan,
    WitnessRegions,
};
use crate::{
    DeviceError, JobToken, LoadRequest, LoadedKey, Placement, Priority, ProofPart, QuerySums,
    StageTimes,
};

pub(super) struct CudaKey {
    pub reader: KeyReader,
    circuit: DeviceCircuit,
    /// A proof reads it only while it has a lane, so a move waits for no more than the running one.
    storage: RwLock<KeyStorage>,
    /// Where the storage has the chunks. It changes only while that is locked for writing.
    layout: Mutex<Arc<KeyLayout>>,
    /// What a self-test has its plans assume, in place of what is true of the GPU.
    trial: Option<Trial>,
    _circuit_memory: Reservation,
}

impl CudaKey {
    /// Uploads the circuit. All chunks are in the file until the key is placed.
    pub fn new(gpu: Arc<Gpu>, request: LoadRequest<'_>) -> Result<Self, DeviceError> {
        let dimensions = request.dimensions;
        Ok(Self {
            _circuit_memory: gpu.memory.reserve(dimensions.circuit_bytes)?,
            circuit: DeviceCircuit::new(gpu.ordinal(), &gpu.copies, request.shape)?,
            storage: RwLock::new(KeyStorage::new(dimensions)),
            layout: Mutex::new(Arc::new(KeyLayout::uniform(dimensions, Location::File))),
            trial: None,
            reader: KeyReader {
                gpu,
                shape: request.shape.clone(),
                dimensions: dimensions.clone(),
                source: request.source.clone(),
                host: request.host.clone(),
                shared: request.shared.clone(),
            },
        })
    }

    /// A key for a self-test. It stays in its file.
    pub fn on_trial(
        gpu: Arc<Gpu>,
        request: LoadRequest<'_>,
        trial: Trial,
    ) -> Result<Self, DeviceError> {
        let mut key = Self::new(gpu, request)?;
        key.trial = Some(trial);
        key.change_storage(&key.layout(), |storage| storage.form = trial.form);
        Ok(key)
    }

    /// The part of the main lane's arena that plans may count on.
    fn arena_bytes(&self) -> usize {
        let most = self
            .trial
            .map_or(usize::MAX, |trial| trial.most_arena_bytes);
        self.gpu().arena_bytes().min(most)
    }

    pub fn gpu(&self) -> &Gpu {
        &self.reader.gpu
    }

    pub fn layout(&self) -> Arc<KeyLayout> {
        self.layout.lock().clone()
    }

    pub fn placed<'a>(&'a self, layout: &'a KeyLayout) -> PlacedKey<'a> {
        let limits = self.trial.map_or(self.gpu().limits(), |trial| trial.limits);
        layout.on(&self.reader.dimensions, limits)
    }

    fn change_storage<T>(
        &self,
        wanted: &KeyLayout,
        change: impl FnOnce(&mut KeyStorage) -> T,
    ) -> T {
        let mut storage = self.storage.write();
        let result = change(&mut storage);
        *self.layout.lock() = Arc::new(KeyLayout {
            locations: storage.locations(),
            form: storage.form,
            file_bytes_per_second: wanted.file_bytes_per_second,
        });
        result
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
            let (unfinished, spent) = outcome.map_err(|error| self.gpu().memory.classify(error))?;
            sums.extend(unfinished.into_iter().map(UnfinishedSums::finish));
            times += spent;
        }
        Ok((sums, times))
    }

    fn best_batch_size(&self, most_wide: usize) -> NonZeroUsize {
        BatchPlan::best_size(self.placed(&self.layout()), most_wide, self.arena_bytes())
    }

    fn placement(&self) -> Placement {
        self.layout().placement(&self.reader.dimensions)
    }

    fn place(&self, wanted: &KeyLayout, token: &JobToken) -> Result<(), DeviceError> {
        let dimensions = &self.reader.dimensions;
        // Freeing takes seconds, so the surplus is dropped after proofs may go on.
        drop(self.change_storage(wanted, |storage| storage.take_surplus(dimensions, wanted)));
        let mut read = KeyStorage::new(dimensions);
        let outcome = (self.reader).read_missing(&self.layout(), wanted, &mut read, token);
        self.change_storage(wanted, |storage| storage.add(read));
        outcome.map_err(|error| self.gpu().memory.classify(error))
    }
}

type Outcome = (Vec<UnfinishedSums>, StageTimes);

/// One call of [`LoadedKey::prove`]. It plans before it asks for a lane, so that the device does not
/// wait for that, and plans again only if the key has moved or the arena has shrunk in between.
struct ProveCall<'a> {
    key: &'a CudaKey,
    token: &'a JobToken,
    started: &'a dyn Fn(),
}

impl ProveCall<'_> {
    fn prove_one(
        &self,
        witness: &Witness<Scalar>,
        part: ProofPart,
    ) -> Result<Outcome, DeviceError> {
        let key = self.key;
        let gpu = key.gpu();
        let dimensions = &key.reader.dimensions;
        let express_arena = gpu.fixed.small_arena_bytes;
        if self.token.priority() == Priority::Critical
            && 3 * dimensions.vector_bytes() <= express_arena
        {
            let mut lane = gpu.express.lease(self.token)?;
            // The main lane's proof makes way for this one, so this must not queue behind a move that
            // waits for that proof.
            let storage = key.storage.read_recursive();
            let layout = key.layout();
            let plan = ProofPlan::new(key.placed(&layout), part, witness, None, express_arena);
            // The express lane has no pinned memory to spill a vector to.
            if let Some(plan) = plan.ok().filter(|plan| plan.spill_bytes() == 0) {
                let context = self.context(&mut lane, &storage, true);
                return prove_partition(context, &plan, witness, DeviceSlice::default());
            }
        }

        let buffer_bytes = FixedMemory::UPLOAD_BUFFER_BYTES;
        let regions = WitnessRegions::in_buffer(dimensions.columns, witness, buffer_bytes).ok();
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
        let plan_for = |layout: &KeyLayout, arena_bytes| {
            let regions = uploaded.map(|(regions, _)| regions);
            let plan = |bytes| ProofPlan::new(key.placed(layout), part, witness, regions, bytes);
            let plan = plan(arena_bytes).or_else(|ArenaTooSmall(bytes)| plan(bytes));
            plan.map_err(|ArenaTooSmall(bytes)| gpu.memory.shortage(bytes))
        };
        let planned_layout = key.layout();
        let mut plan = plan_for(&planned_layout, key.arena_bytes())?;
        gpu.on_main_lane(0, self.token, |lane| {
            let storage = key.storage.read();
            let layout = key.layout();
            if layout != planned_layout || lane.arena.bytes() < plan.layout_bytes() {
                plan = plan_for(&layout, lane.arena.bytes())?;
                gpu.grow(lane, plan.layout_bytes())?;
            }
            let upload_buffer = uploaded.map(|(_, (_, memory))| memory.slice());
            let context = self.context(lane, &storage, false);
            prove_partition(context, &plan, witness, upload_buffer.unwrap_or_default())
        })
    }

    /// Multiplies L, A and B with some of the first witnesses, unless fewer than two fit.
    fn prove_batch(&self, witnesses: &[&Witness<Scalar>]) -> Result<Option<Outcome>, DeviceError> {
        let key = self.key;
        let wide_counts: Vec<_> = witnesses
            .iter()
            .map(|witness| witness.wide().count())
            .collect();
        let plan_for = |layout: &KeyLayout, arena_bytes| {
            BatchPlan::first(key.placed(layout), &wide_counts, arena_bytes)
        };
        let planned_layout = key.layout();
        let Some(plan) = plan_for(&planned_layout, key.arena_bytes()) else {
            return Ok(None);
        };
        key.gpu().on_main_lane(0, self.token, |lane| {
            let storage = key.storage.read();
            let layout = key.layout();
            let plan = match layout != planned_layout || lane.arena.bytes() < plan.layout_bytes() {
                true => plan_for(&layout, lane.arena.bytes()),
                false => Some(plan),
            };
            let multiply =
                |plan| multiply_batch(self.context(lane, &storage, false), plan, witnesses);
            plan.as_ref().map(multiply).transpose()
        })
    }

    /// Tells the caller that its work starts.
    fn context<'a>(
        &'a self,
        lane: &'a mut Lane,
        storage: &'a KeyStorage,
        is_express: bool,
    ) -> ProveContext<'a> {
        let gpu = self.key.gpu();
        let express = (!is_express).then_some(&gpu.express);
        (self.started)();
        ProveContext {
            spill: &mut lane.spill,
            queue: KernelQueue::new(&lane.compute, self.token, express),
            uploads: &lane.uploads,
            circuit: &self.key.circuit,
            bases: BaseSource {
                reader: &self.key.reader,
                storage,
                copy: ChunkCopy {
                    stream: &lane.prefetch,
                    first_bad_point: lane.first_bad_point.slice(),
                    token: self.token,
                },
                staging: &gpu.staging,
                arena: lane.arena.slice(),
                express,
            },
            roots: lane.roots.get::<Scalar>(),
            twiddle_matrices: gpu.twiddle_matrices.as_ref(),
            results: Vec::new(),
        }
    }
}
