//! The state that all of the daemon's connections share.

use std::sync::Arc;
use std::time::Duration;

use cuzk_client::snapshot::{KeyFiles, Phase, Snapshot};
use cuzk_core::{Config, DeviceChoice, Engine};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::jobs::JobTable;
use super::monitor::{DaemonStatus, Monitor};
use super::request_budget::RequestBudget;
use crate::failure::Failure;
use crate::progress;
use crate::settings::Settings;

const DEVICE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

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

pub struct Daemon {
    pub engine: Engine,
    pub monitor: Arc<Monitor>,
    pub request_budget: RequestBudget,
    pub jobs: Arc<JobTable>,
    pub phase: watch::Sender<Phase>,
    pub key_files: Mutex<Vec<KeyFiles>>,
    settings: watch::Sender<Arc<Settings>>,
    tls: Mutex<Option<TlsAcceptor>>,
    lets_sealing_in: watch::Sender<bool>,
    is_closing: watch::Sender<bool>,
}

impl Daemon {
    /// `config` is the engine's, without the observers that the daemon adds.
    pub fn new(
        settings: Settings,
        config: Config,
        tls: Option<TlsAcceptor>,
        monitor: Arc<Monitor>,
    ) -> Result<Arc<Self>, Failure> {
        let observer = monitor.clone();
        let config = config
            .timeline(move |event| observer.observe(event))
            .progress(progress::derivation_lines(|line| tracing::info!("{line}")));
        let engine = open_engine(&settings, config)?;
        Ok(Arc::new(Self {
            request_budget: RequestBudget::new(&settings.limits),
            jobs: JobTable::new(&engine, settings.limits, settings.memory, monitor.clone()),
            phase: watch::Sender::new(Phase::Starting),
            key_files: Mutex::default(),
            settings: watch::Sender::new(Arc::new(settings)),
            tls: Mutex::new(tls),
            lets_sealing_in: watch::Sender::new(false),
            is_closing: watch::Sender::new(false),
            engine,
            monitor,
        }))
    }

    /// The settings that are in force now.
    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    pub fn watch_settings(&self) -> watch::Receiver<Arc<Settings>> {
        self.settings.subscribe()
    }

    /// What new connections to the TLS port are accepted with.
    pub fn tls(&self) -> Option<TlsAcceptor> {
        self.tls.lock().clone()
    }

    /// Puts reloaded settings in force. Without new certificates, the TLS port keeps its old ones.
    pub fn apply(&self, settings: Settings, tls: Option<TlsAcceptor>) {
        if tls.is_some() {
            *self.tls.lock() = tls;
        }
        self.request_budget.set_limits(&settings.limits);
        self.jobs.set_limits(settings.limits);
        self.settings.send_replace(Arc::new(settings));
    }

    pub fn let_sealing_in(&self) {
        self.lets_sealing_in.send_replace(true);
    }

    /// Completes once the preloaded WinningPoSt keys have proved, so that no large key delays them.
    pub async fn winning_post_is_warm(&self) {
        let _ = self.lets_sealing_in.subscribe().wait_for(|&yes| yes).await;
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

    /// Refuses new sealing jobs, and waits for a moment at which the daemon can stop without loss.
    /// PoSt is admitted throughout, and afterwards too.
    pub async fn drain(&self) {
        let drained = self.jobs.drain();
        self.let_sealing_in();
        self.phase.send_replace(Phase::Draining);
        drained.await;
    }

    /// Stops accepting connections, and asks those that are open to make no further calls.
    pub fn close(&self) {
        self.is_closing.send_replace(true);
    }

    /// Completes once [`Self::close`] has been called.
    pub async fn closing(&self) {
        let _ = self.is_closing.subscribe().wait_for(|&yes| yes).await;
    }

    pub fn snapshot(&self) -> Snapshot {
        let daemon = DaemonStatus {
            phase: *self.phase.borrow(),
            queued_bytes: self.request_budget.used(),
            workers_per_device: self.settings().workers,
            key_files: self.key_files.lock().clone(),
        };
        self.monitor.snapshot(self.engine.status(), daemon)
    }

    pub fn metrics(&self) -> prometheus::Result<String> {
        self.monitor.metrics.text(&self.snapshot())
    }
}
