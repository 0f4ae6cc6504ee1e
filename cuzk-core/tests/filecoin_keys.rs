//! The engine's Filecoin side: which keys it holds, and whose proof is whose.

#![cfg(feature = "filecoin")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use cuzk_core::filecoin::{CircuitId, ParamsDir, Request};
use cuzk_core::{Config, DeviceChoice, Engine, Event, Priority, Stage};

fn circuit() -> CircuitId {
    "wpost-2k".parse().unwrap()
}

async fn engine(directory: &tempfile::TempDir) -> (Engine, Arc<Mutex<Vec<Event>>>) {
    let events = Arc::<Mutex<Vec<Event>>>::default();
    let log = events.clone();
    let params = ParamsDir::new(directory.path()).insecure(true);
    let config = Config::default().device(DeviceChoice::Cpu).params(params);
    let engine =
        Engine::new(config.timeline(move |event| log.lock().unwrap().push(event))).unwrap();
    engine.generate_insecure_params(circuit()).await.unwrap();
    (engine, events)
}

#[tokio::test]
async fn requests_with_one_id_share_a_key_but_not_a_proof() {
    let directory = tempfile::tempdir().unwrap();
    std::env::set_var("FIL_PROOFS_PARAMETER_CACHE", directory.path());
    let (engine, events) = engine(&directory).await;
    let jobs = [0, 1, 4].map(|priority| {
        let mut request = Request::sample(circuit(), priority.into());
        (request.request_id, request.priority) = ("wdpost-1000-0".into(), priority);
        let engine = engine.clone();
        let claim = request.check().unwrap();
        (
            claim,
            tokio::spawn(async move { engine.prove_filecoin(request).await }),
        )
    });
    for (claim, job) in jobs {
        assert!(claim
            .verify_with_stock(&job.await.unwrap().unwrap().bytes)
            .unwrap());
    }

    let events = events.lock().unwrap();
    let starts = |stage| events.iter().filter(move |e| e.stage == stage && !e.is_end);
    assert_eq!(
        [Stage::Compile, Stage::LoadKey].map(|stage| starts(stage).count()),
        [1, 1]
    );
    let priorities: Vec<_> = starts(Stage::Job).map(|event| event.priority).collect();
    assert_eq!(
        priorities,
        [Priority::High, Priority::Low, Priority::Critical]
    );
    assert_eq!(
        events
            .iter()
            .filter(|event| event.kernel_time.is_some())
            .count(),
        3
    );
}

#[tokio::test]
async fn preload_keep_and_evict_in_a_read_only_directory() {
    let directory = tempfile::tempdir().unwrap();
    let (engine, _) = engine(&directory).await;
    let set_mode =
        |mode| fs::set_permissions(&directory, fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0o555);
    let modified = || directory.path().metadata().unwrap().modified().unwrap();
    let before = modified();
    let kept = || {
        engine
            .status()
            .keys
            .iter()
            .map(|key| key.kept)
            .collect::<Vec<_>>()
    };

    assert!(!engine.evict(circuit()).await.unwrap());
    engine.preload(circuit()).await.unwrap();
    assert_eq!(kept(), [false]);
    engine.keep(circuit()).await.unwrap();
    assert_eq!(kept(), [true]);
    assert!(engine.evict(circuit()).await.unwrap());
    assert_eq!((kept(), engine.status().host_memory_used), (vec![], 0));
    engine
        .prove_filecoin(Request::sample(circuit(), 0))
        .await
        .unwrap();
    assert_eq!(kept(), [false]);

    assert_eq!(modified(), before);
    set_mode(0o755);
}
