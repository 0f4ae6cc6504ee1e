//! A proof as people have it in a file: raw, as text, or among the lines that lotus-bench prints.

use std::path::Path;

use base64::prelude::{Engine, BASE64_STANDARD};

use crate::failure::Failure;
use crate::files;

/// The largest proof, an aggregate, has 23,092 bytes.
const MAX_BYTES: usize = 1 << 20;
const PARTITION_BYTES: usize = 192;
/// lotus-bench prints a seal's proof after the first, and an update's after the second.
const LABELS: [&str; 2] = ["proof:", "p:"];

/// Fails for a file that holds no proof at all, about which a verifier could say nothing.
pub fn read(path: &Path, is_aggregate: bool) -> Result<Vec<u8>, Failure> {
    let file = files::read(path, MAX_BYTES)?;
    let not_a_proof = |why: &str| files::bad_file(path, format_args!("not a proof file: {why}"));
    // A raw proof is never text, since each of its points begins with a byte above 127.
    let proof = match str::from_utf8(&file) {
        Ok(text) => decode(text).ok_or_else(|| {
            not_a_proof(
                "it is neither hexadecimal nor base64, and has no such line after `proof:` or `p:`",
            )
        })?,
        Err(_) if is_aggregate => file,
        Err(_) => without_line_end(file),
    };
    match proof.len() {
        bytes @ PARTITION_BYTES.. if is_aggregate || bytes % PARTITION_BYTES == 0 => Ok(proof),
        bytes => Err(not_a_proof(&format!(
            "it holds {bytes} bytes, and a proof has {PARTITION_BYTES} for each partition"
        ))),
    }
}

fn without_line_end(mut raw: Vec<u8>) -> Vec<u8> {
    let whole = raw.len() - raw.len() % PARTITION_BYTES;
    if raw[whole..].trim_ascii().is_empty() {
        raw.truncate(whole);
    }
    raw
}

fn decode(text: &str) -> Option<Vec<u8>> {
    fn after_label(line: &str) -> Option<&str> {
        LABELS
            .iter()
            .find_map(|label| line.trim_start().strip_prefix(label))
    }
    let text = text.trim_start_matches('\u{feff}');
    // A proof that stands alone may be wrapped over several lines.
    let alone = after_label(text).unwrap_or(text);
    let mut candidates = [alone]
        .into_iter()
        .chain(text.lines().filter_map(after_label));
    candidates.find_map(|candidate| {
        let digits: String = candidate.split_whitespace().collect();
        let digits = digits.trim_matches('"');
        let as_hex = hex::decode(digits.strip_prefix("0x").unwrap_or(digits));
        as_hex.ok().or_else(|| BASE64_STANDARD.decode(digits).ok())
    })
}
