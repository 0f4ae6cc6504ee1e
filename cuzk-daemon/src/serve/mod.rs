//! `cuzk serve`: the daemon's life, from its first socket to its drain.
//!
//! A call passes through `listener`, `connections`, `intake` (within `request_budget`), `grpc` and
//! `jobs`, which hands it to the engine. `monitor` follows the engine's events for `metrics`, `http`
//! and `output`.

mod class;
mod connections;
mod daemon;
mod grpc;
mod http;
mod intake;
mod jobs;
mod listener;
mod metrics;
mod monitor;
mod output;
mod request_budget;
pub mod tls;

use std::time::Duration;

use cuzk_client::snapshot::Phase;
use cuzk_client::wire::proving_engine_server::SERVICE_NAME;
use rustix::process::{getrlimit, setrlimit, Resource, Rlimit};
use tokio::signal::unix::{signal, Signal, SignalKind};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic_health::server::HealthReporter;
use tonic_health::ServingStatus;
use tracing_appender::non_blocking::NonBlocking;

use self::connections::{Protocol, Server};
pub use self::daemon::open_engine;
use self::daemon::Daemon;
use self::listener::Listener;
use self::monitor::Monitor;
use crate::failure::Failure;
use crate::settings::Settings;

/// The threads that move bytes and answer small calls. There are several, so that decoding a large
/// request does not hold up other calls.
const NETWORK_THREADS: usize = 4;
/// How long the exit waits for the log and the timeline to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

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

    let (log, log_guard) = output::non_blocking(std::io::stdout());
    let (timeline, timeline_guard) = output::non_blocking(std::io::stderr());
    output::start_log(&settings, log);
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
    let outcome = runtime.block_on(async {
        let outcome = serve(settings, timeline).await;
        // A guard whose queue is full complains on standard output, which blocks if that has stalled.
        let flush = tokio::task::spawn_blocking(|| drop((timeline_guard, log_guard)));
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, flush).await;
        outcome
    });
    // Work on a poisoned device, or the loading of a key, may not end soon, so it is not awaited.
    runtime.shutdown_background();
    outcome
}

/// Binds every address in the settings. Each listener comes with its name for the log.
async fn bind_all(settings: &Settings) -> Result<Vec<(&'static str, Listener, Protocol)>, Failure> {
    let mut wanted = vec![("gRPC", &settings.listen, Protocol::Grpc)];
    if let (Some(address), Some(tls)) = (&settings.tls.listen, tls::acceptor(&settings.tls)?) {
        wanted.push(("gRPC over TLS", address, Protocol::GrpcOverTls(tls)));
    }
    if let Some(address) = &settings.status_listen {
        wanted.push(("HTTP", address, Protocol::Http));
    }
    let mut listeners = Vec::new();
    for (name, address, protocol) in wanted {
        listeners.push((name, Listener::bind(address).await?, protocol));
    }
    Ok(listeners)
}

async fn serve(settings: Settings, timeline: NonBlocking) -> Result<(), Failure> {
    let mut signals = Signals::new().map_err(cannot_start)?;
    let listeners = bind_all(&settings).await?;
    let monitor = Monitor::new(timeline).map_err(cannot_start)?;
    let daemon = Daemon::new(settings, monitor)?;
    let version = env!("CARGO_PKG_VERSION");
    let keys = daemon.settings.params_dir();
    tracing::info!(version, devices = daemon.engine.device(), keys = ?keys.path(), "starting");

    let health = HealthReporter::new();
    report_health(&health, ServingStatus::NotServing).await;
    let grpc = grpc::router(&daemon, health.clone()).map_err(cannot_start)?;
    let (close, closing) = watch::channel(());
    let mut servers = JoinSet::new();
    for (name, listener, protocol) in listeners {
        let address = listener.address().map_err(cannot_start)?;
        tracing::info!("listening for {name} on {address}");
        let router = match protocol {
            Protocol::Http => http::router(&daemon),
            Protocol::Grpc | Protocol::GrpcOverTls(_) => grpc.clone(),
        };
        let server = Server {
            daemon: daemon.clone(),
            protocol,
            router,
            closing: closing.clone(),
        };
        servers.spawn(server.serve(listener));
    }

    let mut outcome = tokio::select! {
        failure = run_until_failure(&daemon, &health) => Err(failure),
        () = signals.next() => Ok(()),
    };
    if let Err(failure) = &outcome {
        tracing::error!("{failure}");
    }
    report_health(&health, ServingStatus::NotServing).await;
    tokio::select! {
        () = daemon.drain() => {}
        () = signals.next() => outcome = Err(Failure::Other("a second signal cut the drain short".into())),
    }
    close.send_replace(());
    servers.join_all().await;
    tracing::info!("stopped");
    outcome
}

/// Warms up, reports the daemon as ready, and derives keys. It returns only when the process must end.
/// Dropping the future stops a derivation, which the next start resumes.
async fn run_until_failure(daemon: &Daemon, health: &HealthReporter) -> Failure {
    if let Err(error) = daemon.preload().await {
        return Failure::within(daemon.settings.memory, error);
    }
    daemon.phase.send_replace(Phase::Serving);
    report_health(health, ServingStatus::Serving).await;
    tracing::info!("serving");
    let derive = async {
        daemon.derive_keys().await;
        std::future::pending().await
    };
    tokio::select! {
        failure = daemon.watch_devices() => failure,
        failure = derive => failure,
    }
}

async fn report_health(health: &HealthReporter, status: ServingStatus) {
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
