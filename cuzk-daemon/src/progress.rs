//! Progress bars. They go to standard error, and only if that is a terminal.

use std::collections::HashMap;
use std::time::Duration;

use cuzk_core::Progress;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

/// Shows a bar for each task under way, and clears it when the task ends or is abandoned.
pub fn observer() -> impl Fn(Progress<'_>) + Send + Sync {
    let screen = MultiProgress::new();
    let bars: Mutex<HashMap<String, ProgressBar>> = Mutex::default();
    move |progress| {
        let mut bars = bars.lock();
        if progress.done >= progress.total {
            bars.remove(progress.task);
        } else {
            let bar = bars
                .entry(progress.task.into())
                .or_insert_with(|| start(&screen, progress));
            bar.set_position(progress.done);
        }
    }
}

fn start(screen: &MultiProgress, progress: Progress<'_>) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {msg:26} {wide_bar} {percent:>3}% {elapsed:>4}");
    let bar = screen
        .add(ProgressBar::new(progress.total))
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(progress.task.to_owned())
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}
