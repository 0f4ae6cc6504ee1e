//! What each method does, and what can be seen of it.

use std::time::Duration;

use cuzk_client::wire::await_proof_response::Status as JobStatus;
use cuzk_client::wire::proving_engine_client::ProvingEngineClient;
use cuzk_client::wire::*;
use cuzk_core::filecoin::Request;
use serde_json::Value;
use tonic::transport::Channel;
use tonic::Code;

use crate::harness::{sample, until, verifies, Daemon, SLOW};

type Engine = ProvingEngineClient<Channel>;

async fn submit(engine: &mut Engine, request: &Request) -> SubmitProofResponse {
    let message = SubmitProofRequest::from(request.clone());
    engine.submit_proof(message).await.unwrap().into_inner()
}

async fn wait(
    engine: &mut Engine,
    job_id: &str,
    timeout_ms: u64,
) -> Result<AwaitProofResponse, Code> {
    let job_id = job_id.into();
    let reply = engine
        .await_proof(AwaitProofRequest { job_id, timeout_ms })
        .await;
    reply
        .map(|reply| reply.into_inner())
        .map_err(|status| status.code())
}

async fn cancel(engine: &mut Engine, job_id: &str) -> Result<bool, Code> {
    let reply = engine
        .cancel_proof(CancelProofRequest {
            job_id: job_id.into(),
        })
        .await;
    reply
        .map(|reply| reply.get_ref().was_running)
        .map_err(|status| status.code())
}

#[tokio::test]
async fn a_full_queue_refuses_until_a_job_is_cancelled() {
    let first = sample("snap-2k", 1);
    let second = sample("snap-2k", 2);
    let daemon = Daemon::start(&[SLOW, "limits.queued_jobs = 1"]).await;
    let engine = &mut daemon.engine().await;

    let running = submit(engine, &first).await;
    let message = SubmitProofRequest::from(second.clone());
    let refusal = engine.submit_proof(message).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    assert_eq!(refusal.message(), "1 PoRep and SnapDeals jobs wait or run");
    let metrics = engine.get_metrics(GetMetricsRequest {}).await.unwrap();
    assert!(metrics
        .get_ref()
        .prometheus_text
        .contains("\ncuzk_requests_refused_total 1\n"));

    // The slot is free at once, although the engine may still be compiling for the cancelled job.
    assert_eq!(cancel(engine, &running.job_id).await, Ok(true));
    assert_eq!(submit(engine, &second).await.queue_position, 0);
}

