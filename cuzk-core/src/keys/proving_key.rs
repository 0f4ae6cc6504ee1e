//! One form of a circuit's proving key: open files, from which it can be loaded at any time.

use std::path::Path;
use std::sync::Arc;

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use cuzk_gpu::{KeyDimensions, KeyShape, KeySource, Query};

use super::derived::DerivedKey;
use super::file::{with_progress, KeyFile};
use crate::{Config, DeviceError, Error, KeyForm};

pub(crate) struct ProvingKey {
    pub stock_file: Arc<KeyFile>,
    derived_file: Option<Arc<DerivedKey>>,
    pub verifying_key: Arc<VerifyingKey<Bls12>>,
    pub shape: Arc<KeyShape>,
    pub dimensions: Arc<KeyDimensions>,
    /// The size of the B query if the host's pool multiplies it, and otherwise zero.
    pub host_g2_bytes: usize,
    pub file_bytes_per_second: f64,
}

/// What the plan needs to know of a key: its dimensions, and the bytes of its B query if the host
/// multiplies that.
pub(crate) fn plan_inputs(shape: &KeyShape, g2_on_host: bool) -> (Arc<KeyDimensions>, usize) {
    let dimensions = KeyDimensions::new(shape);
    match g2_on_host {
        true => (
            Arc::new(dimensions.without_g2()),
            shape.bytes(&[Query::BG2]),
        ),
        false => (Arc::new(dimensions), 0),
    }
}

impl ProvingKey {
    /// Checks that the file is a key for this shape, and measures its speed.
    pub fn stock(file: KeyFile, shape: Arc<KeyShape>, g2_on_host: bool) -> Result<Self, Error> {
        file.check_counts(&shape)?;
        let (dimensions, host_g2_bytes) = plan_inputs(&shape, g2_on_host);
        Ok(Self {
            verifying_key: Arc::new(file.verifying_key()?),
            file_bytes_per_second: file.reader.measure_speed()?,
            stock_file: Arc::new(file),
            derived_file: None,
            shape,
            dimensions,
            host_g2_bytes,
        })
    }

    /// Opens the key that was derived from this stock key.
    pub fn open_derived(&self, path: &Path) -> Result<Self, Error> {
        let file = DerivedKey::open(path, self.stock_file.clone(), &self.shape)?;
        let (dimensions, host_g2_bytes) = plan_inputs(file.shape(), self.host_g2_bytes > 0);
        Ok(Self {
            stock_file: self.stock_file.clone(),
            verifying_key: self.verifying_key.clone(),
            shape: file.shape().clone(),
            dimensions,
            host_g2_bytes,
            file_bytes_per_second: file.reader.measure_speed()?.min(self.file_bytes_per_second),
            derived_file: Some(Arc::new(file)),
        })
    }

    pub fn form(&self) -> KeyForm {
        self.shape.form()
    }

    /// The file that only this form has.
    pub fn path(&self) -> &Path {
        let derived = self.derived_file.as_ref();
        derived.map_or(self.stock_file.path(), |file| file.path())
    }

    /// Whether an error is about the derived key's own file.
    pub fn is_about_derived_file(&self, error: &Error) -> bool {
        let names_own_file = matches!(error, Error::Key { path, .. } if path == self.path());
        names_own_file && self.form() == KeyForm::Derived
    }

    /// The points, for devices to read. Their first reading is reported as the progress of a load.
    pub fn source(&self, config: &Config) -> Arc<dyn KeySource> {
        let source: Arc<dyn KeySource> = match &self.derived_file {
            Some(file) => file.clone(),
            None => self.stock_file.clone(),
        };
        with_progress(source, config, self.shape.bytes(&Query::ALL) as u64)
    }

    /// Names a file in those errors of a device that are that file's.
    pub fn blame(&self, error: DeviceError) -> Error {
        match &self.derived_file {
            Some(file) => file.blame(error),
            None => self.stock_file.blame(error),
        }
    }
}
