//! A line from damocles, and the parameters of a call from Lotus, up to the daemon's request.

#![no_main]

use base64::prelude::{Engine, BASE64_STANDARD};
use cid::multihash::Multihash;
use cuzk_adapters::{damocles, lotus};
use cuzk_fuzz::{phase1_output, samples, seed};
use serde_json::{json, Value};

fn link(codec: u64, hash: u64, commitment: &[u8]) -> Value {
    let hash = Multihash::wrap(hash, commitment).expect("a commitment has 32 bytes");
    json!({ "/": cid::Cid::new_v1(codec, hash).to_string() })
}

/// The adapters do not look into vanilla proofs, so these have short ones.
fn seeds() -> [Vec<u8>; 9] {
    let [porep, snap, ..] = samples();
    let mut output: Value = serde_json::from_slice(&phase1_output(&porep)).expect("it is JSON");
    output["vanilla_proofs"] = json!({});
    let proof = &snap.vanilla_proofs[0][..16];
    let mut prover_id = [0_u8; 32];
    prover_id[0] = 100;
    let c2 = json!({ "c1out": output, "prover_id": prover_id, "sector_id": 1, "miner_id": 100 });
    let snap_prove = json!({
        "registered_proof": "StackedDrg2KiBV1",
        "vannilla_proofs": [proof],
        "comm_r_old": snap.comm_r_old,
        "comm_r_new": snap.comm_r_new,
        "comm_d_new": snap.comm_d_new,
    });
    let sector = json!({ "ID": { "Miner": 100, "Number": 1 }, "ProofType": 5 });
    let mut non_interactive = c2.clone();
    non_interactive["c1out"]["registered_proof"] =
        "StackedDrg2KiBV1_2_Feat_NonInteractivePoRep".into();
    non_interactive["c1out"]["vanilla_proofs"] = json!({ "StackedDrg2KiBV1": [] });
    let replica = json!({ "sector_id": 1, "comm_r": snap.comm_r_old, "cache_dir": "cache", "sealed_file": "sealed" });
    let post = |proof_type| json!({ "miner_id": 100, "proof_type": proof_type, "replicas": [replica], "seed": snap.comm_r_new });
    let challenged = json!([{
        "SealProof": 5,
        "SectorNumber": 1,
        "SealedCID": link(0xf102, 0xb401, &snap.comm_r_old),
        "Challenge": [3, 4],
        "Update": false,
    }]);
    let randomness = BASE64_STANDARD.encode(&snap.comm_r_new);
    let tasks = [
        json!({ "id": 3, "task": non_interactive }),
        json!({ "id": 4, "task": post("StackedDrgWindow2KiBV1_2") }),
        json!({ "id": 5, "task": post("StackedDrgWinning2KiBV1") }),
        json!([10, 100, challenged, 0, randomness]),
        json!([0, 100, challenged, randomness]),
        json!({ "id": 1, "task": c2 }),
        json!({ "id": 2, "task": snap_prove }),
        json!([sector, BASE64_STANDARD.encode(output.to_string())]),
        json!([
            sector,
            link(0xf102, 0xb401, &snap.comm_r_old),
            link(0xf102, 0xb401, &snap.comm_r_new),
            link(0xf101, 0x1012, &snap.comm_d_new),
            [BASE64_STANDARD.encode(proof)],
        ]),
    ];
    tasks.map(|task| {
        let task = task.to_string().into_bytes();
        assert_eq!(requests(&task), 1, "a seed must be a valid task");
        task
    })
}

/// The number of parsers that make a request of this input.
fn requests(input: &[u8]) -> usize {
    damocles::fuzzing::requests(input).len() + lotus::fuzzing::requests(input).len()
}

libfuzzer_sys::fuzz_target!(init: seed("adapters", seeds()), |input: &[u8]| {
    requests(input);
});
