//! Every kind of plan on a GPU, against the host device.
//!
//! A device never reads matrix C, so its sums are defined for any values and any points. The circuit,
//! the witnesses and the key here are therefore random.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::sync::Arc;

use bellpepper_core::{Circuit, ConstraintSystem, LinearCombination, SynthesisError};
use blstrs::Scalar;
use cuzk_ffi::{device_info, free_memory, DeviceBuffer};
use cuzk_synth::{CompiledCircuit, Repetition, Sink, Trace, Witness};
use ff::Field;
use group::{Curve as _, Group as _};
use parking_lot::{Mutex, MutexGuard};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::gpu::Gpu;
use super::key::CudaKey;
use super::memory::{GpuMemory, REFUSES_TO_PIN};
use super::msm::{multiply, Terms};
use super::plain::CudaGroup;
use crate::plan::{
    DeviceLimits, FixedMemory, MsmDemand, MsmPlan, ProofPlan, QuotientPlan, QuotientStep,
};
use crate::*;

const MIB: usize = 1 << 20;
const INSTANCES: usize = 5;

/// Some of these tests take all of the GPU's memory, so they run one at a time.
fn exclusive() -> MutexGuard<'static, ()> {
    static GPU: Mutex<()> = Mutex::new(());
    GPU.lock()
}

/// One input and one shared variable, then a block with as many rows as variables.
struct RandomBlock(usize);

impl Circuit<Scalar> for RandomBlock {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let rng = &mut ChaCha8Rng::seed_from_u64(1);
        let blank = || Ok(Scalar::ZERO);
        let linked = [
            CS::one(),
            cs.alloc_input(|| "", blank)?,
            cs.alloc(|| "", blank)?,
        ];
        let cs = &mut cs.namespace(|| "block");
        let own = (0..self.0)
            .map(|_| cs.alloc(|| "", blank))
            .collect::<Result<Vec<_>, _>>()?;
        let coefficients = [
            Scalar::ONE,
            -Scalar::ONE,
            Scalar::from(2),
            Scalar::random(&mut *rng),
        ];
        for row in 0..self.0 {
            // B has no base for the block's second half, and for only some columns of its first.
            let [a, b] = [(self.0, 1), (self.0 / 2, 3)].map(|(columns, stride)| {
                let terms = if row % 97 == 0 {
                    70
                } else {
                    rng.gen_range(0..3)
                };
                (0..terms).fold(LinearCombination::zero(), |sum, _| {
                    let variable = match rng.gen_ratio(1, 50) {
                        true => linked[rng.gen_range(0..linked.len())],
                        false => own[rng.gen_range(0..columns) / stride * stride],
                    };
                    sum + (coefficients[rng.gen_range(0..coefficients.len())], variable)
                })
            });
            cs.enforce(|| "", |_| a, |_| b, |zero| zero);
        }
        Ok(())
    }
}

/// Points from a small pool, so that equal ones meet in buckets.
struct RandomKey {
    shape: Arc<KeyShape>,
    g1: Vec<u8>,
    g2: Vec<u8>,
}

impl KeySource for RandomKey {
    fn read(&self, query: Query, first: usize, bytes: &mut [u8]) -> std::io::Result<()> {
        let size = query.point_bytes();
        let pool = if query == Query::BG2 {
            &self.g2
        } else {
            &self.g1
        };
        // The pool's first point is the identity.
        let skipped = usize::from(!self.shape.admits_identity(query));
        for (index, point) in (first..).zip(bytes.chunks_mut(size)) {
            let pick = skipped + (index * index + query as usize) % (pool.len() / size - 1);
            point.copy_from_slice(&pool[pick * size..][..size]);
        }
        Ok(())
    }
}

/// A key with witnesses, and the host's sums for those.
struct Case {
    key: Arc<RandomKey>,
    /// A dense one, one of bits alone, and sparse ones.
    witnesses: Vec<Witness<Scalar>>,
    expected: Vec<QuerySums>,
    host: Budget,
    pinned: PinnedChunks,
    token: JobToken,
}

