//! The client's side of mutual TLS.

use std::path::Path;
use std::{fmt, fs};

use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::error::ClientError;

/// The certificates with which a client and a daemon's `[tls]` port recognise each other.
///
/// ```no_run
/// # async fn connect() -> Result<(), Box<dyn std::error::Error>> {
/// use cuzk_client::{Client, Tls};
///
/// let tls = Tls::from_files("ca.pem", "client.pem", "client.key")?;
/// let client = Client::connect_tls(&"prover-1:9822".parse()?, &tls).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Tls(pub(crate) ClientTlsConfig);

impl Tls {
    /// Reads three PEM files: the authority that signed the daemon's certificate, and the client's own
    /// certificate and private key. No other authority is trusted.
    pub fn from_files(
        authority: impl AsRef<Path>,
        certificate: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> Result<Self, ClientError> {
        let authority = read_pem(authority.as_ref(), "CERTIFICATE")?;
        let certificate = read_pem(certificate.as_ref(), "CERTIFICATE")?;
        let key = read_pem(key.as_ref(), "PRIVATE KEY")?;
        let config = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(authority))
            .identity(Identity::from_pem(certificate, key));
        Ok(Self(config))
    }
}

// A derived implementation would print the private key.
impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tls").finish_non_exhaustive()
    }
}

/// Reads a file that must have a section whose label ends so. The sections are parsed on connecting, where
/// an error could no longer name the file.
fn read_pem(path: &Path, label: &str) -> Result<Vec<u8>, ClientError> {
    let bad_file = |problem| ClientError::TlsFile(path.into(), problem);
    let bytes = fs::read(path).map_err(|error| bad_file(error.to_string()))?;
    match String::from_utf8_lossy(&bytes).contains(&format!("{label}-----")) {
        true => Ok(bytes),
        false => Err(bad_file(format!(
            "it holds no PEM {}",
            label.to_lowercase()
        ))),
    }
}
