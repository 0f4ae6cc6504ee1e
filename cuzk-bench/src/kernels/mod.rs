//! Criterion benches of the prover's stages, each beside its floor and its peers.
//!
//! A contender is timed only after its result has been checked.

mod bench;
#[cfg(feature = "cuda")]
pub mod gpu;
mod host;
mod problem;

use std::time::Duration;

use anyhow::{ensure, Result};
use criterion::Criterion;
use cuzk_core::filecoin::CircuitId;

pub use self::bench::{Bench, Machine};
use self::problem::Problem;
use crate::table::Table;

/// The production circuits that span the sizes, with the logarithms of their domains.
const CIRCUITS: [(&str, u32); 7] = [
    ("wpost-8m", 16),
    ("winning-2k", 17),
    ("winning-32g", 19),
    ("porep-2k", 22),
    ("snap-8m", 24),
    ("snap-512m", 26),
    ("porep-32g", 27),
];

/// What to measure.
#[derive(clap::Args)]
pub struct Arguments {
    /// The stages
    #[arg(value_enum, default_values = ["witness", "rows", "ntt", "msm"])]
    stages: Vec<Stage>,
    /// The logarithm of the smallest size
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(8..=28))]
    from: u32,
    /// The logarithm of the largest [default: 27 on a GPU, else 18]
    #[arg(long, value_parser = clap::value_parser!(u32).range(8..=28))]
    to: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Stage {
    Witness,
    Rows,
    Ntt,
    Msm,
}

/// Runs on the CPU.
pub fn on_host(arguments: &Arguments, with_peer: bool) -> Result<Table> {
    run(arguments, &host::Host { with_peer })
}

/// Runs on any machine. Witnesses are always the host's work.
pub fn run(arguments: &Arguments, machine: &dyn Machine) -> Result<Table> {
    let sizes = arguments.from..=arguments.to.unwrap_or(machine.largest());
    ensure!(!sizes.is_empty(), "there is no size in {sizes:?}");
    let reports = tempfile::tempdir()?;
    let mut bench = Bench {
        criterion: Criterion::default()
            .output_directory(reports.path())
            .sample_size(10)
            .nresamples(2000)
            .warm_up_time(Duration::from_millis(20))
            .measurement_time(Duration::from_millis(100)),
        case: String::new(),
        ours: None,
        figures: Vec::new(),
    };
    let wanted = |stage| arguments.stages.contains(&stage);

    let circuits = CIRCUITS.iter().filter(|(_, log_n)| sizes.contains(log_n));
    for (name, _) in circuits.filter(|_| wanted(Stage::Witness) || wanted(Stage::Rows)) {
        let partition = problem::Partition::new(name.parse::<CircuitId>()?)?;
        let case = format!("{name}, 2^{}", partition.circuit.domain_size().ilog2());
        if wanted(Stage::Witness) {
            bench.start(format!("witness {case}"));
            host::witness(&mut bench, &partition)?;
        }
        if wanted(Stage::Rows) {
            bench.start(format!("rows {case}"));
            machine.rows(&mut bench, &partition)?;
        }
    }

    if wanted(Stage::Ntt) || wanted(Stage::Msm) {
        let problem = Problem::new(*sizes.end())?;
        let [in_fr, in_fp] = machine.products_per_second();
        for log_n in sizes.clone().filter(|_| wanted(Stage::Ntt)) {
            bench.start(format!("NTT 2^{log_n}"));
            machine.ntt(&mut bench, &problem, log_n)?;
            bench.add(
                "floor",
                f64::from(log_n) / 2.0 * 2f64.powi(log_n as i32) / in_fr,
            );
        }
        for log_n in sizes.filter(|_| wanted(Stage::Msm)) {
            bench.start(format!("MSM 2^{log_n}"));
            machine.msm(&mut bench, &problem, log_n)?;
            bench.add("floor", fewest_products(log_n) / in_fp);
        }
    }

    let mut table = Table::new(format!("kernels on {}", machine.description()));
    for (name, value, unit) in bench.figures {
        table.add(name, value, unit);
    }
    Ok(table)
}

/// Pippenger's method at its best window, with six products for every addition.
fn fewest_products(log_n: u32) -> f64 {
    let additions = |width: u32| 255u64.div_ceil(width.into()) * ((1 << log_n) + (1 << width));
    6.0 * (2..=32).map(additions).min().unwrap_or_default() as f64
}
