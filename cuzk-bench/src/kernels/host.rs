//! The stages on the CPU, beside ec-gpu-gen's code for it.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use blstrs::{Fp, G1Affine, Scalar};
use cuzk_gpu::{root_of_unity, Direction, Group, JobToken};
use cuzk_synth::Side;
use ec_gpu_gen::fft_cpu::parallel_fft;
use ec_gpu_gen::multiexp_cpu::{multiexp_cpu, FullDensity};
use ec_gpu_gen::threadpool::Worker;
use ff::{Field, PrimeField};
use rayon::prelude::*;

use super::bench::{Bench, Machine};
use super::problem::{Partition, Problem};

const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Host {
    pub with_peer: bool,
}

/// The floor of a stage that writes this many bytes: all cores filling memory that is mapped.
fn writing(bench: &mut Bench, bytes: usize) -> Result<()> {
    let mut memory = vec![1u8; bytes];
    bench.time("floor", PATIENCE, |times| {
        (0..times).for_each(|i| {
            black_box(&mut memory)
                .par_chunks_mut(1 << 18)
                .for_each(|part| part.fill(i as u8))
        });
        Ok(())
    })
}

pub(super) fn witness(bench: &mut Bench, partition: &Partition) -> Result<()> {
    bench.time("cuzk", PATIENCE, |times| {
        Ok((0..times).try_for_each(|_| partition.claim.witness(0).map(drop))?)
    })?;
    writing(bench, partition.witness.bytes())
}

fn products_per_second<F: Field>() -> f64 {
    const PRODUCTS: u32 = 1 << 20;
    let start = Instant::now();
    let threads = rayon::broadcast(|_| {
        let mut values = black_box([F::ONE.double(); 2]);
        for _ in 0..PRODUCTS / 2 {
            let [a, b] = &mut values;
            *a *= &*b;
            *b *= &*a;
        }
        black_box(values);
    });
    threads.len() as f64 * f64::from(PRODUCTS) / start.elapsed().as_secs_f64()
}

impl Machine for Host {
    fn description(&self) -> String {
        cuzk_gpu::cpu().description()
    }

    fn largest(&self) -> u32 {
        18
    }

    fn products_per_second(&self) -> [f64; 2] {
        [products_per_second::<Scalar>(), products_per_second::<Fp>()]
    }

    fn rows(
        &self,
        bench: &mut Bench,
        Partition {
            circuit, witness, ..
        }: &Partition,
    ) -> Result<()> {
        bench.time("cuzk", PATIENCE, |times| {
            let mut sides = (0..times).flat_map(|_| [Side::A, Side::B]);
            Ok(sides.try_for_each(|side| circuit.evaluate(side, witness).map(drop))?)
        })?;
        writing(bench, 2 * circuit.domain_size() * size_of::<Scalar>())
    }

    fn ntt(&self, bench: &mut Bench, problem: &Problem, log_n: u32) -> Result<()> {
        let (index, expected) = problem.probe(log_n);
        let mut contend = |name, transform: &dyn Fn(&mut [Scalar]) -> Result<()>| {
            let mut values = problem.scalars[..1 << log_n].to_vec();
            transform(&mut values)?;
            ensure!(values[index] == expected, "{name}'s transform is wrong");
            bench.time(name, PATIENCE, |times| {
                (0..times).try_for_each(|_| transform(&mut values))
            })
        };
        let cpu = cuzk_gpu::cpu();
        let worker = Worker::new();
        let root = root_of_unity(log_n);
        contend("cuzk", &|values| {
            Ok(G1Affine::on(&*cpu).ntt(&JobToken::default(), values, Direction::Forward)?)
        })?;
        if self.with_peer {
            contend("ec-gpu-gen", &|values| {
                parallel_fft(
                    values,
                    &worker,
                    &root,
                    log_n,
                    worker.log_num_threads().min(log_n),
                );
                Ok(())
            })?;
        }
        Ok(())
    }

    fn msm(&self, bench: &mut Bench, problem: &Problem, log_n: u32) -> Result<()> {
        let scalars = &problem.scalars[..1 << log_n];
        let expected = problem.sum(log_n);
        let bases: Arc<Vec<_>> = Arc::new(
            problem
                .bases
                .iter()
                .copied()
                .cycle()
                .take(1 << log_n)
                .collect(),
        );
        let mut contend = |name, multiply: &dyn Fn() -> Result<_>| {
            bench.time(name, PATIENCE, |times| {
                for _ in 0..times {
                    ensure!(expected == multiply()?, "{name}'s sum is wrong");
                }
                Ok(())
            })
        };
        contend("cuzk", &|| {
            Ok(G1Affine::on(&*cuzk_gpu::cpu()).msm(&JobToken::default(), &bases, scalars)?)
        })?;
        if self.with_peer {
            let exponents = Arc::new(scalars.iter().map(PrimeField::to_repr).collect::<Vec<_>>());
            contend("ec-gpu-gen", &|| {
                Ok(multiexp_cpu(
                    &Worker::new(),
                    (bases.clone(), 0),
                    FullDensity,
                    exponents.clone(),
                )
                .wait()?)
            })?;
        }
        Ok(())
    }
}
