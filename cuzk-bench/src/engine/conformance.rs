//! Our own keys cannot reveal a wrong circuit. Comparing it with the stock one does.

use std::time::Instant;

use anyhow::{ensure, Context, Result};
use cuzk_bench::table::Table;
use cuzk_core::filecoin::{CircuitId, Request};
use cuzk_gpu::{KeyShape, Query};
use indicatif::ProgressBar;

#[derive(clap::Args)]
pub struct Arguments {
    /// For example porep-32g [default: all twenty]
    #[arg(value_name = "CIRCUIT")]
    circuits: Vec<CircuitId>,
    /// The seed of the sample request
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

pub fn check_key_size(circuit: CircuitId, bytes: u64) -> Result<()> {
    let (unit, name) = if bytes < 1 << 30 {
        (1 << 20, "MiB")
    } else {
        (1 << 30, "GiB")
    };
    let ours = format!("{:.1} {name}", bytes as f64 / f64::from(unit));
    let official = circuit.proving_key().official_size();
    let official = official.context("no official size")?;
    ensure!(
        ours == official,
        "the {circuit} key has {ours}, but the official one has {official}"
    );
    Ok(())
}

pub fn run(arguments: &Arguments) -> Result<Vec<Table>> {
    let named = |id: &CircuitId| arguments.circuits.is_empty() || arguments.circuits.contains(id);
    let check = |id| check(id, arguments.seed).with_context(|| format!("{id} does not conform"));
    CircuitId::all().filter(named).map(check).collect()
}

fn check(id: CircuitId, seed: u64) -> Result<Table> {
    let start = Instant::now();
    let shape = KeyShape::new(id.compile()?);
    let circuit = shape.circuit();
    let request = Request::sample(id, seed);
    let partition = request.check()?.partitions() - 1;
    let bar = ProgressBar::new(circuit.rows() as u64);
    let outcome =
        request.check_conformance(circuit, partition, &|rows| bar.set_position(rows as u64));
    bar.finish_and_clear();
    outcome?;
    let queries: usize = Query::ALL
        .map(|q| shape.points(q) * q.point_bytes())
        .iter()
        .sum();
    let key_bytes = (queries + circuit.inputs() * Query::A.point_bytes()) as u64;
    check_key_size(id, key_bytes)?;

    let mut table = Table::new(format!(
        "{id}, partition {partition}: equal to the stock circuit"
    ));
    table.add("rows", circuit.rows() as f64, "");
    table.add("public variables", circuit.inputs() as f64, "");
    table.add("auxiliary variables", circuit.aux() as f64, "");
    table.add_size("key, as the official one", key_bytes);
    table.add("time", start.elapsed().as_secs_f64(), "s");
    Ok(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_of_another_size_is_noticed() {
        let circuit = "wpost-2k".parse().unwrap();
        check_key_size(circuit, 11 << 20).unwrap();
        let error = check_key_size(circuit, 12 << 20).unwrap_err().to_string();
        assert!(error.ends_with("has 12.0 MiB, but the official one has 11.0 MiB"));
    }
}
