//! Strangers' bytes: no mutation of a valid request panics, allocates much, or passes unnoticed.

mod common;

use std::alloc::System;

use cap::Cap;
use common::{phase1, sample, with_phase1};
use cuzk_filecoin::Request;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{json, Value};

/// An allocation beyond this aborts the test.
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, 64 << 20);

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn mutate(bytes: &mut Vec<u8>, at: Index, how: u8, number: u64) {
    let at = at.index(bytes.len());
    match how % 5 {
        0 => bytes[at] ^= 1 << (number % 8),
        1 => bytes.truncate(at),
        2 => drop(bytes.remove(at)),
        3 => bytes.insert(at, number as u8),
        // Lengths lie near the start, and are multiples of 8 from it.
        _ => {
            let at = at % 128 / 8 * 8;
            bytes[at..at + 8].copy_from_slice(&(number >> (number % 64)).to_le_bytes());
        }
    }
}

fn is_refused_in_one_line(request: &Request) -> bool {
    request
        .check()
        .is_err_and(|error| !error.to_string().contains(char::is_control))
}

#[test]
fn every_change_to_a_bincode_proof_is_refused() {
    for circuit in ["snap-2k", "wpost-2k", "winning-2k"] {
        let valid = sample(circuit);
        proptest!(config(), |(entry: Index, at: Index, how: u8, number: u64)| {
            let mut request = valid.clone();
            mutate(entry.get_mut(&mut request.vanilla_proofs), at, how, number);
            prop_assert!(request == valid || is_refused_in_one_line(&request));
        });
    }
}

#[test]
fn a_witness_reports_what_the_check_before_it_has_left_out() {
    let valid = sample("wpost-2k");
    let left_to_witness = std::cell::Cell::new(0);
    let change = any::<(Index, Index, u8, u64)>();
    proptest!(config(), |(changes in prop::collection::vec(change, 0..3))| {
        let mut request = valid.clone();
        for (entry, at, how, number) in changes {
            let entry = entry.get_mut(&mut request.vanilla_proofs);
            if entry.len() > 128 {
                mutate(entry, at, how, number);
            }
        }
        let claim = request.check_before_witness();
        let is_claimed = claim.is_ok();
        let error = claim.and_then(|claim| claim.witness(0)).err().map(|e| e.to_string());
        left_to_witness.set(left_to_witness.get() + u32::from(is_claimed && error.is_some()));
        prop_assert_eq!(error, request.check().err().map(|e| e.to_string()));
    });
    assert!(left_to_witness.get() > 0);
}

/// Follows `path` down the tree, for as long as there is a way.
fn descend<'a>(value: &'a mut Value, path: &[Index]) -> &'a mut Value {
    let (Some((step, rest)), true) = (path.split_first(), value.is_array() || value.is_object())
    else {
        return value;
    };
    let children: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        other => other
            .as_object_mut()
            .unwrap()
            .values_mut()
            .filter(|v| !v.is_null())
            .collect(),
    };
    let chosen = step.index(children.len());
    descend(children.into_iter().nth(chosen).unwrap(), rest)
}

#[test]
fn every_change_to_a_porep_proof_is_refused() {
    let valid = sample("porep-2k");
    let original = phase1(&valid);
    proptest!(config(), |(path in prop::collection::vec(any::<Index>(), 0..20), how: u8, number: u64)| {
        let mut output = original.clone();
        match (descend(&mut output["vanilla_proofs"], &path), how % 4) {
            (Value::Array(items), 0) => drop(items.pop()),
            (Value::Array(items), 1) => items.push(items[0].clone()),
            (Value::Array(items), 2) => items.reverse(),
            (value, 3) => *value = Value::Null,
            (value, _) => *value = json!(number >> (number % 64)),
        }
        prop_assert!(output == original || is_refused_in_one_line(&with_phase1(&valid, &output)));
    });
}

#[test]
fn a_changed_file_is_refused_or_still_satisfies_its_circuit() {
    let valid = sample("wpost-2k");
    let text = valid.to_json();
    let circuit = valid.circuit().unwrap().compile().unwrap();
    proptest!(config(), |(at: Index, near_start: bool, how: u8, number: u64)| {
        let mut head = text.clone();
        let tail = head.split_off(if near_start { 250 } else { text.len() });
        mutate(&mut head, at, how, number);
        match Request::from_json(&[head, tail].concat(), None).and_then(|r| r.check()) {
            Ok(claim) => {
                let row = circuit.first_unsatisfied_row(&claim.witness(0).unwrap());
                prop_assert_eq!(row.unwrap(), None);
            }
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    });
}

#[test]
fn long_or_deep_json_is_refused_without_being_built() {
    let entries = vec!["\"\""; 1 << 20].join(",");
    for (text, message) in [
        (
            format!("{{\"vanilla_proofs\":[{entries}]}}"),
            "more than 2349 entries",
        ),
        (
            format!("{{\"Phase1Out\":{}", "[".repeat(1 << 20)),
            "EOF while parsing",
        ),
        (format!("{{\"{}\":1}}", "x".repeat(1 << 20)), "xxx…"),
    ] {
        let error = Request::from_json(text.as_bytes(), None)
            .unwrap_err()
            .to_string();
        assert!(error.contains(message) && error.len() < 500, "{error}");
    }
}
