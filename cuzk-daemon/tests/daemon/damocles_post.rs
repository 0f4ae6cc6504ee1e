//! The PoSt stages of `cuzk processor`, on sectors that the stock crates have sealed.

#[allow(dead_code)]
#[path = "../../../cuzk-bench/tests/sealed/sector.rs"]
mod sector;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use base64::prelude::{Engine, BASE64_STANDARD};
use filecoin_proofs_api::post::{verify_window_post, verify_winning_post};
use filecoin_proofs_api::{
    PublicReplicaInfo, RegisteredPoStProof as PoSt, RegisteredSealProof as Seal, SectorId,
};
use rustix::fs::{mknodat, FileType, Mode, CWD};
use serde::{Deserialize, Serialize};
use serde_json::{json, Value};
use vc_processors::core::Task;

use self::sector::{Sector, PROVER, RANDOMNESS};
use crate::damocles::processor_with;
use crate::harness::{sample, Daemon};

#[derive(Debug, Serialize, Deserialize)]
struct WindowPoSt(Value);

#[derive(Debug, Serialize, Deserialize)]
struct WindowPoStOutput {
    proofs: Vec<String>,
    faults: Vec<u64>,
}

impl Task for WindowPoSt {
    const STAGE: &str = "window_post";
    type Output = WindowPoStOutput;
}

#[derive(Debug, Serialize, Deserialize)]
struct WinningPoSt(Value);

#[derive(Debug, Serialize, Deserialize)]
struct WinningPoStOutput {
    proofs: Vec<String>,
}

impl Task for WinningPoSt {
    const STAGE: &str = "winning_post";
    type Output = WinningPoStOutput;
}

/// Sectors 1 to `count`, of which the second is snapped.
fn seal(root: &Path, count: u64) -> Vec<Sector> {
    // The stock sealer writes its cache of parents without a lock.
    static SEALING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _alone = SEALING.lock();
    let seal = |number| {
        let sector = Sector::seal(root, Seal::StackedDrg2KiBV1_1, number);
        if number == 2 {
            sector.snapped()
        } else {
            sector
        }
    };
    (1..=count).map(seal).collect()
}

fn task<'a>(proof_type: PoSt, sectors: impl IntoIterator<Item = &'a Sector>) -> Value {
    let replica = |sector: &Sector| {
        json!({
            "sector_id": sector.number,
            "comm_r": sector.sealed.comm_r,
            "cache_dir": sector.directory,
            "sealed_file": sector.replica(),
        })
    };
    let replicas: Vec<_> = sectors.into_iter().map(replica).collect();
    json!({ "miner_id": 1000, "proof_type": proof_type, "replicas": replicas, "seed": RANDOMNESS })
}

fn on_chain<'a>(
    proof_type: PoSt,
    sectors: impl IntoIterator<Item = &'a Sector>,
) -> BTreeMap<SectorId, PublicReplicaInfo> {
    let info = |sector: &Sector| PublicReplicaInfo::new(proof_type, sector.sealed.comm_r);
    (sectors.into_iter())
        .map(|sector| (sector.number.into(), info(sector)))
        .collect()
}

fn only_proof(proofs: &[String]) -> Vec<u8> {
    assert_eq!(proofs.len(), 1);
    BASE64_STANDARD.decode(&proofs[0]).unwrap()
}

