//! Figures, printed as they are measured so that a run that is cut short loses none.

use serde::Serialize;

#[derive(Serialize)]
pub struct Table {
    title: String,
    figures: Vec<Figure>,
}

#[derive(Serialize)]
struct Figure {
    name: String,
    value: f64,
    unit: &'static str,
}

impl Table {
    pub fn new(title: String) -> Self {
        println!("\n{title}");
        let figures = Vec::new();
        Self { title, figures }
    }

    pub fn add(&mut self, name: impl Into<String>, value: f64, unit: &'static str) {
        let name = name.into();
        let decimals = if value.fract() == 0.0 { 0 } else { 3 };
        println!("  {name:<40} {value:>12.decimals$} {unit}");
        self.figures.push(Figure { name, value, unit });
    }

    pub fn add_size(&mut self, name: impl Into<String>, bytes: u64) {
        match bytes < 1 << 30 {
            true => self.add(name, bytes as f64 / f64::from(1 << 20), "MiB"),
            false => self.add(name, bytes as f64 / f64::from(1 << 30), "GiB"),
        }
    }
}
