//! The operations on a request that each kind of proof does in its own way.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::proof_type::ProofType;
use crate::{porep, post, snap, CircuitId, Claim, Kind, Request, RequestError};

impl Request {
    /// A valid request for sectors that were never sealed, the same for the same `seed`.
    ///
    /// Only the opened parts of their trees exist. The stock verifier accepts the proof; no chain
    /// would, because there the challenges are drawn after the commitment.
    pub fn sample(circuit: CircuitId, seed: u64) -> Self {
        let proof_type = ProofType::usual(circuit);
        let mut request = Self::new(circuit.kind, proof_type.number as u64);
        request.request_id = format!("{circuit}-{seed}");
        request.sector_size = circuit.sector_size();
        request.miner_id = 1000;
        let fill = match circuit.kind {
            Kind::PoRep => porep::fill_sample,
            Kind::Snap => snap::fill_sample,
            Kind::WindowPoSt | Kind::WinningPoSt => post::fill_sample,
        };
        fill(
            &mut request,
            proof_type,
            &mut ChaCha8Rng::seed_from_u64(seed),
        );
        request
    }

    /// Decodes the payload and checks every vanilla proof against its commitments and challenges.
    pub fn check(&self) -> Result<Claim, RequestError> {
        let proof_type = self.proof_type()?;
        let check = match self.kind {
            Kind::PoRep => porep::check,
            Kind::Snap => snap::check,
            Kind::WindowPoSt | Kind::WinningPoSt => post::check,
        };
        Ok(Claim::new(proof_type.circuit, check(self, proof_type)?))
    }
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
