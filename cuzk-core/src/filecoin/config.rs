//! The methods of [`Config`] for Filecoin's key files.

use std::path::PathBuf;
use std::sync::Arc;

use cuzk_filecoin::CircuitId;
use cuzk_gpu::Query;

use super::aggregate::read_powers;
use super::{circuits, key_checks};
use crate::keys::derived::DerivedKey;
use crate::keys::params_dir::ParamsDir;
use crate::keys::{check_verifying_file, FileReader};
use crate::{Config, Error};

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
        let tail = file.check_ends_at(check_verifying_file(&file)?);
        key_checks::check_official(self, &file, circuit.verifying_key().official_digest(), tail)
    }

    /// Like [`Self::check_params`], for the reference string that non-interactive PoReps are
    /// aggregated with.
    pub fn check_aggregation_srs(&self) -> Result<(), Error> {
        read_powers(self).map(drop)
    }

    /// Checks that [`Self::derived_keys`] holds a key for a circuit, that it was derived from the
    /// stock key, and that all of it matches its checksums. Blocks the thread while the circuit is
    /// compiled and the file is read.
    ///
    /// If there is no such file, the error is [`KeyProblem::Missing`](crate::KeyProblem::Missing).
    pub fn check_derived_key(&self, circuit: CircuitId) -> Result<(), Error> {
        // Opened first, so that no circuit is compiled for a file that is not there.
        let path = self.derived_params_path(circuit)?;
        FileReader::open(&path)?;
        let shape = circuits::compile(self, circuit)?;
        let stock = key_checks::open_proving_key(self, circuit)?;
        DerivedKey::open(&path, Arc::new(stock), &shape)?.check_points(self)
    }

    /// The disk space that deriving a circuit's key takes at its peak. The finished file takes half.
    pub fn derivation_disk_bytes(&self, circuit: CircuitId) -> Result<u64, Error> {
        let stock = key_checks::open_proving_key(self, circuit)?;
        Ok(2 * (stock.query_bytes(Query::H) + stock.query_bytes(Query::L)))
    }

    pub(super) fn derived_params_path(&self, circuit: CircuitId) -> Result<PathBuf, Error> {
        self.derived_key_path(&self.params.proving_key(circuit))
            .ok_or(Error::NoDerivedDirectory)
    }
}
