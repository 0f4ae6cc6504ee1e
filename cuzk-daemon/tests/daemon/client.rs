//! What `docs/library.md` says of `cuzk-client`.

use std::fs;
use std::time::Duration;

use cuzk_client::filecoin_proofs_api::RegisteredPoStProof;
use cuzk_client::history::{Outcome, Record};
use cuzk_client::{Address, AtFault, Client, ClientError, Request, Tls};
use cuzk_filecoin::prover_id;
use rustix::process::Signal;

use crate::harness::{sample, verifies, write_certificates, Daemon, OWN_KEYS, SLOW, TCP};

#[tokio::test]
async fn mutual_tls_proves_and_says_which_side_is_not_accepted() {
    let sample = sample("wpost-2k", 1);
    let tls = "tls = { listen = '127.0.0.1:0', certificate = 'server', key = 'server', client_ca = 'ours' }";
    let mut daemon = Daemon::stopped(&[tls], "");
    write_certificates(daemon.directory.path(), "ours", &["server", "client"]);
    write_certificates(daemon.directory.path(), "another", &["stranger"]);
    fs::write(daemon.path("empty"), "").unwrap();
    daemon.restart().await;
    let port: Address = daemon.listens("gRPC over TLS").await.parse().unwrap();
    let connect = async |address: &Address, files: [&str; 3]| {
        let [authority, certificate, key] = files.map(|name| daemon.path(name));
        Client::connect_tls(address, &Tls::from_files(authority, certificate, key)?).await
    };

    let good = ["ours", "client", "client"];
    let request = Request::window_post(
        RegisteredPoStProof::StackedDrgWindow2KiBV1_2,
        &sample.randomness[..].try_into().unwrap(),
        prover_id(sample.miner_id),
        &sample.vanilla_proofs,
        0,
    );
    let client = connect(&port, good).await.unwrap();
    let client = client.with_timeout(Duration::MAX);
    let proof = client.prove(request.unwrap()).await.unwrap();
    assert!(verifies(&sample, &proof.bytes) && !proof.used_derived_key);

    let other_name = port.to_string().replace("127.0.0.1", "localhost");
    let [other_name, socket] = [&other_name, &daemon.address].map(|text| text.parse().unwrap());
    for (address, files, complaint) in [
        (&port, ["ours", "stranger", "stranger"], "tls.client_ca"),
        (&port, ["another", "client", "client"], "UnknownIssuer"),
        (&other_name, good, "not valid for name"),
        (&socket, good, "host:port"),
        (&port, ["ours", "client", "stranger"], "KeyMismatch"),
        (&port, ["ours", "client", "ours"], "no PEM private key"),
        (&port, ["empty", "client", "client"], "no PEM certificate"),
        (&port, ["absent", "client", "client"], "absent"),
    ] {
        let error = connect(address, files).await.unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
        assert_eq!(error.at_fault(), AtFault::Machine, "{error}");
    }
}

#[tokio::test]
async fn errors_tell_a_bad_request_a_busy_daemon_and_a_broken_one_apart() {
    let (post, sealing) = (sample("wpost-2k", 1), sample("snap-2k", 1));
    let mut daemon = Daemon::start(&[TCP, OWN_KEYS]).await;
    let client = daemon.client().await;
    let failure = async |request: &Request| client.prove(request.clone()).await.unwrap_err();

    let mut damaged = post.clone();
    damaged.vanilla_proofs[0].truncate(8);
    let sector = u64::from_le_bytes(damaged.vanilla_proofs[0][..].try_into().unwrap());
    let error = failure(&damaged).await;
    assert!(matches!(&error, ClientError::BadSectors(_, bad) if *bad == [sector]));
    assert_eq!(error.at_fault(), AtFault::Request);

    // This daemon has no keys, so it holds sealing that has a deadline.
    assert_eq!(failure(&post).await.at_fault(), AtFault::Machine);
    let impatient = client.with_timeout(Duration::from_millis(300));
    let error = impatient.prove(sealing).await.unwrap_err();
    assert_eq!(error.at_fault(), AtFault::Moment);
    assert!(error.to_string().contains("within 300.0ms"), "{error}");

    daemon.signal(Signal::KILL);
    daemon.exit().await;
    assert_eq!(failure(&post).await.at_fault(), AtFault::Moment);
}

#[tokio::test]
async fn a_dropped_call_and_a_deadline_end_the_job() {
    let [first, second] = [1, 2].map(|seed| sample("snap-2k", seed));
    let daemon = Daemon::start(&[SLOW]).await;
    let client = daemon.client().await;

    let patient = client.with_timeout(Duration::from_secs(3600));
    let call = tokio::spawn(async move { patient.prove(first).await });
    daemon.when(|now| now.jobs.len() == 1).await;

    let impatient = client.with_timeout(Duration::from_secs(2));
    let outcome = impatient.prove(second).await;
    assert!(matches!(outcome, Err(ClientError::Deadline(_))));
    let now = daemon.when(|now| !now.recent.is_empty()).await;
    assert!(now.recent[0].went_wrong(), "{now:?}");

    call.abort();
    let now = daemon.when(|now| now.recent.len() == 2).await;
    let is_cancelled = |record: &Record| record.outcome == Outcome::Cancelled && !record.late;
    assert!(now.recent.iter().any(is_cancelled), "{now:?}");
}
