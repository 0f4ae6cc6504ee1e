//! The worker's JSON-RPC methods, and who may call them.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};
use cuzk_filecoin::untrusted::from_json;
use futures_util::StreamExt;
use jsonrpsee_types::{ErrorCode, ErrorObject, ErrorObjectOwned, Id, Request, ResponsePayload};
use serde_json::{json, Value};

use super::calls;
use super::connections::{Connection, Credentials};
use super::post_session::PostSession;
use super::resources::by_task_type;
use super::tasks::{SectorRef, Task};
use super::worker::Worker;
use crate::blocking;
use crate::requests::MAX_TASK_BYTES;

/// The version of Lotus's API for workers, 1.7.0.
const API_VERSION: u32 = 0x01_07_00;
/// A full partition of WindowPoSt has 600 kB.
const MAX_POST_CALL_BYTES: usize = 4 << 20;
pub const SEALING_PATH: &str = "/rpc/v0";
/// How long a body may pause.
const STALL_LIMIT: Duration = Duration::from_secs(60);
/// The code that Lotus gives to the error of a method.
const METHOD_FAILED: i32 = 1;

/// An answer that is given before any JSON-RPC is read.
type Refusal = (StatusCode, String);

pub fn router(worker: Arc<Worker>) -> Router {
    let mut router = Router::new().route(SEALING_PATH, post(handle));
    for session in &worker.posts {
        let route = post(handle).layer(Extension(session.clone()));
        router = router.route(session.path(), route);
    }
    router.with_state(worker)
}

async fn handle(
    State(worker): State<Arc<Worker>>,
    Extension(connection): Extension<Arc<Connection>>,
    post: Option<Extension<Arc<PostSession>>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let unauthorized = || {
        let reason = "this needs a token of the miner's with the permission `admin`\n";
        (StatusCode::UNAUTHORIZED, reason.to_owned())
    };
    let token = headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "))
        .ok_or_else(unauthorized)?;
    let receiving = worker.requests.token();
    *connection.credentials.lock() = Credentials::Unchecked;
    // A stranger's body is never read.
    match worker.tokens.is_admin(&worker.miner, token).await {
        Ok(true) => *connection.credentials.lock() = Credentials::Admin,
        Ok(false) => {
            tracing::warn!("refused a call whose token lacks the permission `admin`");
            return Err(unauthorized());
        }
        Err(error) => {
            tracing::warn!("refused a call whose token cannot be checked: {error}");
            let reason = "the miner cannot be asked about the token\n";
            return Err((StatusCode::SERVICE_UNAVAILABLE, reason.into()));
        }
    }
    if let Some(Extension(session)) = post {
        let body = read_body(body, MAX_POST_CALL_BYTES).await?;
        return Ok(match from_json::<Request>(&body) {
            Ok(request) => reply(
                request.id(),
                dispatch_post(&worker, &session, &request).await,
            ),
            Err(reason) => parse_error(reason),
        });
    }
    let body = read_body(body, MAX_TASK_BYTES).await?;
    // This runs to its end even if the miner hangs up, so a call that is stored is also started.
    let responding = blocking(move || (respond(&worker, &body), receiving));
    Ok(responding.await.0)
}

async fn read_body(body: Body, most_bytes: usize) -> Result<Vec<u8>, Refusal> {
    let too_large = || {
        let reason = format!("the body has more than {most_bytes} bytes\n");
        (StatusCode::PAYLOAD_TOO_LARGE, reason)
    };
    let announced = body.size_hint().lower();
    if announced > most_bytes as u64 {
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
        if bytes.len() + chunk.len() > most_bytes {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

fn respond(worker: &Arc<Worker>, body: &[u8]) -> Response {
    match from_json::<Request>(body) {
        Ok(request) => reply(request.id(), dispatch(worker, &request)),
        Err(reason) => parse_error(reason),
    }
}

fn reply(id: Id<'_>, outcome: Result<Value, ErrorObjectOwned>) -> Response {
    let payload = outcome.map_or_else(ResponsePayload::error, ResponsePayload::success);
    let response = jsonrpsee_types::Response::new(payload, id).to_string();
    ([(CONTENT_TYPE, "application/json")], response).into_response()
}

fn parse_error(reason: String) -> Response {
    let error = error(ErrorCode::ParseError.code(), reason);
    (StatusCode::BAD_REQUEST, reply(Id::Null, Err(error))).into_response()
}

fn error(code: i32, reason: impl ToString) -> ErrorObjectOwned {
    ErrorObject::owned(code, reason.to_string(), None::<()>)
}

fn dispatch(worker: &Arc<Worker>, request: &Request) -> Result<Value, ErrorObjectOwned> {
    let method = request.method.strip_prefix("Filecoin.").unwrap_or_default();
    if let Some(task) = Task::from_method(method) {
        // A call id needs only the sector. Any other fault is reported as the call's result.
        let params = request.params.as_ref().ok_or(ErrorCode::InvalidParams)?;
        let sector = SectorRef::first_of(params);
        let sector = sector.map_err(|reason| error(ErrorCode::InvalidParams.code(), reason))?;
        let id = calls::accept(worker, task, sector.id, params);
        // The answer must leave before the process ends, and further tasks may follow.
        worker.expect_dispatch();
        return Ok(json!(id));
    }
    let task_types = &Task::ALL.map(Task::task_type);
    match (method, worker.reason_to_pause()) {
        ("Version", _) => Ok(json!(API_VERSION)),
        // On this error the miner moves the tasks that it had queued for the worker elsewhere.
        ("Session", Some(reason)) => Err(error(METHOD_FAILED, reason)),
        ("Session", None) => Ok(json!(worker.offer.lock().session)),
        ("TaskTypes", Some(_)) => Ok(json!({})),
        ("TaskTypes", None) => Ok(by_task_type(task_types, json!({}))),
        ("Info", _) => Ok(worker.offer.lock().info(task_types)),
        ("Paths", _) => Ok(json!([])),
        _ => Err(ErrorCode::MethodNotFound.into()),
    }
}

/// A PoSt is answered within its call. It is taken even while `Session` fails, as the miner may not know yet.
async fn dispatch_post(
    worker: &Worker,
    session: &PostSession,
    request: &Request<'_>,
) -> Result<Value, ErrorObjectOwned> {
    let failed = |reason| error(METHOD_FAILED, reason);
    let task_types = &[session.task_type()];
    match request.method.strip_prefix("Filecoin.").unwrap_or_default() {
        method if method == session.method() => {
            let params = request.params.as_ref().ok_or(ErrorCode::InvalidParams)?;
            let answer = session
                .generate(&worker.miner, params.get().as_bytes())
                .await;
            // The answer must leave before the process ends.
            worker.expect_dispatch();
            answer.map_err(failed)
        }
        "Version" => Ok(json!(API_VERSION)),
        "Session" => session.heartbeat().map(|id| json!(id)).map_err(failed),
        "TaskTypes" => Ok(by_task_type(task_types, json!({}))),
        "Info" => Ok(worker.offer.lock().for_post().info(task_types)),
        "Paths" => Ok(json!([])),
        _ => Err(ErrorCode::MethodNotFound.into()),
    }
}
