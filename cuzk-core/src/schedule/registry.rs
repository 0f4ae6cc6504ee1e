//! The circuits that an engine can prove, and the files that their keys are loaded from.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use cuzk_gpu::{KeyShape, KeySource};
use parking_lot::Mutex;

use super::base_sums::BaseSumsSlot;
use super::batching::SharingGroups;
use super::devices::DevicePool;
use super::key_cache::{CacheEntry, KeyCache};
use super::semaphore::PrioritySemaphore;
use crate::derived::DerivedKey;
use crate::key::{FileStamp, KeyFile};
use crate::{Config, DeviceError, Error, KeyForm, KeyProblem};

/// Where a circuit's B query in G2 is multiplied if the engine has a CPU pool for that.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum G2Location {
    CpuPoolIfEnabled,
    /// The query is too large for the CPU to keep up with the device.
    #[cfg_attr(not(feature = "filecoin"), allow(dead_code))]
    Device,
}

/// The open files that one form of a key is read from.
pub(super) enum KeyFiles {
    Stock(Arc<KeyFile>),
    Derived(Arc<DerivedKey>),
}

impl KeyFiles {
    /// The file that only this form has.
    pub fn path(&self) -> &Path {
        match self {
            Self::Stock(file) => file.path(),
            Self::Derived(key) => key.path(),
        }
    }

    /// The points, for a device to read.
    pub fn points(&self, config: &Config) -> Arc<dyn KeySource> {
        match self {
            Self::Stock(file) => file.points(config),
            Self::Derived(key) => key.points(config),
        }
    }

    /// The points, for work that reports no progress.
    pub fn source(&self) -> Arc<dyn KeySource> {
        match self {
            Self::Stock(file) => file.clone(),
            Self::Derived(key) => key.clone(),
        }
    }

    /// Names a file in those errors of a device that are that file's.
    pub fn blame(&self, error: DeviceError) -> Error {
        match self {
            Self::Stock(file) => file.blame(error),
            Self::Derived(key) => key.blame(error),
        }
    }
}

/// One form of a circuit's proving key: open files, from which it can be loaded at any time, and
/// the copies that are loaded now. Dropping it unloads them.
pub(crate) struct ProvingKey {
    pub(super) files: KeyFiles,
    pub shape: Arc<KeyShape>,
    pub g2_location: G2Location,
    pub cached: Arc<CacheEntry>,
    pub base_sums: BaseSumsSlot,
    pub(super) sharing_groups: SharingGroups,
    /// Jobs that wait for memory for this key take turns to sleep, so that they need one thread.
    pub(super) retries: PrioritySemaphore,
}

impl ProvingKey {
    pub fn form(&self) -> KeyForm {
        self.shape.form()
    }

    /// Sends this key's work to other devices for a while, because this one lacked the memory.
    pub(super) fn avoid_device(&self, device: usize, lack: &Error) {
        let seconds = match lack {
            Error::MemoryTaken(_) => 10,
            _ => 600,
        };
        self.cached.slots[device]
            .avoided
            .set(Duration::from_secs(seconds));
    }

    /// The error for a satisfying witness whose proof with this key did not verify.
    pub(super) fn rejected(&self) -> Error {
        let key = self.files.path().into();
        Error::Rejected { key }
    }
}

/// A compiled circuit with its keys.
pub(crate) struct RegisteredCircuit {
    pub name: String,
    pub verifying_key: VerifyingKey<Bls12>,
    pub stock_file: Arc<KeyFile>,
    pub stock_shape: Arc<KeyShape>,
    g2_location: G2Location,
    /// The key that new jobs get.
    current: Mutex<Arc<ProvingKey>>,
    /// The stock key, for as long as it is the current one or a job uses it.
    stock: Mutex<Weak<ProvingKey>>,
    /// The derived key's file as it was when it was last opened, or last found missing.
    derived_file: Mutex<Option<FileStamp>>,
    following: Mutex<()>,
    /// Whether a job has failed in a way that the key may be to blame for.
    pub(super) has_failed: AtomicBool,
    /// Whether any proof of it has verified.
    pub(super) has_proved: AtomicBool,
}

impl RegisteredCircuit {
    /// Checks that the file is a key for this shape, and makes it known to the cache. If a good
    /// derived key is found, that one serves.
    pub fn new(
        config: &Config,
        cache: &KeyCache,
        name: String,
        stock_shape: Arc<KeyShape>,
        file: KeyFile,
        g2_location: G2Location,
    ) -> Result<Arc<Self>, Error> {
        file.check_counts(&stock_shape)?;
        let stock_file = Arc::new(file);
        let files = KeyFiles::Stock(stock_file.clone());
        let stock = new_key(cache, &name, files, &stock_shape, g2_location);
        let circuit = Self {
            name,
            verifying_key: stock_file.verifying_key()?,
            stock_file,
            stock_shape,
            g2_location,
            stock: Mutex::new(Arc::downgrade(&stock)),
            current: Mutex::new(stock),
            derived_file: Mutex::default(),
            following: Mutex::default(),
            has_failed: AtomicBool::new(false),
            has_proved: AtomicBool::new(false),
        };
        circuit.follow_derived_file(config, cache);
        Ok(Arc::new(circuit))
    }

