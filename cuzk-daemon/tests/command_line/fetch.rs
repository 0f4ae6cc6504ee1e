//! `cuzk params fetch`, from gateways on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::Value;

use crate::shell::Shell;

/// The address of a gateway that gives every request this answer.
fn gateway(answer: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}/ipfs/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            assert!(head[0].starts_with("GET /ipfs/Qm"), "{head:?}");
            write!(stream, "HTTP/1.1 {answer}").unwrap();
        }
    });
    address
}

#[test]
fn a_sector_size_asks_each_gateway_for_its_four_keys_and_the_srs_and_keeps_only_official_bytes() {
    let shell = Shell::empty();
    let gateways = [
        "404 Not Found\r\nConnection: close\r\n\r\n",
        "200 OK\r\nConnection: close\r\nContent-Length: 3\r\n\r\nabc",
    ];
    let mut command = shell.command("params fetch 32GiB --params keys --json");
    command.env("IPFS_GATEWAY", gateways.map(gateway).join(","));
    let output = command.env("NO_PROXY", "*").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let keys = report["keys"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(keys.iter().map(|key| &key["name"])),
        [
            "winning-32g",
            "wpost-32g",
            "snap-32g",
            "porep-32g",
            "aggregation-srs"
        ]
    );
    for problem in keys.iter().map(|key| key["problem"].to_string()) {
        assert!(
            problem.contains("answers 404") && problem.contains("not the official"),
            "{problem}"
        );
    }
    assert_eq!(fs::read_dir(shell.path("keys")).unwrap().count(), 0);
}
