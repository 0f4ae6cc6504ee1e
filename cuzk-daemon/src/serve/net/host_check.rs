//! Keeps foreign pages in an operator's browser from reading the HTTP port.
//!
//! A page may read whatever is served under its own name, and its author can point that name at this
//! machine. The request's `Host` then shows the name. So only names are served that no stranger can own.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{ACCEPT_LANGUAGE, ACCESS_CONTROL_ALLOW_ORIGIN, HOST, ORIGIN};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::serve::daemon::Daemon;

/// The endings of names that the public DNS does not have.
const LOCAL_DOMAINS: [&str; 6] = [
    ".localhost",
    ".local",
    ".internal",
    ".lan",
    ".home.arpa",
    ".svc",
];
/// What Prometheus and load balancers ask for, under any name that they have for the machine.
const MONITORED_PATHS: [&str; 2] = ["/metrics", "/ready"];

pub async fn check(State(daemon): State<Arc<Daemon>>, request: Request, next: Next) -> Response {
    let settings = daemon.settings();
    let is_listed = |name: &String| settings.status_hosts.contains(name);
    let is_served = |host| host_name(host).is_some_and(|name| is_local(&name) || is_listed(&name));
    let headers = request.headers();
    // Browsers send this header with every request, and a page cannot remove it.
    let is_monitoring =
        MONITORED_PATHS.contains(&request.uri().path()) && !headers.contains_key(ACCEPT_LANGUAGE);
    if !is_monitoring && !headers.get(HOST).is_none_or(is_served) {
        let advice = "use this machine's address, or put this name into daemon.status_hosts\n";
        return (StatusCode::MISDIRECTED_REQUEST, advice).into_response();
    }

    let is_listed_page = |origin: &&HeaderValue| host_name(origin).as_ref().is_some_and(is_listed);
    let origin = headers.get(ORIGIN).filter(is_listed_page).cloned();
    let mut response = next.run(request).await;
    (response.headers_mut()).extend(origin.map(|origin| (ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    response
}

/// The host in a header `Host` or `Origin`.
fn host_name(header: &HeaderValue) -> Option<String> {
    let uri = Uri::try_from(header.as_bytes()).ok()?;
    Some(uri.host()?.trim_end_matches('.').to_ascii_lowercase())
}

fn is_local(name: &str) -> bool {
    let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    is_address || !name.contains('.') || LOCAL_DOMAINS.iter().any(|end| name.ends_with(end))
}
