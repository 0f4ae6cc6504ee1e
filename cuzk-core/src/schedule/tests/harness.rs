//! Host devices that can be paused, made to fail, and watched.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{mpsc, Arc, Mutex};
use std::time::Duration;

use bellpepper_core::Circuit;
use bellperson::groth16::Proof;
use blstrs::{Bls12, Scalar};
use cuzk_gpu::{
    Budget, Compute, Device, FixedBase, JobToken, KeyShape, KeySource, LoadRequest, LoadedKey,
    ProofPart, QuerySums,
};
use cuzk_synth::{Trace, Witness};
use group::Group as _;
use tokio::task::JoinHandle;

use super::card::{Card, PlacedKey, GIB};
use crate::schedule::{prove_partitions, Job, WitnessSource};
use crate::test_circuit::Squares;
use crate::{
    groth16, Config, DeviceError, Direction, Engine, Error, Event, Group, Placement, Priority,
    Prover, Stage, StageTimes,
};

/// The time that a card reports for every proof.
const CARD_PROOF_TIME: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct DeviceControls {
    /// While set, all but critical proofs stop once they have the lease.
    pub paused: AtomicBool,
    /// This many of the paused proofs are let through.
    pub passes: AtomicUsize,
    /// While set, key loads for all but critical jobs stop.
    pub loads_paused: AtomicBool,
    /// This many of the next proofs come out with a flipped bit.
    pub bit_flips: AtomicUsize,
    /// While set, every result is wrong.
    pub broken: AtomicBool,
    /// The proofs of a key that was loaded before this many loads had happened are wrong.
    pub damaged_before_load: AtomicUsize,
    /// While set, moves of keys stop.
    pub moves_paused: AtomicBool,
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
    /// The address of the pinned chunks that each load was given.
    pub pinned: Mutex<Vec<usize>>,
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
    placed: Option<Mutex<PlacedKey>>,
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
    fn msm(&self, bases: &[G], scalars: &[G::Scalar]) -> Result<G::Curve, DeviceError> {
        let sum = G::on(&*self.inner).msm(bases, scalars)?;
        Ok(if self.controls.broken.load(SeqCst) {
            sum.double()
        } else {
            sum
        })
    }

    fn ntt(&self, values: &mut [G::Scalar], direction: Direction) -> Result<(), DeviceError> {
        G::on(&*self.inner).ntt(values, direction)
    }

    fn msm_for(
        &self,
        job: &JobToken,
        bases: &[G],
        scalars: &[G::Scalar],
    ) -> Result<G::Curve, DeviceError> {
        self.controls.primitives.lock().unwrap().push(job.clone());
        if self.controls.msm_lacks_memory.load(SeqCst) {
            return Err(Budget::new("device memory", 0).reserve(1).unwrap_err());
        }
        self.msm(bases, scalars)
    }

    fn ntt_for(
        &self,
        job: &JobToken,
        values: &mut [G::Scalar],
        direction: Direction,
    ) -> Result<(), DeviceError> {
        self.controls.primitives.lock().unwrap().push(job.clone());
        Compute::<G>::ntt(self, values, direction)
    }
}

impl Device for TestDevice {
    fn description(&self) -> String {
        self.inner.description()
    }

    fn memory_in_use(&self) -> Option<u64> {
        Some(self.controls.card.as_ref()?.in_use())
    }

    fn memory(&self) -> Option<crate::DeviceMemory> {
        let card = self.controls.card.as_ref()?;
        let used = card.used.load(SeqCst);
        Some(crate::DeviceMemory::new(
            0,
            card.total,
            used + card.free(),
            used,
        ))
    }

    fn host_bytes_per_proof(&self, shape: &KeyShape, wide: usize) -> usize {
        self.inner.host_bytes_per_proof(shape, wide)
    }

    fn load(
        &self,
        shape: Arc<KeyShape>,
        source: Arc<dyn KeySource>,
        request: LoadRequest<'_>,
    ) -> Result<Box<dyn LoadedKey>, DeviceError> {
        wait_while(|| self.controls.loads_paused.load(SeqCst), request.token);
        let card = self.controls.card.as_ref();
        let placed = card.map(|card| card.place(&shape, request)).transpose()?;
        // On a card, only the imagined points count against the host's budget.
        let unlimited = Budget::new("host memory", usize::MAX);
        let host = card.map_or(request.host, |_| &unlimited);
        let key = self
            .inner
            .load(shape, source, LoadRequest { host, ..request })?;
        let pinned = std::ptr::from_ref(request.pinned) as usize;
        self.controls.pinned.lock().unwrap().push(pinned);
        Ok(Box::new(TestKey {
            inner: key,
            placed: placed.map(Mutex::new),
            load_number: self.controls.loads.fetch_add(1, SeqCst),
            controls: self.controls.clone(),
        }))
    }

    fn plan(
        &self,
        shape: &KeyShape,
        request: LoadRequest<'_>,
    ) -> Result<cuzk_gpu::Forecast, DeviceError> {
        self.inner.plan(shape, request)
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
            placed.lock().unwrap().check_proof_fits()?;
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
        let is_first = std::cell::Cell::new(true);
        let (mut sums, mut times) = self.inner.prove(witnesses, part, token, &|| {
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
        if self.placed.is_some() {
            times = StageTimes::default();
            times.msm_h = CARD_PROOF_TIME;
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
            Some(placed) => placed.lock().unwrap().placement,
            None => self.inner.placement(),
        }
    }

    fn relocate(&self, request: LoadRequest<'_>) -> Result<bool, DeviceError> {
        self.controls.moves.fetch_add(1, SeqCst);
        wait_while(|| self.controls.moves_paused.load(SeqCst), request.token);
        let placed = self.placed.as_ref();
        Ok(placed.is_some_and(|placed| placed.lock().unwrap().relocate(request)))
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

impl Harness {
    pub async fn new(devices: usize, config: Config) -> Self {
        Self::with_controls((0..devices).map(|_| Arc::default()).collect(), config).await
    }

    /// Devices that stand in for GPUs of so many GiB. Unless `config` says otherwise, the host can
    /// pin any key.
    pub async fn with_cards(sizes: &[u64], mut config: Config) -> Self {
        config.host_memory.get_or_insert(512 << 30);
        config.placement_interval = Duration::from_millis(2);
        let controls = |gib: &u64| DeviceControls {
            card: Some(Card::new(gib * GIB)),
            ..Default::default()
        };
        Self::with_controls(sizes.iter().map(controls).map(Arc::new).collect(), config).await
    }

    async fn with_controls(devices: Vec<Arc<DeviceControls>>, config: Config) -> Self {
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

    /// Registers the circuit with a key that the cards take to have this size.
    pub async fn register_sized(&self, bytes: u64) -> Result<Prover, Error> {
        for device in 0..self.devices.len() {
            self.card(device).next_key_bytes.store(bytes, SeqCst);
        }
        self.register().await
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
        let proved = prove_partitions(&job, &prover.circuit, circuits.len(), source).await?;
        assert_eq!(proved.results.len(), circuits.len());
        for (circuit, proof) in circuits.iter().zip(proved.results) {
            assert!(groth16::verify(
                prover.verifying_key(),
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
