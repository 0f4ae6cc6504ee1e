//! What foreign pages and malformed clients get.

use std::io::Write;
use std::os::unix::net::UnixStream;

use crate::harness::{frame, Daemon};

#[tokio::test]
async fn a_foreign_page_reads_nothing_and_monitoring_goes_on_under_any_name() {
    const BROWSER: &str = "Accept-Language: en";
    let daemon = Daemon::start(&["daemon.status_hosts = ['Prover.Example']"]).await;
    let is_served = |path, headers: &[&str]| daemon.get_with(path, headers).contains(" 200 ");
    for path in [
        "/",
        "/page.js",
        "/snapshot",
        "/history",
        "/status",
        "/metrics",
        "/ready",
    ] {
        for host in [
            "127.0.0.1:9821",
            "[::1]:9821",
            "localhost",
            "gpu1:1",
            "gpu1.lan",
            "prover.example.:1",
        ] {
            assert!(
                is_served(path, &[&format!("Host: {host}"), BROWSER]),
                "{host}{path}"
            );
        }
        for host in [
            "foreign.example:9821",
            "127.0.0.1.foreign.example",
            "prover.example.org",
        ] {
            let host = format!("Host: {host}");
            assert!(daemon
                .get_with(path, &[&host, BROWSER])
                .contains("daemon.status_hosts"));
            assert_eq!(
                is_served(path, &[&host]),
                ["/metrics", "/ready"].contains(&path)
            );
        }
    }

    let reply_to = |origin| daemon.get_with("/status", &[&format!("Origin: {origin}")]);
    assert!(reply_to("https://prover.example").contains("allow-origin: https://prover.example\r\n"));
    for origin in ["http://foreign.example", "http://192.0.2.1", "null"] {
        assert!(!reply_to(origin).contains("allow-origin"));
    }
}

#[tokio::test]
async fn the_log_says_why_a_call_with_grpcios_authority_is_reset() {
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    const END_HEADERS: u8 = 4;
    let daemon = Daemon::start(&[]).await;
    // In HPACK: POST, http, the path "/", and the socket's path as the authority.
    let authority = b"run%2Fcuzk.sock";
    let headers = [
        &[0x83, 0x86, 0x84, 0x01, authority.len() as u8],
        &authority[..],
    ]
    .concat();
    let mut socket = UnixStream::connect(daemon.path("run/cuzk.sock")).unwrap();
    socket
        .write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        .unwrap();
    socket.write_all(&frame(SETTINGS, 0, 0, &[])).unwrap();
    socket
        .write_all(&frame(HEADERS, END_HEADERS, 1, &headers))
        .unwrap();
    daemon
        .logged("malformed headers: malformed authority", 1)
        .await;
}
