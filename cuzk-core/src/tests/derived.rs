//! Derived keys, and the stock key that serves when one is bad.

use std::fs;
use std::path::PathBuf;

use super::*;
use crate::test_log;
use crate::KeyForm::{self, Derived, Stock};

/// An engine whose directory of derived keys holds the test circuit's.
struct WithDerivedKey {
    harness: Harness,
    file: PathBuf,
    _directory: tempfile::TempDir,
}

impl WithDerivedKey {
    async fn new() -> Self {
        test_log::start();
        let _directory = tempfile::tempdir().unwrap();
        let harness = Harness::new(1, Config::default().derived_keys(_directory.path())).await;
        let file = _directory.path().join("key.derived");
        let derive = harness
            .engine
            .derive_key(circuit(0), Some(circuit(3)), &harness.key, &file);
        derive.await.unwrap();
        Self {
            harness,
            file,
            _directory,
        }
    }

    /// The forms of the keys that are loaded once all work has ended, and whether each is kept.
    async fn loaded(&self) -> Vec<(KeyForm, bool)> {
        let is_quiet =
            |status: crate::Status| status.jobs == 0 && status.circuits.len() == status.keys.len();
        (self
            .harness
            .until(|harness| is_quiet(harness.engine.status())))
        .await;
        let keys = self.harness.engine.status().keys;
        keys.iter().map(|key| (key.form, key.kept)).collect()
    }

    /// Takes the warnings that name the derived key's file.
    fn warnings(&self) -> Vec<String> {
        test_log::take_warnings_about(&self.file)
    }
}

#[tokio::test]
async fn a_derived_key_serves_where_it_is_found_and_the_stock_key_where_it_is_bad() {
    let setup = WithDerivedKey::new().await;
    let good = fs::read(&setup.file).unwrap();
    let flipped = |index: usize| {
        let mut bytes = good.clone();
        bytes[index] ^= 1;
        bytes
    };
    let foreign = fs::read(&WithDerivedKey::new().await.file).unwrap();
    let cases = [
        (Some(good.clone()), Derived, None),
        (None, Stock, None),
        (Some(flipped(30)), Stock, Some("its header")),
        (Some(flipped(good.len() - 100)), Stock, Some("checksum")),
        (
            Some(good[..good.len() / 2].to_vec()),
            Stock,
            Some("cut short"),
        ),
        (Some(foreign), Stock, Some("was not derived from")),
    ];
    for (content, form, warning) in cases {
        match content {
            Some(bytes) => fs::write(&setup.file, bytes).unwrap(),
            None => fs::remove_file(&setup.file).unwrap(),
        }
        let prover = setup.harness.register().await.unwrap();
        setup.harness.prove_partitions(&prover, 3).await.unwrap();
        assert_eq!(setup.loaded().await, [(form, false)]);
        let warnings = setup.warnings();
        assert_eq!(
            warnings.len(),
            usize::from(warning.is_some()),
            "{warnings:?}"
        );
        assert!(
            warning.is_none_or(|text| warnings[0].contains(text)),
            "{warnings:?}"
        );
    }
}

#[tokio::test]
async fn a_derived_key_is_dropped_if_its_proof_fails_and_the_stock_keys_does_not() {
    let setup = WithDerivedKey::new().await;
    let prover = setup.harness.register().await.unwrap();
    prover.circuit.keep();
    // The key is loaded three times before it is given up.
    setup.harness.devices[0]
        .damaged_before_load
        .store(3, SeqCst);
    setup.harness.prove_partitions(&prover, 3).await.unwrap();
    assert_eq!(setup.loaded().await, [(Stock, true)]);
    assert!(setup.warnings()[0].contains("but the stock key's did"));
}

#[tokio::test]
async fn a_derived_key_stays_if_the_witness_is_bad_or_the_stock_key_fails_too() {
    let setup = WithDerivedKey::new().await;
    let prover = setup.harness.register().await.unwrap();
    prover.circuit.keep();
    let device = &setup.harness.devices[0];
    let mut cheat = circuit(2);
    cheat.error = 1;
    assert!(matches!(
        prover.prove(cheat).await,
        Err(Error::Unsatisfied { .. })
    ));
    assert_eq!(device.loads.load(SeqCst), 1);

    device.bit_flips.store(1, SeqCst);
    prover.prove(circuit(1)).await.unwrap();
    assert_eq!(setup.loaded().await, [(Derived, true)]);

    device.bit_flips.store(12, SeqCst);
    let error = prover.prove(circuit(1)).await.unwrap_err();
    assert!(matches!(error, Error::Rejected { key } if key == setup.harness.key));
    prover.prove(circuit(1)).await.unwrap();
    assert_eq!(setup.loaded().await, [(Derived, true)]);
    assert_eq!(setup.warnings(), [""; 0]);
}
