//! Whether anything listens at an address. A command that opened the GPUs beside a daemon would take their
//! memory from it.

use std::io::ErrorKind;
use std::time::Duration;

use cuzk_client::Address;
use tokio::net::{TcpStream, UnixStream};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(PartialEq)]
pub enum Presence {
    Listens,
    /// This user may not find out.
    Forbidden,
    Absent,
}

pub async fn presence(address: &Address) -> Presence {
    let connect = async {
        match address {
            Address::Unix(path) if !path.try_exists()? => Err(ErrorKind::NotFound.into()),
            Address::Unix(path) => UnixStream::connect(path).await.map(drop),
            Address::Tcp(address) => TcpStream::connect(address).await.map(drop),
        }
    };
    match tokio::time::timeout(TIMEOUT, connect).await {
        Ok(Ok(())) => Presence::Listens,
        Ok(Err(error)) if error.kind() == ErrorKind::PermissionDenied => Presence::Forbidden,
        _ => Presence::Absent,
    }
}
