//! `cuzk serve`: the daemon's life, from its first socket to its drain.
//!
//! `net` receives and answers calls, `jobs` admits them and hands them to the engine, `keys` keeps the
//! engine's keys ready, and `report` tells what happens. They share the state in `daemon`.

mod daemon;
mod drain;
#[cfg(fuzzing)]
pub mod fuzzing;
mod jobs;
mod keys;
mod net;
mod reload;
mod report;

use std::sync::Arc;

use cuzk_client::snapshot::Phase;
use cuzk_core::Config;
use listenfd::ListenFd;
use sd_notify::NotifyState;
use tokio::signal::unix::{signal, Signal, SignalKind};
use tokio::task::JoinSet;
use tonic_health::server::HealthReporter;

use self::daemon::Daemon;
pub use self::daemon::{open_engine, opening_failure};
use self::keys::preloads::Preloads;
use self::keys::{derivations, key_files};
use self::net::connections::Server;
use self::net::listener::{self, Listener, Protocol};
pub use self::net::tls;
use self::net::{grpc, http};
use self::report::health;
pub use self::report::history::read_saved as read_saved_histories;
use self::report::history::{self, History};
use self::report::monitor::Monitor;
use crate::config::Source;
use crate::failure::Failure;
use crate::service::descriptors;
use crate::service::log::{flush, non_blocking, start_log, LogFilter};
use crate::service::signals::StopSignals;

/// The threads that move bytes and answer small calls.
const NETWORK_THREADS: usize = 4;

fn cannot_start(error: impl std::fmt::Display) -> Failure {
    Failure::Other(format!("cannot start: {error}"))
}

/// Runs the daemon until it has stopped. `adjust` has the last word on the engine's configuration.
pub fn run(source: Source, adjust: &dyn Fn(Config) -> Config) -> Result<(), Failure> {
    let settings = source.read()?;
    // This changes the environment, which is safe because no other thread exists yet.
    let inherited = ListenFd::from_env();
    if settings.threads > 0 {
        // Each of the engine's pools has as many threads as this one.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(settings.threads);
        pool.build_global().map_err(cannot_start)?;
    }

    let (log, log_guard) = non_blocking(std::io::stdout());
    let (timeline, timeline_guard) = non_blocking(std::io::stderr());
    let log_filter = start_log(&settings.log_filter, settings.json_logs, log);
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
    let start = async {
        let signals = Signals::new().map_err(cannot_start)?;
        let tls = tls::acceptor(&settings.tls)?;
        let listeners = listener::open_all(&settings, inherited).await?;
        let history = settings
            .state_directory()
            .map(|directory| history::path(&directory, settings.address()));
        let history = History::open(history.as_deref());
        let monitor = Arc::new(Monitor::new(timeline, history).map_err(cannot_start)?);
        let config = adjust(settings.engine());
        let daemon = Daemon::new(settings, config, tls, monitor.clone())?;
        let outcome = serve(daemon, listeners, signals, source, log_filter).await;
        flush(move || monitor.history.close());
        outcome
    };
    let outcome = runtime.block_on(start);
    // A guard whose queue is full complains on standard output, which blocks if that has stalled.
    flush(|| drop((timeline_guard, log_guard)));
    // Work on a poisoned device, or the loading of a key, may not end soon, so it is not awaited.
    runtime.shutdown_background();
    outcome
}

async fn serve(
    daemon: Arc<Daemon>,
    listeners: Vec<(Protocol, Listener)>,
    Signals { mut stop, hangup }: Signals,
    source: Source,
    log_filter: LogFilter,
) -> Result<(), Failure> {
    let version = crate::version::DESCRIPTION.as_str();
    let settings = daemon.settings();
    let keys = settings.params_dir().path().to_string_lossy().into_owned();
    tracing::info!(version, devices = daemon.engine.device(), keys, "starting");

    let health = HealthReporter::new();
    health::report(&health, false).await;
    let servers = start_servers(&daemon, listeners, &health)?;
    tokio::spawn(reload::on_hangup(
        hangup,
        daemon.clone(),
        source,
        log_filter,
    ));
    tokio::spawn(health::follow_circuits(daemon.clone(), health.clone()));
    let watched = daemon.clone();
    tokio::spawn(async move { key_files::watch(&watched).await });

    let mut outcome = tokio::select! {
        failure = run_until_failure(&daemon, &health) => Err(failure),
        () = stop.next() => Ok(()),
    };
    if let Err(failure) = &outcome {
        tracing::error!("{failure}");
    }
    health::report(&health, false).await;
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    let drain = async {
        drain::run(&daemon).await;
        servers.join_all().await;
    };
    tokio::select! {
        _ = drain => {}
        () = stop.next() => outcome = Err(Failure::Other("a second signal cut the drain short".into())),
    }
    daemon.jobs.cancel_all();
    tracing::info!("stopped");
    outcome
}

fn start_servers(
    daemon: &Arc<Daemon>,
    listeners: Vec<(Protocol, Listener)>,
    health: &HealthReporter,
) -> Result<JoinSet<()>, Failure> {
    let descriptors = (descriptors::for_connections() / listeners.len()).max(1);
    if descriptors < daemon.settings().limits.connections {
        tracing::warn!(
            "the limit on open files allows only {descriptors} connections on each port, \
             which is less than limits.connections; LimitNOFILE or `ulimit -n` raises it"
        );
    }

    let grpc = grpc::router(daemon, health.clone()).map_err(cannot_start)?;
    let mut servers = JoinSet::new();
    for (protocol, listener) in listeners {
        let address = listener.address().map_err(cannot_start)?;
        tracing::info!("listening for {} on {address}", protocol.name());
        let router = match protocol {
            Protocol::Http => http::router(daemon),
            Protocol::Grpc | Protocol::GrpcOverTls => grpc.clone(),
        };
        let server = Server {
            daemon: daemon.clone(),
            protocol,
            router,
            descriptors,
        };
        servers.spawn(server.serve(listener));
    }
    Ok(servers)
}

/// Warms up, reports the daemon as ready, and then looks after its keys and devices. It returns only
/// when the process must end. Dropping the future stops a derivation, which the next start resumes.
async fn run_until_failure(daemon: &Daemon, health: &HealthReporter) -> Failure {
    let mut preloads = Preloads::new(daemon);
    preloads.pass().await;
    daemon.phase.send_replace(Phase::Serving);
    health::report(
        health,
        health::post_problems(daemon, &daemon.engine.status()).is_empty(),
    )
    .await;
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    tracing::info!("serving");
    let look_after_keys = async {
        tokio::join!(
            preloads.follow(),
            derivations::run(daemon),
            health::follow(daemon, health)
        );
        std::future::pending().await
    };
    tokio::select! {
        failure = daemon.watch_devices() => failure,
        failure = look_after_keys => failure,
    }
}

struct Signals {
    stop: StopSignals,
    hangup: Signal,
}

impl Signals {
    fn new() -> std::io::Result<Self> {
        Ok(Self {
            stop: StopSignals::new()?,
            hangup: signal(SignalKind::hangup())?,
        })
    }
}
