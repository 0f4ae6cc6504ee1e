//! The JSON of earlier runs: as the tables of a Markdown page, and one beside another.

mod compare;
mod markdown;
mod page;
mod pairing;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use cuzk_bench::table::{Figure, Table};

pub use self::compare::{compare, CompareArguments};
pub use self::page::{write_tables, TablesArguments};

fn read(path: &Path) -> Result<Vec<Table>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    serde_json::from_slice(&bytes).with_context(|| format!("{path:?} is not what --json saves"))
}

fn amount(figure: &Figure) -> String {
    format!("{} {}", figure.number(), figure.unit)
        .trim_end()
        .into()
}

/// A saved run of one table with these figures.
#[cfg(test)]
fn run(figures: &[(&str, f64, &str)]) -> Vec<Table> {
    let figure =
        |(name, value, unit): &_| serde_json::json!({ "name": name, "value": value, "unit": unit });
    let figures: Vec<_> = figures.iter().map(figure).collect();
    let context = cuzk_bench::context::Context::default();
    let table = serde_json::json!({ "title": "a|b", "context": context, "figures": figures });
    vec![serde_json::from_value(table).unwrap()]
}
