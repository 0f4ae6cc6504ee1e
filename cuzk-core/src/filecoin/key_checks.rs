//! Checks that Filecoin's key files are whole, belong together and are the official ones.

use cuzk_filecoin::CircuitId;

use crate::keys::{digest, FileReader, KeyFile};
use crate::{Config, Error, KeyProblem};

/// Checks a file's digest against the manifest's, unless insecure keys are admitted.
///
/// `tail` is the check of what follows the file's content. It does not count if the digest is the
/// official one, because that file is right however it ends.
pub(super) fn check_official(
    config: &Config,
    file: &FileReader,
    official: Option<&str>,
    tail: Result<(), Error>,
) -> Result<(), Error> {
    if config.params.insecure && tail.is_ok() {
        return Ok(());
    }
    let found = digest::of(config, file)?;
    if official == Some(&found) {
        return Ok(());
    }
    tail?;
    Err(file.fault(KeyProblem::Unofficial {
        found,
        official: official.unwrap_or("listed").into(),
    }))
}

/// Opens a circuit's `.params` file, and leaves the check of its tail to [`open_keys`].
pub(super) fn open_proving_key(config: &Config, circuit: CircuitId) -> Result<KeyFile, Error> {
    KeyFile::with_any_tail(FileReader::open(&config.params.proving_key(circuit))?)
}

/// Opens a circuit's `.params` and `.vk` file, and checks all but their digests and their tails. This
/// is quick.
pub(super) fn open_pair(
    config: &Config,
    circuit: CircuitId,
) -> Result<(KeyFile, FileReader), Error> {
    let proving = open_proving_key(config, circuit)?;
    let verifying = FileReader::open(&config.params.verifying_key(circuit))?;
    let expected = proving.verifying_bytes()?;
    if verifying.bytes_at(0, expected.len() as u64)? != expected {
        proving.verifying_key()?;
        return Err(verifying.fault(KeyProblem::Unpaired));
    }
    Ok((proving, verifying))
}

/// Opens a circuit's proving key after checking both its files. The slow digests come last.
pub(super) fn open_keys(config: &Config, circuit: CircuitId) -> Result<KeyFile, Error> {
    let (proving, verifying) = open_pair(config, circuit)?;
    let tail = verifying.check_ends_at(proving.verifying_bytes()?.len() as u64);
    check_official(
        config,
        &verifying,
        circuit.verifying_key().official_digest(),
        tail,
    )?;
    let official = circuit.proving_key().official_digest();
    check_official(config, &proving.reader, official, proving.check_tail())?;
    Ok(proving)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filecoin::ParamsDir;

    #[test]
    fn a_file_with_the_official_digest_is_never_refused_for_its_tail() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "abc").unwrap();
        let reader = FileReader::open(file.path()).unwrap();
        let digest = &blake2b_simd::blake2b(b"abc").to_hex()[..32];
        for insecure in [false, true] {
            let config = Config::default().params(ParamsDir::new("keys").insecure(insecure));
            let check = |official| {
                check_official(&config, &reader, Some(official), reader.check_ends_at(1))
            };
            check(digest).unwrap();
            let error = check("another").unwrap_err().to_string();
            assert!(error.ends_with("2 bytes follow its last point"), "{error}");
        }
    }
}
