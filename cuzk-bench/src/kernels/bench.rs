//! Times the contenders of one case, on whichever machine.

use std::time::{Duration, Instant};

use anyhow::Result;
use criterion::{Criterion, SamplingMode};

use super::problem::{self, Problem};

/// A machine's kernels, and those of its peers.
pub trait Machine {
    /// One line that describes the machine.
    fn description(&self) -> String;
    /// The largest size by default.
    fn largest(&self) -> u32;
    /// The most products a second in Fr and in Fp, by plain Montgomery multiplication.
    fn products_per_second(&self) -> [f64; 2];
    /// Times row evaluation.
    fn rows(&self, bench: &mut Bench, partition: &problem::Partition) -> Result<()>;
    /// Times the NTT of this size.
    fn ntt(&self, bench: &mut Bench, problem: &Problem, log_n: u32) -> Result<()>;
    /// Times the MSM in G1 of this size.
    fn msm(&self, bench: &mut Bench, problem: &Problem, log_n: u32) -> Result<()>;
}

/// Times contenders, and keeps their medians.
pub struct Bench {
    pub(super) criterion: Criterion,
    pub(super) case: String,
    pub(super) ours: Option<f64>,
    pub(super) figures: Vec<(String, f64, &'static str)>,
}

impl Bench {
    pub(super) fn start(&mut self, case: String) {
        self.case = case;
        self.ours = None;
    }

    pub(super) fn add(&mut self, name: &str, seconds: f64) {
        let name = format!("{}: {name}", self.case);
        self.figures.push((name.clone(), 1e3 * seconds, "ms"));
        match self.ours {
            Some(ours) => self
                .figures
                .push((format!("{name} / cuzk"), seconds / ours, "×")),
            None => self.ours = Some(seconds),
        }
    }

    /// Samples `run`, which repeats its work a given number of times. Ours goes first in each case.
    /// A contender whose first run takes longer than `patience` is not run again.
    pub(super) fn time(
        &mut self,
        name: &str,
        patience: Duration,
        mut run: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let mut samples = Vec::new();
        let mut outcome = Ok(());
        let mut sample = |times: u64| {
            let start = Instant::now();
            if outcome.is_ok() {
                outcome = run(times);
            }
            let elapsed = start.elapsed();
            samples.push(elapsed.as_secs_f64() / times as f64);
            elapsed
        };
        if sample(1) <= patience {
            let mut group = self.criterion.benchmark_group(&self.case);
            group.sampling_mode(SamplingMode::Flat);
            group.bench_function(name, |bencher| bencher.iter_custom(&mut sample));
        }
        // All samples before the last ten were the warm-up.
        let mut samples = samples.split_off(samples.len().saturating_sub(10));
        samples.sort_by(f64::total_cmp);
        self.add(name, samples[samples.len() / 2]);
        outcome
    }
}
