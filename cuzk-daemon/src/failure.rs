//! Why a command failed, sorted by exit status.

use std::process::ExitCode;

use cuzk_client::ClientError;
use cuzk_core::{DeviceError, Error, ErrorKind, KeyProblem};

use crate::engine::gpu_advice::opening_fix;
use crate::engine::key_advice::Diagnosis;
use crate::engine::limits::MemoryLimits;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Bad usage, or a bad request, configuration or key file.
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    Other(String),
}

impl Failure {
    /// The failure of an engine that has these limits.
    pub fn within(limits: MemoryLimits, error: Error) -> Self {
        if let Some(obstacle) = Diagnosis::of_obstacle(&error) {
            return Self::BadInput(obstacle.to_string());
        }
        match error {
            Error::Key {
                problem: KeyProblem::Missing | KeyProblem::MissingSrs,
                ..
            } => Self::BadInput(format!("{error}; `cuzk params check` says how to get it")),
            Error::Key {
                problem: KeyProblem::Unofficial { .. },
                ..
            } => Self::BadInput(format!("{error}; --insecure-params admits a key for tests")),
            // The operator mends these too, although they may pass.
            Error::Device(DeviceError::Unavailable { .. }) => {
                Self::BadInput(format!("{error}; {}", opening_fix(limits, &error)))
            }
            Error::Key { .. } | Error::Device(DeviceError::OutOfMemory { .. }) => {
                Self::BadInput(limits.explain(&error))
            }
            _ if error.kind() == ErrorKind::BadInput => Self::BadInput(limits.explain(&error)),
            _ => Self::Other(limits.explain(&error)),
        }
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::BadInput(_) => 2,
            Self::Other(_) => 1,
        })
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Self::Other(error.to_string())
    }
}
