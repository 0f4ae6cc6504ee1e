//! Serves the worker's connections. When there are too many, one that has shown no valid token is closed.
//!
//! Each connection carries one call. The miner never sends a task twice, so it must not find a connection
//! of a process that has ended. A new one waits in the socket unit's backlog for the next process.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;

const MAX_CONNECTIONS: usize = 512;
const BUFFER_BYTES: usize = 64 << 10;
/// Accepting fails when the process is out of file descriptors, so trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// What a connection has shown, in the order in which connections give way.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Credentials {
    #[default]
    None,
    Unchecked,
    Admin,
}

#[derive(Default)]
pub struct Connection {
    pub credentials: Mutex<Credentials>,
    evicted: Notify,
}

/// `descriptors` is how many connections the process can afford.
pub async fn serve(listener: TcpListener, router: Router, descriptors: usize) -> Infallible {
    let mut tasks = JoinSet::new();
    let mut open = Vec::<Weak<Connection>>::new();
    loop {
        let accepted = tokio::select! {
            Some(_) = tasks.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        open.retain(|connection| connection.strong_count() > 0);
        let is_full = accepted.is_err() || open.len() >= descriptors.min(MAX_CONNECTIONS);
        if is_full && evict_one(&mut open) {
            tasks.join_next().await;
        }
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let connection = Arc::<Connection>::default();
        open.push(Arc::downgrade(&connection));
        tasks.spawn(serve_one(stream, router.clone(), connection));
    }
}

/// Tells the oldest of the connections that have shown the least to close, and returns whether there was
/// one. `open` has the oldest first.
fn evict_one(open: &mut Vec<Weak<Connection>>) -> bool {
    let strangers = open.iter().enumerate().filter_map(|(index, connection)| {
        let connection = connection.upgrade()?;
        let credentials = *connection.credentials.lock();
        (credentials < Credentials::Admin).then_some((credentials, index, connection))
    });
    let Some((_, index, connection)) = strangers.min_by_key(|&(credentials, ..)| credentials)
    else {
        return false;
    };
    connection.evicted.notify_one();
    open.remove(index);
    true
}

async fn serve_one(stream: TcpStream, router: Router, connection: Arc<Connection>) {
    let service = TowerToHyperService::new(router.layer(Extension(connection.clone())));
    let mut http = http1::Builder::new();
    http.keep_alive(false).max_buf_size(BUFFER_BYTES);
    tokio::select! {
        _ = http.serve_connection(TokioIo::new(stream), service) => {}
        () = connection.evicted.notified() => {}
    }
}
