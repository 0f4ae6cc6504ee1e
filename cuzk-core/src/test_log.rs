//! The warnings that tests expect.

use std::fmt::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::{span, Level, Metadata};

/// Collects the warnings of every thread, and so of every test in the process.
struct Warnings;

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

impl tracing::Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| write!(line, "{value:?} ").unwrap());
        WARNINGS.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Starts to collect warnings.
pub fn start() {
    // This fails only if another test has set the same subscriber.
    let _ = tracing::subscriber::set_global_default(Arc::new(Warnings));
}

/// Takes the warnings that name a file.
pub fn take_warnings_about(file: &Path) -> Vec<String> {
    let names_file = |line: &String| line.contains(file.to_str().unwrap());
    let mut all = WARNINGS.lock().unwrap();
    let (ours, others) = all.drain(..).partition(names_file);
    *all = others;
    ours
}
