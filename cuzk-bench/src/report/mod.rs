//! Pictures and pages from figures that have been measured.

pub mod charts;
pub mod saved_runs;
pub mod series;
pub mod spans;
