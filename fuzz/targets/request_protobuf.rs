//! The messages of `SubmitProof` and `Prove`, from their first bytes to the check of their request.

#![no_main]

use cuzk_client::wire::{ProveRequest, SubmitProofRequest};
use cuzk_fuzz::{samples, seed};
use prost::Message;

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    samples().into_iter().flat_map(|request| {
        let submit = SubmitProofRequest::from(request);
        let plain = submit.encode_to_vec();
        let submit = Some(submit);
        [plain, ProveRequest { submit }.encode_to_vec()]
    })
}

libfuzzer_sys::fuzz_target!(init: seed("request_protobuf", seeds()), |input: &[u8]| {
    for request in cuzk_daemon::fuzzing::submissions(input) {
        let _ = request.check();
    }
});
