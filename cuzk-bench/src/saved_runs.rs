//! The JSON of earlier runs: as the tables of a Markdown page, and one beside another.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use cuzk_bench::table::{self, print, Figure, Table};

/// A page's generated part lies between a line like `<!-- run: measurements/soak.json -->` and the end mark.
const START_MARK: [&str; 2] = ["<!-- run: ", " -->"];
const END_MARK: &str = "<!-- end of run -->";

#[derive(clap::Args)]
pub struct TablesArguments {
    /// A Markdown page with pairs of lines `<!-- run: FILE -->` and `<!-- end of run -->`
    #[arg(default_value = "docs/performance.md")]
    page: PathBuf,
    /// Change nothing, and fail if the page is not as it would be written
    #[arg(long)]
    check: bool,
}

#[derive(clap::Args)]
pub struct CompareArguments {
    /// What `--json` saved of one run
    before: PathBuf,
    /// The same of another
    after: PathBuf,
}

fn read(path: &Path) -> Result<Vec<Table>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    serde_json::from_slice(&bytes).with_context(|| format!("{path:?} is not what --json saves"))
}

pub fn write_tables(TablesArguments { page, check }: &TablesArguments) -> Result<()> {
    let old = fs::read_to_string(page).with_context(|| format!("cannot read {page:?}"))?;
    let new = with_tables(&old, |file| read(&page.with_file_name(file)))?;
    if new != old {
        ensure!(
            !check,
            "{page:?} disagrees with its saved runs; run this without --check"
        );
        table::replace(page, &new).with_context(|| format!("cannot write {page:?}"))?;
    }
    Ok(())
}

fn with_tables(page: &str, read: impl Fn(&str) -> Result<Vec<Table>>) -> Result<String> {
    let mut written = String::new();
    let mut lines = page.lines();
    while let Some(line) = lines.next() {
        written += &format!("{line}\n");
        let file = line.strip_prefix(START_MARK[0]);
        let Some(file) = file.and_then(|rest| rest.strip_suffix(START_MARK[1])) else {
            continue;
        };
        let next_mark = lines.find(|line| *line == END_MARK || line.starts_with(START_MARK[0]));
        ensure!(
            next_mark == Some(END_MARK),
            "{line:?} has no {END_MARK:?} after it"
        );
        written.extend(read(file)?.iter().map(markdown));
        written += &format!("\n{END_MARK}\n");
    }
    Ok(written)
}

fn markdown(table: &Table) -> String {
    let text = |raw: &str| {
        raw.replace(char::is_control, " ")
            .replace('|', "\\|")
            .replace('<', "&lt;")
    };
    let command = table.context.command.replace(['`', '\n'], " ");
    let mut written = format!(
        "\n`{command}`; {}:\n\n| {} | |\n|-|-|\n",
        text(&table.context.to_string()),
        text(&table.title)
    );
    for figure in &table.figures {
        let indent = if figure.name.starts_with(' ') {
            "&emsp;"
        } else {
            ""
        };
        let (name, amount) = (text(figure.name.trim()), text(&amount(figure)));
        written += &format!("| {indent}{name} | {amount} |\n");
    }
    written
}

fn amount(figure: &Figure) -> String {
    format!("{} {}", figure.number(), figure.unit)
        .trim_end()
        .into()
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

/// A line for each figure of either run. Figures of one name are paired in their order.
fn comparison(before: &[Figure], after: &[Figure]) -> Vec<String> {
    let mut unpaired = HashMap::<&str, Vec<&Figure>>::new();
    for figure in after.iter().rev() {
        unpaired.entry(&figure.name).or_default().push(figure);
    }
    let line = |name: &str, pair: [Option<&Figure>; 2]| {
        let [old, new] = pair.map(|figure| figure.map_or("-".into(), amount));
        let ratio = match pair.map(|figure| figure.and_then(in_base_unit)) {
            [Some(old), Some(new)] if old != 0.0 => format!("{:.2}×", new / old),
            _ => String::new(),
        };
        format!("  {name:<48} {old:>16} {new:>16} {ratio:>8}")
            .trim_end()
            .to_owned()
    };
    let mut lines = Vec::new();
    for old in before {
        let new = unpaired.get_mut(&*old.name).and_then(Vec::pop);
        lines.push(line(&old.name, [Some(old), new]));
    }
    for figure in after {
        if let Some(new) = unpaired.get_mut(&*figure.name).and_then(Vec::pop) {
            lines.push(line(&new.name, [None, Some(new)]));
        }
    }
    lines
}

/// A size's unit depends on its value.
fn in_base_unit(figure: &Figure) -> Option<f64> {
    Some(figure.value? * if figure.unit == "GiB" { 1024.0 } else { 1.0 })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run(figures: &[(&str, f64, &str)]) -> Vec<Table> {
        let figure =
            |(name, value, unit): &_| json!({ "name": name, "value": value, "unit": unit });
        let figures: Vec<_> = figures.iter().map(figure).collect();
        serde_json::from_value(json!([{ "title": "a|b", "figures": figures }])).unwrap()
    }

    #[test]
    fn only_the_marked_parts_of_a_page_are_written() {
        let read = |_: &str| Ok(run(&[("per proof", 1.5, "s"), ("  proofs", 4.0, "")]));
        let page = "Before\n<!-- run: a.json -->\nstale\n<!-- end of run -->\nAfter\n";
        let written = with_tables(page, read).unwrap();
        assert!(
            written.starts_with("Before\n<!-- run: a.json -->\n") && !written.contains("stale")
        );
        let end = "| a\\|b | |\n|-|-|\n| per proof | 1.500 s |\n| &emsp;proofs | 4 |\n\n<!-- end of run -->\nAfter\n";
        assert!(written.ends_with(end), "{written}");
        assert_eq!(with_tables(&written, read).unwrap(), written);
        assert!(with_tables(&format!("<!-- run: b.json -->\nProse\n{page}"), read).is_err());
    }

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
