//! Witnesses that end in copies of one instance, as short WindowPoSt partitions do.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use bellpepper_core::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Scalar;
use cuzk_synth::{Sink, Trace, Witness};

use super::*;
use crate::schedule::{prove_partitions, Job, WitnessSource};
use crate::{groth16, test_log, KeyForm};

const SECTORS: usize = 8;

/// For each x, publishes x² and keeps x³, which occurs in neither A nor B.
#[derive(Clone)]
struct Sectors(Vec<u64>);

impl Circuit<Scalar> for Sectors {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        for (sector, value) in self.0.into_iter().enumerate() {
            let power = |exponent| move || Ok(Scalar::from(value.pow(exponent)));
            let x = cs.alloc(|| "", power(1))?;
            let cube = cs.alloc(|| "", power(3))?;
            let square = cs.alloc(|| "", power(2))?;
            let public = cs.alloc_input(|| "", power(2))?;
            cs.enforce(|| "", |l| l + x, |l| l + x, |l| l + square);
            cs.enforce(|| "", |l| l + public, |l| l + CS::one(), |l| l + square);
            // The instances differ in which of their columns have bases.
            let (a, b) = [(x, square), (square, x)][sector % 2];
            cs.enforce(|| "", |l| l + a, |l| l + b, |l| l + cube);
        }
        Ok(())
    }
}

struct Setup {
    harness: Harness,
    prover: Prover,
    stock_file: PathBuf,
    _directory: tempfile::TempDir,
}

impl Setup {
    async fn new(form: KeyForm) -> Self {
        test_log::start();
        let directory = tempfile::tempdir().unwrap();
        let harness = Harness::new(1, Config::default().derived_keys(directory.path())).await;
        let engine = &harness.engine;
        let blank = || Sectors(vec![1; SECTORS]);
        let stock_file = directory.path().join("sectors");
        engine
            .generate_insecure_key(blank(), &stock_file)
            .await
            .unwrap();
        if form == KeyForm::Derived {
            let file = directory.path().join("sectors.derived");
            engine
                .derive_key(blank(), Some(blank()), &stock_file, file)
                .await
                .unwrap();
        }
        let prover = engine.register(blank(), &stock_file).await.unwrap();
        assert_eq!(prover.circuit.proving_key().form(), form);
        Self {
            harness,
            prover,
            stock_file,
            _directory: directory,
        }
    }

    /// Proves these sectors, padded, and returns how often the device was called: once without base
    /// sums, and twice with them.
    async fn prove(&self, values: &[u64]) -> usize {
        let mut padded = values.to_vec();
        padded.resize(SECTORS, values[values.len() - 1]);
        let inputs = Witness::synthesize(Sectors(padded))
            .unwrap()
            .public_inputs();
        let sector = |&value: &u64| Witness::synthesize(Sectors(vec![value])).unwrap();
        let sectors: Vec<_> = values.iter().map(sector).collect();
        let claimed = inputs.clone();
        let source = WitnessSource::repeatable(move |_, recycled| {
            // Values of 0 and 1 are wide too, so that all traces have equally many.
            let trace = |index: usize, trace: &mut Trace<Scalar>| {
                let sector = &sectors[index];
                (1..sector.inputs()).for_each(|column| trace.input(sector.value(column)));
                (0..sector.aux()).for_each(|aux| trace.field(sector.value(sector.inputs() + aux)));
                Ok::<_, ()>(())
            };
            let copies = SECTORS - sectors.len();
            let witness = Witness::from_instances(sectors.len() - 1, copies, recycled, trace);
            Ok((Arc::new(witness.unwrap()), claimed.clone()))
        });

        let calls = &self.harness.devices[0].proofs;
        let before = calls.load(SeqCst);
        let job = Job::admit(&self.harness.engine.scheduler, High).unwrap();
        let proved = prove_partitions(&job, &self.prover.circuit, 1, source).await;
        let proof = proved.unwrap().results.remove(0).unwrap();
        assert!(groth16::verify(
            self.prover.verifying_key(),
            &proof,
            &inputs
        ));
        calls.load(SeqCst) - before
    }

    async fn has_base_sums(&self) -> bool {
        self.prover.circuit.proving_key().base_sums.wait().await
    }
}

#[tokio::test]
async fn short_partitions_after_the_first_use_base_sums_with_either_form_of_key() {
    for form in [KeyForm::Stock, KeyForm::Derived] {
        let setup = Setup::new(form).await;
        let values = [5, 0, 1, 9, 1, 0, 7, 3];
        assert_eq!(setup.prove(&values).await, 1);
        assert!(!setup.has_base_sums().await);
        assert_eq!(setup.prove(&values[..4]).await, 1);
        assert!(setup.has_base_sums().await);
        for count in 1..SECTORS {
            assert_eq!(setup.prove(&values[..count]).await, 2, "{count}");
        }
        assert_eq!(setup.prove(&values).await, 1);
    }
}

#[tokio::test]
async fn base_sums_from_a_damaged_file_cost_no_proof_and_are_made_again() {
    let setup = Setup::new(KeyForm::Stock).await;
    let good = fs::read(&setup.stock_file).unwrap();
    // The file ends in the bases of B. Two that change places are still on their curve.
    let mut swapped = good.clone();
    swapped[good.len() - 2 * 192..].rotate_left(192);
    fs::write(&setup.stock_file, swapped).unwrap();
    assert_eq!(setup.prove(&[2]).await, 1);
    assert!(setup.has_base_sums().await);

    fs::write(&setup.stock_file, good).unwrap();
    assert_eq!(setup.prove(&[3, 4]).await, 3);
    assert!(setup.has_base_sums().await);
    assert_eq!(setup.prove(&[3, 4]).await, 2);
}

#[tokio::test]
async fn a_key_that_cannot_be_read_again_proves_short_partitions_without_base_sums() {
    let setup = Setup::new(KeyForm::Stock).await;
    let good = fs::read(&setup.stock_file).unwrap();
    fs::write(&setup.stock_file, &good[..good.len() - 1]).unwrap();
    for _ in 0..2 {
        assert_eq!(setup.prove(&[2]).await, 1);
        assert!(!setup.has_base_sums().await);
    }
    assert_eq!(test_log::take_warnings_about(&setup.stock_file).len(), 2);
}
