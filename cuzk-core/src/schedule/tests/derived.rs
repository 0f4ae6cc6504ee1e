//! Derived keys, and the stock key that serves when one is bad.

use std::fmt::{self, Write};
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::{span, Level, Metadata};

use super::*;
use crate::KeyForm::{self, Derived, Stock};

/// Collects the warnings of every thread, and so of every test in the process.
struct Warnings;

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

impl tracing::Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| write!(line, "{value:?} ").unwrap());
        WARNINGS.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// An engine whose directory of derived keys holds the test circuit's.
struct WithDerivedKey {
    harness: Harness,
    file: PathBuf,
    _directory: tempfile::TempDir,
}

impl WithDerivedKey {
    async fn new() -> Self {
        // This fails only if another test has set the same subscriber.
        let _ = tracing::subscriber::set_global_default(Arc::new(Warnings));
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
        self.harness
            .until(|harness| harness.engine.status().jobs == 0)
            .await;
        let keys = self.harness.engine.status().keys;
        keys.iter().map(|key| (key.form, key.kept)).collect()
    }

    /// Takes the warnings that name the derived key's file.
    fn warnings(&self) -> Vec<String> {
        let names_file = |line: &String| line.contains(self.file.to_str().unwrap());
        let mut all = WARNINGS.lock().unwrap();
        let (ours, others) = all.drain(..).partition(names_file);
        *all = others;
        ours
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
    prover.circuit.set_kept(true);
    setup.harness.devices[0]
        .damaged_before_load
        .store(1, SeqCst);
    setup.harness.prove_partitions(&prover, 3).await.unwrap();
    assert_eq!(setup.loaded().await, [(Stock, true)]);
    assert!(setup.harness.starts(Stage::SelfTest).is_empty());
    assert!(setup.warnings()[0].contains("but the stock key's did"));
}

#[tokio::test]
async fn a_derived_key_stays_if_the_witness_is_bad_or_the_stock_key_fails_too() {
    let setup = WithDerivedKey::new().await;
    let prover = setup.harness.register().await.unwrap();
    prover.circuit.set_kept(true);
    let device = &setup.harness.devices[0];
    let mut cheat = circuit(2);
    cheat.error = 1;
    assert!(matches!(
        prover.prove(cheat).await,
        Err(Error::Unsatisfied { .. })
    ));
    assert_eq!(device.loads.load(SeqCst), 1);

    device.bit_flips.store(3, SeqCst);
    let error = prover.prove(circuit(1)).await.unwrap_err();
    assert!(matches!(error, Error::Rejected { key } if key == setup.harness.key));
    assert_eq!(setup.loaded().await, [(Derived, true)]);
    assert_eq!(setup.warnings(), [""; 0]);
    prover.prove(circuit(1)).await.unwrap();
}
