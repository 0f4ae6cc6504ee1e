//! Why a key was not fetched.

use std::io;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use reqwest::StatusCode;

use crate::engine::key_advice::Diagnosis;
use crate::failure::Failure;

const TRY_ANOTHER: &str = "check IPFS_GATEWAY, or set it to another gateway";

/// URLs in these errors have no user name or password.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("IPFS_GATEWAY is not an http or https address; write it like https://host/ipfs/")]
    BadGateway,
    #[error("cannot set up the HTTP client: {0}")]
    Client(String),
    #[error("Filecoin's manifest does not list {0:?}")]
    NotListed(String),
    /// A dangling link, a lacking permission or another program's download hides a file that may be good.
    #[error("{0}")]
    Hidden(Diagnosis),
    #[error(
        "{path:?} is not the official file: its {bytes} bytes have the digest {found}, not \
         {official}; keys are never overwritten, so move it away and fetch again"
    )]
    Occupied {
        path: PathBuf,
        bytes: u64,
        found: String,
        official: String,
    },
    #[error("cannot {action} {path:?}: {cause}")]
    File {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error(
        "{path:?} needs {} more of disk space, but {} are free; make room, and fetch again",
        ByteSize(*.needed), ByteSize(*.free)
    )]
    NoSpace {
        path: PathBuf,
        needed: u64,
        free: u64,
    },
    /// One attempt failed in a way that another may not.
    #[error("{0}")]
    Interrupted(String),
    #[error(
        "gave up on {url} after {attempts} attempts that brought nothing new, the last because \
         {cause}; the same command resumes, also with another IPFS_GATEWAY"
    )]
    GaveUp {
        url: String,
        attempts: u32,
        cause: String,
    },
    #[error("{url} answers {status}; {TRY_ANOTHER}")]
    Status { url: String, status: StatusCode },
    #[error("{url} gives a web page and not a key, as a proxy's login or an error page would; {TRY_ANOTHER}")]
    WebPage { url: String },
    #[error("{url} does not give the range that was asked for, from byte {offset}; {TRY_ANOTHER}")]
    WrongRange { url: String, offset: u64 },
    #[error(
        "{url} has only {length} bytes, but the unfinished download {partial:?} has {kept}; \
         {TRY_ANOTHER}, or remove that file to start again"
    )]
    Shorter {
        url: String,
        length: u64,
        partial: PathBuf,
        kept: u64,
    },
    #[error(
        "{url} gave {bytes} bytes with the digest {found}, not the official {official}, and they \
         were discarded; {TRY_ANOTHER}"
    )]
    WrongDigest {
        url: String,
        bytes: u64,
        found: String,
        official: String,
    },
    #[error(
        "{url} gives more than {}, which the official file does not have, and that was discarded; \
         {TRY_ANOTHER}",
        ByteSize(*.most_bytes)
    )]
    TooLong { url: String, most_bytes: u64 },
    /// The failure of each of several gateways.
    #[error("every gateway failed: {}", list(.0))]
    EveryGateway(Vec<FetchError>),
    #[error("the files have the official digests, but cannot be used: {0}")]
    Refused(cuzk_core::Error),
}

fn list(failures: &[FetchError]) -> String {
    let numbered = (1..)
        .zip(failures)
        .map(|(number, failure)| format!("({number}) {failure}"));
    numbered.collect::<Vec<_>>().join(" ")
}

impl FetchError {
    /// Whether asking for another file would fail alike.
    pub fn is_out_of_reach(&self) -> bool {
        match self {
            Self::EveryGateway(failures) => failures.iter().all(Self::is_out_of_reach),
            _ => matches!(self, Self::GaveUp { .. }),
        }
    }

    /// For `map_err`, where `action` is a verb like "read".
    pub fn file<'a>(action: &'static str, path: &'a Path) -> impl Fn(io::Error) -> Self + 'a {
        move |cause| Self::File {
            action,
            path: path.into(),
            cause,
        }
    }
}

impl From<FetchError> for Failure {
    fn from(error: FetchError) -> Self {
        match error {
            FetchError::BadGateway | FetchError::Hidden(_) | FetchError::Occupied { .. } => {
                Self::BadInput(error.to_string())
            }
            _ => Self::Other(error.to_string()),
        }
    }
}
