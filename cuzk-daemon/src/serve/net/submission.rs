//! Decodes the message of `SubmitProof` or `Prove`: its first fields while it is still being
//! uploaded, and then all of it.

use std::mem::take;

use blake2b_simd::blake2bp;
use cuzk_client::history::Record;
use cuzk_client::wire::{self, ProveRequest, SubmitProofRequest, KINDS};
use cuzk_client::AtFault;
use cuzk_core::filecoin::{CircuitId, Request};
use prost::bytes::Bytes;
use prost::encoding::{decode_key, decode_varint, skip_field, DecodeContext, WireType};
use prost::Message;
use tonic::Status;

use crate::serve::jobs::class::Class;
use crate::serve::report::history::shortened_request_id;

/// A decoded field costs many times its least size on the wire, so their number is limited. The
/// fullest WindowPoSt partition has 2,349 vanilla proofs.
const MAX_FIELDS: usize = 1 << 14;

/// The two methods that submit a proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    SubmitProof,
    /// Its message wraps that of `SubmitProof`.
    Prove,
}

impl Method {
    pub fn of(path: &str) -> Option<Self> {
        match path.rsplit('/').next()? {
            "SubmitProof" => Some(Self::SubmitProof),
            "Prove" => Some(Self::Prove),
            _ => None,
        }
    }

    /// The fields that `start` holds whole. Generated encoders write fields in the order of their
    /// numbers, which puts the kind before the proofs.
    pub fn peek(self, mut start: &[u8]) -> SubmitProofRequest {
        let mut head = SubmitProofRequest::default();
        if self == Self::Prove {
            let is_wrapper = decode_key(&mut start) == Ok((1, WireType::LengthDelimited));
            if !is_wrapper || decode_varint(&mut start).is_err() {
                return head;
            }
        }
        while let Ok((number, form)) = decode_key(&mut start) {
            let merged = head.merge_field(number, form, &mut start, DecodeContext::default());
            if merged.is_err() {
                break;
            }
        }
        head
    }

    pub fn decode(self, message: Bytes) -> Result<SubmitProofRequest, Status> {
        if count_fields(&message, self == Self::Prove) > MAX_FIELDS {
            return Err(Status::invalid_argument(format!(
                "the message has more than {MAX_FIELDS} fields or vanilla proofs"
            )));
        }
        let decoded = match self {
            Self::SubmitProof => SubmitProofRequest::decode(message).map(Some),
            Self::Prove => ProveRequest::decode(message).map(|wrapper| wrapper.submit),
        };
        // gRPC's own libraries give this code to a message that does not decode.
        let decoded = decoded.map_err(|error| Status::internal(error.to_string()));
        let decoded = decoded.map_err(|status| AtFault::Request.mark(status))?;
        decoded.ok_or_else(|| Status::invalid_argument("submit is missing"))
    }
}

/// Counts fields until there are too many, or until one is malformed, which decoding then reports.
fn count_fields(mut bytes: &[u8], is_wrapper: bool) -> usize {
    let mut count = 0;
    while count <= MAX_FIELDS {
        let Ok((number, form)) = decode_key(&mut bytes) else {
            break;
        };
        count += 1;
        let mut content = bytes;
        // A group's members are counted as the fields that they are.
        let is_bracket = matches!(form, WireType::StartGroup | WireType::EndGroup);
        if !is_bracket && skip_field(form, number, &mut bytes, DecodeContext::default()).is_err() {
            break;
        }
        if is_wrapper && (number, form) == (1, WireType::LengthDelimited) {
            let length = decode_varint(&mut content).unwrap_or_default();
            count += count_fields(&content[..length as usize], false);
        }
    }
    count
}

/// The circuit that a message asks for, if its first fields name one.
pub fn circuit(message: &SubmitProofRequest) -> Option<CircuitId> {
    let request = Request::new(wire::kind(message.proof_kind)?, message.registered_proof);
    request.circuit().ok()
}

/// Writes into a record what a message says of itself. One that is not whole may end before its
/// miner and its sector, so they are left out.
pub fn describe(record: &mut Record, message: &SubmitProofRequest, is_whole: bool) {
    let kind = wire::kind(message.proof_kind);
    record.request_id = shortened_request_id(&message.request_id);
    record.kind = kind.map(|kind| KINDS[wire::index(kind)].1.into());
    record.circuit = circuit(message).map(|circuit| circuit.to_string());
    record.miner = is_whole.then_some(message.miner_id);
    record.sector =
        (is_whole && Class::of(kind) == Class::Sealing).then_some(message.sector_number);
}

