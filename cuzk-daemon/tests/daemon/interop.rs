//! The daemon with programs that share no code with it: grpcurl as the client, HAProxy in between.

use std::fs;
use std::process::{Command, Stdio};

use base64::engine::general_purpose::STANDARD;
use base64::Engine;
use cuzk_client::snapshot::Span;
use cuzk_core::filecoin::Request;
use rustix::process::Signal;
use serde_json::{json, Value};
use tokio::task::JoinSet;

use crate::harness::{sample, until, verifies, write_certificates, Daemon, Process, SLOW, TCP};

fn grpcurl(flags: &[&str], address: &str, method: &str, message: &Value) -> Result<Value, String> {
    let mut command = Command::new("grpcurl");
    command
        .args(flags)
        .args(["-max-time", "1800", "-d", "@", address, method]);
    let pipe = Stdio::piped;
    let mut child = command
        .stdin(pipe())
        .stdout(pipe())
        .stderr(pipe())
        .spawn()
        .expect("grpcurl is installed");
    let _ = serde_json::to_writer(
        std::io::BufWriter::new(child.stdin.take().unwrap()),
        message,
    );
    let output = child.wait_with_output().unwrap();
    serde_json::from_slice(&output.stdout)
        .map_err(|_| String::from_utf8_lossy(&output.stderr).into())
}

/// Calls `Prove` as Curio does: with its ids and priorities, and any other status an error.
fn prove(address: &str, request: &Request) -> Result<Vec<u8>, String> {
    let mut submit: Value = serde_json::from_slice(&request.to_json()).unwrap();
    let (id, priority) = match submit["proof_kind"].as_str().unwrap() {
        "WINDOW_POST_PARTITION" => ("wdpost-1000-0-[1 2 3 4 5 6 7 8]", "HIGH"),
        _ => ("winpost-1000-0102030405060708", "CRITICAL"),
    };
    (submit["request_id"], submit["priority"]) = (id.into(), priority.into());
    let reply = grpcurl(
        &["-plaintext"],
        address,
        "cuzk.v1.ProvingEngine/Prove",
        &json!({ "submit": submit }),
    )?;
    match reply["result"]["status"].as_str() {
        Some("COMPLETED") => Ok(STANDARD
            .decode(reply["result"]["proof"].as_str().unwrap())
            .unwrap()),
        _ => Err(reply.to_string()),
    }
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn partitions_that_share_an_id_get_their_own_proofs_over_both_transports() {
    for settings in [&[][..], &[TCP]] {
        // A deadline's partitions all come under one id, at once.
        let requests = [1, 2, 3, 4].map(|seed| sample("wpost-2k", seed));
        let daemon = Daemon::start(settings).await;
        let health = grpcurl(
            &["-plaintext"],
            &daemon.address,
            "grpc.health.v1.Health/Check",
            &json!({}),
        );
        assert_eq!(health.unwrap()["status"], "SERVING");

        let proofs: Vec<_> = std::thread::scope(|scope| {
            let calls: Vec<_> = requests
                .iter()
                .map(|request| scope.spawn(|| prove(&daemon.address, request)))
                .collect();
            calls
                .into_iter()
                .map(|call| call.join().unwrap().unwrap())
                .collect()
        });
        assert!(requests
            .iter()
            .zip(&proofs)
            .all(|(request, proof)| verifies(request, proof)));
        assert!(!verifies(&requests[2], &proofs[3]));
    }
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn the_tls_port_wants_a_certificate_from_its_authority() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).to_str().unwrap().to_owned();
    write_certificates(directory.path(), "ours", &["server", "client"]);
    write_certificates(directory.path(), "another", &["stranger"]);
    let ours = path("ours");
    let server = path("server");
    let tls = format!("tls = {{ listen = '127.0.0.1:0', certificate = {server:?}, key = {server:?}, client_ca = {ours:?} }}");
    let mut daemon = Daemon::start(&[&tls]).await;
    let address = daemon.listens("gRPC over TLS").await;
    let call = |flags: &[&str]| {
        let flags = [flags, &["-connect-timeout", "3"]].concat();
        grpcurl(
            &flags,
            &address,
            "cuzk.v1.ProvingEngine/GetStatus",
            &json!({}),
        )
    };
    let with = |holder: &str| {
        call(&[
            "-cacert",
            &ours,
            "-cert",
            &path(holder),
            "-key",
            &path(holder),
        ])
    };
    assert_eq!(
        with("client").unwrap()["queues"][0]["proofKind"],
        "porep-c2"
    );
    assert!(
        with("stranger").is_err()
            && call(&["-cacert", &ours]).is_err()
            && call(&["-plaintext"]).is_err()
    );

    // A reload takes the files that are there now, and keeps the old ones if one is bad.
    fs::rename(path("client"), path("old client")).unwrap();
    write_certificates(directory.path(), "ours", &["server", "client"]);
    assert!(with("client").is_err());
    daemon.signal(Signal::HUP);
    daemon.logged("reloaded", 1).await;
    assert!(with("client").is_ok() && with("old client").is_err());
    fs::write(&server, "no certificate").unwrap();
    daemon.signal(Signal::HUP);
    daemon.logged("cannot reload", 1).await;
    assert!(with("client").is_ok());
}

#[tokio::test]
#[ignore = "needs grpcurl and HAProxy"]
async fn behind_haproxy_every_request_outlives_a_killed_daemon() {
    let requests = [1, 2, 3, 4].map(|seed| sample("winning-2k", seed));
    let daemons = [
        Daemon::start(&[TCP, SLOW]).await,
        Daemon::start(&[TCP, SLOW]).await,
    ];
    let front = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let mut configuration = include_str!("../../../deploy/haproxy.cfg")
        .replace("127.0.0.1:9820", &front)
        .replace(
            "/run/haproxy/cuzk.sock",
            daemons[0].path("admin").to_str().unwrap(),
        );
    for (number, daemon) in (1..).zip(&daemons) {
        let (_, port) = daemon.http.split_once(':').unwrap();
        let shipped = format!("prover-{number}.example:9820 port 9821");
        assert!(configuration.contains(&shipped));
        configuration = configuration.replace(&shipped, &format!("{} port {port}", daemon.address));
    }
    fs::write(daemons[0].path("haproxy.cfg"), configuration).unwrap();
    let haproxy = Command::new("haproxy")
        .args(["-db", "-f"])
        .arg(daemons[0].path("haproxy.cfg"))
        .stdout(Stdio::null())
        .spawn();
    let _haproxy = Process(haproxy.expect("HAProxy is installed"));
    until(async || std::net::TcpStream::connect(&front).ok()).await;

    let mut clients = JoinSet::new();
    for request in requests {
        let front = front.clone();
        clients.spawn_blocking(move || {
            // Curio's task engine runs a failed task again.
            let proof = (0..100).find_map(|_| prove(&front, &request).ok());
            assert!(verifies(&request, &proof.expect("a proof")));
        });
    }
    let is_proving = |span: &Span| span.stage == "device" && span.end.is_none();
    let interrupted = daemons[0]
        .when(|now| now.spans.iter().any(is_proving))
        .await
        .jobs;
    daemons[0].signal(Signal::KILL);
    clients.join_all().await;
    let survivor = daemons[1].when(|now| now.queues[3].completed == 4).await;
    assert!(interrupted
        .iter()
        .all(|job| survivor.spans.iter().any(|span| span.job == job.id)));
}
