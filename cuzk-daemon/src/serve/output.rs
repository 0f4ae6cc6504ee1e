//! The daemon's two outputs: its log on standard output, and the timeline on standard error.

use std::io::Write;

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

use crate::settings::Settings;

const BUFFERED_LINES: usize = 1 << 14;

/// A writer with a thread of its own, so that a reader that stalls loses lines and never holds up a
/// proof. Dropping the guard flushes it.
pub fn non_blocking(output: impl Write + Send + 'static) -> (NonBlocking, WorkerGuard) {
    NonBlockingBuilder::default()
        .lossy(true)
        .buffered_lines_limit(BUFFERED_LINES)
        .thread_name("cuzk-output")
        .finish(output)
}

pub fn start_log(settings: &Settings, writer: NonBlocking) {
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::builder().parse_lossy(&settings.log_filter))
        .with_target(false)
        .with_writer(writer);
    let _ = match settings.json_logs {
        true => log.json().flatten_event(true).try_init(),
        false => log.try_init(),
    };
}
