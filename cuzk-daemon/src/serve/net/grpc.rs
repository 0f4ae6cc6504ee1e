//! The gRPC services.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use cuzk_client::snapshot::{LoadedKey, Snapshot};
use cuzk_client::wire::monitor_server::{Monitor, MonitorServer};
use cuzk_client::wire::proving_engine_server::{ProvingEngine, ProvingEngineServer};
use cuzk_client::wire::srs_status::Tier;
use cuzk_client::wire::*;
use cuzk_core::filecoin::{CircuitId, UnknownCircuit};
use tonic::service::Routes;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use super::activity::Activity;
use super::intake::{self, SMALL_MESSAGE_BYTES};
use crate::engine::preload::load_key;
use crate::serve::daemon::Daemon;
use crate::serve::jobs::holding::draining;
use crate::serve::jobs::peer::Peer;
use crate::serve::jobs::table::Waiter;
use crate::serve::report::snapshot::{metrics_text, snapshot};

type Reply<T> = Result<Response<T>, Status>;

pub fn router(
    daemon: &Arc<Daemon>,
    health: HealthReporter,
) -> Result<Router, tonic_reflection::server::Error> {
    let engine = ProvingEngineServer::new(Service(daemon.clone()));
    let ours = Routes::new(engine).add_service(MonitorServer::new(Service(daemon.clone())));
    let intake = axum::middleware::from_fn_with_state(daemon.clone(), intake::receive);
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    // Health and reflection have streaming calls, so they bypass the intake, which reads a call whole.
    let health = HealthServer::new(HealthService::from_health_reporter(health));
    let routes = Routes::from(ours.into_axum_router().route_layer(intake))
        .add_service(health.max_decoding_message_size(SMALL_MESSAGE_BYTES))
        .add_service(
            reflection()
                .build_v1()?
                .max_decoding_message_size(SMALL_MESSAGE_BYTES),
        )
        .add_service(
            reflection()
                .build_v1alpha()?
                .max_decoding_message_size(SMALL_MESSAGE_BYTES),
        );
    Ok(routes.prepare().into_axum_router())
}

struct Service(Arc<Daemon>);

fn internal(error: impl ToString) -> Status {
    Status::internal(error.to_string())
}

fn circuit(name: &str) -> Result<CircuitId, Status> {
    name.parse()
        .map_err(|error: UnknownCircuit| Status::invalid_argument(error.to_string()))
}

/// A reply whose headers name the key that made a job's proof, or whose fault it is that there is none.
fn reply_for_job<T>(message: T, waiter: &Waiter) -> Response<T> {
    let mut reply = Response::new(message);
    let form = waiter.key_form().map(|form| form.to_string().parse());
    if let Some(Ok(form)) = form {
        reply.metadata_mut().insert(KEY_FORM_HEADER, form);
    }
    if let Some(at_fault) = waiter.at_fault() {
        at_fault.write(reply.metadata_mut());
    }
    reply
}

fn peer<T>(call: &Request<T>) -> Result<&Peer, Status> {
    let activity = call.extensions().get::<Arc<Activity>>();
    let activity = activity.ok_or_else(|| internal("the call has no connection"))?;
    Ok(&activity.peer)
}

/// The job that the intake has admitted for a call. The call's own message is empty.
fn admitted_job<T>(mut call: Request<T>) -> Result<Arc<Waiter>, Status> {
    let waiter = call.extensions_mut().remove();
    waiter.ok_or_else(|| internal("the call has not passed the intake"))
}

impl Service {
    /// Refuses unless the caller may load and evict keys, and logs who does. `verb` says which.
    fn admit_operator<T>(
        &self,
        call: &Request<T>,
        verb: &str,
        circuit: CircuitId,
    ) -> Result<(), Status> {
        let peer = peer(call)?;
        if !peer.is_operator(&self.0.settings()) {
            return Err(peer.denial(&format!("{verb} a key")));
        }
        tracing::info!(%circuit, caller = peer.name, "asked to {verb} the key");
        Ok(())
    }

    /// The bytes of memory that a key has on each device that has it.
    fn loaded_bytes(&self, circuit: CircuitId) -> Vec<u64> {
        let keys = self
            .0
            .engine
            .status()
            .keys
            .into_iter()
            .filter(|key| key.name == circuit.to_string());
        keys.map(|key| key.placement.device + key.placement.host)
            .collect()
    }
}

