//! The SVG pictures.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;

use super::series::Lines;
use super::spans::Span;
use crate::support::clients::SteadyState;

const FONT: &str = "sans-serif";
/// Okabe and Ito's palette, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
];
/// Each stage with two indices into [`COLOURS`], which alternate from job to job.
const STAGES: [(&str, [usize; 2]); 5] = [
    ("device", [0, 4]),
    ("witness", [1, 1]),
    ("finish", [2, 2]),
    ("check", [3, 3]),
    ("key", [5, 5]),
];

type Panel = (&'static str, fn(usize, &SteadyState) -> f64);

pub fn sweep(path: &Path, title: &str, lines: &Lines) -> Result<()> {
    let panels: [Panel; 3] = [
        ("proofs an hour", |_, point| {
            3600.0 / point.seconds_per_proof
        }),
        ("device busy with kernels, %", |_, point| {
            point.device_busy_percent
        }),
        // This is Little's law, so it also works for points that were too short to give percentiles.
        ("mean latency, s", |concurrency, point| {
            concurrency as f64 * point.seconds_per_proof
        }),
    ];
    let root = SVGBackend::new(path, (960, 340)).into_drawing_area();
    root.fill(&WHITE)?;
    let areas = root
        .titled(title, (FONT, 20))?
        .split_evenly((1, panels.len()));
    let points = || lines.values().flatten();
    let widest = points()
        .map(|(&concurrency, _)| concurrency)
        .max()
        .unwrap_or(1);
    for (number, (area, (name, value))) in areas.iter().zip(panels).enumerate() {
        let highest = points()
            .map(|(&concurrency, point)| value(concurrency, point))
            .fold(1e-3, f64::max);
        let mut chart = ChartBuilder::on(area);
        chart
            .margin(10)
            .caption(name, (FONT, 16))
            .x_label_area_size(40)
            .y_label_area_size(45);
        let mut chart = chart.build_cartesian_2d(0..widest + 1, 0.0..1.1 * highest)?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .max_light_lines(1)
            .x_labels(6)
            .label_style((FONT, 14))
            .x_desc("requests in flight")
            .draw()?;
        for ((series, line), &colour) in lines.iter().zip(COLOURS.iter().cycle()) {
            let line = line
                .iter()
                .map(|(&concurrency, point)| (concurrency, value(concurrency, point)));
            let drawn = chart.draw_series(
                LineSeries::new(line, colour.filled().stroke_width(2)).point_size(3),
            )?;
            drawn.label(series.name()).legend(move |(x, y)| {
                PathElement::new([(x, y), (x + 16, y)], colour.stroke_width(2))
            });
        }
        if number == 0 {
            let mut legend = chart.configure_series_labels();
            legend
                .position(SeriesLabelPosition::LowerRight)
                .label_font((FONT, 14))
                .background_style(WHITE)
                .draw()?;
        }
    }
    root.present()
        .with_context(|| format!("cannot write {path:?}"))
}

/// Draws a row for each worker, and one for the stages that precede the partitions.
pub fn waterfall(path: &Path, spans: &[Span], window: Option<[f64; 2]>) -> Result<()> {
    let end = spans.iter().map(|span| span.end).fold(0.0, f64::max);
    let [from, to] = window.unwrap_or([spans[0].start, end + 1e-3]);
    let shown: Vec<_> = spans
        .iter()
        .filter(|span| span.end > from && span.start < to)
        .collect();
    let lane = |span: &Span| span.lane().unwrap_or("requests".into());
    let lanes = Vec::from_iter(
        shown
            .iter()
            .map(|span| lane(span))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .rev(),
    );
    let mut jobs = Vec::new();
    for span in shown.iter().filter(|span| span.stage == "GPU") {
        jobs.extend((!jobs.contains(&&span.job)).then_some(&span.job));
    }

    let root = SVGBackend::new(path, (960, 110 + 36 * lanes.len() as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    let (legend, below) = root.split_vertically(34);
    let mut chart = ChartBuilder::on(&below);
    chart
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(130);
    let mut chart = chart.build_cartesian_2d(from..to, -0.5..lanes.len() as f64 - 0.5)?;
    let name = |&row: &f64| {
        lanes
            .get(row as usize)
            .filter(|_| row >= 0.0 && row.fract() == 0.0)
            .cloned()
            .unwrap_or_default()
    };
    let mut mesh = chart.configure_mesh();
    mesh.light_line_style(TRANSPARENT)
        .max_light_lines(1)
        .disable_y_mesh()
        .y_labels(lanes.len() + 1)
        .y_label_formatter(&name);
    mesh.label_style((FONT, 14)).x_desc("seconds").draw()?;
    for (x, (stage, colours)) in (142..).step_by(100).zip(STAGES) {
        legend.draw(&Rectangle::new(
            [(x, 14), (x + 12, 26)],
            COLOURS[colours[0]].filled(),
        ))?;
        legend.draw(&Text::new(stage, (x + 18, 14), (FONT, 15)))?;
        chart.draw_series(
            shown
                .iter()
                .filter(|span| span.stage_name() == stage)
                .map(|span| {
                    let row = lanes
                        .iter()
                        .position(|name| *name == lane(span))
                        .unwrap_or_default() as f64;
                    let colour = colours[jobs
                        .iter()
                        .position(|&job| *job == span.job)
                        .unwrap_or_default()
                        % 2];
                    Rectangle::new(
                        [
                            (span.start.max(from), row - 0.35),
                            (span.end.min(to), row + 0.35),
                        ],
                        COLOURS[colour].filled(),
                    )
                }),
        )?;
    }
    root.present()
        .with_context(|| format!("cannot write {path:?}"))
}
