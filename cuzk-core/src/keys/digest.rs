//! The digests of key files, remembered until a file changes.
//!
//! Hashing the largest key takes a minute. The result is kept in a note of four lines: the format's
//! version, the file's identity, its digest, and a checksum of those three. Any other content is
//! ignored and replaced.
//!
//! Every note goes to the user's cache directory. That of a large file also goes beside the file,
//! where a service without a home directory and other users find it. A note vouches for a key, so
//! outside the user's own cache it counts only if it belongs to this user, to root or to the key's
//! owner, and no one else may write to it. Each of those could change the key under us anyway.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use atomic_write_file::unix::OpenOptionsExt;
use atomic_write_file::AtomicWriteFile;
use cuzk_filecoin::KeyFile;
use etcetera::BaseStrategy;
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};

use crate::keys::FileReader;
use crate::{Config, Error};

const VERSION: &str = "cuzk digest 1";
const BYTES_PER_READ: u64 = 1 << 22;
const LONGEST_NOTE: u64 = 1024;
/// A smaller file is hashed within a tenth of a second, which is worth neither a log line nor a note
/// in its directory.
const LARGE_FILE_BYTES: u64 = 64 << 20;
/// The cache directory of `deploy/cuzk.service`.
const SERVICE_CACHE: &str = "/var/cache/cuzk/digests";
const ROOT: u32 = 0;

/// The file's digest. It is computed only if no note is found for the file as it is now.
pub(crate) fn of(config: &Config, file: &FileReader) -> Result<String, Error> {
    /// Each file's identity and digest, for a process that can write no note.
    static KNOWN: Mutex<BTreeMap<PathBuf, (String, String)>> = Mutex::new(BTreeMap::new());
    let identity = identity(file).map_err(|error| file.fault(error))?;
    match KNOWN.lock().get(&file.path) {
        Some((known, digest)) if *known == identity => return Ok(digest.clone()),
        _ => {}
    }
    let directories = etcetera::base_strategy::Xdg::new().ok();
    let notes = Notes {
        own_cache: directories.map(|directories| directories.cache_dir().join("cuzk/digests")),
        service_cache: SERVICE_CACHE.into(),
        user: rustix::process::geteuid().as_raw(),
        large_file_bytes: LARGE_FILE_BYTES,
    };
    let digest = notes.digest(config, file)?;
    let entry = (identity, digest.clone());
    KNOWN.lock().insert(file.path.clone(), entry);
    Ok(digest)
}

/// Where one user's process looks for notes and leaves them.
struct Notes {
    own_cache: Option<PathBuf>,
    service_cache: PathBuf,
    user: u32,
    large_file_bytes: u64,
}

impl Notes {
    fn digest(&self, config: &Config, file: &FileReader) -> Result<String, Error> {
        // Taken before the hash, so that a change while hashing outdates the note.
        let identity = identity(file).map_err(|error| file.fault(error))?;
        let owner = file
            .file
            .metadata()
            .map_err(|error| file.fault(error))?
            .uid();
        let path = file
            .path
            .canonicalize()
            .unwrap_or_else(|_| file.path.clone());
        let name = KeyFile::digest_of(blake2b_simd::blake2b(path.as_os_str().as_bytes()));
        let own = self.own_cache.as_ref().map(|cache| cache.join(&name));
        let is_large = file.length >= self.large_file_bytes;

        let trusted = [self.user, owner, ROOT];
        let read_shared = |note: &Path| read_note(note, &identity, Some(&trusted));
        if let Some(digest) = trusted
            .iter()
            .find_map(|&user| read_shared(&beside(&path, user)))
        {
            return Ok(digest);
        }
        let cached = own.as_ref().and_then(|own| read_note(own, &identity, None));
        let cached = cached.or_else(|| read_shared(&self.service_cache.join(&name)));
        let share = |digest: &str| write_note(&beside(&path, self.user), &note(&identity, digest));
        if let Some(digest) = cached {
            if is_large {
                // The key's directory may well be read-only, and this user has a note already.
                let _ = share(&digest);
            }
            return Ok(digest);
        }

        if is_large {
            let mebibytes = file.length >> 20;
            tracing::info!(file = %file.path.display(), mebibytes, "hashing the key, because its digest is not yet known");
        }
        let digest = compute(config, file)?;
        let in_cache = own
            .ok_or_else(|| io::Error::other("there is no home directory"))
            .and_then(|own| write_note(&own, &note(&identity, &digest)));
        if let (Some(Err(beside)), Err(in_cache)) = (is_large.then(|| share(&digest)), in_cache) {
            tracing::warn!(
                file = %file.path.display(),
                "the key will be hashed again at the next start, because its digest can be noted \
                 neither beside it ({beside}) nor in the cache ({in_cache}); set XDG_CACHE_HOME to a \
                 lasting directory that this user may write to, or run `cuzk params check` once as \
                 the key's owner"
            );
        }
        Ok(digest)
    }
}

