//! No value of any field, in any form of request, takes more than five times its size to refuse.

mod common;

use std::alloc::System;

use base64::prelude::{Engine, BASE64_STANDARD};
use cap::Cap;
use common::{phase1, sample, with_phase1};
use cuzk_filecoin::Request;
use serde_json::{json, Value};

const SIZE: usize = 2 << 20;
const PLACEHOLDER: &str = "the wasteful value";

/// An allocation beyond the limit aborts the test, so this file has only one.
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

/// The document with each of its fields and first entries replaced in turn, and with a further field.
fn variants(document: &Value) -> Vec<Value> {
    let mut all = vec![json!(PLACEHOLDER)];
    let children: Vec<_> = match document {
        Value::Object(fields) => {
            all.push(json!({ PLACEHOLDER: 0 }));
            fields.keys().map(|name| format!("/{name}")).collect()
        }
        Value::Array(entries) if !entries.is_empty() => vec!["/0".into()],
        _ => Vec::new(),
    };
    for child in children {
        // Deeper levels repeat the same few types.
        for variant in variants(document.pointer(&child).unwrap())
            .into_iter()
            .take(40)
        {
            all.push(document.clone());
            *all.last_mut().unwrap().pointer_mut(&child).unwrap() = variant;
        }
    }
    all
}

/// The input is not counted by `read`, so that may take four times its size.
fn within_five_times(input_bytes: usize, read: impl FnOnce()) {
    ALLOCATOR
        .set_limit(ALLOCATOR.allocated() + 4 * input_bytes)
        .unwrap();
    read();
    ALLOCATOR.set_limit(usize::MAX).unwrap();
}

#[test]
fn wasteful_values_are_refused_in_a_small_multiple_of_their_size() {
    let string = |unit: &str| format!("\"{}\"", unit.repeat(SIZE / unit.len()));
    let values = [
        string("\x7f"),
        string("\\b"),
        string("x"),
        // As many control bytes as are let through.
        string(&format!("\x7f{}", "x".repeat(15))),
        format!("[{}\"\"]", "\"\",".repeat(SIZE / 3)),
    ];
    let texts = |document: &Value| {
        let documents = variants(document)
            .into_iter()
            .map(|variant| variant.to_string());
        let quoted = format!("\"{PLACEHOLDER}\"");
        let values = &values;
        documents.flat_map(move |text| {
            let quoted = quoted.clone();
            values
                .iter()
                .map(move |value| text.replace(&quoted, value).into_bytes())
        })
    };
    let is_brief = |error: String| assert!(error.len() < 1000);
    let check = |request: Request| {
        within_five_times(request.vanilla_proof.len(), || {
            let _ = request.check().map_err(|error| is_brief(error.to_string()));
        })
    };

    let file: Value = serde_json::from_slice(&sample("snap-2k").to_json()).unwrap();
    let envelope =
        json!({ "SectorNum": 1, "Phase1Out": BASE64_STANDARD.encode("{}"), "SectorSize": 2048 });
    for text in [&file, &json!({ "submit": file }), &envelope]
        .into_iter()
        .flat_map(texts)
    {
        within_five_times(text.len(), || {
            let _ =
                Request::from_json(&text, Some(1000)).map_err(|error| is_brief(error.to_string()));
        });
    }

    let porep = sample("porep-2k");
    // The first check starts the threads and computes the constants.
    with_phase1(&porep, &phase1(&porep)).check().unwrap();
    let with_envelope = |vanilla_proof| {
        let mut request = porep.clone();
        request.vanilla_proof = vanilla_proof;
        request
    };
    texts(&envelope).map(with_envelope).for_each(check);
    let wrap = |text| {
        json!({ "Phase1Out": BASE64_STANDARD.encode(text) })
            .to_string()
            .into_bytes()
    };
    texts(&phase1(&porep))
        .map(wrap)
        .map(with_envelope)
        .for_each(check);
}