    /// Switches to the derived key's file if that is new or has been replaced. If it has gone or is
    /// bad, the stock key serves, unless the earlier derived key is still loaded.
    pub fn follow_derived_file(&self, config: &Config, cache: &KeyCache) {
        let Some(path) = config.derived_key_path(self.stock_file.path()) else {
            return;
        };
        // Held throughout, so that of several jobs only one opens the file.
        let _following = self.following.lock();
        let stamp = FileStamp::of(&path);
        if Some(stamp) == *self.derived_file.lock() {
            return;
        }
        match self.open_derived_key(cache, &path) {
            Ok(derived) => self.switch_to(&derived),
            Err(_) if self.proving_key().form() == KeyForm::Derived && self.is_serving() => {
                // The next job looks again, and may find that the key has been unloaded.
                self.forget_derived_file();
            }
            Err(error) => {
                self.switch_to(&self.stock_key(cache));
                if !matches!(
                    error,
                    Error::Key {
                        problem: KeyProblem::Missing,
                        ..
                    }
                ) {
                    self.warn_of_derived_key(&error);
                }
            }
        }
    }

    /// Makes [`Self::follow_derived_file`] open the file even if it has not changed.
    pub fn forget_derived_file(&self) {
        *self.derived_file.lock() = None;
    }

    /// Blames the key for a rejection, if it has never worked and every device passes its self-test.
    pub fn blame_if_mismatched(&self, devices: &DevicePool, error: Error) -> Error {
        let devices_work = devices.in_service().count() == devices.len();
        match error {
            Error::Rejected { key } if devices_work && !self.has_proved.load(Ordering::Relaxed) => {
                KeyProblem::Mismatched.of(&key)
            }
            other => other,
        }
    }

    /// Whether its key is loaded somewhere, and has cost no job its proof.
    pub fn is_serving(&self) -> bool {
        let key = self.proving_key();
        !self.has_failed.load(Ordering::Relaxed)
            && key.cached.slots.iter().any(|slot| slot.is_loaded())
    }

    /// The key to prove with. A job asks once and uses that key throughout, because all the sums of
    /// one proof must come from the same form of the key.
    pub fn proving_key(&self) -> Arc<ProvingKey> {
        self.current.lock().clone()
    }

    /// The stock key, whether it is the current one or not.
    pub fn stock_key(&self, cache: &KeyCache) -> Arc<ProvingKey> {
        let mut stock = self.stock.lock();
        stock.upgrade().unwrap_or_else(|| {
            let files = KeyFiles::Stock(self.stock_file.clone());
            let key = new_key(
                cache,
                &self.name,
                files,
                &self.stock_shape,
                self.g2_location,
            );
            *stock = Arc::downgrade(&key);
            key
        })
    }

    /// Opens a key that was derived from the stock key, without switching to it.
    pub fn open_derived_key(
        &self,
        cache: &KeyCache,
        path: &Path,
    ) -> Result<Arc<ProvingKey>, Error> {
        *self.derived_file.lock() = Some(FileStamp::of(path));
        let key = DerivedKey::open(path, self.stock_file.clone(), &self.stock_shape)?;
        let shape = key.shape().clone();
        let files = KeyFiles::Derived(Arc::new(key));
        Ok(new_key(cache, &self.name, files, &shape, self.g2_location))
    }

    /// Gives this key to the jobs that start from now on. It is kept if the old one was, and the
    /// old one is unloaded when its last job ends.
    pub fn switch_to(&self, key: &Arc<ProvingKey>) {
        let mut current = self.current.lock();
        let old = std::mem::replace(&mut *current, key.clone());
        key.cached.set_kept(old.cached.set_kept(false));
        // Unloading may wait for a device, so the lock is released before that.
        drop(current);
    }

    /// Sets whether the current key, and any that follows it, is exempt from eviction, and returns
    /// whether it was.
    #[cfg(any(feature = "filecoin", test))]
    pub fn set_kept(&self, kept: bool) -> bool {
        self.current.lock().cached.set_kept(kept)
    }

    /// Says that a derived key is not used because of an error that names its file.
    pub(super) fn warn_of_derived_key(&self, error: &Error) {
        tracing::warn!(circuit = %self.name, "proving with the stock key: {error}");
    }
}

fn new_key(
    cache: &KeyCache,
    name: &str,
    files: KeyFiles,
    shape: &Arc<KeyShape>,
    g2_location: G2Location,
) -> Arc<ProvingKey> {
    Arc::new(ProvingKey {
        files,
        shape: shape.clone(),
        g2_location,
        cached: cache.new_entry(name.into(), shape.form()),
        base_sums: BaseSumsSlot::new(),
        sharing_groups: SharingGroups::default(),
        retries: PrioritySemaphore::new("retries", [1; 4]),
    })
}
