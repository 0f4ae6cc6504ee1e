//! Each way in which a request can be wrong has its own message.

mod common;

use common::{phase1, sample, with_phase1};
use cuzk_filecoin::{Kind, Request};
use serde_json::{json, Value};

#[track_caller]
fn refuses(request: &Request, change: impl FnOnce(&mut Request), message: &str) {
    let mut request = request.clone();
    change(&mut request);
    let error = request.check().unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

#[test]
fn post_requests() {
    let window = &sample("wpost-2k");
    refuses(
        window,
        |r| r.vanilla_proofs.clear(),
        "the list of sectors is empty",
    );
    refuses(
        window,
        |r| r.vanilla_proofs[1] = r.vanilla_proofs[0].clone(),
        "is listed more than once",
    );
    refuses(
        window,
        |r| r.vanilla_proofs.push(vec![0; 9]),
        "lists 3 sectors, but this proof type holds 2",
    );
    refuses(
        window,
        |r| r.randomness[31] = 0xff,
        "randomness: not a field element",
    );
    refuses(
        window,
        |r| r.randomness.truncate(31),
        "randomness: has 31 entries, but needs 32",
    );
    refuses(
        window,
        |r| r.randomness[0] ^= 1,
        "randomness: every sector's vanilla proof is whole",
    );
    refuses(
        window,
        |r| {
            r.randomness[0] ^= 1;
            r.vanilla_proofs[1][200] ^= 1;
        },
        "does not open the challenged node",
    );
    refuses(
        window,
        |r| r.vanilla_proofs[1].truncate(5),
        "vanilla_proofs[1]: cut short after 5 bytes",
    );
    refuses(window, |r| r.vanilla_proofs[1].push(0), "bytes remaining");
    // The length of the list of inclusion proofs.
    refuses(
        window,
        |r| r.vanilla_proofs[0][48..56].fill(0xff),
        "a list has more than 66 entries",
    );
}

#[test]
fn every_bad_sector_is_named_and_no_other() {
    let mut request = sample("wpost-2k");
    let number = |entry: &Vec<u8>| u64::from_le_bytes(entry[..8].try_into().unwrap());
    let [first, second] = [0, 1].map(|i| number(&request.vanilla_proofs[i]));
    request.vanilla_proofs[1][200] ^= 1;
    let path = format!("{second} (inclusion_proofs[0].path: does not hash to the root)");
    assert_eq!(
        request.check().unwrap_err().to_string(),
        format!("bad sectors: {path}")
    );
    request.vanilla_proofs[0].truncate(100);
    assert_eq!(
        request.check().unwrap_err().to_string(),
        format!("bad sectors: {first} (vanilla_proofs[0]: cut short after 100 bytes), {path}")
    );
}

#[test]
fn types_that_disagree_with_the_payload() {
    let porep = &sample("porep-2k");
    let snap = &sample("snap-2k");
    let window = &sample("wpost-2k");
    let retype = |kind, number| {
        move |r: &mut Request| (r.kind, r.registered_proof, r.sector_size) = (kind, number, 0)
    };
    refuses(
        porep,
        retype(Kind::PoRep, 20),
        "20 is not a PoRep type; those are 0 to 19",
    );
    refuses(
        window,
        retype(Kind::WindowPoSt, 0),
        "0 is not a WindowPoSt type; those are 5 to 14",
    );
    refuses(
        porep,
        |r| r.sector_size = 4096,
        "sector_size is 4096, but the type's is 2048",
    );
    refuses(
        porep,
        retype(Kind::PoRep, 8),
        "type 8 disagrees with the request's content: the sector was sealed as type 5",
    );
    refuses(
        snap,
        retype(Kind::Snap, 3),
        "the Merkle paths are those of snap-2k",
    );
    refuses(
        window,
        retype(Kind::WindowPoSt, 13),
        "the Merkle paths are those of wpost-2k",
    );
    refuses(
        &sample("winning-2k"),
        retype(Kind::WindowPoSt, 10),
        "has the 66 challenges of WinningPoSt",
    );
    refuses(
        window,
        retype(Kind::Snap, 0),
        "not a vanilla proof of this kind",
    );
}

#[test]
fn fields_of_a_file() {
    for (fields, message) in [
        (
            r#""miner_id": 1"#,
            "proof_kind: must be one of POREP_SEAL_COMMIT, ",
        ),
        (r#""proof_kind": 5"#, "proof_kind: must be one of"),
        (
            r#""proof_kind": 3, "priority": "URGENT""#,
            "priority: must be one of LOW, ",
        ),
        (
            r#""proof_kind": 3, "miner_id": 1.5"#,
            "miner_id: invalid value",
        ),
        (
            r#""proof_kind": 3, "miner_id": 1e19"#,
            "miner_id: invalid value",
        ),
        (
            r#""proof_kind": 3, "miner_id": -1"#,
            "miner_id: invalid type",
        ),
        (
            r#""proof_kind": 3, "partition_index": 4294967296"#,
            "is out of range",
        ),
        (
            r#""proof_kind": 3, "randomness": "***""#,
            "randomness: bad base64",
        ),
        (
            r#""minerId": 1, "miner_id": 2"#,
            "duplicate field `miner_id`",
        ),
    ] {
        let error = Request::from_json(format!("{{{fields}}}").as_bytes(), None).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn snap_requests() {
    let snap = &sample("snap-2k");
    refuses(
        snap,
        |r| r.vanilla_proofs.clear(),
        "vanilla_proofs: has 0 entries, but needs 1",
    );
    refuses(
        snap,
        |r| r.comm_r_old[0] ^= 1,
        "to the request's comm_r_old",
    );
    refuses(
        snap,
        |r| r.comm_r_new[0] ^= 1,
        "to the request's comm_r_new",
    );
    refuses(
        snap,
        |r| r.comm_d_new[0] ^= 1,
        "proof_d_new.root: is not the commitment",
    );
    refuses(
        snap,
        |r| r.comm_d_new.fill(0xff),
        "comm_d_new: not a field element",
    );
    refuses(
        &sample("snap-8m"),
        |r| r.vanilla_proofs.swap(0, 1),
        "vanilla_proofs[0].challenge_proofs[0]",
    );
}

#[test]
fn porep_requests() {
    let request = sample("porep-2k");
    let edit = |pointer: &str, change: &dyn Fn(&mut Value), message: &str| {
        let mut output = phase1(&request);
        change(output.pointer_mut(pointer).unwrap());
        refuses(&with_phase1(&request, &output), |_| (), message);
    };
    let flip = &|value: &mut Value| value[0] = json!(value[0].as_u64().unwrap() ^ 1);
    let shorten = &|value: &mut Value| drop(value.as_array_mut().unwrap().pop());
    let in_challenge = |rest: &str| format!("/vanilla_proofs/StackedDrg2KiBV1/0/1/{rest}");

    edit(
        "/seed",
        &|seed| *seed = json!(vec![0; 32]),
        "seed: is all zeros",
    );
    edit("/seed", flip, "does not open the challenged node");
    edit("/comm_r", flip, "comm_r: is not the hash");
    edit(
        "/comm_r",
        &|value| *value = json!(vec![255; 32]),
        "comm_r: not a field element",
    );
    edit(
        "/vanilla_proofs/StackedDrg2KiBV1",
        &|list| *list = Value::Null,
        "has 0 entries, but needs 1",
    );
    edit(
        "/vanilla_proofs/StackedDrg2KiBV1/0",
        shorten,
        "vanilla_proofs[0]: has 1 entries, but needs 2",
    );
    // The stock vanilla check lets these through, and the circuit is then not satisfied.
    edit(
        &in_challenge("replica_column_proofs/exp_parents"),
        shorten,
        "[0][1].replica_column_proofs.exp_parents: has 7 entries",
    );
    edit(
        &in_challenge("labeling_proofs/1/parents/20"),
        flip,
        "[0][1].labeling_proofs[1]: disagrees",
    );
    edit(
        &in_challenge("replica_column_proofs/drg_parents/2/column/rows"),
        shorten,
        "drg_parents[2].column.rows: has 1 entries",
    );
    edit(
        &in_challenge("comm_d_proofs/data/Single/path/path/3/index"),
        &|index| *index = json!(9),
        "comm_d_proofs.path: does not open",
    );
}
