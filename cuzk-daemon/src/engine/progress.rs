//! Progress of long work: bars where standard error is a terminal, and else a line now and then.

use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use cuzk_core::Progress;
use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

const LINE_INTERVAL: Duration = Duration::from_secs(15);

/// Shows the engine's tasks on standard error. Only the long ones get lines where there are no bars.
pub fn observer() -> impl Fn(Progress<'_>) + Send + Sync {
    let display = ProgressDisplay::new();
    move |progress| {
        if display.is_terminal || progress.is_long() {
            display.update(progress.task, progress.done, progress.total);
        }
    }
}

/// Gives `write` a line with the time left, at intervals, while a key is hashed, derived or checked.
pub fn derivation_lines(
    write: impl Fn(String) + Send + Sync,
) -> impl Fn(Progress<'_>) + Send + Sync {
    let lines = Mutex::new(PeriodicLines::default());
    move |progress| {
        if progress.is_long() {
            let total = Some(progress.total);
            let line = (lines.lock()).update(progress.task, progress.done, total, Instant::now());
            line.map(&write);
        }
    }
}

/// The tasks under way, on standard error. A bar is cleared when its task ends or is abandoned.
pub struct ProgressDisplay {
    is_terminal: bool,
    screen: MultiProgress,
    bars: Mutex<HashMap<String, ProgressBar>>,
    lines: Mutex<PeriodicLines>,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        Self {
            is_terminal: std::io::stderr().is_terminal(),
            screen: MultiProgress::new(),
            bars: Mutex::default(),
            lines: Mutex::default(),
        }
    }

    /// The task ends when `done` reaches `total`.
    pub fn update(&self, task: &str, done: u64, total: u64) {
        match done < total {
            true => self.show(task, done, Some(total)),
            false => self.end(task),
        }
    }

    /// For a transfer whose length is not known.
    pub fn update_bytes_so_far(&self, task: &str, bytes: u64) {
        self.show(task, bytes, None);
    }

    pub fn end(&self, task: &str) {
        self.bars.lock().remove(task);
        self.lines.lock().tasks.remove(task);
    }

    /// Writes a line that stays.
    pub fn say(&self, line: &str) {
        (self.screen).suspend(|| _ = writeln!(std::io::stderr(), "{line}"));
    }

    /// Writes a line where no bar will show that work has begun.
    pub fn announce(&self, line: &str) {
        if !self.is_terminal {
            self.say(line);
        }
    }

    fn show(&self, task: &str, done: u64, total: Option<u64>) {
        if self.is_terminal {
            let mut bars = self.bars.lock();
            let bar = bars.entry(task.into());
            bar.or_insert_with(|| self.start_bar(task, done, total))
                .set_position(done);
        } else if let Some(line) = self.lines.lock().update(task, done, total, Instant::now()) {
            self.say(&line);
        }
    }

    fn start_bar(&self, task: &str, done: u64, total: Option<u64>) -> ProgressBar {
        let style = ProgressStyle::with_template(match total {
            Some(_) => "{spinner} {msg:28} {wide_bar} {percent:>3}% {elapsed:>4}, {eta:>4} left",
            None => "{spinner} {msg:28} {bytes} {elapsed:>4}",
        });
        let bar = ProgressBar::new(total.unwrap_or(u64::MAX))
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_message(task.to_owned())
            .with_position(done)
            .with_finish(ProgressFinish::AndClear);
        let bar = self.screen.add(bar);
        // What a resumed task starts with says nothing of its pace.
        bar.reset_eta();
        bar.enable_steady_tick(Duration::from_millis(200));
        bar
    }
}

/// Decides when each task is due a line, and words it.
#[derive(Default)]
struct PeriodicLines {
    tasks: HashMap<String, TaskTimes>,
}

struct TaskTimes {
    first_seen: Instant,
    first_done: u64,
    last_line: Instant,
}

impl PeriodicLines {
    /// Without a total, `done` counts bytes.
    fn update(
        &mut self,
        task: &str,
        done: u64,
        total: Option<u64>,
        now: Instant,
    ) -> Option<String> {
        let has_ended = total.is_some_and(|total| done >= total);
        if has_ended || done == 0 {
            self.tasks.remove(task);
        }
        if has_ended {
            return None;
        }
        let times = self.tasks.entry(task.into()).or_insert(TaskTimes {
            first_seen: now,
            first_done: done,
            last_line: now,
        });
        if now - times.last_line < LINE_INTERVAL || done <= times.first_done {
            return None;
        }
        times.last_line = now;
        let Some(total) = total else {
            return Some(format!("{task}: {} so far", ByteSize(done)));
        };
        let pace = (now - times.first_seen).as_secs_f64() / (done - times.first_done) as f64;
        let left = Duration::from_secs((pace * (total - done) as f64) as u64);
        let percent = (100.0 * done as f64 / total as f64).floor();
        Some(format!(
            "{task}: {percent}%, about {} left",
            HumanDuration(left)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_from_the_pace_since_the_task_began_or_resumed() {
        let start = Instant::now();
        let mut lines = PeriodicLines::default();
        let mut at = |seconds, task, done, total| {
            let now = start + Duration::from_secs(seconds);
            lines.update(task, done, total, now).unwrap_or_default()
        };
        assert_eq!(at(0, "deriving", 0, Some(40)), "");
        assert_eq!(at(0, "resumed", 20, Some(40)), "");
        assert_eq!(at(0, "unknown", 1, None), "");
        assert_eq!(at(5, "deriving", 1, Some(40)), "");
        assert_eq!(
            at(120, "deriving", 10, Some(40)),
            "deriving: 25%, about 6 minutes left"
        );
        assert_eq!(
            at(120, "resumed", 30, Some(40)),
            "resumed: 75%, about 2 minutes left"
        );
        assert_eq!(at(120, "unknown", 2048, None), "unknown: 2.0 KiB so far");
        assert_eq!(at(121, "deriving", 11, Some(40)), "");
        assert_eq!(at(500, "deriving", 40, Some(40)), "");
    }
}
