//! What a benchmark sends its requests to: an engine in this process, or a daemon.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use cuzk_core::filecoin::Request;
use cuzk_core::{Config, Engine, Event, Timings};
use cuzk_daemon::client::Client;
use cuzk_daemon::snapshot::Process;
use cuzk_daemon::timeline::Log;
use cuzk_gpu::lock;

use crate::setting::Json;

#[derive(Clone)]
pub enum Target {
    Local(Local),
    Remote(Client),
}

/// An engine, and the record of its events.
#[derive(Clone)]
pub struct Local {
    pub engine: Engine,
    record: Arc<Mutex<Record>>,
}

struct Record {
    log: Log,
    timeline: String,
    kernels: Duration,
}

pub struct Proved {
    pub request: Json,
    pub bytes: Vec<u8>,
    /// From a daemon, only the sum of the kernels' times is known, and stands for H's.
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

impl Local {
    pub fn new(config: Config) -> Result<Self> {
        let (log, timeline, kernels) = (Log::new(Instant::now()), String::new(), Duration::ZERO);
        let record = Arc::new(Mutex::new(Record {
            log,
            timeline,
            kernels,
        }));
        let writer = record.clone();
        let engine = Engine::new(config.timeline(move |event: Event| {
            let record = &mut *lock(&writer);
            record.timeline += &record.log.lines(&event, None).0;
            record.kernels += event.kernel_time.unwrap_or_default();
        }))?;
        Ok(Self { engine, record })
    }

    /// The lines that a daemon would have logged since the last call.
    pub fn take_timeline(&self) -> String {
        std::mem::take(&mut lock(&self.record).timeline)
    }

    pub fn target(&self) -> Target {
        Target::Local(self.clone())
    }
}

impl Target {
    pub async fn prove(&self, request: Json) -> Result<Proved> {
        let text = request.clone();
        let decoded =
            tokio::task::spawn_blocking(move || Request::from_json(&text, None)).await??;
        let (bytes, timings) = match self {
            Self::Local(local) => {
                let proof = local.engine.prove_filecoin(decoded).await?;
                (proof.bytes, proof.timings)
            }
            Self::Remote(client) => {
                let (result, mut timings) = (client.prove(decoded).await?, Timings::default());
                timings.device.msm_h = Duration::from_millis(result.gpu_compute_ms);
                (result.proof, timings)
            }
        };
        Ok(Proved {
            request,
            bytes,
            timings,
        })
    }

    pub async fn usage(&self) -> Result<Usage> {
        let at = Instant::now();
        let (kernel_seconds, devices, process) = match self {
            Self::Local(Local { engine, record }) => {
                let kernels = lock(record).kernels.as_secs_f64();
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