#[tonic::async_trait]
impl ProvingEngine for Service {
    async fn submit_proof(&self, call: Request<SubmitProofRequest>) -> Reply<SubmitProofResponse> {
        let waiter = admitted_job(call)?;
        waiter.detach();
        Ok(Response::new(SubmitProofResponse {
            job_id: waiter.id(),
            queue_position: waiter.position() as u32,
            assigned_gpu: String::new(),
        }))
    }

    async fn await_proof(&self, call: Request<AwaitProofRequest>) -> Reply<AwaitProofResponse> {
        let AwaitProofRequest { job_id, timeout_ms } = call.into_inner();
        let waiter = self.0.jobs.await_job(&job_id)?;
        // A client that polls will come back, so the job must outlive this call.
        waiter.detach();
        let limit = if timeout_ms == 0 {
            Duration::MAX
        } else {
            Duration::from_millis(timeout_ms)
        };
        let result = tokio::time::timeout(limit, waiter.result()).await;
        let result = result.unwrap_or_else(|_| AwaitProofResponse {
            job_id,
            status: await_proof_response::Status::Timeout.into(),
            error_message: format!("the job still runs after {timeout_ms} ms"),
            ..Default::default()
        });
        Ok(reply_for_job(result, &waiter))
    }

    async fn prove(&self, call: Request<ProveRequest>) -> Reply<ProveResponse> {
        let waiter = admitted_job(call)?;
        let result = Some(waiter.result().await);
        Ok(reply_for_job(ProveResponse { result }, &waiter))
    }

    async fn cancel_proof(&self, call: Request<CancelProofRequest>) -> Reply<CancelProofResponse> {
        let peer = peer(&call)?;
        let is_operator = peer.is_operator(&self.0.settings());
        let was_running = (self.0.jobs).cancel(&call.get_ref().job_id, peer, is_operator)?;
        Ok(Response::new(CancelProofResponse { was_running }))
    }

    async fn get_status(&self, _: Request<GetStatusRequest>) -> Reply<GetStatusResponse> {
        Ok(Response::new(status(&snapshot(&self.0))))
    }

    async fn get_metrics(&self, _: Request<GetMetricsRequest>) -> Reply<GetMetricsResponse> {
        let prometheus_text = metrics_text(&self.0).map_err(internal)?;
        Ok(Response::new(GetMetricsResponse { prometheus_text }))
    }

    async fn preload_srs(&self, call: Request<PreloadSrsRequest>) -> Reply<PreloadSrsResponse> {
        let circuit = circuit(&call.get_ref().circuit_id)?;
        self.admit_operator(&call, "preload", circuit)?;
        let start = Instant::now();
        let already_loaded =
            self.loaded_bytes(circuit).len() == self.0.engine.status().devices.len();
        let loaded = tokio::select! {
            loaded = load_key(&self.0.engine, circuit) => loaded,
            () = self.0.closing() => return Err(draining()),
        };
        loaded.map_err(|error| internal(self.0.settings().memory.explain(&error)))?;
        let load_time_ms = start.elapsed().as_millis() as u64;
        Ok(Response::new(PreloadSrsResponse {
            already_loaded,
            load_time_ms,
        }))
    }

    async fn evict_srs(&self, call: Request<EvictSrsRequest>) -> Reply<EvictSrsResponse> {
        let circuit = circuit(&call.get_ref().circuit_id)?;
        self.admit_operator(&call, "evict", circuit)?;
        let before = self.loaded_bytes(circuit);
        self.0.engine.evict(circuit).await.map_err(internal)?;
        Ok(Response::new(EvictSrsResponse {
            was_loaded: !before.is_empty(),
            freed_bytes: before
                .iter()
                .sum::<u64>()
                .saturating_sub(self.loaded_bytes(circuit).iter().sum()),
        }))
    }
}

#[tonic::async_trait]
impl Monitor for Service {
    async fn get_snapshot(&self, _: Request<GetSnapshotRequest>) -> Reply<GetSnapshotResponse> {
        let json = serde_json::to_string(&snapshot(&self.0)).map_err(internal)?;
        Ok(Response::new(GetSnapshotResponse { json }))
    }

    async fn get_history(&self, _: Request<GetHistoryRequest>) -> Reply<GetHistoryResponse> {
        let json = serde_json::to_string(&self.0.monitor.history.all()).map_err(internal)?;
        Ok(Response::new(GetHistoryResponse { json }))
    }
}

