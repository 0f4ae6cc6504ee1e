//! Host devices that can be paused, made to fail, and watched.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{mpsc, Arc, Mutex};
use std::time::Duration;

use bellpepper_core::Circuit;
use bellperson::groth16::Proof;
use blstrs::{Bls12, Scalar};
use cuzk_gpu::{
    ArenaSize, Budget, Compute, Device, FixedBase, GpuProfile, JobToken, KeyLayout, KeyShape,
    LoadRequest, LoadedKey, ProofPart, QuerySums, SharedChunks,
};
use cuzk_synth::{CompiledCircuit, Trace, Witness};
use group::Group as _;
use tokio::task::JoinHandle;

use super::card::{Card, CardKey};
use crate::job::Job;
use crate::keys::{CircuitHandle, KeyFile, ProvingKey};
use crate::prove::{groth16, preload, prove_partitions, WitnessSource};
use crate::test_circuit::Squares;
use crate::{
    Config, DeviceError, DeviceLimits, Direction, Engine, Error, Event, Group, Placement, Priority,
    Prover, Stage, StageTimes,
};

#[derive(Default)]
pub struct DeviceControls {
    /// While set, all but critical proofs stop once they have the lease.
    pub paused: AtomicBool,
    /// This many of the paused proofs are let through.
    pub passes: AtomicUsize,
    /// While set, the loads and moves of all keys but PoSt's stop before they take any memory.
    pub sealing_reads_paused: AtomicBool,
    /// This many of the next proofs come out with a flipped bit.
    pub bit_flips: AtomicUsize,
    /// While set, every result is wrong.
    pub broken: AtomicBool,
    /// The proofs of a key that was loaded before this many loads had happened are wrong.
    pub damaged_before_load: AtomicUsize,
    /// While set, every MSM runs out of memory.
    pub msm_lacks_memory: AtomicBool,
    /// The next proof of the job with this number keeps its worker, without the lease, until the
    /// sender is dropped.
    pub stall: Mutex<Option<(u64, mpsc::Receiver<()>)>>,
    /// How many witnesses its keys best take in a pass over the L, A and B queries, if not 1.
    pub best_batch_size: Mutex<Option<NonZeroUsize>>,
    /// The number of witnesses in each such pass.
    pub batches: Mutex<Vec<usize>>,
    /// Runs when the next such pass is asked for.
    pub before_batch: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    /// The memory of the GPU that this device stands in for, if it does.
    pub card: Option<Arc<Card>>,
    /// The job for which each MSM and NTT ran, if it was one's.
    pub primitives: Mutex<Vec<JobToken>>,
    /// The shared chunks that each load was given.
    pub shared: Mutex<Vec<Arc<SharedChunks>>>,
    /// Whether a job of each priority has been in the queue for the lease.
    pub has_queued: [AtomicBool; 4],
    /// For each timing of its kernels, its priority and the number of loads before it.
    pub timings: Mutex<Vec<(Priority, usize)>>,
    /// What those timings find.
    pub timed_limits: Mutex<Option<DeviceLimits>>,
    /// While set, a timing does not end.
    pub timing_paused: AtomicBool,
    /// While set, the kernels of large proofs fail their self-test.
    pub has_unsound_kernels: AtomicBool,
    pub moves: AtomicUsize,
    pub loads: AtomicUsize,
    pub proofs: AtomicUsize,
}

/// The CPU, behaving as its controls say.
struct TestDevice {
    inner: Arc<dyn Device>,
    controls: Arc<DeviceControls>,
}

struct TestKey {
    inner: Box<dyn LoadedKey>,
    placed: Option<CardKey>,
    load_number: usize,
    controls: Arc<DeviceControls>,
}

fn take_one(count: &AtomicUsize) -> bool {
    count
        .fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1))
        .is_ok()
}

fn wait_while(paused: impl Fn() -> bool, token: &JobToken) {
    while token.priority() != Priority::Critical && token.check().is_ok() && paused() {
        std::thread::sleep(Duration::from_millis(1));
    }
}

impl<G: Group> Compute<G> for TestDevice {
    fn msm(
        &self,
        job: &JobToken,
        bases: &[G],
        scalars: &[G::Scalar],
    ) -> Result<G::Curve, DeviceError> {
        self.controls.primitives.lock().unwrap().push(job.clone());
        if self.controls.msm_lacks_memory.load(SeqCst) {
            return Err(Budget::new("device memory", 0).reserve(1).unwrap_err());
        }
        let sum = G::on(&*self.inner).msm(job, bases, scalars)?;
        Ok(match self.controls.broken.load(SeqCst) {
            true => sum.double(),
            false => sum,
        })
    }

