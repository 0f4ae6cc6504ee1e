//! Finds out which files a circuit's key has now. All of this may block on a disk, so the manager runs
//! it on a thread of its own.

use std::path::PathBuf;
use std::sync::Arc;

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use cuzk_gpu::KeyShape;

use super::proving_key::ProvingKey;
use super::stamp::FileStamp;
use crate::{Config, Error, KeyProblem};

/// Where a circuit whose files may be replaced gets them from.
pub(crate) trait KeyOrigin: Send + Sync {
    /// The proving key's file, and the verifying key's.
    fn paths(&self) -> [PathBuf; 2];

    /// The verifying key of the files that are there now. This is quick.
    fn verifying_key(&self) -> Result<VerifyingKey<Bls12>, Error>;

    /// Checks and opens the stock key, and compiles the circuit unless its shape is given.
    fn open(&self, shape: Option<Arc<KeyShape>>) -> Result<ProvingKey, Error>;
}

/// Those of the proving key, the verifying key and the derived key.
pub(super) type Stamps = [FileStamp; 3];

pub(super) fn stamps(config: &Config, origin: &dyn KeyOrigin) -> Stamps {
    let [proving, verifying] = origin.paths();
    let derived = config.derived_key_path(&proving);
    let derived = derived.map(|path| FileStamp::of(&path)).unwrap_or_default();
    [FileStamp::of(&proving), FileStamp::of(&verifying), derived]
}

/// What is known of a circuit's files.
#[derive(Clone, Default)]
pub(super) struct KeyFiles {
    pub stock: Option<Arc<ProvingKey>>,
    pub derived: Option<Arc<ProvingKey>>,
    /// Why the stock files that are at their paths now cannot be used.
    pub problem: Option<Arc<Error>>,
    /// The circuit is compiled once, whatever becomes of its files.
    shape: Option<Arc<KeyShape>>,
    /// The files that the two keys above were opened from.
    opened: Stamps,
    /// The files that were last judged, and those that were last seen.
    judged: Option<Stamps>,
    seen: Stamps,
}

/// Why the files are looked at.
#[derive(Clone, Copy)]
pub(super) struct Occasion {
    /// Whether a job waits for the outcome.
    pub is_requested: bool,
    /// Whether the key is loaded and works. It then outlives its files.
    pub is_serving: bool,
}

impl KeyFiles {
    /// Those of a circuit that stays with the file that it was registered with.
    pub fn fixed(config: &Config, name: &str, stock: Arc<ProvingKey>) -> Self {
        let derived =
            open_derived(config, &stock).inspect_err(|error| warn_of_derived(name, error));
        Self {
            derived: derived.ok(),
            stock: Some(stock),
            ..Self::default()
        }
    }

    /// Opens whatever has changed. Unless a job waits, that is put off while the files still change,
    /// so that one which is being downloaded is not hashed again and again.
    pub fn update(
        &mut self,
        config: &Config,
        name: &str,
        origin: &dyn KeyOrigin,
        now: Stamps,
        occasion: Occasion,
    ) {
        let is_steady = std::mem::replace(&mut self.seen, now) == now;
        let judged = self.judged.unwrap_or_default();
        if !occasion.is_requested && (!is_steady || self.judged == Some(now)) {
            return;
        }
        let is_first = self.judged.replace(now).is_none();

        let mut has_new_stock = false;
        if self.stock.is_some() && self.opened[..2] == now[..2] {
            self.problem = None;
        } else {
            let is_news = is_first || judged[..2] != now[..2];
            has_new_stock = self.update_stock(name, origin, occasion, is_news);
            if has_new_stock {
                self.opened[..2].copy_from_slice(&now[..2]);
            }
        }
        let Some(stock) = &self.stock else { return };
        if self.derived.is_some() && self.opened[2] == now[2] {
            return;
        }
        match open_derived(config, stock) {
            Ok(derived) => (self.derived, self.opened[2]) = (Some(derived), now[2]),
            Err(_) if self.derived.is_some() && occasion.is_serving => {}
            Err(error) => {
                if self.derived.take().is_some() || has_new_stock || judged[2] != now[2] {
                    warn_of_derived(name, &error);
                }
            }
        }
    }

    /// Returns whether there is a new stock key.
    fn update_stock(
        &mut self,
        name: &str,
        origin: &dyn KeyOrigin,
        occasion: Occasion,
        is_news: bool,
    ) -> bool {
        let serving = self.stock.as_ref().filter(|_| occasion.is_serving);
        // Another copy of a key that works is not worth a hash and a load.
        let is_copy = |old: &Arc<ProvingKey>| {
            (origin.verifying_key()).is_ok_and(|key| key == *old.verifying_key)
        };
        if serving.is_some_and(is_copy) {
            self.problem = None;
            return false;
        }
        match origin.open(self.shape.clone()) {
            Ok(stock) => {
                if self.stock.is_some() {
                    tracing::info!(circuit = %name, "the key's files have been replaced; using the new ones");
                }
                self.shape = Some(stock.shape.clone());
                (self.stock, self.derived, self.problem) = (Some(Arc::new(stock)), None, None);
                return true;
            }
            Err(error) => {
                if serving.is_none() {
                    (self.stock, self.derived) = (None, None);
                } else if is_news {
                    tracing::warn!(circuit = %name, "proving with the key that is loaded, because it could not be loaded again: {error}");
                }
                self.problem = Some(Arc::new(error));
            }
        }
        false
    }
}

fn open_derived(config: &Config, stock: &ProvingKey) -> Result<Arc<ProvingKey>, Error> {
    let path = config.derived_key_path(stock.path());
    let path = path.ok_or(Error::NoDerivedDirectory)?;
    stock.open_derived(&path).map(Arc::new)
}

/// Says that a derived key is not used, unless that is because there is none.
pub(super) fn warn_of_derived(name: &str, error: &Error) {
    match error {
        Error::NoDerivedDirectory
        | Error::Key {
            problem: KeyProblem::Missing,
            ..
        } => {}
        _ => tracing::warn!(circuit = %name, "proving with the stock key: {error}"),
    }
}