/// `.NAME.UID.cuzk-digest`. Each user has a name, since one may not be allowed to replace another's.
fn beside(key: &Path, user: u32) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(key.file_name().unwrap_or_default());
    name.push(format!(".{user}.cuzk-digest"));
    key.with_file_name(name)
}

/// The change time moves with every write, even if the modification time is set back.
fn identity(file: &FileReader) -> io::Result<String> {
    let m = file.file.metadata()?;
    let times = [m.mtime(), m.mtime_nsec(), m.ctime(), m.ctime_nsec()];
    Ok(format!("{} {} {times:?}", m.ino(), m.len()))
}

fn compute(config: &Config, file: &FileReader) -> Result<String, Error> {
    let task = config.task(crate::Progress::HASHING, file.length);
    let mut state = blake2b_simd::State::new();
    for offset in (0..file.length).step_by(BYTES_PER_READ as usize) {
        let length = BYTES_PER_READ.min(file.length - offset);
        state.update(&file.bytes_at(offset, length)?);
        task.advance(length);
    }
    Ok(KeyFile::digest_of(state.finalize()))
}

fn note(identity: &str, digest: &str) -> String {
    let body = format!("{VERSION}\n{identity}\n{digest}\n");
    format!(
        "{body}{}\n",
        KeyFile::digest_of(blake2b_simd::blake2b(body.as_bytes()))
    )
}

/// The digest in a note for this identity. If `owners` are given, no one else may have written it.
fn read_note(path: &Path, identity: &str, owners: Option<&[u32]>) -> Option<String> {
    // In a shared directory, anyone may have left a pipe or a link under this name.
    let mut flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    flags.set(OFlags::NOFOLLOW, owners.is_some());
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let metadata = file.metadata().ok()?;
    let is_trusted =
        |owners: &[u32]| owners.contains(&metadata.uid()) && metadata.mode() & 0o022 == 0;
    if !metadata.is_file() || !owners.is_none_or(is_trusted) {
        return None;
    }
    let text = io::read_to_string(file.take(LONGEST_NOTE)).ok()?;
    let digest = text.lines().nth(2)?;
    (text == note(identity, digest)).then(|| digest.into())
}

fn write_note(path: &Path, note: &str) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    std::fs::create_dir_all(directory)?;
    // A note's owner is what it is trusted by, so it must not be that of the note which it replaces.
    let mut file = AtomicWriteFile::options()
        .preserve_owner(false)
        .open(path)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.write_all(note.as_bytes())?;
    file.commit()
}

/// The notes' format, for the fuzz targets.
#[cfg(fuzzing)]
pub mod fuzzing {
    const IDENTITY: &str = "1 2 [3, 4, 5, 6]";

    /// The note of some file with this digest.
    pub fn digest_note(digest: &str) -> String {
        super::note(IDENTITY, digest)
    }

