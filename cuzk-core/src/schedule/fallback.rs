//! Lets the stock key serve where a derived key turns out to be bad.

use std::future::Future;
use std::sync::Arc;

use scopeguard::ScopeGuard;

use super::job::Job;
use super::registry::{ProvingKey, RegisteredCircuit};
use crate::{Error, KeyForm, KeyProblem};

/// Runs `work` with the circuit's current key. If that is a derived one and may be to blame for a
/// failure, `work` runs again with the stock key.
///
/// A derived key whose file cannot be read is dropped at once. One whose proof did not verify is
/// dropped only if the stock key's does, since the device or the stock key may be at fault.
pub(super) async fn with_stock_fallback<T, Work: Future<Output = Result<T, Error>>>(
    job: &Job,
    circuit: &RegisteredCircuit,
    work: impl Fn(Arc<ProvingKey>) -> Work,
) -> Result<T, Error> {
    let key = circuit.proving_key();
    let error = match work(key.clone()).await {
        Err(error) if key.form() == KeyForm::Derived => error,
        outcome => return outcome,
    };
    let is_unreadable = matches!(&error, Error::Key { path, .. } if path == key.files.path());
    if !is_unreadable && !matches!(error, Error::Rejected { .. }) {
        return Err(error);
    }

    let stock = circuit.stock_key(&job.scheduler.keys);
    // Of the jobs that fail together, the first one decides about the key.
    if !Arc::ptr_eq(&circuit.proving_key(), &key) {
        drop(key);
        return work(stock).await;
    }
    circuit.switch_to(&stock);
    if is_unreadable {
        circuit.warn_of_derived_key(&error);
        drop(key);
        return work(stock).await;
    }
    let suspect = scopeguard::guard(key, |key| circuit.switch_to(&key));
    let proved = work(stock).await?;
    let problem =
        "its proof did not verify, but the stock key's did; move it away and derive it again";
    let path = ScopeGuard::into_inner(suspect).files.path().to_owned();
    circuit.warn_of_derived_key(&KeyProblem::Damaged(problem.into()).of(&path));
    Ok(proved)
}
