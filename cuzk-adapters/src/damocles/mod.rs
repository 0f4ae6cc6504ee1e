//! An external processor for damocles, the sealing cluster of Venus.
//!
//! The parent writes one JSON request on each line of standard input. It reads the ready line and then
//! one answer on each line of standard output, in any order.

#[cfg(fuzzing)]
pub mod fuzzing;
mod post;
mod tasks;

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;

use cuzk_client::Address;
use rustix::event::{poll, PollFd, PollFlags};
use serde_json::{json, Value};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::Instrument;

use self::post::PostStage;
pub use self::tasks::{SealingStage, Stage, UnknownStage};
use crate::blocking;
use crate::post::{PostError, PostLimits, PostProver};
use crate::prover::Prover;
use crate::requests::{BadTask, MAX_TASK_BYTES};

/// Why a processor stopped before it had answered every request.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProcessorError {
    /// Standard input failed.
    #[error("cannot read the requests: {0}")]
    Read(io::Error),
    /// Standard output failed, as it does when the parent has gone.
    #[error("cannot write to the parent: {0}")]
    Write(io::Error),
}

/// A read of a 64 GiB sector has this many files open: its 16 trees, and the sealed file for each.
const DESCRIPTORS_PER_READ: usize = 32;

enum Processor {
    Sealing(SealingStage, Prover),
    Post(PostStage),
}

impl Processor {
    async fn output(&self, id: u64, line: Vec<u8>) -> Result<Value, PostError> {
        match *self {
            Self::Sealing(stage, ref prover) => {
                let proof = prover.prove(move || stage.request(id, &line)).await?;
                Ok(stage.output(proof))
            }
            Self::Post(ref stage) => stage.output(line).await,
        }
    }
}

/// Serves the parent until standard input has ended and every request is answered. `descriptors` is how
/// many files it may have open.
pub async fn run(
    stage: Stage,
    daemon: Address,
    limits: PostLimits,
    descriptors: usize,
) -> Result<(), ProcessorError> {
    write_line(&format!("{stage} processor ready"))?;
    let processor = Arc::new(match stage {
        Stage::Sealing(stage) => Processor::Sealing(stage, Prover::new(daemon)),
        Stage::Post(kind) => {
            let prover = PostProver::new(kind, daemon, limits, descriptors / DESCRIPTORS_PER_READ);
            Processor::Post(PostStage::new(kind, prover))
        }
    });
    let mut lines = read_in_background();
    let mut open_requests = JoinSet::new();
    let mut parent_has_gone = watch_output();
    loop {
        tokio::select! {
            Some(()) = parent_has_gone.recv(), if !open_requests.is_empty() => {
                return Err(ProcessorError::Write(io::ErrorKind::BrokenPipe.into()));
            }
            Some(line) = lines.recv() => {
                let line = line.map_err(ProcessorError::Read)?;
                open_requests.spawn(answer(processor.clone(), stage, line));
            }
            Some(answered) = open_requests.join_next() => {
                if let Ok(Some(answer)) = answered {
                    write_line(&answer)?;
                }
            }
            else => return Ok(()),
        }
    }
}

/// The answer to a line, or `None` if it has no id to answer to.
async fn answer(processor: Arc<Processor>, stage: Stage, line: Vec<u8>) -> Option<String> {
    let (id, line) = blocking(move || (tasks::request_id(&line), line)).await;
    let Some(id) = id else {
        let bytes = line.len();
        tracing::error!(bytes, "cannot answer a line that has no numeric \"id\"");
        return None;
    };
    let span = tracing::error_span!("request", %stage, id);
    span.in_scope(|| tracing::info!(bytes = line.len(), "received"));
    let proving = async move { processor.output(id, line).await };
    // In a task of its own, so that even a panic is answered and the parent does not wait for ever.
    let outcome = tokio::spawn(proving.instrument(span.clone())).await;
    let _entered = span.enter();
    let answer = match outcome.unwrap_or_else(|panic| Err(BadTask::new(panic).into())) {
        Ok(output) => {
            let has_faults = output["faults"]
                .as_array()
                .is_some_and(|faults| !faults.is_empty());
            tracing::info!(
                "{}",
                if has_faults {
                    "reported faults"
                } else {
                    "proved"
                }
            );
            json!({ "id": id, "err_msg": null, "output": output })
        }
        Err(error) => {
            tracing::warn!(error = ?error.to_string(), "failed");
            json!({ "id": id, "err_msg": error.to_string(), "output": null })
        }
    };
    Some(answer.to_string())
}

fn write_line(line: &str) -> Result<(), ProcessorError> {
    let mut stdout = io::stdout().lock();
    writeln!(stdout, "{line}")
        .and_then(|()| stdout.flush())
        .map_err(ProcessorError::Write)
}

/// Tells when standard output has lost its reader, so that no proof is made that no one could get.
fn watch_output() -> mpsc::Receiver<()> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        // An error or a hang-up is reported although no event is asked for.
        let stdout = io::stdout();
        let wait = || poll(&mut [PollFd::new(&stdout, PollFlags::empty())], None);
        rustix::io::retry_on_intr(wait).map(|_| sender.blocking_send(()))
    });
    receiver
}

/// The lines of standard input that are not blank.
///
/// The parent holds a lock while it writes, so reading never waits for anything else. A read cannot be
/// interrupted, so the thread is not one of the runtime's, whose shutdown would wait for it.
fn read_in_background() -> mpsc::UnboundedReceiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let mut stdin = io::stdin().lock();
        while let Some(line) = read_line(&mut stdin, MAX_TASK_BYTES).transpose() {
            let is_blank = line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty());
            let has_failed = line.is_err();
            if !is_blank && sender.send(line).is_err() || has_failed {
                break;
            }
        }
    });
    receiver
}

/// Reads a line. Of one that is too long, it keeps `limit` + 1 bytes, so that it can be answered.
fn read_line(input: &mut impl BufRead, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    if input.take(limit as u64 + 1).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if line.pop_if(|last| *last == b'\n').is_none() && line.len() > limit {
        input.skip_until(b'\n')?;
    }
    Ok(Some(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_is_too_long_is_cut_and_the_next_is_whole() {
        let mut input = &b"1234\n12345\n123456789\n\nend"[..];
        let lines = std::iter::from_fn(|| read_line(&mut input, 4).unwrap());
        let lines: Vec<_> = lines.map(|line| String::from_utf8(line).unwrap()).collect();
        assert_eq!(lines, ["1234", "12345", "12345", "", "end"]);
    }
}
