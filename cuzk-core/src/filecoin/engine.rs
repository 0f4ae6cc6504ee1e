//! The methods of [`Engine`] for Filecoin's proofs.

use cuzk_filecoin::{CircuitId, Kind, Request};

use super::priorities::{default_priority, priority};
use super::prove::{prove_request, FilecoinProof};
use super::{aggregate, circuits};
use crate::key::{self, NewFile};
use crate::schedule::{blocking, preload_key, Job};
use crate::{Engine, Error};

impl Engine {
    /// Loads a circuit's key on every device now, so that its first request need not wait.
    pub async fn preload(&self, circuit: CircuitId) -> Result<(), Error> {
        let job = Job::admit(&self.scheduler, default_priority(circuit.kind()))?;
        let key = circuits::get_or_register(&job, circuit)
            .await?
            .proving_key();
        preload_key(&job, &key).await
    }

    /// Loads a circuit's key, and exempts it from eviction until [`Self::evict`] is called.
    pub async fn keep(&self, circuit: CircuitId) -> Result<(), Error> {
        let job = Job::admit(&self.scheduler, default_priority(circuit.kind()))?;
        let key = circuits::get_or_register(&job, circuit)
            .await?
            .proving_key();
        key.cached.set_kept(true);
        preload_key(&job, &key).await
    }

    /// Stops keeping a circuit's key, and unloads it wherever it is not in use. Returns whether it
    /// was unloaded anywhere.
    pub async fn evict(&self, circuit: CircuitId) -> Result<bool, Error> {
        let Some(circuit) = self.scheduler.circuits.get(&circuit.to_string()) else {
            return Ok(false);
        };
        let key = circuit.proving_key();
        key.cached.set_kept(false);
        let devices = 0..self.scheduler.devices.len();
        blocking(move || Ok(devices.filter(|&device| key.cached.evict(device)).count() > 0)).await
    }

    /// Checks a request, then proves, verifies and joins its partitions. Dropping the future
    /// cancels the work.
    pub async fn prove_filecoin(&self, request: Request) -> Result<FilecoinProof, Error> {
        let job = Job::admit(&self.scheduler, priority(&request))?;
        prove_request(&job, request).await
    }

    /// Writes a circuit's two key files under their official names and in their official format,
    /// from a trapdoor that this process knew. No file is ever replaced.
    ///
    /// With a PoRep key comes a small reference string for aggregation, unless there is one. The
    /// configured directory must have been named explicitly and must admit insecure keys.
    pub async fn generate_insecure_params(&self, circuit: CircuitId) -> Result<(), Error> {
        let engine = self.clone();
        blocking(move || {
            let directory = &engine.config().params;
            directory.prepare_for_insecure_keys()?;
            let proving = NewFile::create(&directory.proving_key(circuit))?;
            let verifying = NewFile::create(&directory.verifying_key(circuit))?;
            let shape = circuits::compile(engine.config(), circuit)?;
            let verifying_key =
                key::generate(engine.config(), engine.first_device()?, &shape, &proving)?;
            verifying.write_at(0, &verifying_key)?;
            proving.finish()?;
            verifying.finish()?;
            match circuit.kind() {
                Kind::PoRep => aggregate::ensure_insecure_srs(&directory.aggregation_srs()),
                _ => Ok(()),
            }
        })
        .await
    }
}
