//! One Filecoin request, from its check to the bytes that go on the chain.

use std::sync::Arc;
use std::time::Instant;

use bellperson::groth16::Proof;
use blstrs::Bls12;
use cuzk_filecoin::{CircuitId, Claim, Kind, Request};

use super::aggregate::Srs;
use super::circuits;
use crate::job::Job;
use crate::prove::{prove_partitions, Proved, WitnessCopies, WitnessSource};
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
        // A key that is missing or not whole is found before the request waits for memory.
        circuits::open(job, &circuits::handle(&job.scheduler, request.circuit()?)).await?;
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
        let claim = request.check_before_witness()?;
        let transcript = claim.aggregation_transcript();
        let srs = transcript.map(|_| Srs::of_engine(&scheduler));
        Ok((Arc::new(claim), srs.transpose()?, start.elapsed(), memory))
    };
    let (claim, srs, check_time, _memory) = job.prepare(Stage::Check, check).await?;

    let circuit = circuits::handle(&job.scheduler, claim.circuit());
    let stock = circuits::open(job, &circuit).await?;
    let witnesses = witness_source(claim.clone());
    let proved = prove_partitions(job, &circuit, &stock.shape, claim.partitions(), witnesses);
    let Proved { results, key_form } = proved.await?;
    let proofs = results.into_iter().collect::<Result<Vec<_>, _>>()?;

    let start = Instant::now();
    let bytes = match srs {
        Some(srs) => {
            let aggregate = move || srs.aggregate(&stock.verifying_key, &claim, proofs);
            let aggregated = job.compute(Stage::Finish, aggregate).await;
            aggregated.inspect_err(|_| *job.scheduler.aggregation_powers.lock() = None)?
        }
        None => proofs.iter().flat_map(compressed).collect(),
    };
    let mut timings = *job.timings.lock();
    timings.finish += start.elapsed();
    timings.check = check_time;
    Ok(FilecoinProof {
        bytes,
        key_form,
        timings,
    })
}

/// A PoSt's witness is written in place, and the others are joined from traces.
pub(super) fn witness_copies(circuit: CircuitId) -> WitnessCopies {
    match circuit.kind() {
        Kind::WindowPoSt | Kind::WinningPoSt => WitnessCopies::One,
        _ => WitnessCopies::Two,
    }
}

pub(super) fn witness_source(claim: Arc<Claim>) -> WitnessSource {
    let copies = witness_copies(claim.circuit());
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
