//! The HTTP port. It is read-only.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::Router;
use cuzk_client::snapshot::{PartitionState, Phase, Queue, Snapshot, Span};
use cuzk_client::wire::KINDS;
use serde_json::{json, Map, Value};

use super::host_check;
use crate::serve::daemon::Daemon;
use crate::serve::report::health;
use crate::serve::report::snapshot::{metrics_text, snapshot};

const JSON: &str = "application/json";
const PAGE_POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:";

type Shared = State<Arc<Daemon>>;

pub fn router(daemon: &Arc<Daemon>) -> Router {
    let page = (
        [
            (CONTENT_TYPE, "text/html; charset=utf-8"),
            (CONTENT_SECURITY_POLICY, PAGE_POLICY),
        ],
        include_str!("page.html"),
    );
    let script = (
        [(CONTENT_TYPE, "text/javascript; charset=utf-8")],
        include_str!("page.js"),
    );
    Router::new()
        .route("/", get(page))
        .route("/page.js", get(script))
        .route("/snapshot", get(current_snapshot))
        .route("/history", get(history))
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .route("/ready", get(ready))
        .layer(from_fn_with_state(daemon.clone(), host_check::check))
        .with_state(daemon.clone())
}

async fn current_snapshot(State(daemon): Shared) -> impl IntoResponse {
    ([(CONTENT_TYPE, JSON)], json!(snapshot(&daemon)).to_string())
}

async fn history(State(daemon): Shared) -> impl IntoResponse {
    let records = daemon.monitor.history.all();
    ([(CONTENT_TYPE, JSON)], json!(records).to_string())
}

async fn metrics(State(daemon): Shared) -> impl IntoResponse {
    let text = metrics_text(&daemon)
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
    text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

async fn ready(State(daemon): Shared) -> impl IntoResponse {
    let phase = *daemon.phase.borrow();
    let problems = health::post_problems(&daemon, &daemon.engine.status());
    let text = match phase {
        Phase::Serving if problems.is_empty() => return (StatusCode::OK, "serving\n".into()),
        Phase::Serving => problems.join("\n") + "\n",
        Phase::Starting => "starting\n".into(),
        Phase::Draining => "draining\n".into(),
    };
    (StatusCode::SERVICE_UNAVAILABLE, text)
}

async fn status(State(daemon): Shared) -> impl IntoResponse {
    let document = curio_status(&snapshot(&daemon));
    ([(CONTENT_TYPE, JSON)], document.to_string())
}

/// The document that Curio's cuzk serves. Its fields for caches and buffers that this daemon
/// does not have are empty or zero.
fn curio_status(now: &Snapshot) -> Value {
    let pipelines = now.jobs.iter().map(|job| {
        json!({
            "job_id": job.id,
            "proof_kind": job.kind,
            "started_secs_ago": now.uptime - job.admitted,
            "total_partitions": job.partitions.len(),
            "partitions_done": job.partitions_done(),
            "partitions": job.partitions,
        })
    });
    // Each device has two extra workers, which are kept for PoSt.
    let per_device = now.workers_per_device + 2;
    let workers = (0..per_device * now.devices.len()).map(|id| {
        let own = |span: &&Span| span.device * per_device + span.worker == id;
        let span = now
            .spans
            .iter()
            .rfind(own)
            .filter(|span| span.end.is_none() && span.stage == "device");
        json!({
            "worker_id": id,
            "gpu_ordinal": now.devices[id / per_device].ordinal.unwrap_or_default(),
            "state": if span.is_some() { "proving" } else { "idle" },
            "current_job": span.map(|span| &span.job),
            "current_partition": span.and_then(|span| span.partition),
            "busy_secs": span.map(|span| now.uptime - span.start),
        })
    });
    let keys = now.keys.iter().map(|key| {
        json!({
            "circuit_id": key.circuit,
            "bytes": key.bytes(),
            "last_used_secs_ago": key.idle_seconds,
            "evictable": !key.in_use && !key.kept,
        })
    });
    let sum = |of: fn(&Queue) -> u64| now.queues.iter().map(of).sum::<u64>();
    let by_kind = |of: fn(&Queue) -> u64| -> Map<_, _> {
        let kinds = now.queues.iter().zip(KINDS);
        kinds
            .map(|(queue, (.., name))| (name.into(), of(queue).into()))
            .collect()
    };
    let partitions = now.jobs.iter().flat_map(|job| &job.partitions);
    let count = |state| {
        partitions
            .clone()
            .filter(|partition| partition.state == state)
            .count()
    };
    let synthesizing = count(PartitionState::Synthesizing);
    json!({
        "uptime_secs": now.uptime,
        "memory": {
            "total_bytes": now.host_memory_budget,
            "used_bytes": now.host_memory_used,
            "available_bytes": now.host_memory_budget.saturating_sub(now.host_memory_used),
        },
        "synthesis": { "max_concurrent": per_device * now.devices.len(), "active": synthesizing },
        "pipelines": pipelines.collect::<Value>(),
        "gpu_workers": workers.collect::<Value>(),
        "allocations": { "srs": keys.collect::<Value>(), "pce": [] },
        "counters": {
            "total_completed": sum(|queue| queue.completed),
            "total_failed": sum(|queue| queue.failed),
            "completed_by_kind": by_kind(|queue| queue.completed),
            "failed_by_kind": by_kind(|queue| queue.failed),
            "queue_depth": sum(|queue| queue.pending.into()),
        },
        "buffers": {
            "synth_in_flight": synthesizing,
            "provers_in_flight": count(PartitionState::SynthDone) + count(PartitionState::Gpu),
            "aux_in_flight": 0,
            "shells_in_flight": 0,
            "pending_handles": 0,
        },
    })
}
