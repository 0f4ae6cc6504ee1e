//! Receives calls, and answers them.
//!
//! A call passes through `listener`, `connections` and `intake`, which reads it with `upload` and decodes it
//! with `submission`. `grpc` answers it, and `http` serves the status port.

pub mod activity;
pub mod connections;
pub mod grpc;
pub mod host_check;
pub mod http;
pub mod intake;
pub mod listener;
pub mod socket_file;
pub mod submission;
pub mod tls;
pub mod upload;
