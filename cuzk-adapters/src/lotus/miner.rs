//! The worker's calls to the miner.

use std::collections::BTreeMap;
use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::{Engine, BASE64_STANDARD};
use cuzk_filecoin::untrusted::{from_json, one_line, List};
use cuzk_filecoin::{CircuitId, Kind};
use jsonrpsee_types::error::METHOD_NOT_FOUND_CODE;
use jsonrpsee_types::{Id, Request, Response, ResponseSuccess};
use reqwest::header::CONTENT_TYPE;
use reqwest::{redirect, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde::Deserialize;
use serde_json::value::to_raw_value;
use serde_json::{json, Value};
use uuid::Uuid;

use super::api_info::ApiInfo;
use super::tasks::{Call, Outcome};

/// The version of the miner's API. Its last byte, the patch level, need not match.
const API_VERSION: u32 = 0x01_05_00;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// `WorkerJobs` has the longest answer, with about 250 bytes for each job.
const MAX_ANSWER_BYTES: usize = 16 << 20;
/// A token is checked by the permissions that it lists: none of them implies another.
const OWN_PERMISSIONS: [&str; 2] = ["read", "admin"];

/// Why a call to the miner failed. No message holds a token.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MinerError {
    /// There was no answer.
    #[error("cannot reach the miner at {url}: {cause}")]
    Unreachable {
        /// Where the miner was called.
        url: String,
        /// The system's reason.
        cause: String,
    },
    /// The answer is not JSON-RPC, or not the method's result.
    #[error("{url} does not answer {method} as a miner does (HTTP status {status})")]
    BadAnswer {
        /// Where the miner was called.
        url: String,
        /// What was called.
        method: &'static str,
        /// The answer's HTTP status.
        status: u16,
    },
    /// The miner does not know the worker's token.
    #[error("the miner rejects the token")]
    TokenRejected,
    /// The worker's token is the miner's, but allows too little.
    #[error("the token lacks the permission `{0}`")]
    MissingPermission(&'static str),
    /// The server lacks one of a miner's methods, as a Lotus node does.
    #[error("the server has no method {0}, so it is not a lotus-miner")]
    NotAMiner(&'static str),
    /// The miner has another major or minor version of the API.
    #[error("the miner has API version {}, but cuzk speaks {}", dotted(*.0), dotted(API_VERSION))]
    Version(u32),
    /// The method returned an error.
    #[error("the miner's {method} failed: {message:?}")]
    Failed {
        /// What was called.
        method: &'static str,
        /// The miner's words.
        message: String,
    },
}

fn dotted(version: u32) -> String {
    let [_, major, minor, patch] = version.to_be_bytes();
    format!("{major}.{minor}.{patch}")
}

fn names_this_host(url: &str) -> bool {
    let url = Url::parse(url).ok();
    let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

impl MinerError {
    /// What the operator can do about it.
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Unreachable { url, .. } | Self::BadAnswer { url, .. } if names_this_host(url) => {
                "lotus-miner prints the address that it listens on, which here means this machine; if \
                 the miner runs on another, put that machine's own address into MINER_API_INFO, and \
                 have its [API] ListenAddress be that or 0.0.0.0; otherwise start lotus-miner"
            }
            Self::Unreachable { .. } | Self::BadAnswer { .. } => {
                "start lotus-miner, and compare the address in MINER_API_INFO with its [API] ListenAddress"
            }
            Self::TokenRejected | Self::MissingPermission(_) | Self::NotAMiner(_) => ApiInfo::FIX,
            Self::Version(_) => "upgrade the older of cuzk and lotus-miner",
            Self::Failed { .. } => "see the miner's log",
        }
    }

    /// Whether only a change of the settings or of a program can help.
    pub(super) fn is_lasting(&self) -> bool {
        !matches!(
            self,
            Self::Unreachable { .. } | Self::BadAnswer { .. } | Self::Failed { .. }
        )
    }
}

/// A client for lotus-miner.
#[derive(Debug)]
pub struct Miner {
    info: ApiInfo,
    http: reqwest::Client,
}

impl Miner {
    /// Makes a client, without connecting.
    pub fn new(info: ApiInfo) -> Result<Self, MinerError> {
        // The tokens go only to the miner, and to the storage that the miner names.
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .build();
        let http = http.map_err(|error| unreachable(&info.url, &error))?;
        Ok(Self { info, http })
    }

    pub(super) fn url(&self) -> &Url {
        &self.info.url
    }

    /// Checks the address, the token and the API version, and describes the miner.
    pub async fn check(&self) -> Result<String, MinerError> {
        #[derive(Clone, Deserialize)]
        struct Version {
            #[serde(rename = "APIVersion")]
            api: u32,
        }

        let Version { api } = self.call("Version", json!([])).await?;
        let permissions = self.permissions(&self.info.token).await?;
        for needed in OWN_PERMISSIONS {
            if !permissions.iter().any(|granted| granted == needed) {
                return Err(MinerError::MissingPermission(needed));
            }
        }
        // A Lotus node has the same methods so far, and the same version.
        let actor: String = self.call("ActorAddress", json!([])).await?;
        if api >> 8 != API_VERSION >> 8 {
            return Err(MinerError::Version(api));
        }
        let (actor, url, api) = (actor.escape_debug(), self.url(), dotted(api));
        Ok(format!("{actor} at {url}, API version {api}"))
    }

    /// What a token allows. One that the miner does not know allows nothing.
    pub(super) async fn permissions(&self, token: &str) -> Result<Vec<String>, MinerError> {
        match self.call("AuthVerify", json!([token])).await {
            Ok(List::<_, 64>(permissions)) => Ok(permissions),
            // The message is dropped, since it might quote the token.
            Err(MinerError::Failed { .. }) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// An id that changes when the miner restarts.
    pub(super) async fn session(&self) -> Result<String, MinerError> {
        self.call("Session", json!([])).await
    }

    /// Registers a worker. The miner calls it before it answers.
    pub(super) async fn connect_worker(&self, url: &str) -> Result<(), MinerError> {
        self.call("WorkerConnect", json!([url])).await
    }

    /// The sessions for which the miner has tasks that it has assigned or prepared, and not yet sent.
    pub(super) async fn sessions_with_unsent_tasks(&self) -> Result<Vec<Uuid>, MinerError> {
        #[derive(Clone, Deserialize)]
        struct Job {
            /// 0 runs, 1 is prepared, more is assigned, and less has its result or awaits it.
            #[serde(rename = "RunWait")]
            run_wait: i32,
        }

        let jobs: Option<BTreeMap<Uuid, Vec<Job>>> = self.call("WorkerJobs", json!([])).await?;
        let sessions = jobs.into_iter().flatten();
        let waiting = sessions.filter(|(_, jobs)| jobs.iter().any(|job| job.run_wait > 0));
        Ok(waiting.map(|(session, _)| session).collect())
    }

    /// Returns a call's result. It succeeds also if the miner has that result already.
    pub(super) async fn deliver(&self, call: &Call, outcome: &Outcome) -> Result<(), MinerError> {
        let params = match outcome {
            Ok(proof) => json!([call.id, BASE64_STANDARD.encode(proof), null]),
            // The miner treats every code alike in these two tasks, and 0 is "unknown".
            Err(reason) => json!([call.id, null, { "Code": 0, "Message": reason }]),
        };
        let is_duplicate = |message: &str| {
            message.contains("already has a response") || message.contains("already reported")
        };
        match self.call(call.task.return_method(), params).await {
            Err(MinerError::Failed { message, .. }) if is_duplicate(&message) => Ok(()),
            outcome => outcome,
        }
    }

    /// The miner's number, and the circuit of this kind for its sector size.
    pub(super) async fn actor(&self, kind: Kind) -> Result<(u64, CircuitId), MinerError> {
        let address: String = self.call("ActorAddress", json!([])).await?;
        let size: u64 = self.call("ActorSectorSize", json!([address])).await?;
        let number = address.get(1..).and_then(|digits| digits.parse().ok());
        let circuit = CircuitId::all().find(|id| id.kind() == kind && id.sector_size() == size);
        let unknown = || MinerError::Failed {
            method: "ActorSectorSize",
            message: one_line(format_args!(
                "{address} with sectors of {size} bytes is no known miner"
            )),
        };
        number.zip(circuit).ok_or_else(unknown)
    }

    /// Posts JSON to a server of the miner's storage, for as long as the caller waits.
    pub(super) async fn ask_storage(
        &self,
        url: &str,
        body: &Value,
        most_bytes: usize,
    ) -> Result<Vec<u8>, String> {
        let explain = |error: reqwest::Error| first_cause(&error);
        let reply = self.post(url, body).send().await.map_err(explain)?;
        let status = reply.status();
        let body = read_body(reply, most_bytes).await.map_err(explain)?;
        let body = body.ok_or_else(|| format!("its answer has more than {most_bytes} bytes"))?;
        if status == StatusCode::OK {
            return Ok(body);
        }
        let text = String::from_utf8_lossy(&body).replace(&self.info.token, "TOKEN");
        Err(one_line(format_args!("{status}: {}", text.trim())))
    }

    fn post(&self, url: &str, body: &Value) -> RequestBuilder {
        let post = self.http.post(url).bearer_auth(&self.info.token);
        post.header(CONTENT_TYPE, "application/json")
            .body(body.to_string())
    }

    pub(super) async fn call<T: Clone + DeserializeOwned>(
        &self,
        method: &'static str,
        params: Value,
    ) -> Result<T, MinerError> {
        let params = to_raw_value(&params).expect("a JSON value can be written");
        let request = Request::owned(format!("Filecoin.{method}"), Some(params), Id::Number(1));
        let unreachable = |error: reqwest::Error| unreachable(self.url(), &error);
        let post = self.post(self.url().as_str(), &json!(request));
        let reply = post
            .timeout(CALL_TIMEOUT)
            .send()
            .await
            .map_err(unreachable)?;
        let status = reply.status();
        if status == StatusCode::UNAUTHORIZED {
            return Err(MinerError::TokenRejected);
        }
        let bad_answer = || MinerError::BadAnswer {
            url: self.url().to_string(),
            method,
            status: status.as_u16(),
        };
        let body = read_body(reply, MAX_ANSWER_BYTES).await;
        let body = body.map_err(unreachable)?.ok_or_else(bad_answer)?;
        let response: Response<T> = from_json(&body).map_err(|_| bad_answer())?;
        match ResponseSuccess::try_from(response) {
            Ok(success) => Ok(success.result),
            Err(error) if error.code() == METHOD_NOT_FOUND_CODE => {
                Err(MinerError::NotAMiner(method))
            }
            Err(error) => Err(MinerError::Failed {
                method,
                message: one_line(error.message().replace(&self.info.token, "TOKEN")),
            }),
        }
    }
}

/// Returns a reply's body, or `None` if that is longer than `most_bytes`.
async fn read_body(
    mut reply: reqwest::Response,
    most_bytes: usize,
) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > most_bytes {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

/// The outer causes say only that a request failed.
fn first_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}

pub(super) fn unreachable(url: &Url, error: &(dyn Error + 'static)) -> MinerError {
    MinerError::Unreachable {
        url: url.to_string(),
        cause: first_cause(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_means_this_machine_is_to_be_replaced_by_the_miners_own() {
        let advises_own_address = |host: &str| {
            let error = MinerError::Unreachable {
                url: format!("http://{host}:2345/rpc/v0"),
                cause: "refused".into(),
            };
            error.fix().contains("put that machine's own address")
        };
        let hosts = ["127.0.0.1", "0.0.0.0", "[::]", "localhost", "10.0.0.2"];
        assert_eq!(
            hosts.map(advises_own_address),
            [true, true, true, true, false]
        );
    }
}
