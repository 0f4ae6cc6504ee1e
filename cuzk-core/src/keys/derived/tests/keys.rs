//! A generated stock key in a directory of its own, with the key that its trapdoor derives.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cuzk_gpu::{Device, JobToken, KeyShape, Reference};
use tempfile::TempDir;

use crate::keys::derived::file::DerivedKey;
use crate::keys::derived::trapdoor::generate_with_stock_key;
use crate::keys::derived::Derivation;
use crate::keys::{KeyFile, NewFile};
use crate::{Config, Error};

pub struct Keys {
    pub directory: TempDir,
    pub shape: KeyShape,
    pub reference: Reference,
    pub stock: Arc<KeyFile>,
    pub config: Config,
    pub device: Arc<dyn Device>,
    pub token: JobToken,
    pub overlaps: bool,
}

impl Keys {
    pub fn new(shape: KeyShape, reference: Reference) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let config = Config::default();
        let device = cuzk_gpu::cpu();
        let [stock, derived] = ["stock", "generated"]
            .map(|name| NewFile::create(&directory.path().join(name)).unwrap());
        generate_with_stock_key(&config, &*device, &shape, &reference, &stock, &derived).unwrap();
        stock.finish().unwrap();
        derived.finish().unwrap();
        Self {
            stock: Arc::new(KeyFile::open(&directory.path().join("stock")).unwrap()),
            directory,
            shape,
            reference,
            config,
            device,
            token: JobToken::default(),
            overlaps: true,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The file that the trapdoor derived.
    pub fn generated(&self) -> Vec<u8> {
        std::fs::read(self.path("generated")).unwrap()
    }

    pub fn open(&self, path: &Path) -> Result<Arc<DerivedKey>, Error> {
        DerivedKey::open(path, self.stock.clone(), &self.shape).map(Arc::new)
    }

    pub fn derivation(&self) -> Derivation<'_> {
        Derivation {
            config: &self.config,
            device: &*self.device,
            token: &self.token,
            stock: &self.stock,
            shape: &self.shape,
            reference: &self.reference,
            overlaps: self.overlaps,
        }
    }
}