impl Case {
    fn new(block_rows: usize, form: KeyForm, witnesses: usize) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(2);
        let repetition = Repetition {
            first: "block",
            second: "none",
            count: INSTANCES,
            import: &|import| import.variable,
        };
        let circuit = CompiledCircuit::compile_repeated(RandomBlock(block_rows), &repetition);
        let mut shape = KeyShape::new(circuit.unwrap());
        if form == KeyForm::Derived {
            let reference = Reference::from_fn(shape.circuit(), || {
                [0, 0, 0, 1, -1, i8::MIN][rng.gen_range(0..6)]
            });
            shape = shape.derived(Arc::new(reference));
        }
        let mut scalars: Vec<Scalar> = (0..1010).map(|_| Scalar::random(&mut *rng)).collect();
        scalars[0] = Scalar::ZERO;
        let tables = cpu().fixed_base(scalars.len()).unwrap();
        let [g1, g2] =
            [Query::H, Query::BG2].map(|query| tables.multiply(query, &scalars).unwrap());

        let witness = |number: usize| {
            let wide_per_cent = [100, 0].get(number).copied().unwrap_or(2);
            let mut trace = Trace::default();
            trace.input(Scalar::random(&mut *rng));
            for _ in 0..shape.circuit().aux() {
                match rng.gen_ratio(wide_per_cent, 100) {
                    true => trace.field(Scalar::random(&mut *rng)),
                    false => trace.bits(rng.gen(), 1),
                }
            }
            Witness::from_traces(vec![trace])
        };
        let mut case = Self {
            witnesses: (0..witnesses).map(witness).collect(),
            key: Arc::new(RandomKey {
                shape: Arc::new(shape),
                g1,
                g2,
            }),
            expected: Vec::new(),
            host: Budget::new("host memory", usize::MAX / 2),
            pinned: PinnedChunks::default(),
            token: JobToken::default(),
        };
        case.expected = case.sums(&*case.load_on_host(), 0..witnesses, ProofPart::Whole);
        case
    }

    fn load_on_host(&self) -> Box<dyn LoadedKey> {
        let request = self.request(usize::MAX);
        let key = cpu().load(self.key.shape.clone(), self.key.clone(), request);
        key.unwrap()
    }

    fn request(&self, most_resident: usize) -> LoadRequest<'_> {
        LoadRequest {
            token: &self.token,
            host: &self.host,
            may_stream: true,
            with_g2: true,
            most_resident,
            pinned: &self.pinned,
        }
    }

    fn load(&self, gpu: &Arc<Gpu>, most_resident: usize) -> Result<CudaKey, DeviceError> {
        let key = CudaKey::load(
            gpu.clone(),
            self.key.shape.clone(),
            self.key.clone(),
            self.request(most_resident),
        );
        key.map_err(|error| gpu.memory.classify(error))
    }

    fn key_bytes(&self) -> usize {
        self.key.shape.bytes(&Query::PROVING)
    }

    fn sums(
        &self,
        key: &dyn LoadedKey,
        which: std::ops::Range<usize>,
        part: ProofPart,
    ) -> Vec<QuerySums> {
        let witnesses: Vec<_> = self.witnesses[which].iter().collect();
        key.prove(&witnesses, part, &self.token, &|| ()).unwrap().0
    }

    fn check_one(&self, key: &CudaKey, witness: usize) {
        let sums = self.sums(key, witness..witness + 1, ProofPart::Whole);
        assert_eq!(sums, [self.expected[witness]], "witness {witness}");
    }

    /// The quotients one by one, and the other queries in batches.
    fn check_batched(&self, key: &CudaKey) {
        let all = 0..self.witnesses.len();
        let mut sums = self.sums(key, all.clone(), ProofPart::Quotient);
        for (sums, rest) in sums.iter_mut().zip(self.sums(key, all, ProofPart::Witness)) {
            *sums += rest;
        }
        assert_eq!(sums, self.expected);
    }
}

/// With few multiprocessors, small MSMs take the affine stage too.
fn gpu(shared_kib: usize, upload_buffers: usize, budget: usize) -> Arc<Gpu> {
    gpu_with(6, shared_kib, upload_buffers, budget)
}

