//! The engine's Filecoin side: which keys it holds, and whose proof is whose.

#![cfg(feature = "filecoin")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bellperson::groth16::{prepare_verifying_key, verify_proof, Proof, VerifyingKey};
use blstrs::Bls12;
use cuzk_core::filecoin::{CircuitId, Kind, ParamsDir, Request};
use cuzk_core::{
    Config, DeviceChoice, DeviceError, Engine, Error, Event, KeyForm, KeyProblem, Priority, Stage,
};

fn circuit() -> CircuitId {
    "wpost-2k".parse().unwrap()
}

async fn engine(
    directory: &tempfile::TempDir,
) -> (Engine, Arc<Mutex<Vec<Event>>>, Arc<Mutex<usize>>) {
    let compilations = Arc::<Mutex<usize>>::default();
    let count = compilations.clone();
    let events = Arc::<Mutex<Vec<Event>>>::default();
    let log = events.clone();
    let params = ParamsDir::new(directory.path()).insecure(true);
    let config = Config::default().device(DeviceChoice::Cpu).params(params);
    let config = config.progress(move |progress| {
        *count.lock().unwrap() +=
            usize::from((progress.task, progress.done) == ("compiling the circuit", 0));
    });
    let engine =
        Engine::new(config.timeline(move |event| log.lock().unwrap().push(event))).unwrap();
    engine.generate_insecure_params(circuit()).await.unwrap();
    (engine, events, compilations)
}

#[tokio::test]
async fn requests_with_one_id_share_a_key_but_not_a_proof() {
    let directory = tempfile::tempdir().unwrap();
    std::env::set_var("FIL_PROOFS_PARAMETER_CACHE", directory.path());
    let (engine, events, compilations) = engine(&directory).await;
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
        *compilations.lock().unwrap(),
        1 + 1,
        "for the key's generation, and once for all jobs"
    );
    assert_eq!(engine.status().keys.len(), 1);
    let priorities: Vec<_> = starts(Stage::Job).map(|event| event.priority).collect();
    assert_eq!(priorities, [Priority::High; 3]);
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
    let (engine, ..) = engine(&directory).await;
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

/// Puts new content at a path as `mv` does.
fn replace(path: &Path, content: &[u8]) {
    let new = path.with_extension("new");
    fs::write(&new, content).unwrap();
    fs::rename(new, path).unwrap();
}

#[tokio::test]
async fn the_files_that_are_at_their_paths_now_are_used() {
    let directory = tempfile::tempdir().unwrap();
    let config = |name: &str| {
        let directory = directory.path().join(name);
        fs::create_dir(&directory).unwrap();
        let params = ParamsDir::new(&directory).insecure(true);
        let proving = params.proving_key(circuit());
        let derived = proving.with_extension("params.derived");
        let paths = [proving, params.verifying_key(circuit()), derived];
        let config = Config::default().device(DeviceChoice::Cpu).params(params);
        (Engine::new(config.derived_keys(directory)).unwrap(), paths)
    };
    let mut keys = Vec::new();
    for name in ["first", "second"] {
        let (engine, paths) = config(name);
        engine.generate_insecure_params(circuit()).await.unwrap();
        keys.push(paths.map(|path| fs::read(path).unwrap()));
    }
    let (engine, [proving, verifying, derived]) = config("served");
    let request = Request::sample(circuit(), 0);
    let inputs = request.check().unwrap().public_inputs(0).unwrap();
    let prove = || engine.prove_filecoin(request.clone());
    let prove_for = async |key: usize| {
        // The engine would notice the files by itself within seconds.
        engine.preload(circuit()).await.unwrap();
        let proved = prove().await.unwrap();
        let key = VerifyingKey::<Bls12>::read(&keys[key][1][..]).unwrap();
        let proof = Proof::read(&proved.bytes[..]).unwrap();
        assert!(verify_proof(&prepare_verifying_key(&key), &proof, &inputs).unwrap());
        proved.key_form
    };
    let problem = async || match prove().await {
        Err(Error::Key { problem, .. }) => problem,
        other => panic!("{other:?}"),
    };

    assert!(matches!(problem().await, KeyProblem::Missing));
    let mut damaged = keys[0][0].clone();
    damaged[keys[0][0].len() - 50] ^= 1;
    replace(&proving, &damaged);
    replace(&verifying, &keys[1][1]);
    assert!(matches!(problem().await, KeyProblem::Unpaired));
    replace(&verifying, &keys[0][1]);
    assert!(matches!(problem().await, KeyProblem::Damaged(_)));
    replace(&proving, &keys[0][0]);
    engine.keep(circuit()).await.unwrap();

    // Between the two renames of a swap, the loaded key serves.
    replace(&proving, &keys[1][0]);
    assert_eq!(prove_for(0).await, KeyForm::Stock);
    replace(&verifying, &keys[1][1]);
    replace(&derived, &keys[0][2]);
    assert_eq!(prove_for(1).await, KeyForm::Stock);
    replace(&derived, &keys[1][2]);
    assert_eq!(prove_for(1).await, KeyForm::Derived);
    let loaded = engine.status().keys;
    assert!(loaded
        .iter()
        .any(|key| key.form == KeyForm::Derived && key.kept));

    fs::remove_file(&proving).unwrap();
    engine.preload(circuit()).await.unwrap();
    engine.evict(circuit()).await.unwrap();
    assert!(matches!(problem().await, KeyProblem::Missing));
}

#[tokio::test]
async fn a_large_request_without_its_key_is_refused_before_its_check() {
    let directory = tempfile::tempdir().unwrap();
    let config = Config::default()
        .device(DeviceChoice::Cpu)
        .params(ParamsDir::new(directory.path()));
    let mut request = Request::new(Kind::PoRep, 8);
    // A check would find that this is no JSON.
    request.vanilla_proof = vec![0; 2 << 20];
    let refusal = Engine::new(config).unwrap().prove_filecoin(request).await;
    assert!(matches!(
        refusal,
        Err(Error::Key {
            problem: KeyProblem::Missing,
            ..
        })
    ));
}

#[tokio::test]
async fn a_bad_sector_that_only_the_witness_hashes_is_named_before_any_proving() {
    let directory = tempfile::tempdir().unwrap();
    let (engine, events, _) = engine(&directory).await;
    let mut request = Request::sample(circuit(), 1);
    request.vanilla_proofs[1][200] ^= 1;
    let expected = request.check().unwrap_err().to_string();
    let error = engine.prove_filecoin(request).await.unwrap_err();
    assert!(
        matches!(&error, Error::Request(bad) if bad.to_string() == expected),
        "{error}"
    );
    let starts = |stage| {
        let events = events.lock().unwrap();
        events
            .iter()
            .filter(|e| e.stage == stage && !e.is_end)
            .count()
    };
    assert_eq!([Stage::Witness, Stage::Device].map(starts), [1, 0]);
}

#[tokio::test]
async fn a_short_post_partition_takes_no_more_memory_than_a_full_one() {
    let directory = tempfile::tempdir().unwrap();
    drop(engine(&directory).await);
    let params = ParamsDir::new(directory.path()).insecure(true);
    let config = Config::default().device(DeviceChoice::Cpu).params(params);
    let starved = Engine::new(config.host_memory(4 << 20)).unwrap();
    let charge = async |sectors| {
        let mut request = Request::sample(circuit(), 0);
        request.vanilla_proofs.truncate(sectors);
        match starved.prove_filecoin(request).await {
            Err(Error::Device(DeviceError::OutOfMemory {
                memory: "the host memory for witnesses",
                needed,
                ..
            })) => needed,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(charge(1).await, charge(2).await);
}
