//! A circuit whose key is loaded.

#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::AddAssign;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellpepper_core::Circuit;
use bellperson::groth16::{Proof, VerifyingKey};
use blstrs::{Bls12, Scalar};
use cuzk_gpu::{KeyShape, LoadedKey};
use cuzk_synth::{CompiledCircuit, Witness};

use crate::engine::Workers;
use crate::key::KeyFile;
use crate::{groth16, Engine, Error, StageTimes};

/// Where the time for a proof went, summed over its partitions. The stages of different
/// partitions overlap, so the sum exceeds the time that the caller waited.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timings {
    /// Decoding and checking the request.
    pub check: Duration,
    /// Computing witnesses.
    pub witness: Duration,
    /// The device's work.
    pub device: StageTimes,
    /// Blinding, verifying and aggregating.
    pub finish: Duration,
}

impl AddAssign for Timings {
    fn add_assign(&mut self, other: Self) {
        self.check += other.check;
        self.witness += other.witness;
        self.device += other.device;
        self.finish += other.finish;
    }
}

/// Proves one circuit. [`Engine::register`] makes it, and clones share its key.
#[derive(Clone)]
pub struct Prover {
    pub(crate) key: Arc<Key>,
    workers: Workers,
}

pub(crate) struct Key {
    pub path: PathBuf,
    pub verifying: VerifyingKey<Bls12>,
    shape: Arc<KeyShape>,
    loaded: Box<dyn LoadedKey>,
}

impl Prover {
    pub(crate) fn load(
        engine: &Engine,
        circuit: CompiledCircuit<Scalar>,
        file: &KeyFile,
    ) -> Result<Self, Error> {
        let shape = Arc::new(KeyShape::new(circuit));
        file.check_counts(&shape)?;
        let key = Key {
            path: file.path().into(),
            verifying: file.verifying_key()?,
            loaded: file.load(engine, shape.clone())?,
            shape,
        };
        Ok(Self {
            key: Arc::new(key),
            workers: engine.workers.clone(),
        })
    }

    /// Proves the registered circuit with these values.
    ///
    /// Dropping the future cancels a proof that has not started; one that has runs to its end.
    pub async fn prove<C>(&self, circuit: C) -> Result<Proof<Bls12>, Error>
    where
        C: Circuit<Scalar> + Send + 'static,
    {
        let key = self.key.clone();
        let work = move || {
            let witness = Witness::synthesize(circuit)?;
            Ok(key.prove(&witness, &witness.public_inputs())?.0)
        };
        self.workers.start(work).await.finish().await
    }

    /// The verifying key from the key file.
    pub fn verifying_key(&self) -> &VerifyingKey<Bls12> {
        &self.key.verifying
    }
}

impl fmt::Debug for Prover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Prover").field(&self.key.path).finish()
    }
}

impl Key {
    /// The one way to a proof: it is blinded, and it verifies for `inputs`.
    pub fn prove(
        &self,
        witness: &Witness<Scalar>,
        inputs: &[Scalar],
    ) -> Result<(Proof<Bls12>, Timings), Error> {
        let circuit = self.shape.circuit();
        circuit.check_shape(witness)?;
        let (sums, device) = self.loaded.prove(witness)?;
        let start = Instant::now();
        let proof = groth16::blind(&self.verifying, &groth16::assemble(&self.verifying, &sums));
        if !groth16::verify(&self.verifying, &proof, inputs) {
            let key = self.path.clone();
            let row = circuit.first_unsatisfied_row(witness)?;
            return Err(row.map_or(Error::Rejected { key }, |row| Error::Unsatisfied { row }));
        }
        let timings = Timings {
            device,
            finish: start.elapsed(),
            ..Timings::default()
        };
        Ok((proof, timings))
    }
}
