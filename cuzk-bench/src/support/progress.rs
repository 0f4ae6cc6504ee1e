//! Tells, on standard error, how far a long run has come.

use std::io::Write;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(15);

pub struct Progress {
    start: Instant,
    last_line: Instant,
}

impl Progress {
    pub fn new() -> Self {
        let start = Instant::now();
        Self {
            start,
            last_line: start,
        }
    }

    /// Writes a line, unless the last one is recent.
    pub fn update(&mut self, state: std::fmt::Arguments<'_>) {
        if self.last_line.elapsed() >= INTERVAL {
            self.last_line = Instant::now();
            let seconds = self.start.elapsed().as_secs();
            let _ = writeln!(std::io::stderr(), "{state} after {seconds} s");
        }
    }
}
