//! Lets a job wait for memory that other programs or keys hold.

use std::future::Future;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::job::{blocking, Job};
use super::registry::ProvingKey;
use crate::{DeviceError, Error};

/// The pause between two attempts doubles from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Whether another device might have the memory that this error says one lacks.
pub(super) fn is_lack_of_memory(error: &Error) -> bool {
    matches!(
        error,
        Error::MemoryTaken(_) | Error::Device(DeviceError::OutOfMemory { .. })
    )
}

/// Of two devices' failures, the one that decides about the job: it waits if either may pass.
pub(super) fn more_hopeful(first: Error, second: Error) -> Error {
    match (&first, &second) {
        (Error::NoDevice, _) | (_, Error::MemoryTaken(_)) => second,
        _ => first,
    }
}

/// Repeats `attempt` while it fails with [`Error::MemoryTaken`], until the job has waited too long.
/// Between attempts, the job holds nothing that work with other keys needs.
pub(super) async fn retry_while_memory_is_taken<T, Attempt: Future<Output = Result<T, Error>>>(
    job: &Job,
    key: &ProvingKey,
    attempt: impl Fn() -> Attempt,
) -> Result<T, Error> {
    let config = &job.scheduler.config;
    let mut waiting_since = None;
    let mut pause = SHORTEST_PAUSE;
    let mut _progress = None;
    loop {
        let error = match attempt().await {
            Err(error @ Error::MemoryTaken(_)) => error,
            outcome => return outcome,
        };
        if waiting_since.get_or_insert_with(Instant::now).elapsed() >= config.memory_wait {
            return Err(error);
        }
        if !job.has_reported_wait.swap(true, Ordering::Relaxed) {
            let seconds = config.memory_wait.as_secs();
            tracing::warn!(key = %key.cached.name, "waiting for up to {seconds} s, because {error}");
            let task = config.task("waiting for memory", 1);
            task.advance(0);
            _progress = Some(scopeguard::guard(task, |task| task.advance(1)));
        }
        let _turn = key.retries.acquire(1, &job.token).await?;
        // The caller's runtime need not have timers.
        blocking(move || {
            std::thread::sleep(pause);
            Ok(())
        })
        .await?;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}
