//! Shares the process's file descriptors between its connections and its files.

use rustix::process::{getrlimit, setrlimit, Resource, Rlimit};

/// The descriptors that connections leave for keys, the GPU's driver and the program's own files.
const RESERVED: u64 = 128;

/// Raises the limit on open files as far as it may go, and returns how many may be connections.
pub fn for_connections() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    limit.saturating_sub(RESERVED).max(limit / 4) as usize
}