    /// The digest in such a note.
    pub fn read_digest_note(path: &std::path::Path) -> Option<String> {
        super::read_note(path, IDENTITY, None)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::Arc;

    use super::*;
    use crate::test_log;

    /// The start of the digest of "abc" in RFC 7693.
    const ABC: &str = "ba80a53f981c4d0d6a2797b69f12f6e9";

    /// A file that holds "abc", and a count of how often it has been hashed.
    struct Key {
        directory: tempfile::TempDir,
        path: PathBuf,
        hashes: Arc<AtomicUsize>,
    }

    impl Key {
        fn new() -> Self {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().canonicalize().unwrap().join("key");
            fs::write(&path, "abc").unwrap();
            let hashes = Arc::default();
            Self {
                directory,
                path,
                hashes,
            }
        }

        fn notes(&self, cache: Option<&str>, large_file_bytes: u64) -> Notes {
            Notes {
                own_cache: cache.map(|cache| self.directory.path().join(cache)),
                service_cache: self.directory.path().join("service"),
                user: rustix::process::geteuid().as_raw(),
                large_file_bytes,
            }
        }

        /// Whether the digest is that of "abc", and the hashes so far.
        fn digest(&self, notes: &Notes) -> (bool, usize) {
            let hashes = self.hashes.clone();
            let config = Config::default().progress(move |progress| {
                hashes.fetch_add(
                    usize::from(progress.done == progress.total),
                    Ordering::Relaxed,
                );
            });
            let digest = notes.digest(&config, &FileReader::open(&self.path).unwrap());
            (digest.unwrap() == ABC, self.hashes.load(Ordering::Relaxed))
        }
    }

    #[test]
    fn a_digest_is_remembered_until_the_file_or_the_note_changes() {
        let key = Key::new();
        let notes = key.notes(Some("cache"), LARGE_FILE_BYTES);
        assert_eq!(key.digest(&notes), (true, 1));
        assert_eq!(key.digest(&notes), (true, 1));
        assert!(!beside(&key.path, notes.user).exists());

        let mut cache = fs::read_dir(notes.own_cache.as_ref().unwrap()).unwrap();
        let note = cache.next().unwrap().unwrap().path();
        let forged = fs::read_to_string(&note)
            .unwrap()
            .replace("ba80a5", "000000");
        fs::write(&note, forged).unwrap();
        assert_eq!(key.digest(&notes), (true, 2));

        // The same length and modification time. File times can be as coarse as a clock tick.
        let modified = key.path.metadata().unwrap().modified().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(50));
        fs::write(&key.path, "abd").unwrap();
        File::open(&key.path)
            .unwrap()
            .set_modified(modified)
            .unwrap();
        assert_eq!(key.digest(&notes), (false, 3));
    }

    #[test]
    fn a_released_note_is_read_where_it_was_written_and_then_shared() {
        let key = Key::new();
        let m = key.path.metadata().unwrap();
        let body = format!(
            "cuzk digest 1\n{} 3 [{}, {}, {}, {}]\n{ABC}\n",
            m.ino(),
            m.mtime(),
            m.mtime_nsec(),
            m.ctime(),
            m.ctime_nsec()
        );
        let hex = |bytes: &[u8]| blake2b_simd::blake2b(bytes).to_hex()[..32].to_owned();
        let cache = key.directory.path().join("cache");
        fs::create_dir(&cache).unwrap();
        let note = cache.join(hex(key.path.as_os_str().as_bytes()));
        fs::write(note, format!("{body}{}\n", hex(body.as_bytes()))).unwrap();
        assert_eq!(key.digest(&key.notes(Some("cache"), 0)), (true, 0));
        assert_eq!(key.digest(&key.notes(None, 0)), (true, 0));
    }

    #[test]
    fn a_large_key_is_hashed_once_without_a_home_and_for_other_users() {
        let key = Key::new();
        let homeless = key.notes(None, 0);
        assert_eq!(key.digest(&homeless), (true, 1));
        assert_eq!(key.digest(&homeless), (true, 1));
        let shell = Notes {
            user: homeless.user + 1,
            ..key.notes(Some("shell"), 0)
        };
        assert_eq!(key.digest(&shell), (true, 1));

        // A service that cannot write beside the key leaves its note in its own cache.
        fs::remove_file(beside(&key.path, homeless.user)).unwrap();
        assert_eq!(
            key.digest(&key.notes(Some("service"), LARGE_FILE_BYTES)),
            (true, 2)
        );
        assert_eq!(key.digest(&shell), (true, 2));
    }

    #[test]
    fn a_note_that_a_stranger_could_have_written_does_not_count() {
        let key = Key::new();
        let notes = key.notes(None, 0);
        key.digest(&notes);
        let note = beside(&key.path, notes.user);
        let identity = identity(&FileReader::open(&key.path).unwrap()).unwrap();
        assert!(read_note(&note, &identity, Some(&[notes.user])).is_some());
        assert!(read_note(&note, &identity, Some(&[notes.user + 1])).is_none());
        fs::set_permissions(&note, Permissions::from_mode(0o664)).unwrap();
        assert_eq!(key.digest(&notes), (true, 2));

        fs::remove_file(&note).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, &note, Mode::RUSR).unwrap();
        assert_eq!(key.digest(&notes), (true, 3));
    }

    #[test]
    fn a_warning_says_what_to_set_if_no_note_can_be_kept() {
        let key = Key::new();
        let notes = key.notes(Some("key/below a file"), 0);
        fs::create_dir(beside(&key.path, notes.user)).unwrap();
        test_log::start();
        assert_eq!(key.digest(&notes), (true, 1));
        let warnings = test_log::take_warnings_about(&key.path);
        assert!(warnings[0].contains("set XDG_CACHE_HOME"), "{warnings:?}");
    }
}
