//! Serves a listener's connections. When there are too many, the one that has been idle longest goes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use axum::{Extension, Router};
use cuzk_gpu::lock;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::{watch, Notify};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::listener::{Listener, Stream};
use super::Daemon;

/// Finds peers that have vanished without closing.
const PING: Duration = Duration::from_secs(20);
/// How long the last answers get to leave.
const FAREWELL: Duration = Duration::from_secs(3);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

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
        let (calls, evicted) = Default::default();
        Self {
            calls,
            last: Mutex::new(Instant::now()),
            evicted,
        }
    }
}

pub struct Busy<'a>(&'a Activity);

impl Activity {
    pub fn touch(&self) {
        *lock(&self.last) = Instant::now();
    }

    pub fn busy(&self) -> Busy<'_> {
        self.calls.fetch_add(1, Relaxed);
        Busy(self)
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.touch();
        self.0.calls.fetch_sub(1, Relaxed);
    }
}

/// Makes room for one more connection, unless all are busy.
fn make_room(open: &mut Vec<Weak<Activity>>, limit: usize) -> bool {
    open.retain(|activity| activity.strong_count() > 0);
    if open.len() < limit {
        return true;
    }
    let alive = open
        .iter()
        .enumerate()
        .filter_map(|(index, activity)| Some((index, activity.upgrade()?)));
    let idle = alive.filter(|(_, activity)| activity.calls.load(Relaxed) == 0);
    let Some((index, activity)) = idle.min_by_key(|(_, activity)| *lock(&activity.last)) else {
        return false;
    };
    activity.evicted.notify_one();
    open.swap_remove(index);
    true
}

#[derive(Clone)]
pub struct Port {
    pub daemon: Arc<Daemon>,
    pub protocol: Protocol,
    pub router: Router,
    /// Changes once, when the daemon has drained.
    pub closing: watch::Receiver<()>,
}

impl Port {
    pub async fn serve(mut self, listener: Listener) {
        let (settings, mut tasks, mut open) = (&self.daemon.settings, JoinSet::new(), Vec::new());
        let mut warned: Option<Instant> = None;
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept(&settings.allow_from) => accepted,
                Some(_) = tasks.join_next() => continue,
                _ = self.closing.changed() => break,
            };
            let problem = match accepted {
                Ok(Ok(stream)) if make_room(&mut open, settings.limits.connections) => {
                    let activity = Arc::<Activity>::default();
                    open.push(Arc::downgrade(&activity));
                    tasks.spawn(self.clone().connection(stream, activity));
                    continue;
                }
                Ok(Ok(_)) => "all of limits.connections await answers".into(),
                Ok(Err(peer)) => format!("{peer} is not in daemon.allow_from"),
                Err(error) => {
                    // Out of descriptors, most likely, which takes a moment to pass.
                    sleep(Duration::from_millis(50)).await;
                    error.to_string()
                }
            };
            if warned.is_none_or(|last| last.elapsed() > BETWEEN_WARNINGS) {
                tracing::warn!("refused a connection: {problem}");
                warned = Some(Instant::now());
            }
        }
        drop(listener);
        let _ = timeout(FAREWELL, tasks.join_all()).await;
    }

    async fn connection(self, stream: Box<dyn Stream>, activity: Arc<Activity>) {
        let router = self.router.clone().layer(Extension(activity.clone()));
        tokio::select! {
            outcome = self.speak(stream, router) => {
                if let Err(error) = outcome {
                    tracing::debug!(?error, "a connection failed");
                }
            }
            () = activity.evicted.notified() => {}
        }
    }

    async fn speak(
        mut self,
        mut stream: Box<dyn Stream>,
        router: Router,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let (limits, service) = (
            self.daemon.settings.limits,
            TowerToHyperService::new(router),
        );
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
            .keep_alive_interval(PING)
            .keep_alive_timeout(PING)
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