    fn load_bases(&self, bases: &[G]) -> Result<Box<dyn cuzk_gpu::LoadedBases<G>>, DeviceError> {
        G::on(&*self.inner).load_bases(bases)
    }

    fn ntt(
        &self,
        job: &JobToken,
        values: &mut [G::Scalar],
        direction: Direction,
    ) -> Result<(), DeviceError> {
        self.controls.primitives.lock().unwrap().push(job.clone());
        G::on(&*self.inner).ntt(job, values, direction)
    }
}

impl Device for TestDevice {
    fn description(&self) -> String {
        self.inner.description()
    }

    fn memory_in_use(&self) -> Option<u64> {
        Some(self.memory()?.used)
    }

    fn memory(&self) -> Option<crate::DeviceMemory> {
        Some(self.controls.card.as_ref()?.memory())
    }

    fn host_bytes_per_proof(&self, shape: &KeyShape, wide: usize) -> usize {
        self.inner.host_bytes_per_proof(shape, wide)
    }

    fn profile(&self) -> Result<Option<GpuProfile>, DeviceError> {
        Ok(self.controls.card.as_ref().map(|card| card.profile()))
    }

    fn time_kernels(&self, token: &JobToken) -> Result<Option<DeviceLimits>, DeviceError> {
        let loads = self.controls.loads.load(SeqCst);
        self.controls
            .timings
            .lock()
            .unwrap()
            .push((token.priority(), loads));
        wait_while(|| self.controls.timing_paused.load(SeqCst), token);
        let limits = *self.controls.timed_limits.lock().unwrap();
        Ok(limits)
    }

    fn has_sound_kernels(&self, _: &JobToken) -> Result<bool, DeviceError> {
        Ok(!self.controls.has_unsound_kernels.load(SeqCst))
    }

    fn set_arena(&self, size: ArenaSize, host: &Budget, _: &JobToken) -> Result<(), DeviceError> {
        let card = self.controls.card.as_ref();
        card.map_or(Ok(()), |card| card.set_arena(size, host))
    }

    fn load(&self, request: LoadRequest<'_>) -> Result<Box<dyn LoadedKey>, DeviceError> {
        let card = self.controls.card.as_ref();
        let placed = card.map(|card| card.load(request)).transpose()?;
        // On a card, only the imagined points count against the host's budget.
        let unlimited = Budget::new("host memory", usize::MAX);
        let host = card.map_or(request.host, |_| &unlimited);
        let key = self.inner.load(LoadRequest { host, ..request })?;
        self.controls
            .shared
            .lock()
            .unwrap()
            .push(request.shared.clone());
        Ok(Box::new(TestKey {
            inner: key,
            placed,
            load_number: self.controls.loads.fetch_add(1, SeqCst),
            controls: self.controls.clone(),
        }))
    }

    fn fixed_base(&self, count: usize) -> Result<Box<dyn FixedBase>, DeviceError> {
        self.inner.fixed_base(count)
    }

    fn g1_ntt(&self) -> &dyn cuzk_gpu::G1Ntt {
        self.inner.g1_ntt()
    }
}

impl LoadedKey for TestKey {
    fn prove(
        &self,
        witnesses: &[&Witness<Scalar>],
        part: ProofPart,
        token: &JobToken,
        started: &dyn Fn(),
    ) -> Result<(Vec<QuerySums>, StageTimes), DeviceError> {
        if let Some(placed) = &self.placed {
            placed.check_proof_fits()?;
        }
        let is_own = |(job, _): &mut (u64, _)| *job == token.number();
        let stall = self.controls.stall.lock().unwrap().take_if(is_own);
        if let Some((_, release)) = stall {
            release.recv().unwrap_err();
        }
        if part == ProofPart::Witness {
            self.controls.batches.lock().unwrap().push(witnesses.len());
            if let Some(action) = self.controls.before_batch.lock().unwrap().take() {
                action();
            }
        }
        // Only a job in the lease's queue is asked whether it is preempted.
        let (controls, own) = (self.controls.clone(), token.clone());
        let token = &token.preemptible(move || {
            controls.has_queued[own.priority() as usize].store(true, SeqCst);
            matches!(own.check_may_start(), Err(DeviceError::Preempted))
        });
        let is_first = std::cell::Cell::new(true);
        let (mut sums, times) = self.inner.prove(witnesses, part, token, &|| {
            if !is_first.replace(false) {
                return;
            }
            started();
            self.controls.proofs.fetch_add(1, SeqCst);
            wait_while(
                || self.controls.paused.load(SeqCst) && !take_one(&self.controls.passes),
                token,
            );
        })?;
        if take_one(&self.controls.bit_flips) {
            sums[witnesses.len() - 1].c.as_mut().x.l[2] ^= 1;
        }
        let is_damaged = self.load_number < self.controls.damaged_before_load.load(SeqCst);
        if is_damaged || self.controls.broken.load(SeqCst) {
            sums.iter_mut().for_each(|sums| sums.c = sums.c.double());
        }
        Ok((sums, times))
    }

