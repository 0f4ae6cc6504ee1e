//! `MINER_API_INFO`: the miner's address, and a token for it.

use std::fmt;
use std::str::FromStr;

use multiaddr::{Multiaddr, Protocol};
use reqwest::Url;

/// The variables that Lotus reads, in its order.
const VARIABLES: [&str; 2] = ["MINER_API_INFO", "STORAGE_API_INFO"];

/// `TOKEN:ADDRESS`, where the address is a multiaddress or a URL. It is shown without its token.
#[derive(Clone)]
pub struct ApiInfo {
    pub(super) url: Url,
    pub(super) token: String,
}

/// Why text is no [`ApiInfo`]. No part of the text is quoted, since any part might be the token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadApiInfo {
    /// Nothing precedes the address.
    #[error("MINER_API_INFO is not TOKEN:ADDRESS")]
    NoToken,
    /// The token cannot go into a header.
    #[error("the token in MINER_API_INFO has a space or a character that is not ASCII")]
    Token,
    /// The address has neither form.
    #[error("the address in MINER_API_INFO is neither like /ip4/10.0.0.2/tcp/2345/http nor like http://10.0.0.2:2345")]
    Address,
}

impl ApiInfo {
    /// Says where a right value comes from.
    pub const FIX: &str =
        "set MINER_API_INFO to what `lotus-miner auth api-info --perm admin` prints";

    /// Reads `MINER_API_INFO`, or else its older name `STORAGE_API_INFO`, if either is set.
    pub fn from_environment() -> Option<Result<Self, BadApiInfo>> {
        let mut values = VARIABLES.into_iter().filter_map(std::env::var_os);
        let value = values.find(|value| !value.is_empty())?;
        Some(value.to_string_lossy().parse())
    }

    /// Why systemd takes no `MINER_API_INFO` from a file of variables that has one, if that can be seen.
    pub fn why_systemd_skips(file: &[u8]) -> Option<&'static str> {
        if file.starts_with(b"\xff\xfe") || file.starts_with(b"\xfe\xff") {
            return Some("it is UTF-16; save it as UTF-8");
        }
        let text = String::from_utf8_lossy(file);
        let mut before = text
            .lines()
            .filter_map(|line| line.split_once(VARIABLES[0]));
        before.find_map(|(before, _)| match before.trim() {
            start if start.starts_with('\u{feff}') => {
                Some("it begins with a byte-order mark; save it without one")
            }
            "export" => Some("the line begins with `export`; remove that word"),
            _ => None,
        })
    }
}

impl FromStr for ApiInfo {
    type Err = BadApiInfo;

    fn from_str(text: &str) -> Result<Self, BadApiInfo> {
        // Lotus prints the value after the variable's name, a container's file of variables keeps
        // quotes, and systemd keeps a comment that follows the value.
        let text = text.split('#').next().unwrap_or_default();
        let is_padding = |c: char| c.is_whitespace() || ['"', '\''].contains(&c);
        let text = text.trim_matches(is_padding);
        let text = text.strip_prefix("MINER_API_INFO=").unwrap_or(text);
        let text = text.trim_matches(is_padding);

        let (token, address) = text.split_once(':').ok_or(BadApiInfo::NoToken)?;
        if token.is_empty() || token.starts_with('/') || address.starts_with("//") {
            return Err(BadApiInfo::NoToken);
        }
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(BadApiInfo::Token);
        }
        Ok(Self {
            url: rpc_url(address.trim()).ok_or(BadApiInfo::Address)?,
            token: token.into(),
        })
    }
}

fn rpc_url(address: &str) -> Option<Url> {
    let mut url = match address.starts_with('/') {
        true => multiaddress_url(address.trim_end_matches('/').parse().ok()?)?,
        false => Url::parse(address).ok()?,
    };
    let scheme = match url.scheme() {
        "http" | "ws" => "http",
        "https" | "wss" => "https",
        _ => return None,
    };
    url.set_scheme(scheme).ok()?;
    // These parts would be shown in the log, and may hold a secret.
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    if has_credentials || url.query().is_some() || url.fragment().is_some() {
        return None;
    }
    let mut segments = url.path_segments_mut().ok()?;
    segments.pop_if_empty().extend(["rpc", "v0"]);
    drop(segments);
    Some(url)
}

