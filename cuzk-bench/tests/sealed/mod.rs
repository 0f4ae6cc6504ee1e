//! The stock crates seal the sectors and judge the proofs; only the proving is ours.

mod sector;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use cuzk_core::filecoin::{CircuitId, Kind, ParamsDir, Request};
use cuzk_core::{Config, DeviceChoice, Engine, KeyForm};
use filecoin_proofs_api::{
    post, seal, update, PublicReplicaInfo, RegisteredPoStProof as PoSt,
    RegisteredSealProof as Seal, RegisteredUpdateProof, SectorId,
};

use self::sector::{post_requests, Sector, PROVER, RANDOMNESS, SEED, TICKET};

/// Generates the keys that `store` lacks, and links them all into `params`, which a test may change.
/// PoRep and SnapDeals also get derived keys, which stay in the store and serve later tests too.
async fn link_keys(device: DeviceChoice, store: &Path, params: &ParamsDir) {
    let store = ParamsDir::new(store).insecure(true);
    let config = Config::default().device(device).params(store.clone());
    fs::create_dir(params.path()).unwrap();
    for circuit in ["porep-2k", "snap-2k", "wpost-2k", "winning-2k"] {
        let circuit: CircuitId = circuit.parse().unwrap();
        let mut config = config.clone();
        let mut files = vec![store.proving_key(circuit), store.verifying_key(circuit)];
        if matches!(circuit.kind(), Kind::PoRep | Kind::Snap) {
            config = config.derived_keys(store.path());
            files.push(store.proving_key(circuit).with_added_extension("derived"));
        }
        if !files.iter().all(|file| file.exists()) {
            // An interrupted run, or another test, may have left some of them.
            files.iter().for_each(|file| _ = fs::remove_file(file));
            let engine = Engine::new(config).unwrap();
            engine.generate_insecure_params(circuit).await.unwrap();
        }
        symlink(store.proving_key(circuit), params.proving_key(circuit)).unwrap();
        symlink(store.verifying_key(circuit), params.verifying_key(circuit)).unwrap();
    }
    symlink(store.aggregation_srs(), params.aggregation_srs()).unwrap();
}

pub async fn prove_everything(device: DeviceChoice, key_store: &Path) {
    let root = tempfile::tempdir().unwrap();
    let params = ParamsDir::new(root.path().join("keys")).insecure(true);
    std::env::set_var("FIL_PROOFS_PARAMETER_CACHE", params.path());
    std::env::set_var("FIL_PROOFS_PARENT_CACHE", root.path().join("parents"));
    link_keys(device, key_store, &params).await;
    let config = Config::default().device(device).params(params.clone());
    let engine = Engine::new(config.clone()).unwrap();
    let sectors = [
        (7, Seal::StackedDrg2KiBV1),
        (8, Seal::StackedDrg2KiBV1_1),
        (20, Seal::StackedDrg2KiBV1_1_Feat_SyntheticPoRep),
        (21, Seal::StackedDrg2KiBV1_2_Feat_NonInteractivePoRep),
    ]
    .map(|(number, seal)| Sector::seal(root.path(), seal, number));

    posts(&engine, &sectors).await;
    snap(&engine, &sectors[1]).await;
    porep(&engine, &sectors[0]).await;
    // The variants share one circuit. With the derived key, a partition takes half as long.
    drop(engine);
    let engine = Engine::new(config.clone().derived_keys(key_store)).unwrap();
    for sector in &sectors[1..] {
        porep(&engine, sector).await;
    }
    assert_eq!(engine.status().keys[0].form, KeyForm::Derived);

    // An engine that has read the SRS keeps it, so only a new one misses the file.
    fs::remove_file(params.aggregation_srs()).unwrap();
    let error = (Engine::new(config).unwrap())
        .prove_filecoin(sectors[3].porep_request())
        .await
        .unwrap_err();
    assert_eq!(error.kind(), cuzk_core::ErrorKind::BadInput);
    assert!(error
        .to_string()
        .contains("v28-fil-inner-product-v1.srs\": the file is missing"));
}

/// Also has `cuzk verify`'s way to the stock verifier judge the proof.
async fn prove(engine: &Engine, request: Request) -> Vec<u8> {
    let claim = request.check().unwrap();
    let proof = engine.prove_filecoin(request).await.unwrap().bytes;
    assert!(claim.verify_with_stock(&proof).unwrap(), "{claim:?}");
    proof
}

async fn porep(engine: &Engine, sector: &Sector) {
    // The adapters send a non-interactive PoRep in compact form. Both forms must hold.
    let request = sector.porep_request();
    let inputs = request.check().unwrap().public_inputs(0).unwrap();
    let request = cuzk_filecoin::compact(request).unwrap();
    assert_eq!(request.check().unwrap().public_inputs(0).unwrap(), inputs);
    let is_compact = request.vanilla_proof.starts_with(b"cuzk phase1 1\n");
    assert_eq!(is_compact, request.registered_proof >= 15);
    let proof = prove(engine, request).await;
    let sealed = &sector.sealed;
    let verify = |number: u64| {
        let id = number.into();
        seal::verify_seal(
            sealed.registered_proof,
            sealed.comm_r,
            sealed.comm_d,
            PROVER,
            id,
            TICKET,
            SEED,
            &proof,
        )
        .unwrap()
    };
    assert!(verify(sector.number) && !verify(sector.number + 1));
}

async fn snap(engine: &Engine, sector: &Sector) {
    let (request, [old, new, data]) = sector.snap_request();
    let proof = prove(engine, request).await;
    let registered = RegisteredUpdateProof::StackedDrg2KiBV1;
    let verify = |old, new| {
        update::verify_empty_sector_update_proof(registered, &proof, old, new, data).unwrap()
    };
    assert!(verify(old, new) && !verify(new, old));
}

fn replicas(registered: PoSt, sectors: &[Sector]) -> BTreeMap<SectorId, PublicReplicaInfo> {
    let replica = |s: &Sector| {
        (
            s.number.into(),
            PublicReplicaInfo::new(registered, s.sealed.comm_r),
        )
    };
    sectors.iter().map(replica).collect()
}

async fn posts(engine: &Engine, sectors: &[Sector]) {
    let other_randomness = [4; 32];
    // A short partition alone; then a full one, followed by a short one or by a full one.
    for registered in [PoSt::StackedDrgWindow2KiBV1, PoSt::StackedDrgWindow2KiBV1_2] {
        for sectors in [&sectors[..1], &sectors[..3], sectors] {
            let mut proof = Vec::new();
            for request in post_requests(Kind::WindowPoSt, registered, sectors) {
                proof.extend(prove(engine, request).await);
            }
            let replicas = replicas(registered, sectors);
            let verify = |randomness| {
                post::verify_window_post(randomness, &[(registered, &proof)], &replicas, PROVER)
                    .unwrap()
            };
            assert!(verify(&RANDOMNESS) && !verify(&other_randomness));
        }
    }

    let registered = PoSt::StackedDrgWinning2KiBV1;
    let winner = &sectors[2..3];
    let proof = prove(
        engine,
        post_requests(Kind::WinningPoSt, registered, winner).remove(0),
    )
    .await;
    let replicas = replicas(registered, winner);
    let verify =
        |randomness| post::verify_winning_post(randomness, &proof, &replicas, PROVER).unwrap();
    assert!(verify(&RANDOMNESS) && !verify(&other_randomness));
}