#[tokio::test]
async fn a_window_post_names_all_bad_sectors_at_once_and_is_then_proved_without_them() {
    sample("wpost-2k", 0);
    let daemon = Daemon::start(&[]).await;
    let mut sectors = seal(daemon.directory.path(), 10);
    let file = |number: usize, name| sectors[number - 1].directory.join(name);
    // 1 is lost, 3 is damaged, 4 hangs, 6 has the files of 5, and 8 has another CommR on the chain.
    fs::remove_file(file(1, "replica")).unwrap();
    fs::write(file(3, "replica"), [1; 2048]).unwrap();
    fs::remove_file(file(4, "p_aux")).unwrap();
    mknodat(CWD, file(4, "p_aux"), FileType::Fifo, Mode::RUSR, 0).unwrap();
    sectors[5].directory = sectors[4].directory.clone();
    sectors[7].sealed.comm_r = sectors[8].sealed.comm_r;
    let bad = [1, 3, 4, 6, 8];

    let process = processor_with::<WindowPoSt>(&daemon, &["--sector-timeout", "15s"]);
    // The challenges of the first type depend on each sector's position.
    let types = [PoSt::StackedDrgWindow2KiBV1, PoSt::StackedDrgWindow2KiBV1_2];
    for answer in types.map(|proof_type| process(WindowPoSt(task(proof_type, &sectors)))) {
        let output = answer.await.unwrap().unwrap();
        assert_eq!((output.proofs.len(), &output.faults[..]), (0, &bad[..]));
    }

    // The manager puts a good sector in the place of each bad one. These make three partitions.
    let substitute = |sector| Some(sector).filter(|s: &&Sector| !bad.contains(&s.number));
    let good: Vec<_> = (sectors.iter().rev())
        .map(|sector| substitute(sector).unwrap_or(&sectors[6]))
        .collect();
    for proof_type in types {
        let output = process(WindowPoSt(task(proof_type, good.clone())));
        let output = output.await.unwrap().unwrap();
        assert!(output.faults.is_empty());
        let (proof, replicas) = (
            only_proof(&output.proofs),
            on_chain(proof_type, good.clone()),
        );
        assert_eq!(proof.len(), 3 * 192);
        let verify = |randomness| {
            verify_window_post(randomness, &[(proof_type, &proof)], &replicas, PROVER).unwrap()
        };
        assert!(verify(&RANDOMNESS) && !verify(&[4; 32]));
    }
}

#[tokio::test]
async fn a_winning_post_is_proved_or_says_why_not() {
    const TYPE: PoSt = PoSt::StackedDrgWinning2KiBV1;
    sample("winning-2k", 0);
    let daemon = Daemon::start(&["srs.preload = ['winning-2k']"]).await;
    let mut sectors = seal(daemon.directory.path(), 2);
    let process = processor_with::<WinningPoSt>(&daemon, &[]);
    let answer = async |task| process(WinningPoSt(task)).await.unwrap();

    let proof = only_proof(&answer(task(TYPE, &sectors[1..])).await.unwrap().proofs);
    let replicas = on_chain(TYPE, &sectors[1..]);
    assert!(verify_winning_post(&RANDOMNESS, &proof, &replicas, PROVER).unwrap());

    sectors[0].sealed.comm_r = sectors[1].sealed.comm_r;
    let mut unmasked = task(TYPE, &sectors[1..]);
    unmasked["seed"] = json!(vec![0xff; 32]);
    for (task, reason) in [
        (task(TYPE, &sectors[..1]), "do not have the sector's CommR"),
        (task(TYPE, &sectors), "cannot have 2 sectors"),
        (task(TYPE, &sectors[..0]), "cannot have 0 sectors"),
        (
            task(PoSt::StackedDrgWindow2KiBV1, &sectors[1..]),
            "not a WinningPoSt type",
        ),
        (unmasked, "the seed gives no challenges"),
    ] {
        let error = answer(task).await.unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}

#[tokio::test]
async fn a_post_without_a_daemon_ends_at_its_time_limit() {
    let daemon = Daemon::stopped(&[], "");
    let sectors = seal(daemon.directory.path(), 1);
    let process = processor_with::<WindowPoSt>(&daemon, &["--post-timeout", "20s"]);
    let answer = process(WindowPoSt(task(PoSt::StackedDrgWindow2KiBV1_2, &sectors)));
    let error = answer.await.unwrap().unwrap_err();
    assert!(error.contains("no proof within 20s"), "{error}");
}
