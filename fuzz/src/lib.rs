//! What the fuzz targets share. Each target writes its seeds into its corpus when it starts.

#![forbid(unsafe_code)]

use std::fs;
use std::path::Path;

use base64::prelude::{Engine, BASE64_STANDARD};
use cuzk_core::filecoin::Request;

/// A valid request of each kind: PoRep, SnapDeals, WindowPoSt and WinningPoSt.
pub fn samples() -> [Request; 4] {
    let sample = |name: &str| Request::sample(name.parse().expect("it names a circuit"), 0);
    ["porep-2k", "snap-2k", "wpost-2k", "winning-2k"].map(sample)
}

/// The JSON of commit phase 1 in a PoRep's request.
pub fn phase1_output(porep: &Request) -> Vec<u8> {
    let envelope: serde_json::Value =
        serde_json::from_slice(&porep.vanilla_proof).expect("a sample's envelope is JSON");
    let encoded = envelope["Phase1Out"].as_str().unwrap_or_default();
    BASE64_STANDARD.decode(encoded).expect("it holds base64")
}

/// An input for a target with several parsers, which its first byte chooses from.
pub fn for_parser(parser: u8, input: impl AsRef<[u8]>) -> Vec<u8> {
    [&[parser], input.as_ref()].concat()
}

/// Adds inputs to the corpus that cargo-fuzz keeps for this target.
pub fn seed(target: &str, inputs: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("corpus")
        .join(target);
    fs::create_dir_all(&corpus).expect("the corpus can be made");
    for (index, input) in inputs.into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), input).expect("a seed can be written");
    }
}
