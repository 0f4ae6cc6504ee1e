//! Why a call to a daemon failed, and its most likely cause in words.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::address::Address;
use crate::at_fault::AtFault;
use crate::wire::await_proof_response::Status;

/// Why a call to a daemon failed. Text that came from the daemon is quoted.
///
/// [`Self::at_fault`] says what to do about it:
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use cuzk_client::{Address, AtFault, Client};
///
/// let empty = tempfile::tempdir()?;
/// let no_daemon = Address::Unix(empty.path().join("cuzk.sock"));
/// let error = Client::connect(&no_daemon).await.unwrap_err();
/// let remedy = match error.at_fault() {
///     AtFault::Request => "give the request up",
///     AtFault::Moment => "try again soon",
///     AtFault::Machine => "try another daemon, and tell the operator",
/// };
/// assert_eq!(remedy, "try again soon");
/// # Ok(()) }
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// There is no connection.
    #[error("cannot reach a daemon at {0}: {1}")]
    Unreachable(Address, String),
    /// A certificate or a key cannot be read from this file.
    #[error("{0:?}: {1}")]
    TlsFile(PathBuf, String),
    /// The client and the daemon do not accept each other over TLS.
    #[error("cannot use TLS with {0}: {1}")]
    Tls(Address, String),
    /// The time that [`Client::with_timeout`](crate::Client::with_timeout) allows has passed.
    #[error("the daemon gave no proof within {0:.1?}; `cuzk jobs` on its machine says what the request waited for")]
    Deadline(Duration),
    /// A PoSt has failed for the sectors that have these numbers.
    #[error("the job ended as FAILED: {0:?}")]
    BadSectors(String, Vec<u64>),
    /// The call failed.
    #[doc(hidden)]
    #[error("{}", explain(.0, &CAUSES_ON_ANY_SOCKET))]
    Call(tonic::Status),
    /// The TCP connection failed during the call, which can have further causes.
    #[doc(hidden)]
    #[error("{}", explain(.0, &CAUSES_ON_TCP))]
    Network(tonic::Status),
    /// No daemon has read the call.
    #[doc(hidden)]
    #[error("the daemon is shutting down, and has not read the call; send it again")]
    Unread,
    /// The job did not complete.
    #[doc(hidden)]
    #[error("the job ended as {}: {:?}", .0.as_str_name(), .1)]
    Job(Status, String, AtFault),
    /// The snapshot or the history is not of a kind that this release reads.
    #[doc(hidden)]
    #[error("cannot read the daemon's report: {0}")]
    Snapshot(#[from] serde_json::Error),
}

impl ClientError {
    /// Whose fault it is.
    pub fn at_fault(&self) -> AtFault {
        match self {
            Self::Unreachable(..) | Self::Deadline(_) | Self::Unread => AtFault::Moment,
            Self::Call(status) | Self::Network(status) => AtFault::of_status(status),
            Self::Job(.., at_fault) => *at_fault,
            Self::BadSectors(..) => AtFault::Request,
            Self::TlsFile(..) | Self::Tls(..) | Self::Snapshot(_) => AtFault::Machine,
        }
    }
}

impl From<tonic::Status> for ClientError {
    fn from(status: tonic::Status) -> Self {
        match was_never_read(&status) {
            true => Self::Unread,
            false => Self::Call(status),
        }
    }
}

/// Whether HTTP/2 guarantees that no daemon has acted on the call.
fn was_never_read(status: &tonic::Status) -> bool {
    let is_refusal = |error: &h2::Error| {
        let is_graceful = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
        error.is_remote() && (is_graceful || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    };
    causes(status).any(|cause| cause.downcast_ref().is_some_and(is_refusal))
}

/// The error and its sources, outermost first.
pub(crate) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// The error's innermost cause in words.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// Whether a connection failed in TLS itself. rustls reports all of its own errors as invalid data.
pub(crate) fn is_tls_failure(error: &(dyn Error + 'static)) -> bool {
    let is_invalid = |error: &io::Error| error.kind() == io::ErrorKind::InvalidData;
    causes(error).any(|cause| cause.downcast_ref().is_some_and(is_invalid))
}

/// What most likely keeps a call from being answered.
struct LikelyCauses {
    of_silence: &'static str,
    of_closing: &'static str,
}

const CAUSES_ON_ANY_SOCKET: LikelyCauses = LikelyCauses {
    of_silence: "its process is stopped or frozen, or systemd holds its socket and it cannot start",
    of_closing: "the daemon has ended; its log says why",
};
const CAUSES_ON_TCP: LikelyCauses = LikelyCauses {
    of_silence: "its process is stopped or frozen, systemd holds its port and it cannot start, or \
                 the network is down",
    of_closing: "the daemon has ended, this host is not in daemon.allow_from, or the port is that \
                 for HTTP or TLS and not daemon.listen",
};

/// A status that the daemon sent has no source. One that has was made by the transport.
fn explain(status: &tonic::Status, likely: &LikelyCauses) -> String {
    let is_silence = |cause: &(dyn Error + 'static)| {
        let is_ping = (cause.downcast_ref()).is_some_and(hyper::Error::is_timeout);
        is_ping || cause.is::<tonic::TimeoutExpired>()
    };
    match causes(status).skip(1).last() {
        None => format!(
            "the daemon answered {:?}: {:?}",
            status.code(),
            status.message()
        ),
        Some(_) if causes(status).any(is_silence) => {
            format!(
                "the daemon does not answer: most likely {}",
                likely.of_silence
            )
        }
        Some(cause) => format!(
            "the connection ended without an answer ({cause}): most likely {}",
            likely.of_closing
        ),
    }
}
