//! The methods of [`Config`] for Filecoin's key files.

use cuzk_filecoin::CircuitId;
use cuzk_gpu::JobToken;

use super::aggregate::{self, Srs};
use super::params::ParamsDir;
use super::priorities::default_priority;
use super::{circuits, key_checks};
use crate::key::{self, Reader};
use crate::{Config, Engine, Error, Placement};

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
        let file = Reader::open(&self.params.verifying_key(circuit))?;
        key::check_verifying_file(&file)?;
        key_checks::check_official(self, &file, &circuit.verifying_key())
    }

    /// Like [`Self::check_params`], for the reference string that non-interactive PoReps are
    /// aggregated with.
    pub fn check_aggregation_srs(&self) -> Result<(), Error> {
        Srs::read(self, aggregate::MOST_PROOFS).map(drop)
    }

    /// Where each device of a new engine would put a circuit's key, or why it could not prove the
    /// circuit. No key file is read. Blocks the thread while the circuit is compiled.
    pub fn plan(&self, circuit: CircuitId) -> Result<Vec<Placement>, Error> {
        let engine = Engine::new(self.clone())?;
        let shape = circuits::compile(self, circuit)?;
        let token = JobToken::new(default_priority(circuit.kind()));
        engine.scheduler.plan(&shape, &token)
    }
}
