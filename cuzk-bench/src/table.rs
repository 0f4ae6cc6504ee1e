//! Figures, printed as they are measured so that a run that is cut short loses none.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;

/// Where tables are written besides the terminal.
#[derive(clap::Args)]
pub struct Output {
    /// Also write the figures to this file, as JSON
    #[arg(long, global = true, value_name = "FILE")]
    json: Option<PathBuf>,
}

impl Output {
    /// Writes the file, if one was named.
    pub fn write(&self, tables: &[Table]) -> Result<()> {
        let Some(path) = &self.json else {
            return Ok(());
        };
        let text = serde_json::to_string_pretty(tables)?;
        std::fs::write(path, text).with_context(|| format!("cannot write {path:?}"))
    }
}

/// The figures of one benchmark.
#[derive(Serialize)]
pub struct Table {
    title: String,
    figures: Vec<Figure>,
    /// The same figures, where a later run can merge them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub points: Option<serde_json::Value>,
}

#[derive(Serialize)]
struct Figure {
    name: String,
    value: f64,
    unit: &'static str,
}

impl Table {
    /// Prints the title.
    pub fn new(title: String) -> Self {
        println!("\n{title}");
        let figures = Vec::new();
        let points = None;
        Self {
            title,
            figures,
            points,
        }
    }

    /// Prints a figure and keeps it.
    pub fn add(&mut self, name: impl Into<String>, value: f64, unit: &'static str) {
        let name = name.into();
        let decimals = if value.fract() == 0.0 { 0 } else { 3 };
        println!("  {name:<48} {value:>12.decimals$} {unit}");
        self.figures.push(Figure { name, value, unit });
    }

    /// Prints an amount of memory and keeps it.
    pub fn add_size(&mut self, name: impl Into<String>, bytes: u64) {
        match bytes < 1 << 30 {
            true => self.add(name, bytes as f64 / f64::from(1 << 20), "MiB"),
            false => self.add(name, bytes as f64 / f64::from(1 << 30), "GiB"),
        }
    }
}