fn gpu_with(
    multiprocessors: usize,
    shared_kib: usize,
    upload_buffers: usize,
    budget: usize,
) -> Arc<Gpu> {
    let limits = DeviceLimits {
        multiprocessors,
        shared_bytes: device_info(0).unwrap().shared_bytes.min(shared_kib << 10),
        hertz: 2e9,
        bus_bytes_per_second: 1e9,
    };
    let fixed = FixedMemory {
        small_arena_bytes: MIB,
        upload_buffers,
    };
    Arc::new(Gpu::new(limits, fixed, GpuMemory::new(0, budget, 0).unwrap()).unwrap())
}

fn resize_arena(key: &CudaKey, case: &Case, bytes: usize) {
    let mut needs = key.claim.needs();
    needs.wanted_bytes = bytes;
    key.claim
        .set(needs, bytes, &case.host, &case.token)
        .unwrap();
}

/// Loads a third of the key onto the device and pins a third. The rest stays in its file.
fn load_in_thirds(case: &mut Case) -> CudaKey {
    case.host = Budget::new("host memory", case.key_bytes() / 3 + 6 * MIB);
    let gpu = gpu(usize::MAX >> 10, 0, usize::MAX);
    case.load(&gpu, case.key_bytes() / 3).unwrap()
}

/// Arenas from the smallest up, each with its plan for the quotient of the dense witness.
fn plans_by_arena(key: &CudaKey, case: &Case, part: ProofPart) -> Vec<(usize, QuotientPlan)> {
    let least_bytes = key.claim.needs().least_bytes;
    let storage = key.storage.read();
    let plan = |step: usize| {
        let arena_bytes = least_bytes + step * step * (MIB / 64);
        let placed = key.placed(&storage);
        let plan = ProofPlan::new(placed, part, &case.witnesses[0], None, arena_bytes);
        Some((arena_bytes, plan.ok()?.quotient?))
    };
    (0..40).filter_map(plan).collect()
}