    fn best_batch_size(&self, _most_wide: usize) -> NonZeroUsize {
        let size = self.controls.best_batch_size.lock().unwrap();
        size.unwrap_or(NonZeroUsize::MIN)
    }

    fn placement(&self) -> Placement {
        match &self.placed {
            Some(placed) => placed.placement(),
            None => self.inner.placement(),
        }
    }

    fn place(&self, layout: &KeyLayout, token: &JobToken) -> Result<(), DeviceError> {
        self.controls.moves.fetch_add(1, SeqCst);
        self.placed.iter().for_each(|placed| placed.release(layout));
        let is_sealing = token.priority() <= Priority::Normal;
        wait_while(
            || is_sealing && self.controls.sealing_reads_paused.load(SeqCst),
            token,
        );
        token.check()?;
        self.placed
            .as_ref()
            .map_or(Ok(()), |placed| placed.fill(layout))
    }
}

pub type PendingProof = JoinHandle<Result<Proof<Bls12>, Error>>;

pub struct Harness {
    pub engine: Engine,
    pub devices: Vec<Arc<DeviceControls>>,
    pub events: Arc<Mutex<Vec<Event>>>,
    pub key: PathBuf,
    _directory: tempfile::TempDir,
}

/// The circuit of every test.
pub fn circuit(x: u64) -> Squares {
    Squares::new(x, 1)
}

/// Opens a key of that circuit.
pub fn open_key(path: &Path) -> Result<ProvingKey, Error> {
    let shape = KeyShape::new(CompiledCircuit::compile(circuit(0))?);
    ProvingKey::stock(KeyFile::open(path)?, Arc::new(shape), false)
}

impl Harness {
    pub async fn new(devices: usize, config: Config) -> Self {
        Self::with_controls((0..devices).map(|_| Arc::default()).collect(), config).await
    }

    /// Devices that stand in for GPUs with so many bytes free. Unless `config` says otherwise, the host
    /// can pin any key.
    pub async fn with_cards(sizes: &[usize], mut config: Config) -> Self {
        config.host_memory.get_or_insert(512 << 30);
        let pinned = Arc::default();
        let controls = |(ordinal, &bytes)| DeviceControls {
            card: Some(Card::new(ordinal, bytes, Arc::clone(&pinned))),
            ..Default::default()
        };
        let devices = sizes.iter().enumerate().map(controls).map(Arc::new);
        Self::with_controls(devices.collect(), config).await
    }

    async fn with_controls(devices: Vec<Arc<DeviceControls>>, mut config: Config) -> Self {
        let quick = Duration::from_millis(5);
        (
            config.intervals.round,
            config.intervals.files,
            config.intervals.memory,
        ) = (quick, quick, quick);
        let test_device = |controls: &Arc<DeviceControls>| {
            Arc::new(TestDevice {
                inner: cuzk_gpu::cpu(),
                controls: controls.clone(),
            }) as _
        };
        let events = Arc::<Mutex<Vec<Event>>>::default();
        let log = events.clone();
        let config = config.timeline(move |event| log.lock().unwrap().push(event));
        let engine =
            Engine::with_devices(config, devices.iter().map(test_device).collect()).unwrap();
        let _directory = tempfile::tempdir().unwrap();
        let key = _directory.path().join("key");
        engine
            .generate_insecure_key(circuit(0), &key)
            .await
            .unwrap();
        Self {
            engine,
            devices,
            events,
            key,
            _directory,
        }
    }

    /// Registers the circuit anew, so that each call loads a separate copy of the key.
    pub async fn register(&self) -> Result<Prover, Error> {
        self.engine.register(circuit(0), &self.key).await
    }

