//! Serves a listener's connections. When there are too many, an idle one is closed.
//!
//! Those whose calls wait do not count towards `limits.connections`, since the queues bound them. So no
//! backlog keeps a PoSt from connecting, unless it takes all file descriptors. Then sealing gives way.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::{Extension, Router};
use hyper::server::conn::{http1, http2};
use hyper::service::{service_fn, Service};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{copy, sink};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

use super::activity::Activity;
use super::listener::{Accepted, Listener, Protocol, Stream};
use crate::config::Settings;
use crate::serve::daemon::Daemon;
use crate::serve::jobs::held_calls::HELD_CALLS;
use crate::serve::jobs::peer::Peer;
use crate::serve::jobs::request_budget::PAUSED_UPLOADS;

/// HTTP/2 pings detect peers that have vanished without closing their connections.
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// How long a connection without calls may take to close when the daemon stops.
const CLOSING_GRACE: Duration = Duration::from_secs(1);
const SOCKET_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// The bytes that a stream may send ahead of what has been read.
const STREAM_WINDOW: u32 = 512 << 10;
/// The windows of paused uploads and held calls are full, and must leave room for the other streams.
const CONNECTION_WINDOW: u32 = (PAUSED_UPLOADS + 3 * HELD_CALLS + 8) as u32 * STREAM_WINDOW;

/// The streams that a connection may have open. It is more than the daemon lets its calls hold, so that
/// a PoSt never waits for a stream: each of three classes has calls that are held, upload and await.
fn stream_limit(settings: &Settings) -> u32 {
    (3 * (HELD_CALLS + 2 * settings.limits.calls_per_class()) + 64) as u32
}

/// Marks a response that is not sent. Its stream is reset with `REFUSED_STREAM`, after which gRPC's clients
/// send the call again by themselves if they still have it. grpc-go keeps those of up to 256 KiB.
#[derive(Clone, Copy)]
pub struct RefuseStream;

