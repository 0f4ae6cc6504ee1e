//! The digests of key files, remembered until a file changes.
//!
//! Hashing the largest key takes a minute. The result is kept in the user's cache directory, since
//! the key's own may be read-only, as four lines: the format's version, the file's identity, its
//! digest, and a checksum of those three. Any other content is ignored and replaced.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::key::FileReader;
use crate::{Config, Error};

const VERSION: &str = "cuzk digest 1";
const BYTES_PER_READ: u64 = 1 << 22;

/// BLAKE2b-512 cut to 16 bytes, as in Filecoin's manifest. That is not BLAKE2b-128.
fn short_hex(hash: blake2b_simd::Hash) -> String {
    hash.to_hex()[..32].into()
}

/// The file's digest, from the cache if the file has not changed since it was hashed.
pub(super) fn of(config: &Config, file: &FileReader) -> Result<String, Error> {
    let directories = etcetera::base_strategy::Xdg::new().ok();
    let cache = directories.map(|directories| directories.cache_dir().join("cuzk/digests"));
    cached_in(cache, config, file)
}

fn cached_in(cache: Option<PathBuf>, config: &Config, file: &FileReader) -> Result<String, Error> {
    // Taken before the hash, so that a change while hashing outdates the note.
    let identity = identity(file).map_err(|error| file.fault(error))?;
    let path = file
        .path
        .canonicalize()
        .unwrap_or_else(|_| file.path.clone());
    let name = short_hex(blake2b_simd::blake2b(path.as_os_str().as_bytes()));
    let known = cache
        .as_ref()
        .and_then(|cache| read_note(&cache.join(&name), &identity));
    if let Some(digest) = known {
        return Ok(digest);
    }
    let digest = compute(config, file)?;
    if let Some(cache) = cache {
        // Without a writable cache, the file is merely hashed again next time.
        let _ = write_note(&cache, &name, &note(&identity, &digest));
    }
    Ok(digest)
}

/// The change time moves with every write, even if the modification time is set back.
fn identity(file: &FileReader) -> io::Result<String> {
    let m = file.file.metadata()?;
    let times = [m.mtime(), m.mtime_nsec(), m.ctime(), m.ctime_nsec()];
    Ok(format!("{} {} {times:?}", m.ino(), m.len()))
}

fn compute(config: &Config, file: &FileReader) -> Result<String, Error> {
    let task = config.task("checking the key's digest", file.length);
    let mut state = blake2b_simd::State::new();
    for offset in (0..file.length).step_by(BYTES_PER_READ as usize) {
        let length = BYTES_PER_READ.min(file.length - offset);
        state.update(&file.bytes_at(offset, length)?);
        task.advance(length);
    }
    Ok(short_hex(state.finalize()))
}

fn note(identity: &str, digest: &str) -> String {
    let body = format!("{VERSION}\n{identity}\n{digest}\n");
    format!(
        "{body}{}\n",
        short_hex(blake2b_simd::blake2b(body.as_bytes()))
    )
}

fn read_note(path: &Path, identity: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let digest = text.lines().nth(2)?;
    (text == note(identity, digest)).then(|| digest.into())
}

fn write_note(cache: &Path, name: &str, note: &str) -> io::Result<()> {
    std::fs::create_dir_all(cache)?;
    let mut partial = tempfile::NamedTempFile::new_in(cache)?;
    partial.write_all(note.as_bytes())?;
    partial.persist(cache.join(name))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::Arc;

    use super::*;

    /// The start of the digest of "abc" in RFC 7693.
    const ABC: &str = "ba80a53f981c4d0d6a2797b69f12f6e9";

    #[test]
    fn a_digest_is_remembered_until_the_file_or_the_note_changes() {
        let directory = tempfile::tempdir().unwrap();
        let key = directory.path().join("key");
        let cache = directory.path().join("cache");
        let hashes = Arc::new(AtomicUsize::new(0));
        let counter = hashes.clone();
        let config = Config::default().progress(move |progress| {
            counter.fetch_add(
                usize::from(progress.done == progress.total),
                Ordering::Relaxed,
            );
        });
        let digest = |cache: &Path| {
            let digest = cached_in(
                Some(cache.into()),
                &config,
                &FileReader::open(&key).unwrap(),
            );
            (digest.unwrap() == ABC, hashes.load(Ordering::Relaxed))
        };

        fs::write(&key, "abc").unwrap();
        assert_eq!(digest(&cache), (true, 1));
        assert_eq!(digest(&cache), (true, 1));

        let note = fs::read_dir(&cache)
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();
        let forged = fs::read_to_string(&note)
            .unwrap()
            .replace("ba80a5", "000000");
        fs::write(&note, forged).unwrap();
        assert_eq!(digest(&cache), (true, 2));

        // The same length and modification time. File times can be as coarse as a clock tick.
        let modified = key.metadata().unwrap().modified().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(50));
        fs::write(&key, "abd").unwrap();
        fs::File::open(&key)
            .unwrap()
            .set_modified(modified)
            .unwrap();
        assert_eq!(digest(&cache), (false, 3));

        let unwritable = key.join("below a file");
        assert_eq!(digest(&unwritable), (false, 4));
    }
}
