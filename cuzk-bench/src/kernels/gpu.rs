//! The stages on a GPU, on data that is already there.

use std::cell::OnceCell;
use std::time::Duration;

use anyhow::{ensure, Result};
use blstrs::{G1Affine, G1Projective, Scalar};
use cuzk_ffi::{DeviceBuffer, DeviceSlice};
use cuzk_gpu::Kernels;
use cuzk_synth::Side;
use ff::Field;

use super::bench::{Bench, Machine};
use super::problem::{Partition, Problem};

const PATIENCE: Duration = Duration::from_millis(1500);

/// One implementation of the two primitives over BLS12-381. Each call waits for its result.
pub trait Contender {
    /// Its name in the table.
    fn name(&self) -> &'static str;

    /// The longest run that is worth repeating.
    fn patience(&self) -> Duration {
        PATIENCE
    }

    /// `Σ scalars[i] · bases[i]`, both in Montgomery form.
    fn msm(&self, bases: DeviceSlice<'_>, scalars: DeviceSlice<'_>) -> Result<G1Projective>;

    /// Transforms the first of two buffers this many times, and returns where the result is.
    fn ntt<'a>(&self, buffers: [DeviceSlice<'a>; 2], times: u64) -> Result<DeviceSlice<'a>>;

    /// Whether a transform's result is in natural order, and not bit-reversed.
    fn reorders(&self) -> bool {
        false
    }
}

impl Contender for Kernels {
    fn name(&self) -> &'static str {
        "cuzk"
    }

    fn msm(&self, bases: DeviceSlice<'_>, scalars: DeviceSlice<'_>) -> Result<G1Projective> {
        Ok(Kernels::msm(self, bases, scalars)?)
    }

    fn ntt<'a>(&self, [data, _]: [DeviceSlice<'a>; 2], times: u64) -> Result<DeviceSlice<'a>> {
        Kernels::ntt(self, data, times)?;
        Ok(data)
    }
}

/// The first GPU.
pub struct Gpu {
    ours: Kernels,
    peers: Vec<Box<dyn Contender>>,
    terms: OnceCell<[DeviceBuffer; 2]>,
}

impl Gpu {
    /// Fails if there is none.
    pub fn new(peers: Vec<Box<dyn Contender>>) -> Result<Self> {
        let (ours, terms) = (Kernels::new(0)?, OnceCell::new());
        Ok(Self { ours, peers, terms })
    }

    fn contenders(&self) -> impl Iterator<Item = &dyn Contender> {
        let peers = self.peers.iter().map(|peer| &**peer);
        [&self.ours as &dyn Contender].into_iter().chain(peers)
    }

    fn terms(&self, problem: &Problem) -> Result<&[DeviceBuffer; 2]> {
        if let Some(terms) = self.terms.get() {
            return Ok(terms);
        }
        let bases = DeviceBuffer::new(0, problem.scalars.len() * size_of::<G1Affine>())?;
        for copy in 0..problem.scalars.len() / problem.bases.len() {
            let place = bases
                .slice()
                .elements(copy..copy + 1, size_of_val(&problem.bases[..]))?;
            self.ours.upload_points(place, &problem.bases)?;
        }
        let scalars = DeviceBuffer::new(0, size_of_val(&problem.scalars[..]))?;
        self.ours.upload(scalars.slice(), &problem.scalars)?;
        Ok(self.terms.get_or_init(|| [bases, scalars]))
    }
}

impl Machine for Gpu {
    fn description(&self) -> String {
        self.ours.info.name.clone()
    }

    fn largest(&self) -> u32 {
        27
    }

    /// A multiprocessor makes 32 products of two limbs a cycle, and N limbs take 2N² + N of them.
    fn products_per_second(&self) -> [f64; 2] {
        let info = &self.ours.info;
        let limb_products = 32e3 * f64::from(info.multiprocessors) * f64::from(info.kilohertz);
        [limb_products / 136.0, limb_products / 300.0]
    }

    fn rows(
        &self,
        bench: &mut Bench,
        Partition {
            circuit, witness, ..
        }: &Partition,
    ) -> Result<()> {
        let mut rows = vec![Scalar::ZERO; circuit.domain_size()];
        let both = DeviceBuffer::new(0, 2 * size_of_val(&rows[..]))?;
        let (a, b) = both.slice().split_at(size_of_val(&rows[..]))?;
        let evaluate = self.ours.rows(circuit, witness, [a, b])?;
        evaluate()?;
        for (side, slice) in [(Side::A, a), (Side::B, b)] {
            self.ours.download(&mut rows, slice)?;
            ensure!(
                rows == circuit.evaluate(side, witness)?,
                "the rows are wrong"
            );
        }
        bench.time("cuzk", PATIENCE, |times| {
            Ok((0..times).try_for_each(|_| evaluate())?)
        })?;
        bench.time("floor", PATIENCE, |times| {
            Ok((0..times).try_for_each(|_| self.ours.clear(both.slice()))?)
        })
    }

    fn ntt(&self, bench: &mut Bench, problem: &Problem, log_n: u32) -> Result<()> {
        let (input, (index, expected)) = (&problem.scalars[..1 << log_n], problem.probe(log_n));
        let both = DeviceBuffer::new(0, 2 * size_of_val(input))?;
        let buffers: [_; 2] = both.slice().split_at(size_of_val(input))?.into();
        for contender in self.contenders() {
            let (name, mut value) = (contender.name(), [Scalar::ZERO]);
            let reversed = index.reverse_bits() >> (usize::BITS - log_n);
            let place = if contender.reorders() {
                index
            } else {
                reversed
            };
            self.ours.upload(buffers[0], input)?;
            let result = contender.ntt(buffers, 1)?;
            self.ours.download(
                &mut value,
                result.elements(place..place + 1, size_of::<Scalar>())?,
            )?;
            ensure!(value == [expected], "{name}'s transform is wrong");
            bench.time(name, contender.patience(), |times| {
                contender.ntt(buffers, times).map(drop)
            })?;
        }
        Ok(())
    }

    fn msm(&self, bench: &mut Bench, problem: &Problem, log_n: u32) -> Result<()> {
        let ([bases, scalars], expected) = (self.terms(problem)?, problem.sum(log_n));
        let bases = bases
            .slice()
            .elements(0..1 << log_n, size_of::<G1Affine>())?;
        let scalars = scalars
            .slice()
            .elements(0..1 << log_n, size_of::<Scalar>())?;
        for contender in self.contenders() {
            let name = contender.name();
            bench.time(name, contender.patience(), |times| {
                for _ in 0..times {
                    ensure!(
                        contender.msm(bases, scalars)? == expected,
                        "{name}'s sum is wrong"
                    );
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
