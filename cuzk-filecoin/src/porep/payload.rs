//! The two forms in which a request carries the output of commit phase 1.
//!
//! Curio's is JSON in base64 in an envelope of JSON, which takes 650 MB for a 32 GiB non-interactive
//! PoRep and so fits in no message. The compact form is [`COMPACT`] and then the same fields as bincode,
//! in a fifth of that.

use base64::prelude::{Engine, BASE64_STANDARD};
use filecoin_proofs_api::ApiFeature;

use super::wire::{self, Phase1Output, PAYLOAD};
use crate::untrusted::from_json;
use crate::wire::{append_bincode, from_bincode, Base64};
use crate::{Fault, Kind, Request, RequestError};

/// No JSON starts so. The digit is the form's version.
const COMPACT: &[u8] = b"cuzk phase1 1\n";

/// The output of commit phase 1, as a caller has it.
#[derive(Clone, Copy, Debug)]
pub enum Phase1Text<'a> {
    /// Its JSON.
    Json(&'a str),
    /// That in base64, as a JSON string with its quotation marks.
    Base64String(&'a str),
}

/// A PoRep request. That of a non-interactive PoRep is compact, and any other has Curio's form.
pub fn porep_request(
    seal_type: u64,
    miner: u64,
    sector: u64,
    phase1: Phase1Text<'_>,
) -> Result<Request, RequestError> {
    let mut request = Request::new(Kind::PoRep, seal_type);
    let size = request.circuit()?.sector_size();
    request.sector_size = size;
    request.miner_id = miner;
    request.sector_number = sector;
    if is_non_interactive(&request) {
        let output = match phase1 {
            Phase1Text::Json(json) => from_json(json.as_bytes()),
            Phase1Text::Base64String(text) => {
                from_json(text.as_bytes()).and_then(|Base64(json)| from_json(&json))
            }
        };
        request.vanilla_proof = to_compact(&output.map_err(|error| Fault::new(PAYLOAD, error))?);
        return Ok(request);
    }
    // A value of 50 MB is written once, into its final place.
    let mut envelope = format!(r#"{{"SectorNum":{sector},"Phase1Out":"#);
    match phase1 {
        Phase1Text::Base64String(text) => envelope.push_str(text),
        Phase1Text::Json(json) => {
            envelope.push('"');
            BASE64_STANDARD.encode_string(json, &mut envelope);
            envelope.push('"');
        }
    }
    envelope.push_str(&format!(r#","SectorSize":{size}}}"#));
    request.vanilla_proof = envelope.into_bytes();
    Ok(request)
}

/// Gives a non-interactive PoRep the compact form, and leaves every other request as it is.
pub fn compact(mut request: Request) -> Result<Request, RequestError> {
    if is_non_interactive(&request) {
        request.vanilla_proof = to_compact(&read(&std::mem::take(&mut request.vanilla_proof))?);
    }
    Ok(request)
}

fn is_non_interactive(request: &Request) -> bool {
    let seal_type = request
        .proof_type()
        .ok()
        .filter(|_| request.kind == Kind::PoRep);
    seal_type.is_some_and(|found| {
        found
            .seal()
            .feature_enabled(ApiFeature::NonInteractivePoRep)
    })
}

fn to_compact(output: &Phase1Output) -> Vec<u8> {
    append_bincode(COMPACT.into(), output)
}

/// Decodes either form.
pub(super) fn read(payload: &[u8]) -> Result<Phase1Output, Fault> {
    match payload.strip_prefix(COMPACT) {
        Some(bincode) => from_bincode("vanilla_proof", bincode),
        None => wire::open(payload),
    }
}
