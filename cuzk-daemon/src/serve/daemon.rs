//! The state that all of the daemon's connections share, and its work outside any call.

use std::future::Future;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::preload::load_key;
use cuzk_client::snapshot::{Phase, Snapshot};
use cuzk_core::filecoin::{CircuitId, Request};
use cuzk_core::{Config, DeviceChoice, Engine, Error};
use tokio::sync::watch;

use super::jobs::JobTable;
use super::monitor::{DaemonStatus, JobInfo, Monitor};
use super::request_budget::RequestBudget;
use crate::failure::Failure;
use crate::progress;
use crate::settings::Settings;
use crate::status::describe_placement;

const DEVICE_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const QUEUE_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Opens the devices that the settings name. It never falls back to the CPU unless asked to.
pub fn open_engine(settings: &Settings, config: Config) -> Result<Engine, Failure> {
    let engine =
        Engine::new(config.clone()).map_err(|error| Failure::within(settings.memory, error))?;
    if settings.devices.is_empty() && engine.status().devices[0].memory.is_none() {
        let reason = Engine::new(config.device(DeviceChoice::Cuda(0))).err();
        let reason = reason.map_or("none was found".into(), |error| error.to_string());
        return Err(Failure::BadInput(format!(
            "there is no usable GPU: {reason}; `--device cpu` proves without one"
        )));
    }
    Ok(engine)
}

/// Repeats the daemon's own work while it is refused for a full queue. Clients' `PreloadSRS` calls
/// share the engine's default queue with it, and must not make it fail by filling that.
async fn when_admitted<F>(work: impl Fn() -> F) -> Result<(), Error>
where
    F: Future<Output = Result<(), Error>>,
{
    loop {
        match work().await {
            Err(Error::QueueFull { .. }) => tokio::time::sleep(QUEUE_RETRY_INTERVAL).await,
            outcome => return outcome,
        }
    }
}

pub struct Daemon {
    pub settings: Settings,
    pub engine: Engine,
    pub monitor: Arc<Monitor>,
    pub request_budget: RequestBudget,
    pub jobs: Arc<JobTable>,
    pub phase: watch::Sender<Phase>,
}

impl Daemon {
    pub fn new(settings: Settings, monitor: Monitor) -> Result<Arc<Self>, Failure> {
        let monitor = Arc::new(monitor);
        let observer = monitor.clone();
        let config = settings
            .engine()
            .timeline(move |event| observer.observe(event))
            .progress(progress::derivation_lines(|line| tracing::info!("{line}")));
        let engine = open_engine(&settings, config)?;
        Ok(Arc::new(Self {
            request_budget: RequestBudget::new(&settings.limits),
            jobs: JobTable::new(&engine, settings.limits, settings.memory, monitor.clone()),
            phase: watch::Sender::new(Phase::Starting),
            engine,
            monitor,
            settings,
        }))
    }

    /// Warms up every circuit in `srs.preload`.
    pub async fn preload(&self) -> Result<(), Error> {
        for &circuit in &self.settings.preload {
            when_admitted(|| self.warm_up(circuit)).await?;
        }
        Ok(())
    }

    /// Derives the keys of `srs.derive` that are missing, one after another. The engine switches to
    /// each when it is ready. After a failure, the stock key goes on serving.
    pub async fn derive_keys(&self) {
        for &circuit in &self.settings.derive {
            let start = Instant::now();
            tracing::info!(%circuit, "looking for the derived key, and deriving it if it is missing");
            match when_admitted(|| self.engine.derive_params(circuit)).await {
                Ok(()) => {
                    let seconds = start.elapsed().as_secs();
                    tracing::info!(%circuit, seconds, "proving with the derived key");
                }
                Err(error) => {
                    let error = self.settings.memory.explain(&error);
                    tracing::warn!(%circuit, error, "cannot derive the key, so the stock key serves");
                }
            }
        }
    }

    /// Loads a key and proves a sample, which verifies only if key, circuit and device all work.
    async fn warm_up(&self, circuit: CircuitId) -> Result<(), Error> {
        let start = Instant::now();
        let sample = tokio::task::spawn_blocking(move || Request::sample(circuit, 0));
        load_key(&self.engine, circuit).await?;
        let sample = sample.await?;
        let info = JobInfo::new(format!("warm-up-{circuit}"), &sample);
        info.scope(self.engine.prove_filecoin(sample)).await?;
        let keys = self.engine.status().keys;
        for key in keys.iter().filter(|key| key.name == circuit.to_string()) {
            let bytes = key.placement;
            let placement = describe_placement([bytes.device, bytes.host, bytes.file]);
            let seconds = start.elapsed().as_secs();
            tracing::info!(%circuit, device = key.device, key = %key.form, seconds, "warmed up: {placement}");
        }
        Ok(())
    }

    /// Logs devices that go out of service, and returns only when the process must be restarted.
    pub async fn watch_devices(&self) -> Failure {
        let mut reported = 0;
        loop {
            tokio::time::sleep(DEVICE_CHECK_INTERVAL).await;
            let devices = self.engine.status().devices;
            let faults: Vec<String> = devices
                .iter()
                .filter_map(|device| {
                    Some(format!(
                        "{}: {}",
                        device.description,
                        device.fault.as_ref()?
                    ))
                })
                .collect();
            let reasons = faults.join("; ");
            if faults.len() == devices.len() || devices.iter().any(|device| device.poisoned) {
                return Failure::Other(format!("only a restart can bring this back: {reasons}"));
            }
            if faults.len() != reported {
                reported = faults.len();
                tracing::error!("out of service: {reasons}");
            }
        }
    }

    /// Refuses new jobs, and waits until those already admitted have their results.
    pub async fn drain(&self) {
        let drained = self.jobs.close();
        self.phase.send_replace(Phase::Draining);
        drained.await;
    }

    pub fn snapshot(&self) -> Snapshot {
        let daemon = DaemonStatus {
            phase: *self.phase.borrow(),
            queued_bytes: self.request_budget.used(),
            workers_per_device: self.settings.workers,
        };
        self.monitor.snapshot(self.engine.status(), daemon)
    }

    pub fn metrics(&self) -> prometheus::Result<String> {
        self.monitor.metrics.text(&self.snapshot())
    }
}
