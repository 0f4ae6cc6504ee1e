//! `cuzk serve`: the daemon's life, from its first socket to its drain.

mod connections;
mod grpc;
mod http;
mod intake;
mod jobs;
mod listener;
mod metrics;
mod monitor;
mod output;
mod room;
pub mod tls;

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_core::filecoin::{CircuitId, Kind, Request};
use cuzk_core::{Config, DeviceChoice, Engine, Error, Placement};
use cuzk_daemon::snapshot::Phase;
use cuzk_daemon::wire::proving_engine_server::SERVICE_NAME;
use rustix::process::{getrlimit, setrlimit, Resource, Rlimit};
use tokio::signal::unix::{signal, Signal, SignalKind};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic_health::server::HealthReporter;
use tonic_health::ServingStatus;

use self::connections::{Port, Protocol};
use self::jobs::Jobs;
use self::listener::Listener;
use self::monitor::{Monitor, Tracked};
use self::output::Lines;
use self::room::Room;
use crate::failure::Failure;
use crate::settings::Settings;

/// They move bytes and answer small calls. Several, so that decoding a large request stops no other.
const NETWORK_THREADS: usize = 4;
const DEVICE_CHECK: Duration = Duration::from_millis(250);

struct Daemon {
    settings: Settings,
    engine: Engine,
    monitor: Arc<Monitor>,
    room: Room,
    jobs: Jobs,
    phase: watch::Sender<Phase>,
}

fn cannot_start(error: impl std::fmt::Display) -> Failure {
    Failure::Other(format!("cannot start: {error}"))
}

pub fn run(settings: Settings) -> Result<(), Failure> {
    if settings.threads > 0 {
        // Every pool of the engine reads this. No other thread exists yet.
        std::env::set_var("RAYON_NUM_THREADS", settings.threads.to_string());
    }
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );

    let log = Lines::to(std::io::stdout()).map_err(cannot_start)?;
    let timeline = Lines::to(std::io::stderr()).map_err(cannot_start)?;
    output::start_log(&settings, log.clone());
    settings
        .warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime
        .worker_threads(NETWORK_THREADS)
        .enable_all()
        .build()
        .map_err(cannot_start)?;
    let outcome = runtime.block_on(serve(settings, timeline.clone()));
    // Work on a poisoned device, or a key's loading, may not end soon.
    runtime.shutdown_background();
    [log, timeline].iter().for_each(Lines::flush);
    outcome
}

/// Opens the devices that the settings name. The CPU must be asked for.
pub fn open_engine(settings: &Settings, config: Config) -> Result<Engine, Failure> {
    let engine = Engine::new(config.clone())?;
    if settings.devices.is_empty() && engine.status().devices[0].memory.is_none() {
        let reason = Engine::new(config.device(DeviceChoice::Cuda(0))).err();
        let reason = reason.map_or("none was found".into(), |error| error.to_string());
        return Err(Failure::BadInput(format!(
            "there is no usable GPU: {reason}; `--device cpu` proves without one"
        )));
    }
    Ok(engine)
}

