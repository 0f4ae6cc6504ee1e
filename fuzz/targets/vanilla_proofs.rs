//! The first vanilla proof of an otherwise valid request, without the encodings around it.

#![no_main]

use std::sync::LazyLock;

use base64::prelude::{Engine, BASE64_STANDARD};
use cuzk_core::filecoin::{Kind, Request};
use cuzk_filecoin::{porep_request, Phase1Text, ProvedSector};
use cuzk_fuzz::{for_parser, phase1_output, samples, seed};
use serde_json::Value;

const COMPACT_POREP: u8 = 4;

static SAMPLES: LazyLock<[Request; 4]> = LazyLock::new(samples);

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let output = String::from_utf8(phase1_output(&SAMPLES[0])).expect("it is JSON");
    let compact = porep_request(15, 1000, 1, Phase1Text::Json(&output)).expect("it can be read");
    let of_samples = (0..).zip(&*SAMPLES).map(|(index, request)| {
        let proof = match request.kind {
            Kind::PoRep => phase1_output(request),
            _ => request.vanilla_proofs[0].clone(),
        };
        let is_valid = with_proof(request, &proof).check().is_ok();
        assert!(is_valid, "a seed must reach the end of the check");
        for_parser(index, proof)
    });
    of_samples.chain([for_parser(COMPACT_POREP, compact.vanilla_proof)])
}

fn with_proof(sample: &Request, proof: &[u8]) -> Request {
    let mut request = sample.clone();
    if request.kind == Kind::PoRep {
        let mut envelope: Value =
            serde_json::from_slice(&request.vanilla_proof).expect("it is JSON");
        envelope["Phase1Out"] = BASE64_STANDARD.encode(proof).into();
        request.vanilla_proof = envelope.to_string().into();
    } else {
        request.vanilla_proofs[0] = proof.into();
    }
    request
}

libfuzzer_sys::fuzz_target!(init: seed("vanilla_proofs", seeds()), |input: &[u8]| {
    match input {
        [COMPACT_POREP, payload @ ..] => {
            let mut request = SAMPLES[0].clone();
            request.vanilla_proof = payload.into();
            let _ = request.check();
        }
        [parser, proof @ ..] => {
            let _ = ProvedSector::read(proof);
            let _ = with_proof(&SAMPLES[usize::from(parser % 4)], proof).check();
        }
        [] => {}
    }
});