    pub fn card(&self, device: usize) -> &Card {
        self.devices[device].card.as_ref().unwrap()
    }

    pub fn copy_of_key(&self, name: &str) -> PathBuf {
        let copy = self.key.with_file_name(name);
        std::fs::copy(&self.key, &copy).unwrap();
        copy
    }

    /// The circuit with a key that the planner and the cards take for one of Filecoin's, on a fast disk.
    pub fn imagine(&self, name: &str) -> Prover {
        let mut key = open_key(&self.copy_of_key(name)).unwrap();
        key.dimensions = Arc::new(cuzk_gpu::examples::key(name));
        key.file_bytes_per_second = 2e9;
        let priority = match name {
            "winning-32g" => Priority::Critical,
            "wpost-32g" => Priority::High,
            _ => Priority::Normal,
        };
        Prover::new(&self.engine.scheduler, priority, key)
    }

    /// The same, loaded.
    pub async fn register_as(&self, name: &str) -> Result<Prover, Error> {
        let prover = self.imagine(name);
        self.preload(&prover).await.map(|()| prover)
    }

    /// Returns when the key is where the plan has it.
    pub async fn preload(&self, prover: &Prover) -> Result<(), Error> {
        let job = Job::admit(&self.engine.scheduler, Priority::Normal)?;
        preload(&job, &prover.circuit).await
    }

    /// Returns once the job has been admitted or refused.
    pub async fn submit(
        &self,
        prover: &Prover,
        priority: Priority,
        circuit: Squares,
    ) -> PendingProof {
        let prover = prover.with_priority(priority);
        let (admitted, told) = tokio::sync::oneshot::channel();
        let pending = tokio::spawn(async move {
            admitted.send(()).unwrap();
            let proof = prover.prove(circuit).await?;
            assert!(groth16::verify(
                prover.verifying_key(),
                &proof,
                &circuit.inputs()
            ));
            Ok(proof)
        });
        told.await.unwrap();
        pending
    }

    /// Proves `count` partitions as one job, and verifies that each proof is its own partition's.
    pub async fn prove_partitions(&self, prover: &Prover, count: u64) -> Result<(), Error> {
        self.prove_as(JobToken::default(), prover, count).await
    }

    /// The same for a job with this token.
    pub async fn prove_as(
        &self,
        token: JobToken,
        prover: &Prover,
        count: u64,
    ) -> Result<(), Error> {
        let circuits: Vec<_> = (0..count).map(circuit).collect();
        self.prove_circuits(token, prover, &circuits).await
    }

    /// The same for a job whose partitions are these.
    pub async fn prove_circuits(
        &self,
        token: JobToken,
        prover: &Prover,
        circuits: &[Squares],
    ) -> Result<(), Error> {
        self.prove_with(token, &prover.circuit, &prover.stock, circuits)
            .await
    }

    /// The same for any circuit that the key manager knows.
    pub async fn prove_with(
        &self,
        token: JobToken,
        handle: &CircuitHandle,
        stock: &ProvingKey,
        circuits: &[Squares],
    ) -> Result<(), Error> {
        let job = Job::admit_with(&self.engine.scheduler, token)?;
        let partitions = circuits.to_vec();
        let witnesses = move |k: usize, recycled| {
            let mut trace = Trace::default();
            partitions[k].synthesize(&mut trace).unwrap();
            Ok((
                Arc::new(Witness::join(vec![trace], recycled)),
                partitions[k].inputs().to_vec(),
            ))
        };
        let source = WitnessSource::repeatable(witnesses);
        let proved = prove_partitions(&job, handle, &stock.shape, circuits.len(), source).await?;
        assert_eq!(proved.results.len(), circuits.len());
        for (circuit, proof) in circuits.iter().zip(proved.results) {
            assert!(groth16::verify(
                &stock.verifying_key,
                &proof.unwrap(),
                &circuit.inputs()
            ));
        }
        Ok(())
    }

    pub fn starts(&self, stage: Stage) -> Vec<Event> {
        let events = self.events.lock().unwrap();
        events
            .iter()
            .filter(|e| e.stage == stage && !e.is_end)
            .copied()
            .collect()
    }

    /// Waits for a state. The limit only turns a deadlock into a failure.
    pub async fn until(&self, reached: impl Fn(&Self) -> bool) {
        for _ in 0..60_000 {
            if reached(self) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        panic!("stuck: {:?}", self.engine.status());
    }
}
