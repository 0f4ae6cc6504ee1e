//! Lets a program that serves go on, and end, although no one reads what it writes.

use std::io::Write;
use std::time::Duration;

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

const BUFFERED_LINES: usize = 1 << 14;
/// How long the exit waits for each of the history, the log and the last report to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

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
