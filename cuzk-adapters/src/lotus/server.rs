//! The worker's JSON-RPC methods, and who may call them.

use std::sync::atomic::Ordering;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::Router;
use futures_util::StreamExt;
use jsonrpsee_types::{ErrorCode, ErrorObject, ErrorObjectOwned, Id, Request, ResponsePayload};
use serde_json::{json, Value};

use super::resources::by_task_type;
use super::tasks::{SectorRef, Task};
use super::{calls, Worker};
use crate::backoff::Backoff;
use crate::blocking;
use crate::requests::MAX_TASK_BYTES;

/// The version of Lotus's API for workers, 1.7.0.
const API_VERSION: u32 = 0x01_07_00;
/// How long a call waits for a miner that cannot be asked about its token. Refusing a task is costly.
const VERIFY_PATIENCE: Duration = Duration::from_secs(30);
/// How long a body may pause.
const STALL_LIMIT: Duration = Duration::from_secs(60);
/// The code that Lotus gives to the error of a method.
const METHOD_FAILED: i32 = 1;

/// An answer that is given before any JSON-RPC is read.
type Refusal = (StatusCode, String);

pub fn router(worker: Arc<Worker>) -> Router {
    Router::new()
        .route("/rpc/v0", post(handle))
        .with_state(worker)
}

async fn handle(
    State(worker): State<Arc<Worker>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    // A stranger's body is never read.
    authorize(&worker, &headers).await?;
    let _receiving = worker.unfinished.token();
    let body = read_body(body).await?;
    // This runs to its end even if the miner hangs up, so a call that is stored is also started.
    Ok(blocking(move || respond(&worker, &body)).await)
}

/// Asks the miner whether the call's token has the permission `admin`.
async fn authorize(worker: &Worker, headers: &HeaderMap) -> Result<(), Refusal> {
    let unauthorized = || {
        let reason = "this needs a token of the miner's with the permission `admin`\n";
        (StatusCode::UNAUTHORIZED, reason.to_owned())
    };
    let token = headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "))
        .ok_or_else(unauthorized)?;
    let start = Instant::now();
    let mut backoff = Backoff::brief();
    let permissions = loop {
        match worker.miner.permissions(token).await {
            Ok(permissions) => break permissions,
            Err(error) if error.is_lasting() || start.elapsed() >= VERIFY_PATIENCE => {
                tracing::warn!("refused a call whose token cannot be checked: {error}");
                let reason = "the miner cannot be asked about the token\n";
                return Err((StatusCode::SERVICE_UNAVAILABLE, reason.into()));
            }
            Err(error) => backoff.pause(error).await,
        }
    };
    if permissions.iter().any(|permission| permission == "admin") {
        return Ok(());
    }
    tracing::warn!("refused a call whose token lacks the permission `admin`");
    Err(unauthorized())
}

async fn read_body(body: Body) -> Result<Vec<u8>, Refusal> {
    let too_large = || {
        let reason = format!("the body has more than {MAX_TASK_BYTES} bytes\n");
        (StatusCode::PAYLOAD_TOO_LARGE, reason)
    };
    let announced = body.size_hint().lower();
    if announced > MAX_TASK_BYTES as u64 {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(announced as usize);
    let mut chunks = body.into_data_stream();
    let stalled = |_| (StatusCode::REQUEST_TIMEOUT, "the body stalls\n".to_owned());
    while let Some(chunk) = tokio::time::timeout(STALL_LIMIT, chunks.next())
        .await
        .map_err(stalled)?
    {
        let chunk = chunk.map_err(|error| (StatusCode::BAD_REQUEST, format!("{error}\n")))?;
        if bytes.len() + chunk.len() > MAX_TASK_BYTES {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

fn respond(worker: &Arc<Worker>, body: &[u8]) -> Response {
    let (status, id, outcome) = match serde_json::from_slice::<Request>(body) {
        Ok(request) => (StatusCode::OK, request.id(), dispatch(worker, &request)),
        Err(error) => {
            let code = match error.is_data() {
                true => ErrorCode::InvalidRequest,
                false => ErrorCode::ParseError,
            };
            (StatusCode::BAD_REQUEST, Id::Null, Err(code.into()))
        }
    };
    let payload = outcome.map_or_else(ResponsePayload::error, ResponsePayload::success);
    let response = jsonrpsee_types::Response::new(payload, id).to_string();
    (status, [(CONTENT_TYPE, "application/json")], response).into_response()
}

fn dispatch(worker: &Arc<Worker>, request: &Request) -> Result<Value, ErrorObjectOwned> {
    let method = request.method.strip_prefix("Filecoin.").unwrap_or_default();
    if let Some(task) = Task::from_method(method) {
        // A call id needs only the sector. Any other fault is reported as the call's result.
        let params = request.params.as_ref().ok_or(ErrorCode::InvalidParams)?;
        let sector: SectorRef = request.params().sequence().next()?;
        return Ok(json!(calls::accept(worker, task, sector.id, params)));
    }
    let is_draining = worker.is_draining.load(Ordering::Relaxed);
    match method {
        "Version" => Ok(json!(API_VERSION)),
        // On this error the miner moves the tasks that it had queued for the worker elsewhere.
        "Session" if is_draining => Err(ErrorObject::borrowed(
            METHOD_FAILED,
            "the worker is stopping",
            None,
        )),
        "Session" => Ok(json!(worker.offer.lock().session)),
        "TaskTypes" if is_draining => Ok(json!({})),
        "TaskTypes" => Ok(by_task_type(json!({}))),
        "Info" => Ok(worker.offer.lock().info()),
        "Paths" => Ok(json!([])),
        _ => Err(ErrorCode::MethodNotFound.into()),
    }
}