fn status(now: &Snapshot) -> GetStatusResponse {
    let gpus = now.devices.iter().enumerate().map(|(index, device)| {
        let mut open = now
            .spans
            .iter()
            .filter(|span| span.end.is_none() && span.device == index);
        let current = open.rfind(|span| span.stage == "device");
        GpuStatus {
            ordinal: device.ordinal.unwrap_or_default(),
            name: device.description.clone(),
            vram_total_bytes: device.memory_total,
            vram_free_bytes: device.memory_budget - device.memory_used,
            current_job_id: current.map(|span| span.job.clone()).unwrap_or_default(),
            current_proof_kind: current.map(|span| span.kind.clone()).unwrap_or_default(),
        }
    });
    let key = |key: &LoadedKey| {
        let streams = key.host_bytes > 0 && now.devices[key.device].ordinal.is_some();
        let tier = match (key.file_bytes > 0, streams) {
            (true, _) => Tier::Cold,
            (false, true) => Tier::Warm,
            (false, false) => Tier::Hot,
        };
        let users = now.jobs.iter().filter(|job| job.circuit == key.circuit);
        SrsStatus {
            circuit_id: key.circuit.clone(),
            tier: tier.into(),
            size_bytes: key.bytes(),
            ref_count: users.count() as u32,
        }
    };
    let queues = now.queues.iter().map(|queue| QueueStatus {
        proof_kind: queue.kind.clone(),
        pending: queue.pending,
        in_progress: queue.in_progress,
    });
    GetStatusResponse {
        gpus: gpus.collect(),
        loaded_srs: now.keys.iter().map(key).collect(),
        queues: queues.collect(),
        total_proofs_completed: now.queues.iter().map(|queue| queue.completed).sum(),
        total_proofs_failed: now.queues.iter().map(|queue| queue.failed).sum(),
        uptime_seconds: now.uptime as u64,
        pinned_memory_bytes: now.host_memory_used,
        pinned_memory_limit_bytes: now.host_memory_budget,
    }
}

#[cfg(test)]
mod tests {
    use axum::Extension;
    use cuzk_client::wire::proving_engine_client::ProvingEngineClient;
    use cuzk_core::DeviceChoice;
    use tonic::Code;

    use super::*;
    use crate::config::file;
    use crate::serve::report::history::History;
    use crate::serve::report::monitor::Monitor;
    use crate::service::log::non_blocking;

    /// The codes with which a host's calls to cancel its own job, to cancel another's and to evict end.
    async fn answers(settings: &str, ip: &str, has_certificate: bool) -> [Code; 3] {
        let mut settings = file::parse(settings, "cuzk.toml").unwrap();
        settings.devices = vec![DeviceChoice::Cpu];
        let monitor = Monitor::new(non_blocking(std::io::sink()).0, History::open(None)).unwrap();
        let daemon =
            Daemon::new(settings.clone(), settings.engine(), None, monitor.into()).unwrap();
        let client = |ip: &str| {
            let peer = Peer {
                name: ip.into(),
                ip: ip.parse().ok(),
                has_certificate,
            };
            let router = router(&daemon, HealthReporter::new()).unwrap();
            ProvingEngineClient::new(router.layer(Extension(Arc::new(Activity::new(peer)))))
        };
        let code = |status: Option<Status>| status.map_or(Code::Ok, |status| status.code());
        let cancel_job_of = async |owner, miner_id| {
            let request = SubmitProofRequest {
                proof_kind: ProofKind::WinningPost.into(),
                miner_id,
                ..Default::default()
            };
            let job_id = client(owner)
                .submit_proof(request)
                .await
                .unwrap()
                .into_inner()
                .job_id;
            code(
                client(ip)
                    .cancel_proof(CancelProofRequest { job_id })
                    .await
                    .err(),
            )
        };
        let circuit_id = "wpost-2k".into();
        [
            cancel_job_of(ip, 1).await,
            cancel_job_of("10.0.0.9", 2).await,
            code(
                client(ip)
                    .evict_srs(EvictSrsRequest { circuit_id })
                    .await
                    .err(),
            ),
        ]
    }

    #[tokio::test]
    async fn by_default_a_host_of_a_private_range_can_harm_only_its_own_jobs() {
        let denied = [Code::Ok, Code::PermissionDenied, Code::PermissionDenied];
        assert_eq!(answers("", "10.0.0.5", false).await, denied);
        for (settings, ip, has_certificate) in [
            ("", "the socket", false),
            ("", "127.0.0.1", false),
            ("", "10.0.0.5", true),
            ("daemon.allow_from = ['10.0.0.0/8']", "10.0.0.5", false),
        ] {
            assert_eq!(answers(settings, ip, has_certificate).await, [Code::Ok; 3]);
        }
    }
}
