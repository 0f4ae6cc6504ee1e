//! Two saved runs side by side, with the ratio of each figure.

use std::path::PathBuf;

use anyhow::{ensure, Result};
use cuzk_bench::table::{print, Figure};

use super::pairing::{all_keys, FigureKey, KeyedFigures};
use super::{amount, read};

#[derive(clap::Args)]
pub struct CompareArguments {
    /// What `--json` saved of one run
    before: PathBuf,
    /// The same of another
    after: PathBuf,
}

pub fn compare(CompareArguments { before, after }: &CompareArguments) -> Result<()> {
    let (before, after) = (read(before)?, read(after)?);
    ensure!(
        before.len() == after.len(),
        "the runs have {} and {} tables, so they are not of one command",
        before.len(),
        after.len()
    );
    for (before, after) in before.iter().zip(&after) {
        let mut lines = vec![String::new()];
        for (name, table) in [("before", before), ("after", after)] {
            lines.push(format!("{name}: {}; {}", table.title, table.context));
        }
        if (&before.context.host, &before.title) != (&after.context.host, &after.title) {
            lines.push("The machines or the subjects differ, so the ratios say little.".into());
        }
        lines.extend(comparison(&before.figures, &after.figures));
        (lines.iter()).for_each(|line| print(line.replace(char::is_control, " ")));
    }
    Ok(())
}

/// A line for each figure of either run.
fn comparison(before: &[Figure], after: &[Figure]) -> Vec<String> {
    let runs = KeyedFigures::of_runs(&[before, after]);
    let line = |key: FigureKey<'_>| {
        let name = key.name;
        let pair = [runs[0].get(key), runs[1].get(key)];
        let [old, new] = pair.map(|figure| figure.map_or("-".into(), amount));
        let ratio = match pair.map(|figure| figure.and_then(in_base_unit)) {
            [Some(old), Some(new)] if old != 0.0 => format!("{:.2}×", new / old),
            _ => String::new(),
        };
        format!("  {name:<48} {old:>16} {new:>16} {ratio:>8}")
            .trim_end()
            .to_owned()
    };
    all_keys(&runs).into_iter().map(line).collect()
}

/// A size's unit depends on its value.
fn in_base_unit(figure: &Figure) -> Option<f64> {
    Some(figure.value? * if figure.unit == "GiB" { 1024.0 } else { 1.0 })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::saved_runs::run;

    #[test]
    fn figures_are_paired_by_name_and_order_across_units() {
        let before = run(&[
            ("time", 2.0, "s"),
            ("time", 4.0, "s"),
            ("memory", 512.0, "MiB"),
            ("gone", 1.0, ""),
        ]);
        let after = run(&[
            ("new", 1.0, ""),
            ("memory", 1.0, "GiB"),
            ("time", 1.0, "s"),
            ("time", 1.0, "s"),
        ]);
        let lines = comparison(&before[0].figures, &after[0].figures);
        let lines: Vec<_> = (lines.iter())
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        let expected = [
            "time 2 s 1 s 0.50×",
            "time 4 s 1 s 0.25×",
            "memory 512 MiB 1 GiB 2.00×",
            "gone 1 -",
            "new - 1",
        ];
        assert_eq!(lines, expected);
    }
}
