//! Whole circuits against the stock gadgets. `cargo xtask conformance` covers the larger ones.

use cuzk_filecoin::{CircuitId, ConformanceError, Request};

fn conforms(name: &str, seed: u64) {
    let id: CircuitId = name.parse().unwrap();
    let circuit = id.compile().unwrap();
    let request = Request::sample(id, seed);
    request.check_conformance(&circuit, 0, &|_| ()).unwrap();
    let witness = request.check().unwrap().witness(0).unwrap();
    assert_eq!(circuit.first_unsatisfied_row(&witness).unwrap(), None);
}

#[test]
fn porep() {
    conforms("porep-2k", 1);
    conforms("porep-2k", 2);
}

#[test]
fn snap() {
    conforms("snap-2k", 1);
}

#[test]
fn window_post() {
    conforms("wpost-2k", 1);
    conforms("wpost-8m", 2);
}

#[test]
fn winning_post_in_every_tree_shape() {
    conforms("winning-2k", 1);
    conforms("winning-32g", 2);
    conforms("winning-64g", 3);
}

#[test]
fn another_circuit_does_not_conform() {
    let request = Request::sample("wpost-2k".parse().unwrap(), 1);
    let other = "wpost-8m".parse::<CircuitId>().unwrap().compile().unwrap();
    let outcome = request.check_conformance(&other, 0, &|_| ());
    assert!(matches!(outcome, Err(ConformanceError::Mismatch(_))));
}
