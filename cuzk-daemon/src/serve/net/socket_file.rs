//! The file of a Unix socket: it is bound without harming another's, and made again if it is removed.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{chown, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixSocket, UnixStream};

const OWNER_AND_GROUP: u32 = 0o660;
/// The kernel lowers this to its own limit.
const BACKLOG: u32 = 4096;

pub struct SocketFile {
    pub path: PathBuf,
    /// The file through which the listener is reached. An inherited listener does not say which that is.
    file: Option<Metadata>,
    /// Whether this process has made it, and so removes it.
    is_own: bool,
}

impl SocketFile {
    pub fn inherited(path: PathBuf) -> Self {
        Self {
            path,
            file: None,
            is_own: false,
        }
    }

    pub async fn bind(path: &Path) -> io::Result<(UnixListener, Self)> {
        let mut file = Self::inherited(path.into());
        Ok((file.bind_anew().await?, file))
    }

    fn is_in_place(&self) -> bool {
        let found = self.path.symlink_metadata().ok();
        (found.zip(self.file.as_ref())).is_some_and(|(found, own)| found.ino() == own.ino())
    }

    /// Returns a new listener if callers can no longer reach the old one.
    pub async fn restore(&mut self) -> io::Result<Option<UnixListener>> {
        if self.is_in_place() {
            return Ok(None);
        }
        match self.bind_anew().await {
            // Who listens there is the inherited listener itself.
            Err(error) if error.kind() == ErrorKind::AddrInUse && self.file.is_none() => {
                self.file = Some(self.path.symlink_metadata()?);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// The new file has the mode and the owners of the last one, which may have been systemd's.
    async fn bind_anew(&mut self) -> io::Result<UnixListener> {
        make_way(&self.path).await?;
        let socket = UnixSocket::new_stream()?;
        socket.bind(&self.path)?;
        // No one can connect before the socket listens.
        let mode = self.file.as_ref().map_or(OWNER_AND_GROUP, Metadata::mode);
        fs::set_permissions(&self.path, Permissions::from_mode(mode))?;
        if let Some(last) = &self.file {
            let _ = chown(&self.path, Some(last.uid()), Some(last.gid()));
        }
        self.file = Some(self.path.symlink_metadata()?);
        self.is_own = true;
        socket.listen(BACKLOG)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.is_own && self.is_in_place() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Makes the socket's directory, or removes a socket on which no one listens.
async fn make_way(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(file) if !file.file_type().is_socket() => {
            Err(io::Error::other("something else than a socket lies there"))
        }
        Ok(_) => match UnixStream::connect(path).await {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Err(io::Error::new(
                ErrorKind::AddrInUse,
                "another process listens there",
            )),
        },
        Err(_) => path.parent().map_or(Ok(()), fs::create_dir_all),
    }
}
