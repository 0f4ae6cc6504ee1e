//! The daemon's listening sockets: those that systemd passes to it, and those that it binds.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use cuzk_client::Address;
use listenfd::ListenFd;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};

use super::socket_file::SocketFile;
use crate::config::Settings;
use crate::failure::Failure;
use crate::serve::jobs::peer::Peer;

/// Why each socket whose file has gone cannot be made again.
pub type LostSockets = Mutex<BTreeMap<PathBuf, String>>;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

#[derive(Clone, Copy)]
pub enum Protocol {
    Grpc,
    GrpcOverTls,
    Http,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        ["gRPC", "gRPC over TLS", "HTTP"][self as usize]
    }
}

/// A listener for every address in the settings. Those among the inherited sockets are not bound anew, and
/// the other inherited ones serve gRPC as well.
pub async fn open_all(
    settings: &Settings,
    mut inherited: ListenFd,
) -> Result<Vec<(Protocol, Listener)>, Failure> {
    let wanted = [
        (Protocol::Grpc, settings.listen.as_slice()),
        (Protocol::GrpcOverTls, settings.tls.listen.as_slice()),
        (Protocol::Http, settings.status_listen.as_slice()),
    ];
    let wanted = wanted.map(|(protocol, all)| all.iter().map(move |address| (protocol, address)));
    let mut passed = Vec::new();
    for index in 0..inherited.len() {
        let listener = Listener::inherit(&mut inherited, index);
        let described = listener.and_then(|listener| Ok((listener.address()?, listener)));
        passed.push(described.map_err(|error| {
            Failure::BadInput(format!(
                "cannot listen on the socket that systemd passed: {error}; it must be a ListenStream"
            ))
        })?);
    }

    let mut listeners = Vec::new();
    for (protocol, address) in wanted.into_iter().flatten() {
        let count = listeners.len();
        let matching = passed.extract_if(.., |(found, _)| is_same_socket(found, address));
        listeners.extend(matching.map(|(_, listener)| (protocol, listener)));
        if listeners.len() == count {
            listeners.push((protocol, Listener::bind(address).await?));
        }
    }
    for (address, listener) in passed {
        if matches!(address, Address::Tcp(_)) && settings.tls.listen.is_some() {
            return Err(Failure::BadInput(format!(
                "systemd passed a socket on {address}, which may be meant for TLS; give ListenStream \
                 in cuzk.socket the port of tls.listen or of daemon.listen"
            )));
        }
        tracing::warn!(
            "systemd holds {address}, which daemon.listen lacks; all serve, but only an address with a \
             ListenStream in cuzk.socket takes calls during a restart"
        );
        listeners.push((Protocol::Grpc, listener));
    }
    Ok(listeners)
}

/// A host has many spellings, so TCP sockets are told apart by their ports.
fn is_same_socket(one: &Address, other: &Address) -> bool {
    match (one, other) {
        (Address::Unix(one), Address::Unix(other)) => {
            one == other
                || (one.canonicalize()).is_ok_and(|one| other.canonicalize().ok() == Some(one))
        }
        (Address::Tcp(one), Address::Tcp(other)) => {
            one.rsplit(':').next() == other.rsplit(':').next()
        }
        _ => false,
    }
}

pub enum Listener {
    Unix {
        listener: UnixListener,
        /// An abstract socket has none.
        file: Option<Box<SocketFile>>,
    },
    Tcp(TcpListener),
}

pub struct Accepted {
    pub stream: Box<dyn Stream>,
    pub peer: Peer,
}

impl Listener {
    fn inherit(inherited: &mut ListenFd, index: usize) -> io::Result<Self> {
        if let Ok(Some(listener)) = inherited.take_unix_listener(index) {
            listener.set_nonblocking(true)?;
            let path = listener.local_addr()?.as_pathname().map(PathBuf::from);
            return Ok(Self::Unix {
                listener: UnixListener::from_std(listener)?,
                file: path.map(SocketFile::inherited).map(Box::new),
            });
        }
        let listener = inherited.take_tcp_listener(index)?;
        let listener = listener.ok_or(ErrorKind::NotFound)?;
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener).map(Self::Tcp)
    }

    async fn bind(address: &Address) -> Result<Self, Failure> {
        let bound = match address {
            Address::Unix(path) => {
                SocketFile::bind(path)
                    .await
                    .map(|(listener, file)| Self::Unix {
                        listener,
                        file: Some(Box::new(file)),
                    })
            }
            Address::Tcp(address) => TcpListener::bind(address).await.map(Self::Tcp),
        };
        bound.map_err(|error| Failure::Other(format!("cannot listen on {address}: {error}")))
    }

    /// The bound address. If port 0 was asked for, it has the port that the system chose.
    pub fn address(&self) -> io::Result<Address> {
        Ok(match self {
            Self::Unix { listener, .. } => {
                let address = listener.local_addr()?;
                Address::Unix(address.as_pathname().unwrap_or("".as_ref()).into())
            }
            Self::Tcp(listener) => Address::Tcp(listener.local_addr()?.to_string()),
        })
    }

    /// Listens anew if the socket's file has been removed, or else says in `lost` why it cannot.
    pub async fn restore_socket_file(&mut self, lost: &LostSockets) {
        let Self::Unix {
            listener,
            file: Some(file),
        } = self
        else {
            return;
        };
        let (outcome, path) = (file.restore().await, &file.path);
        let mut lost = lost.lock();
        lost.remove(path);
        match outcome {
            Ok(None) => {}
            Ok(Some(new)) => {
                tracing::warn!("made the socket {path:?} again, because it had been removed");
                *listener = new;
            }
            Err(error) => {
                let problem =
                    format!("the socket {path:?} is gone, and cannot be made again: {error}");
                lost.insert(path.clone(), problem);
            }
        }
    }

    pub async fn accept(&self) -> io::Result<Accepted> {
        let (stream, ip, name): (Box<dyn Stream>, _, _) = match self {
            Self::Unix { listener, .. } => {
                let (stream, _) = listener.accept().await?;
                let peer = stream.peer_cred()?;
                let name = format!("pid {} uid {}", peer.pid().unwrap_or_default(), peer.uid());
                (Box::new(stream), None, name)
            }
            Self::Tcp(listener) => {
                let (stream, mut peer) = listener.accept().await?;
                peer.set_ip(peer.ip().to_canonical());
                let _ = stream.set_nodelay(true);
                (Box::new(stream), Some(peer.ip()), peer.to_string())
            }
        };
        let peer = Peer {
            name,
            ip,
            has_certificate: false,
        };
        Ok(Accepted { stream, peer })
    }
}
