//! Why a command failed, sorted by exit status.

use std::process::ExitCode;

use cuzk_core::{Error, ErrorKind, KeyProblem};
use cuzk_daemon::client::ClientError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Bad usage, or a bad request, configuration or key file.
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    Other(String),
}

impl Failure {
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

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Key {
                problem: KeyProblem::Missing | KeyProblem::MissingSrs,
                ..
            } => Self::BadInput(format!("{error}; `cuzk params check` says how to get it")),
            _ if error.kind() == ErrorKind::BadInput => Self::BadInput(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}
