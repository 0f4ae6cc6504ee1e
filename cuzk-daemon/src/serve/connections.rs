//! Serves a listener's connections. When there are too many, the longest idle one is closed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::{Extension, Router};
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::sync::{watch, Notify};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::daemon::Daemon;
use super::listener::{Listener, Stream};

/// HTTP/2 pings detect peers that have vanished without closing their connections.
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// How long the last answers may take to be sent when the daemon stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Protocol {
    Grpc,
    GrpcOverTls(TlsAcceptor),
    Http,
}

/// What a connection is doing.
pub struct Activity {
    /// Calls that have been received whole, and await their answers.
    calls: AtomicUsize,
    last: Mutex<Instant>,
    evicted: Notify,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            calls: AtomicUsize::new(0),
            last: Mutex::new(Instant::now()),
            evicted: Notify::new(),
        }
    }
}

impl Activity {
    /// Notes that the connection did something just now.
    pub fn touch(&self) {
        *self.last.lock() = Instant::now();
    }

    /// Keeps the connection from being evicted until the result is dropped.
    pub fn start_call(&self) -> impl Send + '_ {
        self.calls.fetch_add(1, Relaxed);
        scopeguard::guard(self, |activity| {
            activity.touch();
            activity.calls.fetch_sub(1, Relaxed);
        })
    }
}

/// Says whether one more connection may open. At the limit it closes the one that has been idle
/// longest, and says no only if all have calls in progress.
fn admit_connection(open: &mut Vec<Weak<Activity>>, limit: usize) -> bool {
    open.retain(|activity| activity.strong_count() > 0);
    if open.len() < limit {
        return true;
    }
    let alive = open
        .iter()
        .enumerate()
        .filter_map(|(index, activity)| Some((index, activity.upgrade()?)));
    let idle = alive.filter(|(_, activity)| activity.calls.load(Relaxed) == 0);
    let Some((index, activity)) = idle.min_by_key(|(_, activity)| *activity.last.lock()) else {
        return false;
    };
    activity.evicted.notify_one();
    open.swap_remove(index);
    true
}

/// Serves one protocol on one listener.
#[derive(Clone)]
pub struct Server {
    pub daemon: Arc<Daemon>,
    pub protocol: Protocol,
    pub router: Router,
    /// Changes once, when the daemon has drained.
    pub closing: watch::Receiver<()>,
}

impl Server {
    pub async fn serve(mut self, listener: Listener) {
        let settings = &self.daemon.settings;
        let mut tasks = JoinSet::new();
        let mut open = Vec::new();
        let mut warned: Option<Instant> = None;
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept(&settings.allow_from) => accepted,
                Some(_) = tasks.join_next() => continue,
                _ = self.closing.changed() => break,
            };
            let problem = match accepted {
                Ok(Ok(stream)) if admit_connection(&mut open, settings.limits.connections) => {
                    let activity = Arc::<Activity>::default();
                    open.push(Arc::downgrade(&activity));
                    tasks.spawn(self.clone().connection(stream, activity));
                    continue;
                }
                Ok(Ok(_)) => "all of limits.connections await answers".into(),
                Ok(Err(peer)) => format!("{peer} is not in daemon.allow_from"),
                Err(error) => {
                    // The process is most likely out of file descriptors, so retrying at once would spin.
                    sleep(Duration::from_millis(50)).await;
                    error.to_string()
                }
            };
            if warned.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
                tracing::warn!("refused a connection: {problem}");
                warned = Some(Instant::now());
            }
        }
        drop(listener);
        let _ = timeout(SHUTDOWN_GRACE, tasks.join_all()).await;
    }

    async fn connection(self, stream: Box<dyn Stream>, activity: Arc<Activity>) {
        let router = self.router.clone().layer(Extension(activity.clone()));
        tokio::select! {
            outcome = self.serve_stream(stream, router) => {
                if let Err(error) = outcome {
                    tracing::debug!(?error, "a connection failed");
                }
            }
            () = activity.evicted.notified() => {}
        }
    }

    async fn serve_stream(
        mut self,
        mut stream: Box<dyn Stream>,
        router: Router,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let limits = self.daemon.settings.limits;
        let service = TowerToHyperService::new(router);
        match self.protocol {
            Protocol::Grpc => {}
            Protocol::GrpcOverTls(tls) => {
                stream = Box::new(timeout(limits.stall, tls.accept(stream)).await??)
            }
            Protocol::Http => {
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new())
                    .header_read_timeout(limits.stall)
                    .max_buf_size(64 << 10);
                let connection = http.serve_connection(TokioIo::new(stream), service);
                return tokio::select! {
                    outcome = connection => Ok(outcome?),
                    _ = self.closing.changed() => Ok(()),
                };
            }
        }
        let mut connection = std::pin::pin!(http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL)
            .initial_stream_window_size(1 << 20)
            .initial_connection_window_size(2 << 20)
            // A client's PoSt must not wait for a stream behind its own queued jobs.
            .max_concurrent_streams(3 * limits.queued_jobs as u32 + 64)
            .serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            outcome = &mut connection => return Ok(outcome?),
            _ = self.closing.changed() => connection.as_mut().graceful_shutdown(),
        }
        Ok(connection.await?)
    }
}
