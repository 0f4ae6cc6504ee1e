//! Figures, printed and saved as they are measured so that a run that is cut short loses none.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use atomic_write_file::AtomicWriteFile;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::context::Context;

/// The file of `--json`, and every table of this process as it is so far.
static SAVED: Mutex<(Option<PathBuf>, Vec<Table>)> = Mutex::new((None, Vec::new()));

/// Where tables are written besides the terminal.
#[derive(clap::Args)]
pub struct Output {
    /// Also write the figures to this file as JSON, each as soon as it is measured
    #[arg(long, global = true, value_name = "FILE")]
    json: Option<PathBuf>,
}

impl Output {
    /// Runs a benchmark, and writes its tables. If it returns none, the file is left alone.
    ///
    /// It ends quietly when the reader of standard output goes away, as `head` does.
    pub fn run(&self, benchmark: impl FnOnce() -> Result<Vec<Table>>) -> Result<()> {
        let is_replaceable = |path: &PathBuf| path.symlink_metadata().map_or(true, |f| f.is_file());
        let replaceable = self.json.clone().filter(is_replaceable);
        SAVED.lock().0.clone_from(&replaceable);
        let tables = match panic::catch_unwind(AssertUnwindSafe(benchmark)) {
            Ok(outcome) => outcome?,
            Err(payload) => match payload.downcast::<io::Error>() {
                Ok(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                Ok(error) => return Err(*error).context("cannot write the report"),
                Err(other) => panic::resume_unwind(other),
            },
        };
        let Some(path) = self.json.as_ref().filter(|_| !tables.is_empty()) else {
            return Ok(());
        };
        let text = serde_json::to_string_pretty(&tables)?;
        let written = match replaceable {
            Some(_) => replace(path, &text),
            None => fs::write(path, text),
        };
        written.with_context(|| format!("cannot write {path:?}"))
    }
}

/// Prints a line. If that fails, it unwinds to [`Output::run`], so that temporary keys are removed.
pub fn print(line: impl std::fmt::Display) {
    if let Err(error) = writeln!(io::stdout(), "{line}") {
        panic::resume_unwind(Box::new(error));
    }
}

/// Gives a file new content atomically.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut file = AtomicWriteFile::open(path)?;
    file.write_all(text.as_bytes())?;
    file.commit()
}

/// The figures of one benchmark.
#[derive(Clone, Serialize, Deserialize)]
pub struct Table {
    /// What was measured, and on which devices.
    pub title: String,
    /// How the figures came about.
    pub context: Context,
    /// In the order in which they were measured.
    pub figures: Vec<Figure>,
    /// The same figures, where a later run can merge them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub points: Option<serde_json::Value>,
    /// Its position among this process's tables.
    #[serde(skip)]
    number: usize,
}

/// One measured value.
#[derive(Clone, Serialize, Deserialize)]
pub struct Figure {
    /// It is indented if it belongs to the figure before it.
    pub name: String,
    /// `None` in a saved run whose value was not a number.
    pub value: Option<f64>,
    /// Empty for a count.
    pub unit: String,
}

impl Figure {
    /// The value, with three decimals unless it is whole.
    pub fn number(&self) -> String {
        let value = self.value.unwrap_or(f64::NAN);
        let decimals = if value.fract() == 0.0 { 0 } else { 3 };
        format!("{value:.decimals$}")
    }
}

impl Table {
    /// Prints the title.
    pub fn new(title: String) -> Self {
        let context = Context::own();
        print(format_args!("\n{title}\n  {context}"));
        let tables = &mut SAVED.lock().1;
        let table = Self {
            title,
            context,
            figures: Vec::new(),
            points: None,
            number: tables.len(),
        };
        tables.push(table.clone());
        table
    }

    /// Keeps a figure, saves it and prints it.
    pub fn add(&mut self, name: impl Into<String>, value: f64, unit: &'static str) {
        let figure = Figure {
            name: name.into(),
            value: Some(value),
            unit: unit.into(),
        };
        let line = format!("  {:<48} {:>12} {unit}", figure.name, figure.number());
        self.figures.push(figure);
        self.save();
        print(line);
    }

    /// The same for an amount of memory.
    pub fn add_size(&mut self, name: impl Into<String>, bytes: u64) {
        match bytes < 1 << 30 {
            true => self.add(name, bytes as f64 / f64::from(1 << 20), "MiB"),
            false => self.add(name, bytes as f64 / f64::from(1 << 30), "GiB"),
        }
    }

    /// A failure is left for the last write to report, so that it does not end a long run.
    fn save(&self) {
        let (path, tables) = &mut *SAVED.lock();
        if let Some(saved) = tables.get_mut(self.number) {
            saved.clone_from(self);
        }
        if let (Some(path), Ok(text)) = (path, serde_json::to_string_pretty(tables)) {
            let _ = replace(path, &text);
        }
    }
}
