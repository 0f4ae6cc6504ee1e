//! The daemon's listening sockets: those that systemd passes to it, and those that it binds.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use cuzk_client::address::Address;
use listenfd::ListenFd;
use rustix::fs::Mode;
use rustix::process::umask;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener, UnixStream};

use crate::failure::Failure;
use crate::settings::Settings;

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

/// A listener for every address in the settings. Those among the inherited sockets are not bound anew.
pub async fn open_all(
    settings: &Settings,
    mut inherited: ListenFd,
) -> Result<Vec<(Protocol, Listener)>, Failure> {
    let wanted = [
        (Protocol::Grpc, Some(&settings.listen)),
        (Protocol::GrpcOverTls, settings.tls.listen.as_ref()),
        (Protocol::Http, settings.status_listen.as_ref()),
    ];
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
    for (protocol, address) in wanted {
        let Some(address) = address else { continue };
        let count = listeners.len();
        let matching = passed.extract_if(.., |(found, _)| is_same_socket(found, address));
        listeners.extend(matching.map(|(_, listener)| (protocol, listener)));
        if listeners.len() == count {
            listeners.push((protocol, Listener::bind(address).await?));
        }
    }
    match passed.first() {
        None => Ok(listeners),
        Some((address, _)) => Err(Failure::BadInput(format!(
            "systemd passed a socket on {address}, but daemon.listen is {}; give ListenStream in \
             cuzk.socket the same path or port",
            settings.listen
        ))),
    }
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
        /// The file of an inherited socket is not ours to remove.
        _file: Option<SocketFile>,
    },
    Tcp(TcpListener),
}

pub struct Accepted {
    pub stream: Box<dyn Stream>,
    /// `None` on a Unix socket.
    pub ip: Option<IpAddr>,
    /// Who is at the other end, for the history.
    pub caller: String,
}

/// Removes our socket file when dropped, unless another file has replaced it.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self
            .path
            .symlink_metadata()
            .is_ok_and(|file| file.ino() == self.inode)
        {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

impl Listener {
    fn inherit(inherited: &mut ListenFd, index: usize) -> io::Result<Self> {
        if let Ok(Some(listener)) = inherited.take_unix_listener(index) {
            listener.set_nonblocking(true)?;
            return Ok(Self::Unix {
                listener: UnixListener::from_std(listener)?,
                _file: None,
            });
        }
        let listener = inherited.take_tcp_listener(index)?;
        let listener = listener.ok_or(ErrorKind::NotFound)?;
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener).map(Self::Tcp)
    }

    async fn bind(address: &Address) -> Result<Self, Failure> {
        let bound = match address {
            Address::Unix(path) => bind_unix(path).await,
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

    pub async fn accept(&self) -> io::Result<Accepted> {
        match self {
            Self::Unix { listener, .. } => {
                let (stream, _) = listener.accept().await?;
                let peer = stream.peer_cred()?;
                Ok(Accepted {
                    stream: Box::new(stream),
                    ip: None,
                    caller: format!("pid {} uid {}", peer.pid().unwrap_or_default(), peer.uid()),
                })
            }
            Self::Tcp(listener) => {
                let (stream, mut peer) = listener.accept().await?;
                peer.set_ip(peer.ip().to_canonical());
                let _ = stream.set_nodelay(true);
                Ok(Accepted {
                    stream: Box::new(stream),
                    ip: Some(peer.ip()),
                    caller: peer.to_string(),
                })
            }
        }
    }
}

async fn bind_unix(path: &Path) -> io::Result<Listener> {
    match path.symlink_metadata() {
        Ok(file) if !file.file_type().is_socket() => {
            return Err(io::Error::other("something else than a socket lies there"))
        }
        Ok(_) => match UnixStream::connect(path).await {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                std::fs::remove_file(path)?
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => return Err(io::Error::other("another process listens there")),
        },
        Err(_) => path.parent().map_or(Ok(()), std::fs::create_dir_all)?,
    }
    // The umask restricts the socket to owner and group from the moment it exists. Changing it
    // is safe because nothing else creates files this early.
    let usual = umask(Mode::from_raw_mode(0o117));
    let listener = UnixListener::bind(path);
    umask(usual);
    let listener = listener?;
    let inode = path.symlink_metadata()?.ino();
    let path = path.into();
    Ok(Listener::Unix {
        listener,
        _file: Some(SocketFile { path, inode }),
    })
}
