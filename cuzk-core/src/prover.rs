//! A registered circuit.

use std::fmt;
use std::ops::AddAssign;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bellpepper_core::Circuit;
use bellperson::groth16::{Proof, VerifyingKey};
use blstrs::{Bls12, Scalar};
use cuzk_synth::Witness;

use crate::schedule::{lock, Prepared, Program, Scheduler};
use crate::{Error, Priority, StageTimes};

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

/// Proves one circuit. [`Engine::register`](crate::Engine::register) makes it. Clones share its
/// key, which is unloaded when the last is dropped.
#[derive(Clone)]
pub struct Prover {
    scheduler: Arc<Scheduler>,
    pub(crate) program: Arc<Program>,
    priority: Priority,
}

impl Prover {
    pub(crate) fn new(scheduler: Arc<Scheduler>, program: Arc<Program>) -> Self {
        let priority = Priority::default();
        Self {
            scheduler,
            program,
            priority,
        }
    }

    /// A clone whose proofs have this priority.
    pub fn with_priority(&self, priority: Priority) -> Self {
        Self {
            priority,
            ..self.clone()
        }
    }

    /// Proves the registered circuit with these values. Dropping the future cancels the work.
    pub async fn prove<C>(&self, circuit: C) -> Result<Proof<Bls12>, Error>
    where
        C: Circuit<Scalar> + Send + 'static,
    {
        let awaited = self.scheduler.admit(self.priority)?;
        // Synthesis uses up the circuit, so its witness is kept for a retry.
        let (circuit, kept) = (Mutex::new(Some(circuit)), OnceLock::new());
        let prepare = move |_, _| -> Result<Prepared, Error> {
            if let Some(circuit) = lock(&circuit).take() {
                let _ = kept.set(Arc::new(Witness::synthesize(circuit)?));
            }
            let witness = kept
                .get()
                .ok_or_else(|| Error::Aborted("there is no witness".into()))?;
            Ok((witness.clone(), witness.public_inputs()))
        };
        let (mut proofs, _) = awaited.0.prove(&self.program, 1, Arc::new(prepare)).await?;
        Ok(proofs.remove(0))
    }

    /// The verifying key from the key file.
    pub fn verifying_key(&self) -> &VerifyingKey<Bls12> {
        &self.program.verifying
    }
}

impl fmt::Debug for Prover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Prover").field(&self.program.name).finish()
    }
}
