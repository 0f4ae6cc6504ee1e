//! The operations on a request that each kind of proof does in its own way.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::porep::SectorData;
use crate::post::Hashed;
use crate::proof_type::ProofType;
use crate::{porep, post, snap, CircuitId, Claim, Kind, Request, RequestError};

impl Request {
    /// A valid request for sectors that were never sealed, the same for the same `seed`.
    ///
    /// Only the opened parts of their trees exist. The stock verifier accepts the proof; no chain
    /// would, because there the challenges are drawn after the commitment.
    pub fn sample(circuit: CircuitId, seed: u64) -> Self {
        sample(circuit, seed, None)
    }

    /// Decodes the payload and checks every vanilla proof against its commitments and challenges.
    pub fn check(&self) -> Result<Claim, RequestError> {
        self.check_with(Hashed::AllSectors)
    }

    /// The same for a prover, which goes on to the witness. Of a PoSt's sectors it may hash only the
    /// first. If others are bad, [`Claim::witness`] then fails as [`Self::check`] would have.
    #[doc(hidden)]
    pub fn check_before_witness(&self) -> Result<Claim, RequestError> {
        self.check_with(Hashed::FirstSector)
    }

    fn check_with(&self, hashed: Hashed) -> Result<Claim, RequestError> {
        let proof_type = self.proof_type()?;
        let statement = match self.kind {
            Kind::PoRep => porep::check(self, proof_type),
            Kind::Snap => snap::check(self, proof_type),
            Kind::WindowPoSt | Kind::WinningPoSt => post::check(self, proof_type, hashed),
        };
        Ok(Claim::new(proof_type.circuit, statement?))
    }
}

/// Like [`Request::sample`], with a choice of what a PoRep's sector holds. With a derived key, that
/// decides how long its proof takes. The other kinds of proof get their usual sample.
pub fn sample_with_data(circuit: CircuitId, seed: u64, data: SectorData) -> Request {
    sample(circuit, seed, Some(data))
}

fn sample(circuit: CircuitId, seed: u64, data: Option<SectorData>) -> Request {
    let proof_type = ProofType::usual(circuit);
    let mut request = Request::new(circuit.kind, proof_type.number as u64);
    request.request_id = format!("{circuit}-{seed}");
    request.sector_size = circuit.sector_size();
    request.miner_id = 1000;
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    match circuit.kind {
        Kind::PoRep => porep::fill_sample(&mut request, proof_type, data, rng),
        Kind::Snap => snap::fill_sample(&mut request, proof_type, rng),
        Kind::WindowPoSt | Kind::WinningPoSt => post::fill_sample(&mut request, proof_type, rng),
    }
    request
}

/// The partitions that a request has if it is valid, known without decoding it.
pub fn partitions(request: &Request) -> Result<usize, RequestError> {
    let proof_type = request.proof_type()?;
    Ok(match request.kind {
        Kind::PoRep => proof_type.seal().partitions().into(),
        Kind::Snap => filecoin_proofs::partition_count(proof_type.circuit.nodes()),
        Kind::WindowPoSt | Kind::WinningPoSt => 1,
    })
}
