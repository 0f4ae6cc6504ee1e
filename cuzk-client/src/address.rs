//! Where a daemon listens.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// Where a daemon listens. It is parsed from `unix:///path` or `host:port`, as in Curio's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// A Unix socket.
    Unix(PathBuf),
    /// A host's name or address, a colon and a port.
    Tcp(String),
}

/// Text that is no [`Address`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an address; write unix:///path/to/socket or host:port")]
pub struct BadAddress(String);

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let bad = || BadAddress(text.into());
        if let Some(path) = text.strip_prefix("unix://").or(text.strip_prefix("unix:")) {
            return (!path.is_empty())
                .then(|| Self::Unix(path.into()))
                .ok_or_else(bad);
        }
        let plain = text.strip_prefix("http://").unwrap_or(text);
        let (host, port) = plain.rsplit_once(':').ok_or_else(bad)?;
        let allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
        if port.parse::<u16>().is_err() || !host.chars().all(allowed) {
            return Err(bad());
        }
        let host = if host.is_empty() { "0.0.0.0" } else { host };
        Ok(Self::Tcp(format!("{host}:{port}")))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix://{}", path.to_string_lossy().escape_debug()),
            Self::Tcp(address) => f.write_str(address),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings() {
        let shown = |text: &str| {
            text.parse::<Address>()
                .map(|address| address.to_string())
                .ok()
        };
        for text in ["unix:///run/a.sock", "prover-1:9820", "[::1]:9820"] {
            assert_eq!(shown(text).unwrap(), text);
        }
        assert_eq!(shown("unix:a.sock").unwrap(), "unix://a.sock");
        assert_eq!(shown("http://10.0.0.1:1").unwrap(), "10.0.0.1:1");
        assert_eq!(shown(":9820").unwrap(), "0.0.0.0:9820");
        for text in [
            "",
            "unix://",
            "/run/a.sock",
            "host",
            "host:99999",
            "https://host:1",
        ] {
            assert_eq!(shown(text), None, "{text}");
        }
    }
}
