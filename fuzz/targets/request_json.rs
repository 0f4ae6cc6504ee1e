//! A request's file. One that is read must be written and read again without a change.

#![no_main]

use cuzk_core::filecoin::Request;
use cuzk_fuzz::{samples, seed};

fn seeds() -> Vec<Vec<u8>> {
    let [porep, _, window, _] = samples();
    let wrapped = [&b"{\"submit\":"[..], &window.to_json(), b"}"].concat();
    let requests = samples().map(|request| request.to_json());
    // A PoRep's envelope is lotus-bench's c1.json.
    [&requests[..], &[wrapped, porep.vanilla_proof]].concat()
}

libfuzzer_sys::fuzz_target!(init: seed("request_json", seeds()), |input: &[u8]| {
    for miner in [None, Some(1000)] {
        if let Ok(request) = Request::from_json(input, miner) {
            let _ = request.circuit();
            assert_eq!(Request::from_json(&request.to_json(), None).ok(), Some(request));
        }
    }
});
