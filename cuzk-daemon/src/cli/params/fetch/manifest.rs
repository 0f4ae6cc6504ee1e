//! Filecoin's list of official key files, and the digest by which it knows them.

use bytesize::ByteSize;
use cuzk_filecoin::KeyFile;
use storage_proofs_core::parameter_cache::{PARAMETERS, SRS_PARAMETERS};

use super::error::FetchError;

/// More than the SRS has, or any verifying key.
const OTHER_FILES: ByteSize = ByteSize::mib(289);

#[derive(Clone, Debug)]
pub struct ManifestEntry {
    pub name: String,
    /// The file's IPFS content identifier.
    pub cid: String,
    /// As [`KeyFile::digest_of`] writes it.
    pub digest: String,
    /// A length that the official file is sure not to exceed.
    pub most_bytes: u64,
}

impl ManifestEntry {
    pub fn of(file: &KeyFile) -> Result<Self, FetchError> {
        let name = file.name();
        let listed = PARAMETERS.get(name).or(SRS_PARAMETERS.get(name));
        let listed = listed.ok_or_else(|| FetchError::NotListed(name.into()))?;
        let size = file.official_size().and_then(|size| size.parse().ok());
        let ByteSize(bytes) = size.unwrap_or(OTHER_FILES);
        Ok(Self {
            // The sizes are rounded.
            most_bytes: bytes + bytes / 10,
            name: name.into(),
            cid: listed.cid.clone(),
            digest: listed.digest.clone(),
        })
    }
}
