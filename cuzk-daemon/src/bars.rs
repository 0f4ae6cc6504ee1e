//! Progress bars. They go to standard error, and only if that is a terminal.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use cuzk_core::Progress;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Shows one task at a time, and clears its bar when it ends or is abandoned.
pub fn observer() -> impl Fn(Progress<'_>) + Send + Sync {
    let current: Mutex<Option<ProgressBar>> = Mutex::new(None);
    move |progress| {
        let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
        if progress.done >= progress.total {
            *current = None;
            return;
        }
        current.take_if(|bar| bar.message() != progress.task);
        let bar = current.get_or_insert_with(|| start(progress));
        bar.set_position(progress.done);
    }
}

fn start(progress: Progress<'_>) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {msg:26} {wide_bar} {percent:>3}% {elapsed:>4}");
    let bar = ProgressBar::new(progress.total)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(progress.task.to_owned())
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}
