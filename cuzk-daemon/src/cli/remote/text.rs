//! Shows what a daemon reports as text, and nothing more.

use cuzk_client::history::Record;

/// How much of a job's id is listed. `cuzk cancel` takes any beginning of one.
const SHORT_ID_CHARS: usize = 8;

pub fn short_id(id: &str) -> String {
    id.chars().take(SHORT_ID_CHARS).collect()
}

/// A time in RFC 3339, without the fraction of its second.
pub fn to_the_second(time: &str) -> String {
    time.split_once('.')
        .map_or(time.into(), |(whole, _)| format!("{whole}Z"))
}

pub fn outcome(record: &Record) -> String {
    let late = if record.late { ", late" } else { "" };
    format!("{}{late}", record.outcome)
}

/// A line for the heads and one for each row, with the columns aligned.
pub fn table(heads: &[&str], rows: &[Vec<String>]) -> Vec<String> {
    let heads = Vec::from_iter(heads.iter().map(|&head| head.to_owned()));
    let all = || [&heads].into_iter().chain(rows);
    let width = |column: usize| {
        let cells = all().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..heads.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths);
        let padded = cells.map(|(cell, &width)| format!("{cell:width$}"));
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    all().map(line).collect()
}

/// Joins lines that come from the daemon and its clients, which must not control the terminal.
pub fn printable(lines: &[String]) -> String {
    let lines = lines
        .iter()
        .map(|line| line.replace(char::is_control, "\u{fffd}"));
    lines.collect::<Vec<_>>().join("\n")
}
