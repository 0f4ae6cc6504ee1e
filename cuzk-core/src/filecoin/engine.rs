//! The methods of [`Engine`] for Filecoin's proofs.

use std::path::PathBuf;

use cuzk_filecoin::{CircuitId, Kind, Request};

use super::priorities::{default_priority, job_token};
use super::prove::{prove_request, FilecoinProof};
use super::{aggregate, circuits, derive};
use crate::derived::trapdoor::generate_with_stock_key;
use crate::key::{self, NewFile};
use crate::schedule::{blocking, preload_circuit, Job};
use crate::{Engine, Error};

impl Engine {
    /// Loads a circuit's key on every device now, so that its first request need not wait.
    pub async fn preload(&self, circuit: CircuitId) -> Result<(), Error> {
        let job = Job::admit(&self.scheduler, default_priority(circuit.kind()))?;
        let circuit = circuits::get_or_register(&job, circuit).await?;
        preload_circuit(&job, &circuit).await
    }

    /// Loads a circuit's key, and exempts it from eviction until [`Self::evict`] is called.
    pub async fn keep(&self, circuit: CircuitId) -> Result<(), Error> {
        let job = Job::admit(&self.scheduler, default_priority(circuit.kind()))?;
        let circuit = circuits::get_or_register(&job, circuit).await?;
        circuit.set_kept(true);
        preload_circuit(&job, &circuit).await
    }

    /// Stops keeping a circuit's key, and unloads it wherever it is not in use. Returns whether it
    /// was unloaded anywhere.
    pub async fn evict(&self, circuit: CircuitId) -> Result<bool, Error> {
        let Some(circuit) = self.scheduler.circuits.get(circuit) else {
            return Ok(false);
        };
        circuit.set_kept(false);
        circuit.forget_derived_file();
        let key = circuit.proving_key();
        let devices = 0..self.scheduler.devices.len();
        blocking(move || Ok(devices.filter(|&device| key.cached.evict(device)).count() > 0)).await
    }

    /// Checks a request, then proves, verifies and joins its partitions. Dropping the future
    /// cancels the work.
    pub async fn prove_filecoin(&self, request: Request) -> Result<FilecoinProof, Error> {
        let job = Job::admit_with(&self.scheduler, job_token(&request))?;
        prove_request(&job, request).await
    }

    /// Waits while a key's bases are summed for short WindowPoSt partitions, and returns whether the
    /// key has those sums. For benchmarks and tests.
    #[doc(hidden)]
    pub async fn wait_for_base_sums(&self, circuit: CircuitId) -> bool {
        match self.scheduler.circuits.get(circuit) {
            Some(circuit) => circuit.proving_key().base_sums.wait().await,
            None => false,
        }
    }

    /// Derives a circuit's key into [`Config::derived_keys`](crate::Config::derived_keys), proves a
    /// sample with the stock and with the derived key, and then uses the derived one for new jobs.
    /// If the engine has a derived key for the circuit already, nothing is derived.
    ///
    /// The work has the lowest priority, and takes what [`Self::derive_key`] takes. Dropping the
    /// future stops it, and a later call resumes it. [`Self::shutdown`] waits for it otherwise.
    pub async fn derive_params(&self, circuit: CircuitId) -> Result<(), Error> {
        derive::derive_and_switch(self, circuit).await
    }

    /// Writes a circuit's two key files under their official names and in their official format,
    /// from a trapdoor that this process knew. No file is ever replaced.
    ///
    /// With a PoRep key comes a small reference string for aggregation, unless there is one. The
    /// configured directory must have been named explicitly and must admit insecure keys. If
    /// [`Config::derived_keys`](crate::Config::derived_keys) is set, the derived key is written too.
    pub async fn generate_insecure_params(&self, circuit: CircuitId) -> Result<(), Error> {
        let engine = self.clone();
        blocking(move || {
            let directory = &engine.config().params;
            directory.prepare_for_insecure_keys()?;
            let proving = NewFile::create(&directory.proving_key(circuit))?;
            let verifying = NewFile::create(&directory.verifying_key(circuit))?;
            let create = |path: PathBuf| {
                derive::create_directory_of(&path)?;
                NewFile::create(&path)
            };
            let config = engine.config();
            let derived = config
                .derived_params_path(circuit)
                .ok()
                .map(create)
                .transpose()?;
            let shape = circuits::compile(config, circuit)?;
            let device = engine.first_device()?;
            let verifying_key = match &derived {
                Some(derived) => {
                    let reference = derive::reference(circuit, &shape)?;
                    generate_with_stock_key(config, device, &shape, &reference, &proving, derived)?
                }
                None => key::generate(config, device, &shape, &proving)?,
            };
            verifying.write_at(0, &verifying_key)?;
            proving.finish()?;
            verifying.finish()?;
            derived.map(NewFile::finish).transpose()?;
            match circuit.kind() {
                Kind::PoRep => aggregate::ensure_insecure_srs(&directory.aggregation_srs()),
                _ => Ok(()),
            }
        })
        .await
    }
}