/// Tells the connection with the least rank to close, and returns whether there was one. It may have at
/// most `waiting_calls`.
fn evict_one(open: &mut Vec<Weak<Activity>>, waiting_calls: usize) -> bool {
    let idle = open.iter().enumerate().filter_map(|(index, activity)| {
        let activity = activity.upgrade()?;
        let rank = activity.eviction_rank()?;
        (rank.0 <= waiting_calls).then_some((rank, index, activity))
    });
    let Some((_, index, activity)) = idle.min_by_key(|&(rank, ..)| rank) else {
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
    /// This listener's share of the process's file descriptors.
    pub descriptors: usize,
}

impl Server {
    /// Returns when the daemon has closed, and every call on this listener has its answer.
    pub async fn serve(self, mut listener: Listener) {
        let mut tasks = JoinSet::new();
        let mut open = Vec::<Weak<Activity>>::new();
        let mut warned: Option<Instant> = None;
        let mut socket_checks = interval(SOCKET_CHECK_INTERVAL);
        loop {
            let accepted = tokio::select! {
                biased;
                () = self.daemon.closing() => break,
                Some(_) = tasks.join_next() => continue,
                accepted = listener.accept() => accepted,
                _ = socket_checks.tick() => {
                    listener.restore_socket_file(&self.daemon.lost_sockets).await;
                    continue;
                }
            };
            let settings = self.daemon.settings();
            open.retain(|activity| activity.strong_count() > 0);
            let is_counted = |activity: &Arc<Activity>| !activity.has_waiting_calls();
            let counted = open.iter().filter_map(Weak::upgrade).filter(is_counted);
            let lacks_descriptors = open.len() >= self.descriptors;
            let is_full = lacks_descriptors || counted.count() >= settings.limits.connections;
            let waiting_calls = if lacks_descriptors { usize::MAX } else { 0 };
            let problem = match accepted {
                Ok(Accepted {
                    peer: Peer { ip: Some(ip), .. },
                    ..
                }) if !settings.allows(ip) => {
                    format!("{ip} is not in daemon.allow_from")
                }
                Ok(Accepted { stream, mut peer })
                    if !is_full || evict_one(&mut open, waiting_calls) =>
                {
                    if is_full {
                        // Accepting more before a descriptor is free could leave none for the keys.
                        tasks.join_next().await;
                    }
                    peer.has_certificate = matches!(self.protocol, Protocol::GrpcOverTls);
                    let activity = Arc::new(Activity::new(peer));
                    open.push(Arc::downgrade(&activity));
                    let server = self.clone();
                    tasks.spawn(server.connection(stream, activity));
                    continue;
                }
                Ok(_) => {
                    self.daemon.monitor.metrics.refused.inc();
                    "every connection is in use for a PoSt".into()
                }
                Err(error) => {
                    // The process is most likely out of file descriptors, so retrying at once would spin.
                    evict_one(&mut open, 0);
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
        tasks.join_all().await;
    }

    async fn connection(self, stream: Box<dyn Stream>, activity: Arc<Activity>) {
        let router = self.router.clone().layer(Extension(activity.clone()));
        let lingers = async {
            self.daemon.closing().await;
            activity.idle_for(CLOSING_GRACE).await;
        };
        tokio::select! {
            outcome = self.serve_stream(stream, activity.peer.ip, router) => {
                if let Err(error) = outcome {
                    tracing::debug!(error = error.to_string(), "a connection failed");
                }
            }
            () = activity.evicted.notified() => {}
            () = lingers => {}
        }
    }

    /// Completes when a connection should take no further calls: the daemon closes, or reloaded
    /// settings shut out its address or need more streams than it was given.
    async fn outdated(&self, ip: Option<IpAddr>, streams: u32) {
        let mut settings = self.daemon.watch_settings();
        let is_outdated = |settings: &Arc<Settings>| {
            ip.is_some_and(|ip| !settings.allows(ip)) || stream_limit(settings) > streams
        };
        tokio::select! {
            () = self.daemon.closing() => {}
            _ = settings.wait_for(is_outdated) => {}
        }
    }

    async fn serve_stream(
        &self,
        mut stream: Box<dyn Stream>,
        ip: Option<IpAddr>,
        router: Router,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let settings = self.daemon.settings();
        let streams = stream_limit(&settings);
        let service = TowerToHyperService::new(router);
        match self.protocol {
            Protocol::Grpc => {}
            Protocol::GrpcOverTls => {
                let tls = self.daemon.tls().ok_or("there is no certificate")?;
                stream = Box::new(timeout(settings.limits.stall, tls.accept(stream)).await??)
            }
            Protocol::Http => {
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new())
                    .header_read_timeout(settings.limits.stall)
                    .max_buf_size(64 << 10);
                let connection = http.serve_connection(TokioIo::new(stream), service);
                return tokio::select! {
                    outcome = connection => Ok(outcome?),
                    () = self.outdated(ip, u32::MAX) => Ok(()),
                };
            }
        }
        let service = service_fn(move |call| {
            let response = service.call(call);
            async move {
                let Ok::<_, Infallible>(response) = response.await;
                match response.extensions().get() {
                    Some(RefuseStream) => Err(h2::Error::from(h2::Reason::REFUSED_STREAM)),
                    None => Ok(response),
                }
            }
        });
        let mut connection = Box::pin(
            http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_INTERVAL)
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_concurrent_streams(streams)
                .serve_connection(TokioIo::new(&mut stream), service),
        );
        // After GOAWAY, the calls that have begun go on, and the client connects anew for the next.
        tokio::select! {
            outcome = &mut connection => return Ok(outcome?),
            () = self.outdated(ip, streams) => connection.as_mut().graceful_shutdown(),
        }
        connection.await?;
        // A call may have crossed the last GOAWAY. If writing it failed, its client would never read
        // that GOAWAY, and could not know that it may send the call again.
        let _ = timeout(CLOSING_GRACE, copy(&mut stream, &mut sink())).await;
        Ok(())
    }
}
