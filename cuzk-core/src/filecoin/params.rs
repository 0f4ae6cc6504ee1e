//! The directory of Filecoin's key files.

use std::io;
use std::path::{Path, PathBuf};

use cuzk_filecoin::CircuitId;

use super::digest;
use crate::key::{KeyFile, Reader};
use crate::{Config, Error, KeyProblem};

const STOCK_VARIABLE: &str = "FIL_PROOFS_PARAMETER_CACHE";
const STOCK_DIRECTORY: &str = "/var/tmp/filecoin-proof-parameters";

/// Where Filecoin's keys are, and whether they must be the official ones.
#[derive(Clone, Debug)]
pub struct ParamsDir {
    path: PathBuf,
    named: bool,
    insecure: bool,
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

    /// Other programs trust whatever lies in the default directory.
    pub(super) fn prepare_for_insecure_keys(&self) -> Result<(), Error> {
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

/// Checks a file's digest against the manifest's, unless insecure keys are admitted.
pub(super) fn check_official(
    config: &Config,
    file: &Reader,
    listed: &cuzk_filecoin::KeyFile,
) -> Result<(), Error> {
    if config.params.insecure {
        return Ok(());
    }
    let (found, official) = (digest::of(config, file)?, listed.official_digest());
    match official == Some(&found) {
        true => Ok(()),
        false => Err(file.fault(KeyProblem::Unofficial {
            found,
            official: official.unwrap_or("listed").into(),
        })),
    }
}

/// Opens a circuit's proving key, after the cheap checks of both its files and then the slow one.
pub(super) fn open_keys(config: &Config, circuit: CircuitId) -> Result<KeyFile, Error> {
    let proving = KeyFile::open(&config.params.proving_key(circuit))?;
    let verifying = Reader::open(&config.params.verifying_key(circuit))?;
    let expected = proving.verifying_bytes()?;
    if verifying.bytes_at(0, expected.len() as u64)? != expected {
        proving.verifying_key()?;
        return Err(verifying.fault(KeyProblem::Unpaired));
    }
    verifying.check_ends_at(expected.len() as u64)?;
    check_official(config, &verifying, &circuit.verifying_key())?;
    check_official(config, &proving.reader, &circuit.proving_key())?;
    Ok(proving)
}