/// Proves once for each kind of plan, in the smallest arena that leads to it.
fn check_every_kind_of_plan(form: KeyForm, sequences: usize) {
    let _gpu = exclusive();
    let mut case = Case::new(26_000, form, 3);
    let key = load_in_thirds(&mut case);
    let Placement { device, host, file } = key.placement();
    assert!(device > 0 && host > 0 && file > 0, "{device} {host} {file}");

    let mut seen = HashSet::new();
    for (arena_bytes, quotient) in plans_by_arena(&key, &case, ProofPart::Whole) {
        if seen.insert((
            quotient.steps.len(),
            quotient.row_groups.is_some(),
            quotient.prefetches_h,
        )) {
            resize_arena(&key, &case, arena_bytes);
            case.check_one(&key, 0);
            if quotient.spill.packing.is_some() {
                // Many rows of this one are zero.
                case.check_one(&key, 1);
            }
        }
    }
    let lengths: HashSet<_> = seen.iter().map(|kind| kind.0).collect();
    assert_eq!(lengths.len(), sequences, "{seen:?}");
    assert!(
        seen.iter().any(|kind| kind.1) && seen.iter().any(|kind| kind.2),
        "{seen:?}"
    );
    case.check_batched(&key);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_stock_plans_equal_the_host() {
    check_every_kind_of_plan(KeyForm::Stock, 3);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_derived_plans_equal_the_host() {
    check_every_kind_of_plan(KeyForm::Derived, 2);
}

/// The tests of every kind of plan launch too many kernels for the sanitizers. This one and the next
/// have the kernels that only the smallest arenas use, with a tenth of the launches.
#[test]
#[ignore = "needs a GPU"]
fn gpu_small_quotients_with_a_spilled_vector() {
    let _gpu = exclusive();
    for form in [KeyForm::Stock, KeyForm::Derived] {
        let mut case = Case::new(26_000, form, 1);
        let expected = case.sums(&*case.load_on_host(), 0..1, ProofPart::Quotient);
        let key = load_in_thirds(&mut case);
        let plans = plans_by_arena(&key, &case, ProofPart::Quotient);
        let spills = |(_, plan): &&(usize, QuotientPlan)| plan.steps.contains(&QuotientStep::Spill);
        resize_arena(&key, &case, plans.iter().rfind(spills).unwrap().0);
        assert_eq!(case.sums(&key, 0..1, ProofPart::Quotient), expected);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_proof_with_a_streamed_witness() {
    let _gpu = exclusive();
    let mut case = Case::new(6500, KeyForm::Derived, 1);
    let key = load_in_thirds(&mut case);
    let plans = plans_by_arena(&key, &case, ProofPart::Whole);
    let streamed = plans.iter().rfind(|(_, plan)| plan.row_groups.is_some());
    resize_arena(&key, &case, streamed.unwrap().0);
    case.check_one(&key, 0);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_proofs_with_the_launch_shapes_for_each_size_of_shared_memory() {
    let _gpu = exclusive();
    let case = Case::new(26_000, KeyForm::Stock, 3);
    for shared_kib in [64, 99, 227] {
        let key = case
            .load(&gpu(shared_kib, 1, usize::MAX), usize::MAX)
            .unwrap();
        let storage = key.storage.read();
        let plan = ProofPlan::new(
            key.placed(&storage),
            ProofPart::Whole,
            &case.witnesses[0],
            None,
            key.gpu.arena_bytes(),
        );
        for query in plan.unwrap().witness_queries {
            assert!(
                query.msm.scratch().run_sums.bytes > 0,
                "no affine stage for {}",
                query.steps.query
            );
        }
        drop(storage);
        case.check_one(&key, 0);
    }
}

/// Each MSM is the smallest that takes the affine stage, which racecheck slows a thousandfold.
#[test]
#[ignore = "needs a GPU"]
fn gpu_small_affine_stage_of_every_curve_and_launch_shape() {
    fn check<G: CudaGroup>(gpu: &Gpu) {
        let has_affine_stage = |&terms: &usize| {
            let demand = MsmDemand::in_one_step(size_of::<G>() / 2, terms);
            let plan = MsmPlan::new(demand, gpu.limits, usize::MAX);
            plan.scratch().run_sums.bytes > 0
        };
        let terms = (1..1 << 15).step_by(500).find(has_affine_stage).unwrap();
        let rng = &mut ChaCha8Rng::seed_from_u64(3);
        let pool: Vec<G> = (0..61)
            .map(|_| G::Curve::random(&mut *rng).to_affine())
            .collect();
        let bases: Vec<G> = (0..terms).map(|index| pool[index % pool.len()]).collect();
        let scalars: Vec<_> = bases.iter().map(|_| G::Scalar::random(&mut *rng)).collect();
        let sum = multiply(gpu, Terms::OnHost(&bases, &scalars), &JobToken::default());
        assert_eq!(sum.unwrap(), G::on(&*cpu()).msm(&bases, &scalars).unwrap());
    }
    let _gpu = exclusive();
    for shared_kib in [64, 99, 227] {
        let gpu = gpu_with(2, shared_kib, 0, usize::MAX);
        check::<blstrs::G1Affine>(&gpu);
        check::<blstrs::G2Affine>(&gpu);
        check::<pasta_curves::pallas::Affine>(&gpu);
        check::<pasta_curves::vesta::Affine>(&gpu);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_domains_and_more_witnesses_than_a_batch() {
    let _gpu = exclusive();
    let gpu = gpu(99, 2, usize::MAX);
    for form in [KeyForm::Stock, KeyForm::Derived] {
        for (block_rows, witnesses) in [
            (2, 3),
            (101, MAX_BATCHED_WITNESSES + 3),
            (1637, 3),
            (1638, 3),
        ] {
            let case = Case::new(block_rows, form, witnesses);
            let key = case.load(&gpu, case.key_bytes() / 2).unwrap();
            case.check_one(&key, 1);
            case.check_batched(&key);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_tiles_of_points_go_through_an_upload_buffer_or_the_arena() {
    let _gpu = exclusive();
    let rng = &mut ChaCha8Rng::seed_from_u64(4);
    let factors: Vec<_> = (0..8 * 33).map(|_| Scalar::random(&mut *rng)).collect();
    let transformed = |device: &dyn G1Ntt| {
        let mut points = vec![blstrs::G1Projective::generator().to_affine(); factors.len()];
        let tile = G1Tile::new(&mut points, Some(&factors), 8, Direction::Forward).unwrap();
        device.transform(tile, &JobToken::default()).unwrap();
        points
    };
    let expected = transformed(cpu().g1_ntt());
    for upload_buffers in [0, 1] {
        assert_eq!(transformed(&*gpu(99, upload_buffers, usize::MAX)), expected);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_two_budgets_share_one_pinned_copy_and_a_key_moves() {
    let _gpu = exclusive();
    let case = Case::new(26_000, KeyForm::Stock, 3);
    let tight = FixedMemory::MARGIN + FixedMemory::CRITICAL_RESERVE + 30 * MIB;
    let small = case.load(&gpu(99, 0, tight), usize::MAX).unwrap();
    assert!(small.placement().host > 0 && small.gpu.memory.used() <= tight);
    let large = case.load(&gpu(99, 0, usize::MAX), 0).unwrap();
    assert_eq!(large.placement().host as usize, case.key_bytes());
    assert_eq!(case.pinned.bytes(), case.key_bytes());
    assert_eq!(case.host.used(), case.key_bytes() + small.gpu.spill_bytes());
    std::thread::scope(|scope| {
        scope.spawn(|| case.check_batched(&small));
        case.check_batched(&large);
    });
    drop(small);

    for (most_resident, moves) in [
        (usize::MAX, true),
        (usize::MAX, false),
        (case.key_bytes() / 2, true),
    ] {
        assert_eq!(large.relocate(case.request(most_resident)).unwrap(), moves);
        let Placement { device, host, file } = large.placement();
        assert!(
            device as usize <= most_resident
                && (host == 0) == (most_resident == usize::MAX)
                && file == 0
        );
        assert_eq!(case.host.used(), host as usize);
        case.check_one(&large, 2);
    }
    let gpu = large.gpu.clone();
    drop(large);
    assert_eq!((gpu.arena_bytes(), case.host.used()), (MIB, 0));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_key_that_cannot_be_pinned_is_read_from_its_file() {
    let _gpu = exclusive();
    let case = Case::new(3000, KeyForm::Stock, 3);
    REFUSES_TO_PIN.store(true, Ordering::Relaxed);
    let _restored = scopeguard::guard((), |()| REFUSES_TO_PIN.store(false, Ordering::Relaxed));
    let key = case.load(&gpu(99, 0, usize::MAX), 0).unwrap();
    assert_eq!(key.placement().file as usize, case.key_bytes());
    case.check_batched(&key);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_taken_memory_fails_no_loaded_key_and_is_used_again_when_it_returns() {
    let _gpu = exclusive();
    let [first, second] = [3000, 26_000].map(|rows| Case::new(rows, KeyForm::Stock, 3));
    let gpu = gpu(99, 0, usize::MAX);
    let loaded = first.load(&gpu, usize::MAX).unwrap();
    first.check_batched(&loaded);
    let arena_bytes = gpu.arena_bytes();

    let neighbour = DeviceBuffer::new(0, free_memory(0).unwrap() - 128 * MIB).unwrap();
    let is_temporary = |error| matches!(error, DeviceError::OutOfMemory { needed, free, total, .. } if free < needed && needed <= total);
    // This asks without looking at what is free, so it is the allocation that fails.
    let grown = loaded
        .claim
        .set(loaded.claim.needs(), 1024 * MIB, &first.host, &first.token);
    assert!(is_temporary(grown.unwrap_err()));
    assert_eq!(gpu.arena_bytes(), arena_bytes);
    let whole = LoadRequest {
        may_stream: false,
        ..second.request(usize::MAX)
    };
    let refusal = CudaKey::load(
        gpu.clone(),
        second.key.shape.clone(),
        second.key.clone(),
        whole,
    );
    assert!(is_temporary(refusal.map(drop).unwrap_err()));
    first.check_batched(&loaded);

    drop(neighbour);
    let key = CudaKey::load(gpu, second.key.shape.clone(), second.key.clone(), whole).unwrap();
    second.check_one(&key, 0);
}
