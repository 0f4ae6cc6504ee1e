//! A random circuit, witnesses and key, with the sums that the host device computes for them.
//!
//! A device never reads matrix C, so its sums are defined for any values and any points.

use bellpepper_core::{Circuit, ConstraintSystem, LinearCombination, SynthesisError};
use cuzk_synth::{CompiledCircuit, Repetition, Sink, Trace, Witness};
use rand::Rng;

use super::*;
use crate::plan::footprint::{least_arena_bytes, ProofFootprint};

const INSTANCES: usize = 5;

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
            // Rows of bits with these are at the edges of what a signed byte holds.
            Scalar::from(127),
            -Scalar::from(127),
            -Scalar::from(128),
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
pub struct RandomKey {
    pub shape: Arc<KeyShape>,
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
pub struct Case {
    pub key: Arc<RandomKey>,
    /// A dense one, one of bits alone, and sparse ones.
    pub witnesses: Vec<Witness<Scalar>>,
    expected: Vec<QuerySums>,
    pub host: Budget,
    pub dimensions: Arc<KeyDimensions>,
    pub shared: Arc<SharedChunks>,
    pub token: JobToken,
}

impl Case {
    pub fn new(block_rows: usize, form: KeyForm, witnesses: usize) -> Self {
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
            dimensions: Arc::new(KeyDimensions::new(&shape)),
            key: Arc::new(RandomKey {
                shape: Arc::new(shape),
                g1,
                g2,
            }),
            expected: Vec::new(),
            host: Budget::new("host memory", usize::MAX / 2),
            shared: Arc::default(),
            token: JobToken::default(),
        };
        case.expected = case.sums(&*case.load_on_host(), 0..witnesses, ProofPart::Whole);
        case
    }

    fn with_request<T>(&self, load: impl FnOnce(LoadRequest<'_>) -> T) -> T {
        load(LoadRequest {
            shape: &self.key.shape,
            dimensions: &self.dimensions,
            source: &(self.key.clone() as _),
            shared: &self.shared,
            host: &self.host,
            token: &self.token,
        })
    }

    pub fn load_on_host(&self) -> Box<dyn LoadedKey> {
        self.with_request(|request| cpu().load(request)).unwrap()
    }

    /// This many sixths of each query are on the device, and this many are pinned.
    pub fn layout(&self, resident: usize, pinned: usize) -> KeyLayout {
        let chunks = &self.dimensions.chunks;
        let sixths = |count: usize| ByQuery::new(|query| (count * chunks[query].len()).div_ceil(6));
        KeyLayout::new(&self.dimensions, &sixths(resident), &sixths(pinned), 6e9)
    }

    /// Loads the key with this layout, and gives the GPU the arena that is best for a resident key.
    pub fn load(&self, gpu: &Arc<Gpu>, layout: &KeyLayout) -> Result<CudaKey, DeviceError> {
        let ideal = ProofFootprint::ideal(&self.dimensions, gpu.limits).arena_bytes;
        let least = least_arena_bytes(&self.dimensions, gpu.limits);
        self.resize_arena(gpu, ideal.max(least).max(gpu.arena_bytes()))?;
        let key = self.with_request(|request| CudaKey::new(gpu.clone(), request))?;
        key.place(layout, &self.token).map(|()| key)
    }

    pub fn resize_arena(&self, gpu: &Gpu, bytes: usize) -> Result<(), DeviceError> {
        let size = ArenaSize {
            bytes,
            spill_bytes: 0,
        };
        gpu.set_arena(size, &self.host, &self.token)
    }

    pub fn key_bytes(&self) -> usize {
        self.key.shape.bytes(&Query::PROVING)
    }

    pub fn sums(
        &self,
        key: &dyn LoadedKey,
        which: std::ops::Range<usize>,
        part: ProofPart,
    ) -> Vec<QuerySums> {
        let witnesses: Vec<_> = self.witnesses[which].iter().collect();
        key.prove(&witnesses, part, &self.token, &|| ()).unwrap().0
    }

    pub fn check_one(&self, key: &CudaKey, witness: usize) {
        let sums = self.sums(key, witness..witness + 1, ProofPart::Whole);
        assert_eq!(sums, [self.expected[witness]], "witness {witness}");
    }

    /// The quotients one by one, and the other queries in batches.
    pub fn check_batched(&self, key: &CudaKey) {
        let all = 0..self.witnesses.len();
        let mut sums = self.sums(key, all.clone(), ProofPart::Quotient);
        for (sums, rest) in sums.iter_mut().zip(self.sums(key, all, ProofPart::Witness)) {
            *sums += rest;
        }
        assert_eq!(sums, self.expected);
    }
}
