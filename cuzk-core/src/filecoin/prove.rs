//! One Filecoin request, from its check to the bytes that go on the chain.

use std::sync::Arc;
use std::time::Instant;

use bellperson::groth16::Proof;
use blstrs::Bls12;
use cuzk_filecoin::{CircuitId, Claim, Request};

use super::aggregate::Srs;
use super::{circuits, key_checks};
use crate::schedule::{blocking, prove_partitions, Job, Proved, WitnessCopies, WitnessSource};
use crate::{Error, KeyForm, Stage, Timings};

/// A smaller request is checked before its key is looked for. That takes a moment only, and the
/// request's own fault may be that it names the wrong circuit.
const QUICKLY_CHECKED_BYTES: usize = 1 << 20;

/// A verified proof, as the chain takes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FilecoinProof {
    /// The partitions' 192-byte proofs in order, or for a non-interactive PoRep their aggregate.
    pub bytes: Vec<u8>,
    /// Whether the stock key or a derived one made it.
    pub key_form: KeyForm,
    /// Where the time went.
    pub timings: Timings,
}

/// Checks a request, then proves, verifies and joins its partitions.
pub(super) async fn prove_request(
    job: &Arc<Job>,
    request: Request,
) -> Result<FilecoinProof, Error> {
    let payload =
        request.vanilla_proof.len() + request.vanilla_proofs.iter().map(Vec::len).sum::<usize>();
    if payload >= QUICKLY_CHECKED_BYTES {
        check_key_is_there(job, request.circuit()?).await?;
    }
    let scheduler = job.scheduler.clone();
    // A request is in memory three times: as it came, decoded from base64, and parsed.
    let memory = scheduler
        .memory
        .requests
        .acquire(3 * payload, &job.token)
        .await?;
    // The permit moves with the request, since the check goes on if this future is dropped.
    let check = move || {
        let start = Instant::now();
        let claim = request.check()?;
        let transcript = claim.aggregation_transcript();
        let srs = transcript.map(|_| Srs::read(&scheduler.config, claim.partitions()));
        Ok((Arc::new(claim), srs.transpose()?, start.elapsed(), memory))
    };
    let (claim, srs, check_time, _memory) = job.prepare(Stage::Check, check).await?;

    let circuit = circuits::get_or_register(job, claim.circuit()).await?;
    let witnesses = witness_source(claim.clone());
    let Proved {
        results,
        mut timings,
        key_form,
    } = prove_partitions(job, &circuit, claim.partitions(), witnesses).await?;
    let proofs = results.into_iter().collect::<Result<Vec<_>, _>>()?;

    let start = Instant::now();
    let bytes = match srs {
        Some(srs) => {
            let aggregate = move || srs.aggregate(&circuit.verifying_key, &claim, proofs);
            job.compute(Stage::Finish, aggregate).await?
        }
        None => proofs.iter().flat_map(compressed).collect(),
    };
    timings.finish += start.elapsed();
    timings.check = check_time;
    Ok(FilecoinProof {
        bytes,
        key_form,
        timings,
    })
}

/// Refuses a request whose key is missing or not whole, before it waits for memory and is checked.
async fn check_key_is_there(job: &Job, id: CircuitId) -> Result<(), Error> {
    let scheduler = job.scheduler.clone();
    blocking(move || match scheduler.circuits.get(id) {
        Some(circuit) if circuit.is_serving() => Ok(()),
        _ => key_checks::open_pair(&scheduler.config, id).map(drop),
    })
    .await
}

pub(super) fn witness_source(claim: Arc<Claim>) -> WitnessSource {
    let copies = match claim.is_full_post() {
        true => WitnessCopies::One,
        false => WitnessCopies::Two,
    };
    let mut source = WitnessSource::repeatable(move |partition, recycled| {
        let witness = claim.witness_in(partition, recycled)?;
        Ok((Arc::new(witness), claim.public_inputs(partition)?))
    });
    source.copies = copies;
    source
}

fn compressed(proof: &Proof<Bls12>) -> Vec<u8> {
    let Proof { a, b, c } = proof;
    [
        &a.to_compressed()[..],
        &b.to_compressed(),
        &c.to_compressed(),
    ]
    .concat()
}
