//! How an engine is set up, and how it reports on long work.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use crate::DeviceChoice;

/// How far a long task has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is being done, for people to read.
    pub task: &'a str,
    /// The work done, in the task's own unit. It starts at 0 and never falls.
    pub done: u64,
    /// The value of `done` at the end.
    pub total: u64,
}

type Observer = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

/// The settings of an [`Engine`](crate::Engine). Start from the default.
#[derive(Clone, Default)]
pub struct Config {
    pub(crate) device: DeviceChoice,
    observer: Option<Observer>,
    #[cfg(feature = "filecoin")]
    pub(crate) params: crate::filecoin::ParamsDir,
}

impl Config {
    /// Chooses the device. The default is the first GPU if there is one, else the CPU.
    pub fn device(mut self, device: DeviceChoice) -> Self {
        self.device = device;
        self
    }

    /// Has `observer` called, from any thread, as keys are made, checked or loaded and as
    /// partitions are proved.
    pub fn progress(mut self, observer: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        self.observer = Some(Arc::new(observer));
        self
    }

    pub(crate) fn start(&self, task: impl Into<String>, total: u64) -> Task {
        let task = Task {
            observer: self.observer.clone(),
            name: task.into(),
            done: Mutex::new(0),
            total,
        };
        task.advance(0);
        task
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}

/// One piece of long work.
pub(crate) struct Task {
    observer: Option<Observer>,
    name: String,
    done: Mutex<u64>,
    total: u64,
}

impl Task {
    pub fn advance(&self, by: u64) {
        let Some(observer) = &self.observer else {
            return;
        };
        let mut done = self.done.lock().unwrap_or_else(PoisonError::into_inner);
        *done += by;
        observer(Progress {
            task: &self.name,
            done: *done,
            total: self.total,
        });
    }
}
