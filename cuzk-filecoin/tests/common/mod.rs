//! Sample requests, and access to the JSON inside a PoRep's.

use base64::engine::general_purpose::STANDARD;
use base64::Engine;
use cuzk_filecoin::Request;
use serde_json::{json, Value};

pub fn sample(circuit: &str) -> Request {
    Request::sample(circuit.parse().unwrap(), 1)
}

pub fn phase1(request: &Request) -> Value {
    let envelope: Value = serde_json::from_slice(&request.vanilla_proof).unwrap();
    let inner = STANDARD.decode(envelope["Phase1Out"].as_str().unwrap());
    serde_json::from_slice(&inner.unwrap()).unwrap()
}

/// Keys come out in alphabetical order, as Go writes them.
pub fn with_phase1(request: &Request, output: &Value) -> Request {
    let mut request = request.clone();
    let envelope = json!({ "Phase1Out": STANDARD.encode(output.to_string()) });
    request.vanilla_proof = envelope.to_string().into_bytes();
    request
}
