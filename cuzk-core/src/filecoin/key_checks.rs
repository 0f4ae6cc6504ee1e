//! Checks that Filecoin's key files are whole, belong together and are the official ones.

use cuzk_filecoin::CircuitId;

use super::digest;
use crate::key::{FileReader, KeyFile};
use crate::{Config, Error, KeyProblem};

/// Checks a file's digest against the manifest's, unless insecure keys are admitted.
pub(super) fn check_official(
    config: &Config,
    file: &FileReader,
    listed: &cuzk_filecoin::KeyFile,
) -> Result<(), Error> {
    if config.params.insecure {
        return Ok(());
    }
    let found = digest::of(config, file)?;
    let official = listed.official_digest();
    match official == Some(&found) {
        true => Ok(()),
        false => Err(file.fault(KeyProblem::Unofficial {
            found,
            official: official.unwrap_or("listed").into(),
        })),
    }
}

/// Opens a circuit's proving key after checking both its files. The slow digests come last.
pub(super) fn open_keys(config: &Config, circuit: CircuitId) -> Result<KeyFile, Error> {
    let proving = KeyFile::open(&config.params.proving_key(circuit))?;
    let verifying = FileReader::open(&config.params.verifying_key(circuit))?;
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
