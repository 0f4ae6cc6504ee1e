//! The methods of [`Config`] for Filecoin's key files.

use std::path::PathBuf;
use std::sync::Arc;

use cuzk_filecoin::CircuitId;
use cuzk_gpu::{JobToken, KeyShape};

use super::aggregate::{self, Srs};
use super::params::ParamsDir;
use super::priorities::default_priority;
use super::{circuits, key_checks};
use crate::derived::DerivedKey;
use crate::key::{self, FileReader};
use crate::schedule::forecast;
use crate::{Config, Engine, Error, Forecast, Placement};

impl Config {
    /// Says where Filecoin's keys are. The default is [`ParamsDir::default`].
    pub fn params(mut self, params: ParamsDir) -> Self {
        self.params = params;
        self
    }

    /// Checks without loading them that a circuit's two key files are present, whole, a pair and,
    /// unless insecure keys are admitted, official. Blocks the thread, for a minute if a large
    /// file's digest is not yet known.
    pub fn check_params(&self, circuit: CircuitId) -> Result<(), Error> {
        key_checks::open_keys(self, circuit).map(drop)
    }

    /// Like [`Self::check_params`], for a circuit's `.vk` file alone, which is all that a verifier needs.
    pub fn check_verifying_key(&self, circuit: CircuitId) -> Result<(), Error> {
        let file = FileReader::open(&self.params.verifying_key(circuit))?;
        let tail = file.check_ends_at(key::check_verifying_file(&file)?);
        key_checks::check_official(self, &file, circuit.verifying_key().official_digest(), tail)
    }

    /// Like [`Self::check_params`], for the reference string that non-interactive PoReps are
    /// aggregated with.
    pub fn check_aggregation_srs(&self) -> Result<(), Error> {
        Srs::read(self, aggregate::MOST_PROOFS).map(drop)
    }

    /// Checks that [`Self::derived_keys`] holds a key for a circuit, that the file is whole, and that
    /// it was derived from the stock key. Its points have checksums too, which are checked whenever
    /// they are read. Blocks the thread while the circuit is compiled.
    ///
    /// If there is no such file, the error is [`KeyProblem::Missing`](crate::KeyProblem::Missing).
    pub fn check_derived_key(&self, circuit: CircuitId) -> Result<(), Error> {
        // Opened first, so that no circuit is compiled for a file that is not there.
        FileReader::open(&self.derived_params_path(circuit)?)?;
        let shape = circuits::compile(self, circuit)?;
        self.open_derived_key(circuit, &shape).map(drop)
    }

    /// What proving a circuit would take on each device of a new engine, or why that device could
    /// not prove it. This is for the derived key if there is a good one, and needs no key file
    /// otherwise. Blocks the thread while the circuit is compiled.
    ///
    /// A lack of memory is a [`DeviceError::OutOfMemory`](crate::DeviceError::OutOfMemory). Its
    /// `memory` is `"host memory"` or `"device memory"`, and its `needed` is a value for
    /// [`Self::host_memory`] or [`Self::device_memory`] that would do.
    pub fn forecast(&self, circuit: CircuitId) -> Result<Vec<Result<Forecast, Error>>, Error> {
        let engine = Engine::new(self.clone())?;
        let stock_shape = circuits::compile(self, circuit)?;
        let derived = self.open_derived_key(circuit, &stock_shape);
        let shape = derived.as_ref().map_or(&stock_shape, |key| key.shape());
        let token = JobToken::new(default_priority(circuit.kind()));
        Ok(forecast(&engine.scheduler, shape, &token))
    }

    /// Where each device of a new engine would put a circuit's key, or why one of them could not
    /// prove the circuit. [`Self::forecast`] says more.
    pub fn plan(&self, circuit: CircuitId) -> Result<Vec<Placement>, Error> {
        let forecasts = self.forecast(circuit)?.into_iter();
        forecasts.map(|forecast| Ok(forecast?.placement)).collect()
    }

    pub(super) fn derived_params_path(&self, circuit: CircuitId) -> Result<PathBuf, Error> {
        self.derived_key_path(&self.params.proving_key(circuit))
            .ok_or(Error::NoDerivedDirectory)
    }

    fn open_derived_key(&self, circuit: CircuitId, shape: &KeyShape) -> Result<DerivedKey, Error> {
        let path = self.derived_params_path(circuit)?;
        let stock = key_checks::open_proving_key(self, circuit)?;
        DerivedKey::open(&path, Arc::new(stock), shape)
    }
}