/// The request as the engine takes it, and its job's id: a digest of every field except `request_id`.
pub fn identify(mut message: SubmitProofRequest) -> Result<(String, Request), Status> {
    // The proofs are hashed where they lie, and only the small fields are encoded for it.
    let request_id = take(&mut message.request_id);
    let proof = take(&mut message.vanilla_proof);
    let proofs = take(&mut message.vanilla_proofs);
    let mut hasher = blake2bp::Params::new().hash_length(16).to_state();
    for part in [&message.encode_to_vec(), &proof]
        .into_iter()
        .chain(&proofs)
    {
        hasher
            .update(&(part.len() as u64).to_le_bytes())
            .update(part);
    }
    let digest = hasher.finalize();
    message.request_id = request_id;
    message.vanilla_proof = proof;
    message.vanilla_proofs = proofs;
    let kind = message.proof_kind;
    let bad_kind = || Status::invalid_argument(format!("proof_kind is {kind}, not 1 to 4"));
    let request = message.into_request().ok_or_else(bad_kind)?;
    Ok((digest.to_hex().to_string(), request))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encodings(submit: SubmitProofRequest) -> [(Method, Vec<u8>); 2] {
        let plain = submit.encode_to_vec();
        let submit = Some(submit);
        [
            (Method::SubmitProof, plain),
            (Method::Prove, ProveRequest { submit }.encode_to_vec()),
        ]
    }

    #[test]
    fn the_kind_is_read_from_any_start_of_a_message_or_not_at_all() {
        let submit = SubmitProofRequest {
            request_id: "\u{10}\u{4}".into(),
            proof_kind: 3,
            vanilla_proof: vec![0x10; 300],
            ..Default::default()
        };
        for ((method, bytes), needed) in encodings(submit).into_iter().zip([6, 9]) {
            for length in 0..bytes.len() {
                let head = method.peek(&bytes[..length]);
                assert_eq!(head.proof_kind, if length >= needed { 3 } else { 0 });
                assert!(length < needed || head.request_id == "\u{10}\u{4}");
            }
        }
    }

    #[test]
    fn the_kind_is_found_behind_fields_with_higher_numbers() {
        let miner = SubmitProofRequest {
            miner_id: 1000,
            ..Default::default()
        };
        let kind = SubmitProofRequest {
            proof_kind: 4,
            ..Default::default()
        };
        let start = [miner.encode_to_vec(), kind.encode_to_vec()].concat();
        assert_eq!(Method::SubmitProof.peek(&start).proof_kind, 4);
    }

    #[test]
    fn an_id_depends_on_where_each_byte_is_and_not_on_the_name() {
        let id = |name: &str, proof: &[u8], proofs: &[&[u8]]| {
            let message = SubmitProofRequest {
                request_id: name.into(),
                proof_kind: 1,
                vanilla_proof: proof.into(),
                vanilla_proofs: proofs.iter().map(|&proof| proof.into()).collect(),
                ..Default::default()
            };
            identify(message).unwrap().0
        };
        assert_eq!(id("one", b"ab", &[]), id("other", b"ab", &[]));
        let ids = [
            id("", b"ab", &[]),
            id("", b"a", &[b"b"]),
            id("", b"", &[b"ab"]),
            id("", b"ab", &[b""]),
        ];
        assert_eq!(std::collections::BTreeSet::from(ids).len(), 4);
    }

    #[test]
    fn the_fullest_partition_is_decoded_and_a_heap_of_empty_fields_is_not() {
        for (proofs, is_decoded) in [(2349, true), (MAX_FIELDS + 1, false)] {
            let submit = SubmitProofRequest {
                vanilla_proofs: vec![Vec::new(); proofs],
                ..Default::default()
            };
            for (method, bytes) in encodings(submit.clone()) {
                assert_eq!(
                    method.decode(bytes.into()).ok(),
                    is_decoded.then(|| submit.clone())
                );
            }
        }
        // Protobuf merges a field that comes again, so the proofs can be spread over many wrappers.
        let one_proof = [0x0a, 2, 0x5a, 0];
        assert!(Method::Prove.decode(one_proof.repeat(100).into()).is_ok());
        assert!(Method::Prove
            .decode(one_proof.repeat(MAX_FIELDS).into())
            .is_err());
    }
}
