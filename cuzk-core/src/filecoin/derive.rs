//! The derived keys of Filecoin's circuits.

use std::path::Path;
use std::sync::Arc;

use cuzk_filecoin::{sample_with_data, CircuitId, Kind, SectorData};
use cuzk_gpu::{KeyShape, Reference};

use super::circuits;
use super::prove::witness_source;
use crate::job::{blocking, Job};
use crate::keys::derived::DerivedKey;
use crate::keys::ProvingKey;
use crate::prove::{preload, prove_partitions};
use crate::{Config, Engine, Error, KeyForm, KeyProblem, Priority, Stage};

/// The rows that a circuit's witnesses are expected to share.
///
/// A PoRep's come from an empty sector, since all empty sectors have the same tree of data, and a
/// sector with data matches them no worse than any other's. A PoSt's rows are nearly all wide.
pub(super) fn reference(circuit: CircuitId, shape: &KeyShape) -> Result<Reference, Error> {
    if matches!(circuit.kind(), Kind::WindowPoSt | Kind::WinningPoSt) {
        return Ok(Reference::zero(shape.circuit()));
    }
    let sample = sample_with_data(circuit, 0, SectorData::Empty).check()?;
    Ok(Reference::from_sample(
        shape.circuit(),
        &sample.witness(0)?,
    )?)
}

/// Creates the directory that a derived key's file will be in.
pub(super) fn create_directory_of(file: &Path) -> Result<(), Error> {
    let directory = file.parent().unwrap_or(file);
    std::fs::create_dir_all(directory).map_err(|cause| Error::Write {
        path: directory.into(),
        cause,
    })
}

/// Whether a good derived key is at this path. One that is damaged is of no use, and is removed. One of
/// another circuit, stock key or format may be of use elsewhere, and is an error.
fn has_good_key(config: &Config, path: &Path, stock: &ProvingKey) -> Result<bool, Error> {
    let derived = DerivedKey::open(path, stock.stock_file.clone(), &stock.shape);
    let error = match derived.and_then(|key| key.check_points(config)) {
        Ok(()) => return Ok(true),
        Err(error) => error,
    };
    match &error {
        Error::Key {
            path: named,
            problem,
        } if named == path => match problem {
            KeyProblem::Missing => Ok(false),
            _ if problem.is_damage() => {
                tracing::warn!("deriving the key anew: {error}");
                let path = path.to_owned();
                std::fs::remove_file(&path).map_err(|cause| Error::Write { path, cause })?;
                Ok(false)
            }
            _ => Err(error),
        },
        _ => Err(error),
    }
}

/// See [`Engine::derive_params`].
pub(super) async fn derive_and_switch(engine: &Engine, id: CircuitId) -> Result<(), Error> {
    let path = engine.config().derived_params_path(id)?;
    let job = Job::admit(&engine.scheduler, Priority::Low)?;
    let circuit = circuits::handle(&engine.scheduler, id);
    let stock = circuits::look(&job, &circuit).await?;

    let (config, file, key) = (engine.config().clone(), path.clone(), stock.clone());
    let look = move || create_directory_of(&file).and_then(|()| has_good_key(&config, &file, &key));
    if !blocking(look).await? {
        let shape = stock.shape.clone();
        let reference = job.compute(Stage::Witness, move || reference(id, &shape));
        let (file, shape) = (stock.stock_file.clone(), stock.shape.clone());
        (engine.write_derived_key(&job, file, shape, reference.await?, &path)).await?;
    }

    // The sample queues as sealing does, because work of the lowest priority might never get a worker.
    let job = Job::admit(&engine.scheduler, Priority::Normal)?;
    let sample = move || Ok(sample_with_data(id, 1, SectorData::Random).check()?);
    let sample = witness_source(Arc::new(job.compute(Stage::Check, sample).await?));
    circuit.restore_derived();
    circuit.look().await?;
    preload(&job, &circuit).await?;
    let proved = prove_partitions(&job, &circuit, &stock.shape, 1, sample).await?;
    match proved.key_form {
        KeyForm::Derived => Ok(()),
        _ => Err(
            KeyProblem::Damaged("it gave no valid proof, but the stock key did".into()).of(&path),
        ),
    }
}
