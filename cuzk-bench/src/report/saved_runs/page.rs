//! Writes the tables of a Markdown page from the saved runs that its marks name.

use std::fs;
use std::path::PathBuf;

use anyhow::{ensure, Context, Result};
use cuzk_bench::table::{self, Table};

use super::markdown::{side_by_side, whole_table, Column};
use super::read;

/// A line like `<!-- run: measurements/soak.json -->` stands for every figure of that run.
const RUN_MARK: [&str; 2] = ["<!-- run: ", " -->"];
/// Between these two lines, each line is `FILE: HEADING`, `FILE`, or `- NAME`. They stand for one table
/// of those runs' figures whose names start with one of the NAMEs. A file with several tables takes
/// `HEADING; HEADING`.
const RUNS_MARK: [&str; 2] = ["<!-- runs", "-->"];
/// What lies between either mark and this line is written anew.
const END_MARK: &str = "<!-- end of run -->";

#[derive(clap::Args)]
pub struct TablesArguments {
    /// A Markdown page with marks that name saved runs; docs/performance.md describes them
    #[arg(default_value = "docs/performance.md")]
    page: PathBuf,
    /// Change nothing, and fail if the page is not as it would be written
    #[arg(long)]
    check: bool,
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
    let is_start = |line: &str| line.starts_with(RUN_MARK[0]) || line == RUNS_MARK[0];
    let mut written = String::new();
    let mut lines = page.lines();
    while let Some(line) = lines.next() {
        written += &format!("{line}\n");
        let file = line.strip_prefix(RUN_MARK[0]);
        if let Some(file) = file.and_then(|rest| rest.strip_suffix(RUN_MARK[1])) {
            written.extend(read(file)?.iter().map(whole_table));
        } else if line == RUNS_MARK[0] {
            let selection = lines.by_ref().take_while(|line| *line != RUNS_MARK[1]);
            let selection: Vec<_> = selection.collect();
            written += &format!("{}\n{}\n", selection.join("\n"), RUNS_MARK[1]);
            written += &selected_table(&selection, &read)?;
        } else {
            continue;
        }
        let next_mark = lines.find(|line| *line == END_MARK || is_start(line));
        ensure!(
            next_mark == Some(END_MARK),
            "{line:?} has no {END_MARK:?} after it"
        );
        written += &format!("\n{END_MARK}\n");
    }
    Ok(written)
}

/// The table that the lines within a [`RUNS_MARK`] stand for.
fn selected_table(lines: &[&str], read: impl Fn(&str) -> Result<Vec<Table>>) -> Result<String> {
    let mut names = Vec::new();
    let mut columns = Vec::new();
    for line in lines.iter().map(|line| line.trim()) {
        if let Some(name) = line.strip_prefix("- ") {
            names.push(name);
        } else if !line.is_empty() {
            let (file, headings) = line.split_once(": ").unzip();
            let mut headings = headings.into_iter().flat_map(|all| all.split("; "));
            let tables = read(file.unwrap_or(line))?.into_iter();
            columns.extend(tables.map(|table| Column::new(table, headings.next())));
        }
    }
    for name in &names {
        let mut figures = columns.iter().flat_map(|column| &column.table.figures);
        ensure!(
            figures.any(|figure| figure.name.trim().starts_with(name)),
            "no figure's name starts with {name:?} in the runs of its mark"
        );
    }
    for Column { table, .. } in &mut columns {
        (table.figures).retain(|f| names.iter().any(|name| f.name.trim().starts_with(name)));
    }
    columns.retain(|column| !column.table.figures.is_empty());
    ensure!(
        !columns.is_empty(),
        "a mark needs a run's file and a figure's name, but has only {lines:?}"
    );
    Ok(side_by_side(&columns))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::saved_runs::run;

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

    fn read_two_runs(file: &str) -> Result<Vec<Table>> {
        let mut tables = match file {
            "a.json" => run(&[
                ("time", 1.5, "s"),
                ("  proofs", 4.0, ""),
                ("left out", 1.0, ""),
            ]),
            "b.json" => run(&[("time", 3.0, "s"), ("time", 5.0, "s")]),
            _ => anyhow::bail!("cannot read {file}"),
        };
        tables[0].context.command = format!("proofs --json {file}");
        Ok(tables)
    }

    fn page_with(selection: &str) -> String {
        format!("Before\n<!-- runs\n{selection}\n-->\nstale\n<!-- end of run -->\nAfter\n")
    }

    #[test]
    fn selected_figures_of_several_runs_share_a_table() {
        let page = page_with("a.json: First\nb.json\n- time\n- proofs");
        let written = with_tables(&page, read_two_runs).unwrap();
        let table = "| | First | a\\|b |\n|-|-|-|\n| time | 1.500 s | 3 s |\n| &emsp;proofs | 4 | |\n| time | | 5 s |\n\n";
        assert!(written.contains(table), "{written}");
        assert!(written.contains("\n<sub>At commit "), "{written}");
        assert!(written.contains("`proofs --json a.json`; `proofs --json b.json`"));
        assert!(!written.contains("stale") && written.ends_with("\nAfter\n"));
        assert_eq!(with_tables(&written, read_two_runs).unwrap(), written);
    }

    #[test]
    fn each_table_of_a_run_has_its_own_heading() {
        let read = |_: &str| {
            Ok([1.0, 2.0]
                .map(|time| run(&[("time", time, "s")]))
                .into_iter()
                .flatten()
                .collect())
        };
        let written = with_tables(&page_with("a.json: First; Second\n- time"), read).unwrap();
        assert!(
            written.contains("| First | 1 s |\n| Second | 2 s |\n"),
            "{written}"
        );
    }

    #[test]
    fn runs_become_rows_where_they_outnumber_the_figures() {
        let page = page_with("a.json: First\na.json: Again\nb.json: Without it\n- proofs");
        let written = with_tables(&page, read_two_runs).unwrap();
        let table = "| | proofs |\n|-|-|\n| First | 4 |\n| Again | 4 |\n\n";
        assert!(written.contains(table), "{written}");
    }

    #[test]
    fn a_mark_that_selects_nothing_or_does_not_end_is_refused() {
        for (page, cause) in [
            (page_with("a.json\n- tmie"), "\"tmie\""),
            (page_with("a.json"), "a figure's name"),
            (page_with("c.json\n- time"), "c.json"),
            ("<!-- runs\na.json\n- time\n".into(), "end of run"),
        ] {
            let error = with_tables(&page, read_two_runs).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
