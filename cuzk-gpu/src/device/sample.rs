//! A random circuit, witnesses and key, for comparing devices. They are the same in every run.
//!
//! A device never reads matrix C, so its sums are defined for any values and any points.

use std::sync::Arc;

use bellpepper_core::{Circuit, ConstraintSystem, LinearCombination, SynthesisError};
use blstrs::Scalar;
use cuzk_synth::{CompiledCircuit, Repetition, Sink, Trace, Witness};
use ff::Field;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{
    Budget, Device, DeviceError, JobToken, KeyDimensions, KeyForm, KeyShape, KeySource,
    LoadRequest, Query, Reference, SharedChunks,
};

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
pub(crate) struct RandomKey {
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

pub(crate) struct Sample {
    pub key: Arc<RandomKey>,
    pub witnesses: Vec<Witness<Scalar>>,
    pub host: Budget,
    pub dimensions: Arc<KeyDimensions>,
    pub shared: Arc<SharedChunks>,
}

impl Sample {
    /// There is a witness for each share of wide values, in per cent. `cpu` makes the key's points.
    pub fn new(
        cpu: &dyn Device,
        [instances, block_rows]: [usize; 2],
        form: KeyForm,
        wide_shares: &[u32],
    ) -> Result<Self, DeviceError> {
        let rng = &mut ChaCha8Rng::seed_from_u64(2);
        let repetition = Repetition {
            first: "block",
            second: "none",
            count: instances,
            import: &|import| import.variable,
        };
        let circuit = CompiledCircuit::compile_repeated(RandomBlock(block_rows), &repetition);
        let mut shape = KeyShape::new(circuit.expect("the block is well formed"));
        if form == KeyForm::Derived {
            let reference = Reference::from_fn(shape.circuit(), || {
                [0, 0, 0, 1, -1, i8::MIN][rng.gen_range(0..6)]
            });
            shape = shape.derived(Arc::new(reference));
        }
        let mut scalars: Vec<Scalar> = (0..1010).map(|_| Scalar::random(&mut *rng)).collect();
        scalars[0] = Scalar::ZERO;
        let tables = cpu.fixed_base(scalars.len())?;
        let [g1, g2] = [Query::H, Query::BG2].map(|query| tables.multiply(query, &scalars));

        let witness = |&wide_per_cent: &u32| {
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
        Ok(Self {
            witnesses: wide_shares.iter().map(witness).collect(),
            dimensions: Arc::new(KeyDimensions::new(&shape)),
            key: Arc::new(RandomKey {
                shape: Arc::new(shape),
                g1: g1?,
                g2: g2?,
            }),
            host: Budget::new("host memory", usize::MAX / 2),
            shared: Arc::default(),
        })
    }

    pub fn with_request<T>(&self, token: &JobToken, load: impl FnOnce(LoadRequest<'_>) -> T) -> T {
        load(LoadRequest {
            shape: &self.key.shape,
            dimensions: &self.dimensions,
            source: &(self.key.clone() as _),
            shared: &self.shared,
            host: &self.host,
            token,
        })
    }
}
