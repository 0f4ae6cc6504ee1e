//! A log that lets its program go on, and end, although no one reads it.

use std::io::Write;
use std::time::Duration;

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, reload, EnvFilter, Registry};

const BUFFERED_LINES: usize = 1 << 14;
/// How long the exit waits for each of the history, the log and the last report to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The HTTP/2 library resets a malformed call before the daemon sees it, and says why only here. Python's
/// grpcio makes such calls on a Unix socket by default.
const MALFORMED_CALLS: &str = "h2::server=debug";

/// Changes which lines the log has.
pub struct LogFilter(reload::Handle<EnvFilter, Registry>);

impl LogFilter {
    pub fn set(&self, filter: &str) {
        let _ = self.0.reload(parse_filter(filter));
    }
}

fn parse_filter(text: &str) -> EnvFilter {
    let builder = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    let filter = builder.parse_lossy(text);
    let shows_warnings = filter.max_level_hint() >= Some(LevelFilter::WARN);
    let malformed_calls = MALFORMED_CALLS.parse().ok().filter(|_| shows_warnings);
    (malformed_calls.into_iter()).fold(filter, EnvFilter::add_directive)
}

pub fn start_log(filter: &str, as_json: bool, writer: NonBlocking) -> LogFilter {
    let (filter, handle) = reload::Layer::new(parse_filter(filter));
    let registry = tracing_subscriber::registry().with(filter);
    let lines = fmt::layer().with_target(false).with_writer(writer);
    let _ = match as_json {
        true => registry.with(lines.json().flatten_event(true)).try_init(),
        false => registry.with(lines).try_init(),
    };
    LogFilter(handle)
}

/// A writer with a thread of its own, so that a reader that stalls loses lines and never holds up a
/// proof. Dropping the guard flushes it, which may block.
pub fn non_blocking(output: impl Write + Send + 'static) -> (NonBlocking, WorkerGuard) {
    NonBlockingBuilder::default()
        .lossy(true)
        .buffered_lines_limit(BUFFERED_LINES)
        .thread_name("cuzk-output")
        .finish(output)
}

/// Writes something before the exit, and gives up on it after a moment.
pub fn flush(write: impl FnOnce() + Send + 'static) {
    let (written, wait) = std::sync::mpsc::channel();
    let _ = std::thread::Builder::new().spawn(move || {
        write();
        written.send(())
    });
    let _ = wait.recv_timeout(FLUSH_TIMEOUT);
}
