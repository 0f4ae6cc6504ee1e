//! The libraries' warnings, for programs that keep no log.

use tracing::Level;

/// Writes warnings to standard error from now on, unless a log has been started.
pub fn show_on_stderr() {
    let _ = tracing_subscriber::fmt()
        .with_max_level(Level::WARN)
        .without_time()
        .with_target(false)
        .with_writer(std::io::stderr)
        .try_init();
}
