//! The methods of [`Engine`] for Filecoin's proofs.

use std::path::PathBuf;

use cuzk_filecoin::{CircuitId, Kind, Request};

use super::priorities::{default_priority, job_token};
use super::prove::{prove_request, FilecoinProof};
use super::{aggregate, circuits, derive};
use crate::job::{blocking, Job};
use crate::keys::derived::trapdoor::generate_with_stock_key;
use crate::keys::{self, NewFile};
use crate::prove::preload;
use crate::{Engine, Error};

impl Engine {
    /// Looks at a circuit's key files, and loads the key on every device now, so that its first
    /// request need not wait.
    pub async fn preload(&self, circuit: CircuitId) -> Result<(), Error> {
        let job = Job::admit(&self.scheduler, default_priority(circuit.kind()))?;
        let circuit = circuits::handle(&self.scheduler, circuit);
        circuits::look(&job, &circuit).await?;
        preload(&job, &circuit).await
    }

    /// Preloads a circuit's key, and keeps it until [`Self::evict`] is called. If its files cannot be
    /// used now, this fails and the key is loaded when they can.
    ///
    /// A kept key gives way only while a job needs a key that cannot be loaded beside it.
    pub async fn keep(&self, circuit: CircuitId) -> Result<(), Error> {
        circuits::handle(&self.scheduler, circuit).keep();
        self.preload(circuit).await
    }

    /// Stops keeping a circuit's key, and unloads it unless a job uses it. Returns whether it was
    /// unloaded.
    pub async fn evict(&self, circuit: CircuitId) -> Result<bool, Error> {
        Ok(circuits::handle(&self.scheduler, circuit).evict().await)
    }

    /// Checks a request, then proves, verifies and joins its partitions. Dropping the future
    /// cancels the work.
    pub async fn prove_filecoin(&self, request: Request) -> Result<FilecoinProof, Error> {
        let job = Job::admit_with(&self.scheduler, job_token(&request))?;
        prove_request(&job, request).await
    }

    /// Derives a circuit's key into [`Config::derived_keys`](crate::Config::derived_keys), switches to
    /// it, and proves a sample with it. If a good derived key is there already, nothing is derived. One
    /// that is damaged is derived anew.
    ///
    /// The work takes what [`Self::derive_key`] takes. Dropping the future stops it, and a later call
    /// resumes it. [`Self::shutdown`] waits for it otherwise.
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
                None => keys::generate(config, device, &shape, &proving)?,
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
