//! The derived keys of Filecoin's circuits.

use std::path::Path;
use std::sync::Arc;

use cuzk_filecoin::{sample_with_data, CircuitId, Kind, SectorData};
use cuzk_gpu::{KeyShape, Reference};

use super::circuits;
use super::prove::witness_source;
use crate::schedule::{preload_circuit, prove_with_key, Job};
use crate::{Engine, Error, KeyForm, Priority, Stage};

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

/// See [`Engine::derive_params`].
pub(super) async fn derive_and_switch(engine: &Engine, id: CircuitId) -> Result<(), Error> {
    let path = engine.config().derived_params_path(id)?;
    let job = Job::admit(&engine.scheduler, Priority::Low)?;
    let circuit = circuits::get_or_register(&job, id).await?;
    let key = circuit.proving_key();
    if key.form() == KeyForm::Derived {
        // If its file has only now been found, it has replaced a key that was to stay loaded.
        return match key.cached.is_kept() {
            true => preload_circuit(&job, &circuit).await,
            false => Ok(()),
        };
    }
    drop(key);

    // Another process may have derived the key since this one looked.
    if !path.exists() {
        create_directory_of(&path)?;
        let shape = circuit.stock_shape.clone();
        let reference = job.compute(Stage::Witness, move || reference(id, &shape));
        let stock = circuit.stock_file.clone();
        let shape = circuit.stock_shape.clone();
        engine
            .write_derived_key(&job, stock, shape, reference.await?, &path)
            .await?;
    }
    let scheduler = engine.scheduler.clone();
    let registered = circuit.clone();
    let open = move || {
        let derived = registered.open_derived_key(&scheduler.keys, &path)?;
        let sample = sample_with_data(id, 1, SectorData::Random).check()?;
        Ok((derived, witness_source(Arc::new(sample))))
    };
    let (derived, sample) = job.compute(Stage::Check, open).await?;

    let stock = circuit.stock_key(&engine.scheduler.keys);
    prove_with_key(&job, &circuit, stock.clone(), 1, sample.clone()).await?;
    // The derived key may need the stock key's memory, so that one is not kept meanwhile.
    let was_kept = stock.cached.set_kept(false);
    let restore = scopeguard::guard((), |()| _ = stock.cached.set_kept(was_kept));
    prove_with_key(&job, &circuit, derived.clone(), 1, sample).await?;
    drop(restore);
    circuit.switch_to(&derived);
    drop(stock);
    preload_circuit(&job, &circuit).await
}
