//! Progress of long work: bars where standard error is a terminal, and else lines for a derivation.

use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use cuzk_core::Progress;
use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

const LINE_INTERVAL: Duration = Duration::from_secs(15);

/// Shows a bar for each task under way, and clears it when the task ends or is abandoned.
pub fn observer() -> impl Fn(Progress<'_>) + Send + Sync {
    let screen = MultiProgress::new();
    let bars: Mutex<HashMap<String, ProgressBar>> = Mutex::default();
    let lines = derivation_lines(|line| _ = writeln!(std::io::stderr(), "{line}"));
    let is_terminal = std::io::stderr().is_terminal();
    move |progress| {
        if !is_terminal {
            return lines(progress);
        }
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

/// Gives `write` a line with the time left, at intervals, while a key is derived or checked.
pub fn derivation_lines(
    write: impl Fn(String) + Send + Sync,
) -> impl Fn(Progress<'_>) + Send + Sync {
    // When the task began, and when its last line was written.
    let times = Mutex::new(None::<(Instant, Instant)>);
    move |progress| {
        if !matches!(
            progress.task,
            "deriving the key" | "checking the derived key"
        ) {
            return;
        }
        let now = Instant::now();
        let mut times = times.lock();
        if progress.done == 0 || progress.done >= progress.total {
            *times = (progress.done == 0).then_some((now, now));
            return;
        }
        let (began, written) = times.get_or_insert((now, now));
        if now - *written >= LINE_INTERVAL {
            *written = now;
            write(line(
                progress.task,
                progress.done,
                progress.total,
                now - *began,
            ));
        }
    }
}

/// `done` lies strictly between zero and `total`.
fn line(task: &str, done: u64, total: u64, elapsed: Duration) -> String {
    let share = done as f64 / total as f64;
    let left = Duration::from_secs((elapsed.as_secs_f64() * (1.0 - share) / share) as u64);
    let percent = (100.0 * share).floor();
    format!("{task}: {percent}%, about {} left", HumanDuration(left))
}

fn start(screen: &MultiProgress, progress: Progress<'_>) -> ProgressBar {
    let style = ProgressStyle::with_template(
        "{spinner} {msg:26} {wide_bar} {percent:>3}% {elapsed:>4}, {eta:>4} left",
    );
    let bar = screen
        .add(ProgressBar::new(progress.total))
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(progress.task.to_owned())
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_from_the_pace_so_far() {
        assert_eq!(
            line("deriving the key", 10, 40, Duration::from_secs(120)),
            "deriving the key: 25%, about 6 minutes left"
        );
    }
}
