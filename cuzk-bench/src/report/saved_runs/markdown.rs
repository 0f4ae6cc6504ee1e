//! Saved figures as Markdown tables, each with the commands and the machine that they come from.

use cuzk_bench::context::Context;
use cuzk_bench::table::Table;

use super::amount;
use super::pairing::{all_keys, KeyedFigures};

/// One run's table among others.
pub struct Column {
    heading: String,
    pub table: Table,
}

impl Column {
    /// Without a heading, the column is named after what was measured.
    pub fn new(table: Table, heading: Option<&str>) -> Self {
        let (subject, _) = subject_and_devices(&table);
        let heading = escape(heading.unwrap_or(subject));
        Self { heading, table }
    }
}

/// A title reads "SUBJECT on DEVICES".
fn subject_and_devices(table: &Table) -> (&str, &str) {
    let (subject, devices) = table.title.split_once(" on ").unwrap_or((&table.title, ""));
    // A subject may have an "on" too, and then ends with a comma.
    table
        .title
        .rsplit_once(", on ")
        .unwrap_or((subject, devices))
}

fn escape(text: &str) -> String {
    text.replace(char::is_control, " ")
        .replace('|', "\\|")
        .replace('<', "&lt;")
}

fn command(table: &Table) -> String {
    format!("`{}`", table.context.command.replace(['`', '\n'], " "))
}

fn row_heading(name: &str) -> String {
    let indent = if name.starts_with(' ') { "&emsp;" } else { "" };
    format!("{indent}{}", escape(name.trim()))
}

/// The first row has the headings.
fn grid(rows: &[Vec<String>]) -> String {
    let line = |cells: &Vec<String>| {
        let cells = cells
            .iter()
            .map(|cell| format!(" {cell} |").replacen("  ", " ", 1));
        format!("|{}\n", cells.collect::<String>())
    };
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    lines.insert(1, format!("|{}\n", "-|".repeat(rows[0].len())));
    lines.concat()
}

/// Every figure of a table, after its command and its machine.
pub fn whole_table(table: &Table) -> String {
    let mut rows = vec![vec![escape(&table.title), String::new()]];
    let figures = table.figures.iter();
    rows.extend(figures.map(|figure| vec![row_heading(&figure.name), escape(&amount(figure))]));
    let context = escape(&table.context.to_string());
    format!("\n{}; {context}:\n\n{}", command(table), grid(&rows))
}

/// One table for several runs, which become its rows if they outnumber the figures.
pub fn side_by_side(columns: &[Column]) -> String {
    let runs: Vec<_> = columns
        .iter()
        .map(|column| &*column.table.figures)
        .collect();
    let runs = KeyedFigures::of_runs(&runs);
    let figures = all_keys(&runs);
    let cell =
        |run: &KeyedFigures<'_>, key| run.get(key).map_or(String::new(), |f| escape(&amount(f)));

    let mut rows = vec![vec![String::new()]];
    if columns.len() > figures.len() {
        rows[0].extend(figures.iter().map(|key| escape(key.name.trim())));
        for (column, run) in columns.iter().zip(&runs) {
            let cells = figures.iter().map(|&figure| cell(run, figure));
            rows.push([column.heading.clone()].into_iter().chain(cells).collect());
        }
    } else {
        rows[0].extend(columns.iter().map(|column| column.heading.clone()));
        for figure in figures {
            let cells = runs.iter().map(|run| cell(run, figure));
            rows.push(
                [row_heading(figure.name)]
                    .into_iter()
                    .chain(cells)
                    .collect(),
            );
        }
    }
    format!("\n{}{}", grid(&rows), sources(columns))
}

/// A line for each commit and machine, with the commands that ran there.
fn sources(columns: &[Column]) -> String {
    let mut sources: Vec<(String, Vec<String>)> = Vec::new();
    for Column { table, .. } in columns {
        // The commands say which keys and sectors the runs had.
        let machine = Context {
            key: None,
            sector: None,
            ..table.context.clone()
        };
        let source = escape(&match subject_and_devices(table).1 {
            "" => format!("At {machine}"),
            devices => format!("On {devices}; {machine}"),
        });
        match sources.iter_mut().find(|(known, _)| *known == source) {
            Some((_, commands)) => commands.push(command(table)),
            None => sources.push((source, vec![command(table)])),
        }
    }
    let line = |(source, mut commands): (String, Vec<String>)| {
        commands.dedup();
        format!("\n<sub>{source}: {}</sub>\n", commands.join("; "))
    };
    sources.into_iter().map(line).collect()
}
