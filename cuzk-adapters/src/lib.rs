//! Thin clients of a running daemon that speak Lotus's and damocles's protocols.
//!
//! An adapter turns its caller's task into the daemon's request, and never loads a key or opens a
//! device. Both callers take an error badly, so for sealing an adapter reports one only if the request
//! is at fault, and otherwise waits for the daemon. A PoSt has time limits.

#![forbid(unsafe_code)]

mod backoff;
pub mod damocles;
pub mod lotus;
mod post;
mod prover;
mod requests;

pub use post::PostLimits;

/// Runs work that reads, writes or parses a whole request on a thread that may block.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
