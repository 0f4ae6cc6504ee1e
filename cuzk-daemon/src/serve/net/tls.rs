//! Mutual TLS.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::config::Tls;
use crate::failure::Failure;
use crate::files;

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match all.map_err(|error| files::bad_file(path, error))? {
        none if none.is_empty() => Err(files::bad_file(path, "it holds no PEM certificate")),
        all => Ok(all),
    }
}

/// Builds the TLS acceptor, or returns `None` if the settings have no TLS listener.
pub fn acceptor(tls: &Tls) -> Result<Option<TlsAcceptor>, Failure> {
    let (Some(certificate), Some(key), Some(client_ca)) =
        (&tls.certificate, &tls.key, &tls.client_ca)
    else {
        return Ok(None);
    };
    let mut roots = RootCertStore::empty();
    for root in certificates(client_ca)? {
        roots
            .add(root)
            .map_err(|error| files::bad_file(client_ca, error))?;
    }
    // rustls deprecates the ring provider for lacking post-quantum key exchange, but its other
    // provider takes minutes to build.
    #[allow(deprecated)]
    let provider = Arc::new(ring::default_provider());
    let clients =
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build();
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| files::bad_file(key, error))?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Failure::Other(error.to_string()))?
        .with_client_cert_verifier(clients.map_err(|error| files::bad_file(client_ca, error))?)
        .with_single_cert(certificates(certificate)?, secret)
        .map_err(|error| files::bad_file(key, error))?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Some(Arc::new(config).into()))
}
