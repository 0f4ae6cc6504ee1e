//! An IPFS gateway, which serves each file over HTTP under its content identifier.

use std::error::Error;
use std::time::Duration;

use reqwest::header::{CONTENT_RANGE, CONTENT_TYPE, RANGE};
use reqwest::{Client, ClientBuilder, Response, StatusCode, Url};

use super::error::FetchError;

/// The variable and the defaults of go-paramfetch, with which Lotus and Curio fetch keys.
pub const VARIABLE: &str = "IPFS_GATEWAY";
const DEFAULTS: [&str; 2] = [
    "https://filecoin-proofs.chainsafe.dev/ipfs/",
    "https://vault.ezpdpz.net/ipfs/",
];

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// How long the gateway may send nothing.
    pub stall: Duration,
    /// The pause before an attempt is repeated. It doubles while attempts bring nothing new.
    pub first_pause: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            stall: Duration::from_secs(60),
            first_pause: Duration::from_secs(2),
        }
    }
}

pub struct Gateway {
    /// A content identifier is appended to this.
    prefix: Url,
    client: Client,
    pub timeouts: Timeouts,
}

/// A gateway's answer to a request for the rest of a file.
pub struct Transfer {
    /// The offset in the file at which the body starts. It is zero if the range was ignored.
    pub start: u64,
    /// The length of the whole file, if the gateway says it.
    pub length: Option<u64>,
    /// `None` if the file ends before the range begins.
    pub body: Option<Response>,
}

impl Gateway {
    /// The gateways that the variable's value lists, or Filecoin's if it lists none.
    pub fn all(
        addresses: &str,
        client: ClientBuilder,
        timeouts: Timeouts,
    ) -> Result<Vec<Self>, FetchError> {
        let prefixes = prefixes(addresses)?;
        let client = client
            .user_agent(concat!("cuzk/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(timeouts.stall)
            .read_timeout(timeouts.stall)
            .build();
        let client = client.map_err(|error| FetchError::Client(root_cause(&error)))?;
        let gateway = |prefix| Self {
            prefix,
            client: client.clone(),
            timeouts,
        };
        Ok(prefixes.into_iter().map(gateway).collect())
    }

    /// A file's URL for messages, without the user name and the password.
    pub fn shown_url(&self, cid: &str) -> String {
        let mut prefix = self.prefix.clone();
        let _ = prefix.set_username("");
        let _ = prefix.set_password(None);
        format!("{prefix}{cid}")
    }

    /// Asks for a file from `offset` on. The transfer starts there or earlier.
    pub async fn request(&self, cid: &str, offset: u64) -> Result<Transfer, FetchError> {
        let mut request = self.client.get(format!("{}{cid}", self.prefix));
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        let response = request.send().await;
        let response = response.map_err(|error| self.interruption(&error))?;

        let url = self.shown_url(cid);
        let header = |name| response.headers().get(name)?.to_str().ok();
        let (start, length) = header(CONTENT_RANGE).map_or((None, None), parse_content_range);
        let (start, length) = match response.status() {
            StatusCode::OK => (0, response.content_length()),
            StatusCode::PARTIAL_CONTENT => match start.filter(|&start| start <= offset) {
                Some(start) => (start, length),
                None => return Err(FetchError::WrongRange { url, offset }),
            },
            StatusCode::RANGE_NOT_SATISFIABLE if offset > 0 => {
                return Ok(Transfer {
                    start: offset,
                    length,
                    body: None,
                })
            }
            status if is_transient(status) => {
                let cause = format!("the gateway answered {status}");
                return Err(FetchError::Interrupted(cause));
            }
            status => return Err(FetchError::Status { url, status }),
        };
        if header(CONTENT_TYPE).is_some_and(|media_type| media_type.starts_with("text/html")) {
            return Err(FetchError::WebPage { url });
        }
        Ok(Transfer {
            start,
            length,
            body: Some(response),
        })
    }

    pub fn interruption(&self, error: &reqwest::Error) -> FetchError {
        FetchError::Interrupted(match error.is_timeout() {
            true => format!(
                "the gateway sent nothing for {}",
                humantime::format_duration(self.timeouts.stall)
            ),
            false => format!("the connection failed: {}", root_cause(error)),
        })
    }
}

fn prefixes(addresses: &str) -> Result<Vec<Url>, FetchError> {
    let listed = addresses.split(',').map(str::trim);
    let mut listed: Vec<_> = listed.filter(|address| !address.is_empty()).collect();
    if listed.is_empty() {
        listed.extend(DEFAULTS);
    }
    listed.into_iter().map(prefix).collect()
}

/// The stock tools append the content identifier to the address as it is. An address with which that
/// could not work, because its last slash or its whole path is missing, is completed.
fn prefix(address: &str) -> Result<Url, FetchError> {
    let url = Url::parse(address).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or(FetchError::BadGateway)?;
    if !address.ends_with('/') && url.query().is_none() {
        let path = match url.path() {
            "/" => "/ipfs/".into(),
            path => format!("{path}/"),
        };
        url.set_path(&path);
    }
    Ok(url)
}

/// The start and the file's length from `bytes START-END/LENGTH`, where either part may be `*`.
fn parse_content_range(value: &str) -> (Option<u64>, Option<u64>) {
    let value = value.trim_start_matches("bytes").trim_start();
    let (range, length) = value.split_once('/').unwrap_or((value, "*"));
    let start = range.split('-').next().and_then(|start| start.parse().ok());
    (start, length.parse().ok())
}

/// Whether the same request may succeed later.
fn is_transient(status: StatusCode) -> bool {
    status.is_server_error()
        || matches!(
            status,
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS
        )
}

/// The innermost cause. Unlike the outer ones it is specific, and has no URL.
fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_means_what_it_does_to_the_stock_tools_or_is_completed() {
        let shown = |addresses| {
            let prefixes = prefixes(addresses).ok()?.into_iter().map(String::from);
            Some(Vec::from_iter(prefixes).join(" "))
        };
        for unchanged in [
            "https://mirror/ipfs/",
            "http://mirror:8080/",
            "http://mirror/cat?arg=",
        ] {
            assert_eq!(shown(unchanged).unwrap(), unchanged);
        }
        for incomplete in [
            "https://mirror/ipfs",
            "https://mirror",
            " https://mirror\r\n",
        ] {
            assert_eq!(shown(incomplete).unwrap(), "https://mirror/ipfs/");
        }
        assert_eq!(shown("").unwrap(), DEFAULTS.join(" "));
        assert_eq!(
            shown("http://a/, http://b/").unwrap(),
            "http://a/ http://b/"
        );
        for bad in ["mirror/ipfs/", "mirror:8080", "file:///keys/"] {
            assert_eq!(shown(bad), None, "{bad}");
        }
    }
}
