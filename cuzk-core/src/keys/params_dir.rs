//! The directory of Filecoin's key files.

use std::io;
use std::path::{Path, PathBuf};

use cuzk_filecoin::CircuitId;

use crate::Error;

const STOCK_VARIABLE: &str = "FIL_PROOFS_PARAMETER_CACHE";
const STOCK_DIRECTORY: &str = "/var/tmp/filecoin-proof-parameters";

/// Where Filecoin's keys are, and whether they must be the official ones.
#[derive(Clone, Debug)]
pub struct ParamsDir {
    path: PathBuf,
    named: bool,
    pub(crate) insecure: bool,
}

/// Where the stock Filecoin crates look: `FIL_PROOFS_PARAMETER_CACHE`, or else
/// `/var/tmp/filecoin-proof-parameters`.
impl Default for ParamsDir {
    fn default() -> Self {
        let path = std::env::var_os(STOCK_VARIABLE).filter(|path| !path.is_empty());
        Self {
            named: false,
            ..Self::new(path.unwrap_or(STOCK_DIRECTORY.into()))
        }
    }
}

impl ParamsDir {
    /// A directory of official keys. It may be read-only.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            named: true,
            insecure: false,
        }
    }

    /// Also admits keys whose digests are not in Filecoin's manifest. No chain accepts their proofs.
    pub fn insecure(mut self, admit: bool) -> Self {
        self.insecure = admit;
        self
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A circuit's `.params` file.
    pub fn proving_key(&self, circuit: CircuitId) -> PathBuf {
        self.path.join(circuit.proving_key().name())
    }

    /// A circuit's `.vk` file.
    pub fn verifying_key(&self, circuit: CircuitId) -> PathBuf {
        self.path.join(circuit.verifying_key().name())
    }

    /// The reference string that non-interactive PoReps are aggregated with.
    pub fn aggregation_srs(&self) -> PathBuf {
        self.path
            .join(cuzk_filecoin::KeyFile::aggregation_srs().name())
    }

    /// Creates the directory, if it may hold insecure keys. The default directory never may, because
    /// other programs trust whatever lies there.
    pub(crate) fn prepare_for_insecure_keys(&self) -> Result<(), Error> {
        let refusal = "throw-away keys go only into a directory that is named and marked insecure";
        match self.named && self.insecure {
            true => std::fs::create_dir_all(&self.path),
            false => Err(io::Error::other(refusal)),
        }
        .map_err(|cause| Error::Write {
            path: self.path.clone(),
            cause,
        })
    }
}
