//! The derived keys of Filecoin's circuits, and forecasts.

#![cfg(feature = "filecoin")]

use std::path::Path;

use cuzk_core::filecoin::{CircuitId, ParamsDir, Request};
use cuzk_core::{Config, DeviceChoice, DeviceError, Engine, Error, KeyForm, KeyProblem};

fn circuit() -> CircuitId {
    "wpost-2k".parse().unwrap()
}

fn stock_config(directory: &Path) -> Config {
    let params = ParamsDir::new(directory).insecure(true);
    Config::default().device(DeviceChoice::Cpu).params(params)
}

async fn key_form_of_a_proof(engine: &Engine) -> KeyForm {
    let request = Request::sample(circuit(), 7);
    engine.prove_filecoin(request).await.unwrap().key_form
}

/// The daemon's tests make the same checks after a true derivation, which takes half a minute.
#[tokio::test]
async fn an_engine_switches_to_a_key_that_was_derived_since_it_looked() {
    let directory = tempfile::tempdir().unwrap();
    let elsewhere = directory.path().join("elsewhere");
    let generator = Engine::new(stock_config(directory.path()).derived_keys(&elsewhere)).unwrap();
    generator.generate_insecure_params(circuit()).await.unwrap();
    let stock = Engine::new(stock_config(directory.path())).unwrap();
    let nowhere = stock.derive_params(circuit()).await;
    assert!(matches!(nowhere, Err(Error::NoDerivedDirectory)));

    let config = stock_config(directory.path()).derived_keys(directory.path().join("derived"));
    let missing = config.check_derived_key(circuit());
    assert!(matches!(
        missing,
        Err(Error::Key {
            problem: KeyProblem::Missing,
            ..
        })
    ));
    let engine = Engine::new(config.clone()).unwrap();
    engine.keep(circuit()).await.unwrap();
    assert_eq!(key_form_of_a_proof(&engine).await, KeyForm::Stock);

    std::fs::rename(elsewhere, directory.path().join("derived")).unwrap();
    let deriving = engine.clone();
    let derive = tokio::spawn(async move { deriving.derive_params(circuit()).await });
    derive.await.unwrap().unwrap();
    let keys = engine.status().keys;
    let loaded: Vec<_> = keys.iter().map(|key| (key.form, key.kept)).collect();
    assert_eq!(loaded, [(KeyForm::Derived, true)]);
    assert_eq!(key_form_of_a_proof(&engine).await, KeyForm::Derived);
    config.check_derived_key(circuit()).unwrap();
    engine.derive_params(circuit()).await.unwrap();
}

#[tokio::test]
async fn generated_keys_come_with_their_derived_key() {
    let directory = tempfile::tempdir().unwrap();
    let config = stock_config(directory.path()).derived_keys(directory.path().join("derived"));
    let engine = Engine::new(config).unwrap();
    engine.generate_insecure_params(circuit()).await.unwrap();
    assert_eq!(key_form_of_a_proof(&engine).await, KeyForm::Derived);
}

#[test]
fn a_refused_forecast_names_the_least_host_budget_that_would_do() {
    let forecast = |budget: usize| {
        let config = stock_config(Path::new("nowhere")).host_memory(budget as u64);
        config.forecast(circuit()).unwrap().remove(0)
    };
    let Err(Error::Device(DeviceError::OutOfMemory {
        memory: "host memory",
        needed,
        ..
    })) = forecast(1 << 20)
    else {
        panic!("1 MiB cannot be enough");
    };
    assert!(forecast(needed).unwrap().placement.host > 0);
    assert!(forecast(needed - (1 << 20)).is_err());
}
