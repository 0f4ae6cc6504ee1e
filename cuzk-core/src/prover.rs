//! The handle that proves a registered circuit.

use std::fmt;
use std::sync::{Arc, OnceLock};

use bellpepper_core::Circuit;
use bellperson::groth16::{Proof, VerifyingKey};
use blstrs::{Bls12, Scalar};
use cuzk_synth::Witness;
use parking_lot::Mutex;

use crate::schedule::{prove_partitions, Job, RegisteredCircuit, Scheduler, WitnessAndInputs};
use crate::{Error, Priority};

/// Proves one circuit. [`Engine::register`](crate::Engine::register) makes it. Clones share its
/// key, which is unloaded when the last is dropped.
#[derive(Clone)]
pub struct Prover {
    scheduler: Arc<Scheduler>,
    pub(crate) circuit: Arc<RegisteredCircuit>,
    priority: Priority,
}

impl Prover {
    pub(crate) fn new(scheduler: Arc<Scheduler>, circuit: Arc<RegisteredCircuit>) -> Self {
        let priority = Priority::default();
        Self {
            scheduler,
            circuit,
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
        let job = Job::admit(&self.scheduler, self.priority)?;
        // Synthesis consumes the circuit, so its witness is kept in case the proof is retried.
        let circuit = Mutex::new(Some(circuit));
        let kept = OnceLock::new();
        let witness = move |_, _| -> Result<WitnessAndInputs, Error> {
            if let Some(circuit) = circuit.lock().take() {
                let _ = kept.set(Arc::new(Witness::synthesize(circuit)?));
            }
            let witness = kept
                .get()
                .ok_or_else(|| Error::Aborted("there is no witness".into()))?;
            Ok((witness.clone(), witness.public_inputs()))
        };
        let mut proved = prove_partitions(&job, &self.circuit, 1, Arc::new(witness)).await?;
        Ok(proved.proofs.remove(0))
    }

    /// The verifying key from the key file.
    pub fn verifying_key(&self) -> &VerifyingKey<Bls12> {
        &self.circuit.verifying_key
    }
}

impl fmt::Debug for Prover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Prover").field(&self.circuit.name).finish()
    }
}
