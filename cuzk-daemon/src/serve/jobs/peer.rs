//! Who is at the other end of a connection, and what they may do.

use std::net::IpAddr;

use tonic::Status;

use crate::config::Settings;

#[derive(Clone)]
pub struct Peer {
    /// Its address or, on a Unix socket, its process and user.
    pub name: String,
    /// `None` on a Unix socket.
    pub ip: Option<IpAddr>,
    /// Whether it is on the TLS port, where no call is served without a certificate.
    pub has_certificate: bool,
}

impl Peer {
    /// Whether it may do what can cost others their proofs. The default allow list admits whole private
    /// networks, which a provider may share with strangers.
    pub fn is_operator(&self, settings: &Settings) -> bool {
        let is_local = self.ip.is_none_or(|ip| ip.is_loopback());
        is_local || self.has_certificate || settings.allow_from.is_some()
    }

    /// The answer to a call that only an operator may make. `action` is like "evict a key".
    pub fn denial(&self, action: &str) -> Status {
        tracing::warn!(caller = self.name, "denied a call to {action}");
        Status::permission_denied(format!(
            "to {action}, call through the socket, on loopback or over TLS, or name this host in \
             daemon.allow_from"
        ))
    }
}
