//! The state that all of the daemon's connections share.

use std::sync::Arc;
use std::time::Duration;

use cuzk_client::snapshot::{KeyFiles, Phase};
use cuzk_core::filecoin::CircuitId;
use cuzk_core::{check_for_gpus, Config, DeviceError, Engine, Error};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::jobs::class::Class;
use super::jobs::gate::Gate;
use super::jobs::held_calls::HeldCalls;
use super::jobs::request_budget::RequestBudget;
use super::jobs::table::JobTable;
use super::keys::circuit_failures::CircuitFailures;
use super::keys::derivation_table::DerivationTable;
use super::keys::listing::Listing;
use super::net::listener::LostSockets;
use super::report::monitor::Monitor;
use crate::config::Settings;
use crate::engine::gpu_advice::opening_fix;
use crate::engine::progress;
use crate::failure::Failure;

const DEVICE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Opens the devices that the settings name. It never falls back to the CPU unless asked to.
pub fn open_engine(settings: &Settings, config: Config) -> Result<Engine, Error> {
    if settings.devices.is_empty() {
        check_for_gpus()?;
    }
    Engine::new(config)
}

/// What the user is told of an error of [`open_engine`].
pub fn opening_failure(settings: &Settings, error: Error) -> Failure {
    match &error {
        Error::Device(DeviceError::Unavailable { .. }) if settings.devices.is_empty() => {
            let fix = opening_fix(settings.memory, &error);
            Failure::BadInput(format!(
                "there is no usable GPU: {error}; {fix}; `--device cpu` proves without one"
            ))
        }
        _ => Failure::within(settings.memory, error),
    }
}

pub struct Daemon {
    pub engine: Engine,
    pub monitor: Arc<Monitor>,
    pub request_budget: RequestBudget,
    /// For each [`Class`].
    pub held_calls: [HeldCalls; 3],
    pub gate: Gate,
    pub jobs: Arc<JobTable>,
    pub phase: watch::Sender<Phase>,
    pub key_files: Mutex<Vec<KeyFiles>>,
    /// What the key directory held when it was last read.
    pub listing: watch::Sender<Option<Listing>>,
    /// The circuits that are to be preloaded.
    pub preloaded: Mutex<Vec<CircuitId>>,
    pub failures: Arc<CircuitFailures>,
    pub lost_sockets: LostSockets,
    pub derivations: Arc<DerivationTable>,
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
        let derivations = Arc::<DerivationTable>::default();
        let table = derivations.clone();
        let log_progress = progress::derivation_lines(|line| tracing::info!("{line}"));
        let config = config
            .labelled_timeline(move |event, label| observer.observe(event, label))
            .progress(move |progress| {
                table.observe(progress);
                log_progress(progress);
            });
        let engine =
            open_engine(&settings, config).map_err(|error| opening_failure(&settings, error))?;
        let failures = Arc::<CircuitFailures>::default();
        Ok(Arc::new(Self {
            request_budget: RequestBudget::new(&settings.limits),
            jobs: JobTable::new(&engine, &settings, monitor.clone(), failures.clone()),
            held_calls: Class::ALL.map(HeldCalls::new),
            gate: Gate::default(),
            phase: watch::Sender::new(Phase::Starting),
            key_files: Mutex::default(),
            listing: watch::Sender::new(None),
            preloaded: Mutex::default(),
            failures,
            lost_sockets: LostSockets::default(),
            derivations,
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

    /// Whether a circuit's files are there, or its key is loaded and so outlives them.
    pub fn has_key(&self, engine: &cuzk_core::Status, circuit: CircuitId) -> bool {
        let is_listed = (self.listing.borrow().iter()).any(|all| all.contains_key(&circuit));
        let name = circuit.to_string();
        is_listed || engine.keys.iter().any(|key| key.name == name)
    }

    /// Stops accepting connections, and asks those that are open to make no further calls.
    pub fn close(&self) {
        self.is_closing.send_replace(true);
    }

    pub fn is_closing(&self) -> bool {
        *self.is_closing.borrow()
    }

    /// Completes once [`Self::close`] has been called.
    pub async fn closing(&self) {
        let _ = self.is_closing.subscribe().wait_for(|&yes| yes).await;
    }
}