fn multiaddress_url(address: Multiaddr) -> Option<Url> {
    let mut parts = address.iter();
    let host = match parts.next()? {
        Protocol::Ip4(ip) => ip.to_string(),
        Protocol::Ip6(ip) => format!("[{ip}]"),
        Protocol::Dns(name) | Protocol::Dns4(name) | Protocol::Dns6(name) => name.into_owned(),
        _ => return None,
    };
    let Protocol::Tcp(port) = parts.next()? else {
        return None;
    };
    // As in Lotus, `/https` does not select TLS.
    let has_tls = parts.any(|part| matches!(part, Protocol::Tls | Protocol::Wss(_)));
    let scheme = if has_tls { "https" } else { "http" };
    Url::parse(&format!("{scheme}://{host}:{port}")).ok()
}

impl fmt::Display for ApiInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

impl fmt::Debug for ApiInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ApiInfo({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_address_gives_the_url_that_lotus_calls() {
        for (address, base) in [
            ("/ip4/10.0.0.2/tcp/2345/http", "http://10.0.0.2:2345"),
            ("/ip4/10.0.0.2/tcp/2345/", "http://10.0.0.2:2345"),
            ("/ip6/fd00::2/tcp/2345/http", "http://[fd00::2]:2345"),
            ("/dns/miner/tcp/2345/ws", "http://miner:2345"),
            ("/dns4/miner/tcp/2345/https", "http://miner:2345"),
            ("/dns6/miner/tcp/2345/tls/http", "https://miner:2345"),
            ("/dns/miner/tcp/443/wss", "https://miner"),
            ("ws://miner:2345/", "http://miner:2345"),
            ("wss://miner/lotus", "https://miner/lotus"),
        ] {
            let info: ApiInfo = format!("a.b-c_d:{address}").parse().unwrap();
            assert_eq!(info.token, "a.b-c_d");
            assert_eq!(format!("{info:?}"), format!("ApiInfo({base}/rpc/v0)"));
        }
    }

    #[test]
    fn a_pasted_value_is_read_as_a_clean_one() {
        for text in [
            "MINER_API_INFO=abc:/dns/miner/tcp/1/http\r\n",
            "MINER_API_INFO=\"abc:/dns/miner/tcp/1/http\"",
            "abc:/dns/miner/tcp/1/http # the miner in rack 2",
            "abc:/dns/miner/tcp/1/http# it was in quotes",
            " 'abc: /dns/miner/tcp/1/http' ",
        ] {
            let info: ApiInfo = text.parse().unwrap();
            assert_eq!(info.token, "abc");
            assert_eq!(info.to_string(), "http://miner:1/rpc/v0");
        }
    }

    #[test]
    fn a_line_that_systemd_skips_is_named_for_its_fault() {
        let why = |file: &str| ApiInfo::why_systemd_skips(file.as_bytes()).unwrap_or_default();
        assert!(why("A=1\nexport MINER_API_INFO=a:b\n").contains("`export`"));
        assert!(why("\u{feff}MINER_API_INFO=a:b\r\n").contains("byte-order mark"));
        assert_eq!(why("# export MINER_API_INFO=a:b\nexport OTHER=1"), "");
    }

    #[test]
    fn a_wrong_value_is_named_for_its_fault() {
        for (text, fault) in [
            ("abc", BadApiInfo::NoToken),
            ("/ip6/::1/tcp/1/http", BadApiInfo::NoToken),
            ("http://miner:1", BadApiInfo::NoToken),
            (":/dns/miner/tcp/1", BadApiInfo::NoToken),
            ("a\nb:/dns/miner/tcp/1", BadApiInfo::Token),
            ("abc:", BadApiInfo::Address),
            ("abc:miner:1", BadApiInfo::Address),
            ("abc:/dns/miner/udp/1", BadApiInfo::Address),
            ("abc:http://miner:1?token=abc", BadApiInfo::Address),
            ("abc:http://me:abc@miner:1", BadApiInfo::Address),
        ] {
            assert_eq!(text.parse::<ApiInfo>().unwrap_err(), fault, "{text}");
        }
    }
}
