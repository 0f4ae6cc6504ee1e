//! Sockets, and who may connect to them.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use cuzk_client::address::Address;
use ipnet::IpNet;
use rustix::fs::Mode;
use rustix::process::umask;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener, UnixStream};

use crate::failure::Failure;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

pub enum Listener {
    Unix(UnixListener, SocketFile),
    Tcp(TcpListener),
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
    pub async fn bind(address: &Address) -> Result<Self, Failure> {
        let bound = match address {
            Address::Unix(path) => bind_unix(path).await,
            Address::Tcp(address) => TcpListener::bind(address).await.map(Self::Tcp),
        };
        bound.map_err(|error| Failure::Other(format!("cannot listen on {address}: {error}")))
    }

    /// The bound address. If port 0 was asked for, it has the port that the system chose.
    pub fn address(&self) -> io::Result<Address> {
        Ok(match self {
            Self::Unix(_, file) => Address::Unix(file.path.clone()),
            Self::Tcp(listener) => Address::Tcp(listener.local_addr()?.to_string()),
        })
    }

    /// The next connection, or the address of one that was turned away.
    pub async fn accept(&self, allowed: &[IpNet]) -> io::Result<Result<Box<dyn Stream>, IpAddr>> {
        match self {
            Self::Unix(listener, _) => Ok(Ok(Box::new(listener.accept().await?.0))),
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                let peer = peer.ip().to_canonical();
                let _ = stream.set_nodelay(true);
                match allowed.iter().any(|network| network.contains(&peer)) {
                    true => Ok(Ok(Box::new(stream))),
                    false => Ok(Err(peer)),
                }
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
    Ok(Listener::Unix(
        listener,
        SocketFile {
            path: path.into(),
            inode,
        },
    ))
}
