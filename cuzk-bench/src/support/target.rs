//! What a benchmark sends its requests to: an engine in this process, or a daemon.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use cuzk_client::snapshot::Process;
use cuzk_client::Client;
use cuzk_core::filecoin::Request;
use cuzk_core::{Config, Engine, Event, KeyForm, Stage, Timings};
use cuzk_daemon::engine::timeline::Log;
use parking_lot::Mutex;

/// A request as JSON, the form in which it arrives.
pub type RequestJson = Arc<Vec<u8>>;

#[derive(Clone)]
pub enum Target {
    Local(LocalEngine),
    Remote(Client),
}

/// An engine, and the record of its events.
#[derive(Clone)]
pub struct LocalEngine {
    pub engine: Engine,
    record: Arc<Mutex<Record>>,
}

struct Record {
    log: Log,
    timeline: String,
    kernels: Duration,
    compiled_circuits: usize,
}

pub struct CompletedProof {
    pub request: RequestJson,
    pub bytes: Vec<u8>,
    pub key_form: KeyForm,
    /// A daemon reports only the sum of the kernels' times, which is stored as the time of the H MSM.
    pub timings: Timings,
}

/// What a target has used since its start.
#[derive(Clone, Copy)]
pub struct Usage {
    pub at: Instant,
    pub devices: usize,
    pub kernel_seconds: f64,
    pub process: Process,
}

impl LocalEngine {
    pub fn new(config: Config) -> Result<Self> {
        let log = Log::new(Instant::now());
        let timeline = String::new();
        let kernels = Duration::ZERO;
        let record = Arc::new(Mutex::new(Record {
            log,
            timeline,
            kernels,
            compiled_circuits: 0,
        }));
        let writer = record.clone();
        let engine = Engine::new(config.timeline(move |event: Event| {
            let record = &mut *writer.lock();
            record.timeline += &record.log.lines(&event, None).0;
            record.kernels += event.kernel_time.unwrap_or_default();
            record.compiled_circuits += usize::from(event.is_end && event.stage == Stage::Compile);
        }))?;
        Ok(Self { engine, record })
    }

    /// The lines that a daemon would have logged since the last call.
    pub fn take_timeline(&self) -> String {
        std::mem::take(&mut self.record.lock().timeline)
    }

    pub fn compiled_circuits(&self) -> usize {
        self.record.lock().compiled_circuits
    }

    pub fn target(&self) -> Target {
        Target::Local(self.clone())
    }
}

impl Target {
    pub async fn prove(&self, request: RequestJson) -> Result<CompletedProof> {
        let text = request.clone();
        let decoded =
            tokio::task::spawn_blocking(move || Request::from_json(&text, None)).await??;
        let (bytes, key_form, timings) = match self {
            Self::Local(local) => {
                let proof = local.engine.prove_filecoin(decoded).await?;
                (proof.bytes, proof.key_form, proof.timings)
            }
            Self::Remote(client) => {
                let proof = client.prove(decoded).await?;
                let key_form = match proof.used_derived_key {
                    true => KeyForm::Derived,
                    false => KeyForm::Stock,
                };
                let mut timings = Timings::default();
                timings.device.msm_h = proof.device_time;
                (proof.bytes, key_form, timings)
            }
        };
        Ok(CompletedProof {
            request,
            bytes,
            key_form,
            timings,
        })
    }

    pub async fn usage(&self) -> Result<Usage> {
        let at = Instant::now();
        let (kernel_seconds, devices, process) = match self {
            Self::Local(LocalEngine { engine, record }) => {
                let kernels = record.lock().kernels.as_secs_f64();
                (kernels, engine.status().devices.len(), Process::own())
            }
            Self::Remote(client) => {
                let now = client.snapshot().await?;
                let kernels = now.devices.iter().map(|device| device.kernel_seconds);
                (kernels.sum(), now.devices.len(), now.process)
            }
        };
        Ok(Usage {
            at,
            devices,
            kernel_seconds,
            process,
        })
    }
}
