//! What the daemon remembers of a request, whether it became a job or was refused.

use std::fmt;
use std::time::Duration;

use cuzk_filecoin::Kind;
use serde::{Deserialize, Serialize};

use crate::wire::kind_named;

/// One request, and what became of it. Its texts come from callers, and may hold anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// Rises with every record, across restarts too.
    pub number: u64,
    /// The job's id, unless the request never became a job.
    pub job: Option<String>,
    /// The caller's name for the request, cut short.
    pub request_id: String,
    /// The kind of proof as statuses name it, if the request has a valid one.
    pub kind: Option<String>,
    /// The circuit, if the request names a valid one.
    pub circuit: Option<String>,
    /// The miner's actor number, if the request was read that far.
    pub miner: Option<u64>,
    /// The sector of a PoRep or a SnapDeals update, if the request was read that far.
    pub sector: Option<u64>,
    /// The caller's address or, on a Unix socket, its process and user.
    pub caller: String,
    /// When the call began, in RFC 3339.
    pub received: String,
    /// The time in which the job waited for others, before its first witness began.
    pub queue_wait_ms: u64,
    /// The time in which the job waited for its key.
    pub srs_load_ms: u64,
    /// The time from the beginning of the call to the outcome. It is 0 for a job that its daemon died with.
    pub total_ms: u64,
    /// The last part of that, from when its first witness began. Records of 0.1.0 and refusals have none.
    pub proving_ms: Option<u64>,
    /// The devices that worked on it, as indices into a snapshot's.
    pub devices: Vec<usize>,
    /// What became of it.
    pub outcome: Outcome,
    /// Whether the caller's deadline passed first, or a PoSt took longer than the chain allows.
    pub late: bool,
    /// Why there is no proof.
    pub cause: Option<String>,
}

impl Record {
    /// The time from the beginning of the call to the outcome, if that is known.
    pub fn took(&self) -> Option<Duration> {
        match (self.outcome, self.total_ms) {
            (Outcome::Running, _) | (Outcome::Failed, 0) => None,
            (_, milliseconds) => Some(Duration::from_millis(milliseconds)),
        }
    }

    /// The kind of proof, if the request has a valid one.
    pub fn proof_kind(&self) -> Option<Kind> {
        self.kind.as_deref().and_then(kind_named)
    }

    /// Whether it is a PoSt that [went wrong](Self::went_wrong).
    pub fn is_post_trouble(&self) -> bool {
        self.went_wrong()
            && matches!(
                self.proof_kind(),
                Some(Kind::WindowPoSt | Kind::WinningPoSt)
            )
    }

    /// Whether the request has ended without a proof that came in time.
    pub fn went_wrong(&self) -> bool {
        self.late || !matches!(self.outcome, Outcome::Running | Outcome::Completed)
    }
}

/// What became of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Its job waits or runs.
    #[default]
    Running,
    /// It has a verified proof.
    Completed,
    /// Its job failed, or the daemon died while it ran.
    Failed,
    /// Its caller or an operator gave it up.
    Cancelled,
    /// It was not admitted.
    Refused,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Refused => "refused",
        })
    }
}