#[tokio::test]
async fn identity_comes_from_content_and_jobs_time_out_and_cancel() {
    let first = sample("snap-2k", 1);
    let mut second = sample("snap-2k", 2);
    let mut renamed = first.clone();
    renamed.request_id = "another name".into();
    second.request_id = first.request_id.clone();
    let daemon = Daemon::start(&[SLOW]).await;
    let engine = &mut daemon.engine().await;

    let one = submit(engine, &first).await;
    assert_eq!(submit(engine, &renamed).await, one);
    let other = submit(engine, &second).await;
    assert!(other.job_id != one.job_id && (one.queue_position, other.queue_position) == (0, 1));
    daemon.when(|now| now.jobs.len() == 2).await;

    assert_eq!(
        wait(engine, &one.job_id, 20).await.unwrap().status(),
        JobStatus::Timeout
    );
    let mut beside = engine.clone();
    let (awaited, was_running) = tokio::join!(
        wait(&mut beside, &one.job_id, 0),
        cancel(engine, &one.job_id)
    );
    assert_eq!(
        (awaited.unwrap().status(), was_running),
        (JobStatus::Cancelled, Ok(true))
    );
    assert_eq!(cancel(engine, &one.job_id).await, Ok(false));
    assert_eq!(
        wait(engine, &other.job_id, 1).await.unwrap().status(),
        JobStatus::Timeout
    );
    assert_eq!(cancel(engine, &first.request_id).await, Err(Code::NotFound));

    let no_kind = engine.submit_proof(SubmitProofRequest::default()).await;
    assert_eq!(no_kind.unwrap_err().code(), Code::InvalidArgument);
    let no_submit = engine.prove(ProveRequest::default()).await;
    assert_eq!(no_submit.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn a_deadline_or_a_disconnect_ends_a_job_that_no_one_else_awaits() {
    let request = sample("snap-2k", 3);
    let daemon = Daemon::start(&[SLOW]).await;
    let cancelled = async |count| daemon.when(|now| now.queues[1].cancelled == count).await;
    let with_deadline = async || {
        let submit = Some(request.clone().into());
        let mut call = tonic::Request::new(ProveRequest { submit });
        call.set_timeout(Duration::from_secs(2));
        assert!(daemon.engine().await.prove(call).await.is_err());
    };
    with_deadline().await;
    cancelled(1).await;

    let client = daemon.client().await;
    let same = request.clone();
    let patient = tokio::spawn(async move { client.prove(same).await });
    let logged = |message: &str| {
        daemon
            .log()
            .iter()
            .filter(|entry| entry["message"] == message)
            .count()
    };
    until(async || (logged("admitted") == 2).then_some(())).await;
    with_deadline().await;
    assert_eq!((logged("joined"), logged("cancelled")), (1, 1));
    assert!(!patient.is_finished());
    patient.abort();
    cancelled(2).await;
    // The engine's work ends too.
    assert_eq!(daemon.when(|now| now.jobs.is_empty()).await.queued_bytes, 0);
}

#[tokio::test]
async fn results_are_kept_for_a_time_and_a_count() {
    let requests = [1, 2, 3].map(|seed| sample("wpost-2k", seed));
    for (limit, kept) in [
        ("limits.kept_results = 2", [false, true, true]),
        ("limits.keep_results = 0", [false; 3]),
    ] {
        let daemon = Daemon::start(&[limit]).await;
        let client = daemon.client().await;
        let mut results = Vec::new();
        for request in &requests {
            results.push(client.prove(request.clone()).await.unwrap());
        }
        for (result, kept) in results.into_iter().zip(kept) {
            let again = wait(&mut daemon.engine().await, &result.job_id, 0).await;
            let again = again.map(|result| result.proof);
            assert_eq!(again, kept.then_some(result.bytes).ok_or(Code::NotFound));
        }
    }
}

#[tokio::test]
async fn keys_are_preloaded_and_evicted_and_bad_requests_fail_alone() {
    let mut request = sample("wpost-2k", 1);
    let daemon = Daemon::start(&[]).await;
    let engine = &mut daemon.engine().await;
    let preload = |name: &str| PreloadSrsRequest {
        circuit_id: name.into(),
    };
    for already in [false, true] {
        let reply = engine.preload_srs(preload("wpost-2k")).await.unwrap();
        assert_eq!(reply.get_ref().already_loaded, already);
    }
    for (name, code) in [
        ("wpost-8m", Code::Internal),
        ("../wpost-2k", Code::InvalidArgument),
    ] {
        assert_eq!(
            engine.preload_srs(preload(name)).await.unwrap_err().code(),
            code
        );
    }
    let status = engine
        .get_status(GetStatusRequest {})
        .await
        .unwrap()
        .into_inner();
    let [key] = &status.loaded_srs[..] else {
        panic!("{status:?}")
    };
    assert!(key.circuit_id == "wpost-2k" && key.size_bytes == status.pinned_memory_bytes);
    for freed_bytes in [key.size_bytes, 0] {
        let reply = engine
            .evict_srs(EvictSrsRequest {
                circuit_id: "wpost-2k".into(),
            })
            .await;
        assert_eq!(
            reply.unwrap().into_inner(),
            EvictSrsResponse {
                was_loaded: freed_bytes > 0,
                freed_bytes
            }
        );
    }

    let good = submit(engine, &request).await.job_id;
    request.randomness[0] ^= 1;
    let bad = submit(engine, &request).await.job_id;
    request.randomness[0] ^= 1;
    let good = wait(engine, &good, 0).await.unwrap();
    let bad = wait(engine, &bad, 0).await.unwrap();
    assert!(
        verifies(&request, &good.proof)
            && good.srs_load_ms > 0
            && good.total_ms >= good.gpu_compute_ms
    );
    assert!(
        bad.status() == JobStatus::Failed && bad.error_message.contains("sector"),
        "{bad:?}"
    );
    let status = engine
        .get_status(GetStatusRequest {})
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        (status.total_proofs_completed, status.total_proofs_failed),
        (1, 1)
    );
}

#[tokio::test]
async fn every_view_shows_the_work_and_request_ids_stay_text() {
    const NAME: &str = "x\"}\nTIMELINE,1,GPU_END,forged,\u{1b}[2J<img src=x>";
    let mut window = sample("wpost-2k", 1);
    let mut slow = sample("snap-2k", 1);
    (window.request_id, slow.request_id) = (NAME.into(), NAME.into());
    let daemon = Daemon::start(&[SLOW]).await;
    std::fs::write(daemon.path("request.json"), window.to_json()).unwrap();
    let remote = daemon.run(&format!(
        "prove request.json --output proof --remote {}",
        daemon.address
    ));
    assert!(
        remote.status.success() && verifies(&window, &std::fs::read(daemon.path("proof")).unwrap())
    );
    let id = submit(&mut daemon.engine().await, &slow).await.job_id;
    assert_eq!(
        daemon
            .when(|now| now.jobs.iter().any(|job| job.id == id))
            .await
            .jobs
            .pop()
            .unwrap()
            .request_id,
        NAME
    );

    let over_grpc = daemon
        .engine()
        .await
        .get_metrics(GetMetricsRequest {})
        .await;
    for metrics in [
        over_grpc.unwrap().into_inner().prometheus_text,
        daemon.get("/metrics"),
    ] {
        for line in [
            "cuzk_proofs_completed_total 1",
            "cuzk_proofs_failed_total 0",
            "cuzk_proofs_completed{proof_kind=\"window_post\"} 1",
            "cuzk_proofs_failed{proof_kind=\"porep_c2\"} 0",
            "cuzk_proof_duration_seconds_count{proof_kind=\"window_post\"} 1",
            "cuzk_gpu_workers 2",
            "cuzk_stage_seconds_count{stage=\"finish\"} 1",
        ] {
            assert!(
                metrics.lines().any(|found| found == line),
                "{line}: {metrics}"
            );
        }
        assert!(!metrics.contains("forged"));
    }

    let reply = daemon.get("/status");
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    let status: Value = serde_json::from_str(body).unwrap();
    assert!(head.contains("application/json") && daemon.get("/other").contains(" 404 "));
    assert_eq!(status["counters"]["completed_by_kind"]["window_post"], 1);
    assert_eq!(status["pipelines"][0]["proof_kind"], "snap-update");
    assert_eq!(status["pipelines"][0]["total_partitions"], 1);
    assert!(status["allocations"]["srs"]
        .to_string()
        .contains("wpost-2k"));

    let shown = String::from_utf8(daemon.run("status --config cuzk.toml").stdout).unwrap();
    assert!(
        shown.contains(&format!("{NAME:?}")) && shown.contains("###") && !shown.contains('\u{1b}'),
        "{shown}"
    );
    assert!(daemon.log().iter().any(|entry| entry["request_id"] == NAME));
    let timeline = daemon.read("stderr");
    let events: Vec<Vec<_>> = timeline
        .lines()
        .map(|line| line.splitn(5, ',').collect())
        .collect();
    assert!(
        events
            .iter()
            .all(|fields| fields[0] == "TIMELINE" && fields[3].len() == 32),
        "{timeline}"
    );
    let whole = [
        ("SYNTH_START", "kind=window-post"),
        ("GPU_QUEUE", "monolithic"),
        ("GPU_END", "worker=0,gpu_ms="),
    ];
    for (event, detail) in whole {
        assert!(
            events
                .iter()
                .any(|fields| fields[2] == event && fields[4].starts_with(detail)),
            "{timeline}"
        );
    }
}
