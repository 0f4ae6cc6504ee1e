//! Requests as people have them all mean the same as the clean file.

mod common;

use common::{phase1, sample, with_phase1};
use cuzk_filecoin::{prover_id, CircuitId, Request};
use filecoin_proofs_api::{PartitionProofBytes, RegisteredPoStProof, RegisteredUpdateProof};
use serde_json::{json, Map, Value};

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap().to_owned();
    words.fold(first, |name, word| {
        name + &word[..1].to_uppercase() + &word[1..]
    })
}

fn spellings(request: &Request) -> Vec<Vec<u8>> {
    let clean: Map<String, Value> = serde_json::from_slice(&request.to_json()).unwrap();
    let rewrite = |change: &dyn Fn(&str, &Value) -> (String, Value)| {
        let fields = clean.iter().map(|(name, value)| change(name, value));
        Value::Object(fields.collect()).to_string()
    };
    let pretty = serde_json::to_string_pretty(&clean).unwrap();
    let texts = [
        rewrite(&|name, value| (camel_case(name), value.clone())),
        rewrite(&|name, value| match value {
            Value::Number(number) => (name.into(), number.to_string().into()),
            _ => (name.into(), value.clone()),
        }),
        rewrite(&|name, value| match name {
            "proof_kind" => (name.into(), json!(request.kind as u8 + 1)),
            "priority" => (name.into(), json!(3)),
            _ => (name.into(), value.clone()),
        }),
        pretty.replace("\"sector_size\": 2048", "\"sector_size\": 2048.0"),
        // Protobuf's JSON takes null for a default, and either base64 alphabet without padding.
        pretty.replace("\"partition_index\": 0", "\"partition_index\": null"),
        pretty.replace('+', "-").replace('/', "_").replace('=', ""),
        format!("\u{feff}{}\r\n", pretty.replace('\n', "\r\n")),
    ];
    let utf16 = format!("\u{feff}{pretty}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    texts
        .map(String::into_bytes)
        .into_iter()
        .chain([request.to_json(), utf16])
        .collect()
}

#[test]
fn every_spelling_gives_the_same_request() {
    for circuit in ["porep-2k", "snap-2k", "wpost-2k", "winning-2k"] {
        let mut request = sample(circuit);
        request.priority = 3;
        request.miner_id = u64::MAX;
        for (number, text) in spellings(&request).iter().enumerate() {
            assert!(
                Request::from_json(text, None).unwrap() == request,
                "{circuit}, spelling {number}"
            );
        }
    }
}

fn inputs(request: &Request) -> Vec<blstrs::Scalar> {
    request.check().unwrap().public_inputs(0).unwrap()
}

fn array(bytes: &[u8]) -> [u8; 32] {
    bytes.try_into().unwrap()
}

#[test]
fn the_stock_provers_arguments_give_the_same_statement() {
    let samples = ["porep-2k", "snap-2k", "wpost-2k", "winning-2k"].map(sample);
    let [porep, snap, window, winning] = &samples;
    let prover = prover_id(porep.miner_id);
    let output = serde_json::from_value(phase1(porep)).unwrap();
    let partitions = snap.vanilla_proofs.iter().cloned();
    let made = [
        Request::porep(&output, prover, porep.sector_number.into()).unwrap(),
        Request::snap(
            RegisteredUpdateProof::StackedDrg2KiBV1,
            partitions.map(PartitionProofBytes).collect(),
            array(&snap.comm_r_old),
            array(&snap.comm_r_new),
            array(&snap.comm_d_new),
        ),
        Request::window_post(
            RegisteredPoStProof::StackedDrgWindow2KiBV1_2,
            &array(&window.randomness),
            prover,
            &window.vanilla_proofs,
            window.partition_index as usize,
        )
        .unwrap(),
        Request::winning_post(
            RegisteredPoStProof::StackedDrgWinning2KiBV1,
            &array(&winning.randomness),
            prover,
            &winning.vanilla_proofs,
        )
        .unwrap(),
    ];
    for (made, sample) in made.iter().zip(&samples) {
        assert_eq!(inputs(made), inputs(sample), "{}", sample.kind);
    }
}

#[test]
fn the_stock_provers_arguments_are_kept_exactly_or_refused() {
    let window = RegisteredPoStProof::StackedDrgWindow2KiBV1_2;
    let post = |post_type, id, index| Request::window_post(post_type, &[0; 32], id, &[], index);
    for miner in [0, 127, 128, u64::MAX] {
        let request = post(window, prover_id(miner), 3).unwrap();
        assert_eq!((request.miner_id, request.partition_index), (miner, 3));
    }
    let winning = RegisteredPoStProof::StackedDrgWinning2KiBV1;
    for (outcome, complaint) in [
        (post(window, [1; 32], 0), "prover_id: must be a miner's"),
        (post(window, [0xff; 32], 0), "prover_id: must be a miner's"),
        (post(window, prover_id(1), 1 << 32), "partition_index"),
        (post(winning, prover_id(1), 0), "is not a WindowPoSt type"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn a_c1_json_needs_only_its_miner() {
    let request = sample("porep-2k");
    let c1 = [b"\xef\xbb\xbf", &request.vanilla_proof[..]].concat();
    let read = |miner| Request::from_json(&c1, miner);
    assert_eq!(inputs(&read(Some(1000)).unwrap()), inputs(&request));
    assert!(read(None)
        .unwrap_err()
        .to_string()
        .contains("miner's number"));
    let stranger = read(Some(1001)).unwrap().check().unwrap_err();
    assert!(stranger
        .to_string()
        .contains("replica_id: does not follow from miner 1001"));
}

#[test]
fn a_c1_json_may_have_further_fields() {
    let request = sample("porep-2k");
    let c1 = [br#"{"Commit1Took": [1.5], "#, &request.vanilla_proof[1..]].concat();
    let read = Request::from_json(&c1, Some(1000)).unwrap();
    assert_eq!(inputs(&read), inputs(&request));
}

#[test]
fn gos_key_order_and_supraseals_label_do_not_matter() {
    let request = sample("porep-2k");
    let mut output = phase1(&request);
    output["registered_proof"] = "StackedDrg32GiBV1_1".into();
    assert_eq!(inputs(&with_phase1(&request, &output)), inputs(&request));
}

#[test]
fn neither_do_the_order_of_sectors_or_a_missing_size() {
    let request = sample("wpost-2k");
    let mut changed = request.clone();
    changed.vanilla_proofs.reverse();
    changed.sector_size = 0;
    assert_eq!(inputs(&changed), inputs(&request));
}

#[test]
fn samples_are_valid_and_differ_by_seed() {
    // The two largest WindowPoSts take too long here; `cargo xtask conformance` covers them.
    let quick = |c: &CircuitId| !["wpost-32g", "wpost-64g"].contains(&c.to_string().as_str());
    for circuit in CircuitId::all().filter(quick) {
        let request = Request::sample(circuit, 5);
        assert_eq!(request.check().unwrap().circuit(), circuit);
        if circuit.sector_size() == 2048 {
            assert!(request == Request::sample(circuit, 5));
            assert_ne!(inputs(&request), inputs(&Request::sample(circuit, 6)));
        }
    }
}

#[test]
fn a_sample_sector_is_empty_or_has_no_node_twice_on_a_path() {
    let opened_nodes = |data| {
        let request = cuzk_filecoin::sample_with_data("porep-8m".parse().unwrap(), 1, data);
        request.check().unwrap();
        let output = phase1(&request);
        let opening = &output["vanilla_proofs"]["StackedDrg8MiBV1"][0][0]["comm_d_proofs"];
        let opening = &opening["data"]["Single"];
        let levels = opening["path"]["path"].as_array().unwrap();
        let siblings = levels.iter().map(|level| &level["hashes"][0]);
        let nodes = [&opening["leaf"]].into_iter().chain(siblings);
        nodes.map(|node| node.to_string()).collect::<Vec<_>>()
    };
    let zero = serde_json::to_string(&[0; 32]).unwrap();
    assert_eq!(
        opened_nodes(cuzk_filecoin::SectorData::Empty)[..2],
        [&*zero; 2]
    );
    let random = opened_nodes(cuzk_filecoin::SectorData::Random);
    let different: std::collections::HashSet<_> = random.iter().chain([&zero]).collect();
    assert_eq!(different.len(), 1 + 18 + 1);
}

#[test]
fn a_wrapped_request_is_read_and_the_bare_output_of_phase_1_is_named() {
    let request = sample("porep-2k");
    let wrapped = [b"{\"submit\": ", &request.to_json()[..], b"}"].concat();
    assert!(Request::from_json(&wrapped, None).unwrap() == request);
    let error = Request::from_json(br#"{"submit": {"proof_kin": 1}}"#, None).unwrap_err();
    assert!(error.to_string().contains("submit.proof_kin"), "{error}");

    let bare = phase1(&request).to_string();
    let error = Request::from_json(bare.as_bytes(), Some(1000)).unwrap_err();
    assert!(
        error.to_string().contains("bare output of commit phase 1"),
        "{error}"
    );
}

#[test]
fn text_before_the_json_is_quoted() {
    let error = Request::from_json(b"```json\n{}\n```", None).unwrap_err();
    assert!(
        error.to_string().contains("begins with \"```json"),
        "{error}"
    );
}

#[test]
fn randomness_that_was_not_masked_is_named() {
    for circuit in ["wpost-2k", "winning-2k"] {
        let mut samples = (0..).map(|seed| Request::sample(circuit.parse().unwrap(), seed));
        // With bit 254 set, such a value is still below the modulus.
        let mut request = samples
            .find(|request| request.randomness[31] < 0x30)
            .unwrap();
        request.randomness[31] |= 0x40;
        let error = request.check().unwrap_err().to_string();
        assert!(error.starts_with("randomness: it is not masked"), "{error}");
    }
}