async fn serve(settings: Settings, timeline: Lines) -> Result<(), Failure> {
    let mut signals = Signals::new().map_err(cannot_start)?;
    let mut wanted = vec![("gRPC", &settings.listen, Protocol::Grpc)];
    let tls = settings
        .tls
        .listen
        .as_ref()
        .zip(tls::acceptor(&settings.tls)?);
    wanted.extend(tls.map(|(address, tls)| ("gRPC over TLS", address, Protocol::GrpcOverTls(tls))));
    wanted.extend(
        settings
            .status_listen
            .iter()
            .map(|address| ("HTTP", address, Protocol::Http)),
    );
    let mut listeners = Vec::new();
    for (name, address, protocol) in wanted {
        listeners.push((name, Listener::bind(address).await?, protocol));
    }

    let monitor = Arc::new(Monitor::new(timeline).map_err(cannot_start)?);
    let observer = monitor.clone();
    let daemon = Arc::new(Daemon {
        engine: open_engine(
            &settings,
            settings
                .engine()
                .timeline(move |event| observer.observe(event)),
        )?,
        room: Room::new(&settings.limits),
        jobs: Jobs::default(),
        phase: watch::Sender::new(Phase::Starting),
        monitor,
        settings,
    });
    let (version, keys) = (env!("CARGO_PKG_VERSION"), daemon.settings.params_dir());
    tracing::info!(version, devices = daemon.engine.device(), keys = ?keys.path(), "starting");

    let (health, (close, closing), mut ports) =
        (HealthReporter::new(), watch::channel(()), JoinSet::new());
    report(&health, ServingStatus::NotServing).await;
    let grpc = grpc::router(&daemon, health.clone()).map_err(cannot_start)?;
    for (name, listener, protocol) in listeners {
        tracing::info!(
            "listening for {name} on {}",
            listener.address().map_err(cannot_start)?
        );
        let router = if matches!(protocol, Protocol::Http) {
            http::router(&daemon)
        } else {
            grpc.clone()
        };
        let (daemon, closing) = (daemon.clone(), closing.clone());
        ports.spawn(
            Port {
                daemon,
                protocol,
                router,
                closing,
            }
            .serve(listener),
        );
    }

    let mut outcome = tokio::select! {
        failure = daemon.live(&health) => Err(failure),
        () = signals.next() => Ok(()),
    };
    if let Err(failure) = &outcome {
        tracing::error!("{failure}");
    }
    report(&health, ServingStatus::NotServing).await;
    tokio::select! {
        () = daemon.drain_jobs() => {}
        () = signals.next() => outcome = Err(Failure::Other("a second signal cut the drain short".into())),
    }
    close.send_replace(());
    ports.join_all().await;
    tracing::info!("stopped");
    outcome
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for service in ["", SERVICE_NAME] {
        health.set_service_status(service, status).await;
    }
}

struct Signals([Signal; 2]);

impl Signals {
    fn new() -> std::io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

impl Daemon {
    /// Gets ready, and returns only when the process must end.
    async fn live(&self, health: &HealthReporter) -> Failure {
        for &circuit in &self.settings.preload {
            if let Err(error) = self.warm_up(circuit).await {
                return error.into();
            }
        }
        self.phase.send_replace(Phase::Serving);
        report(health, ServingStatus::Serving).await;
        tracing::info!("serving");

        let mut out_of_service = 0;
        loop {
            tokio::time::sleep(DEVICE_CHECK).await;
            let devices = self.engine.status().devices;
            let faulty: Vec<_> = devices
                .iter()
                .filter(|device| device.fault.is_some())
                .collect();
            let reasons = faulty.iter().map(|d| {
                format!(
                    "{}: {}",
                    d.description,
                    d.fault.as_deref().unwrap_or_default()
                )
            });
            let reasons = reasons.collect::<Vec<_>>().join("; ");
            if faulty.len() == devices.len() || faulty.iter().any(|device| device.poisoned) {
                return Failure::Other(format!("only a restart can bring this back: {reasons}"));
            }
            if std::mem::replace(&mut out_of_service, faulty.len()) != faulty.len() {
                tracing::error!("out of service: {reasons}");
            }
        }
    }

    /// A late PoSt costs more than a PoRep that waits for its key.
    async fn load_key(&self, circuit: CircuitId) -> Result<(), Error> {
        match circuit.kind() {
            Kind::WindowPoSt | Kind::WinningPoSt => self.engine.keep(circuit).await,
            _ => self.engine.preload(circuit).await,
        }
    }

    /// A sample's proof verifies only if the key, its circuit and the device all work.
    async fn warm_up(&self, circuit: CircuitId) -> Result<(), Error> {
        let start = Instant::now();
        let sample = tokio::task::spawn_blocking(move || Request::sample(circuit, 0));
        self.load_key(circuit).await?;
        let sample = sample.await?;
        let tracked = Tracked::new(format!("warm-up-{circuit}"), &sample);
        tracked.around(self.engine.prove_filecoin(sample)).await?;
        for key in self
            .engine
            .status()
            .keys
            .iter()
            .filter(|key| key.name == circuit.to_string())
        {
            let Placement {
                device, host, file, ..
            } = key.placement;
            let (place, seconds) = (
                crate::status::places([device, host, file]),
                start.elapsed().as_secs(),
            );
            tracing::info!(%circuit, device = key.device, seconds, "warmed up: {place}");
        }
        Ok(())
    }

    fn metrics(&self) -> prometheus::Result<String> {
        self.monitor.metrics.text(&self.snapshot())
    }
}
