//! The true derivation, against the trapdoor's, and when it is interrupted.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::Arc;

use blstrs::G1Affine;
use cuzk_gpu::{read_points, G1Ntt, G1Tile, JobToken, KeyShape, Query, Reference};
use cuzk_synth::{CompiledCircuit, Witness};
use group::prime::PrimeCurveAffine;
use parking_lot::Mutex;

use super::circuits::{random_reference, RandomCircuit};
use super::keys::Keys;
use crate::keys::derived::checkpoints::WorkDirectory;
use crate::keys::derived::header::Header;
use crate::keys::derived::section::encode_points;
use crate::keys::derived::{agrees_with_stock_key, file, Derivation};
use crate::keys::NewFile;
use crate::test_circuit::Squares;
use crate::{Config, DeviceChoice, DeviceError, Engine, Error, KeyProblem};

/// The host's NTTs in tiles so small that every pass has several. It cancels the job at some call.
struct SmallTiles {
    calls: AtomicUsize,
    cancel_at: usize,
}

impl G1Ntt for SmallTiles {
    fn tile_points(&self) -> usize {
        16
    }

    fn transform(&self, tile: G1Tile<'_>, token: &JobToken) -> Result<(), DeviceError> {
        if self.calls.fetch_add(1, Relaxed) == self.cancel_at {
            token.cancel();
        }
        cuzk_gpu::cpu().g1_ntt().transform(tile, token)
    }
}

/// Derives into the file `derived`, and returns the device's calls. The progress must add up.
fn derive(keys: &Keys, reference: &Reference, cancel_at: usize) -> Result<usize, Error> {
    let device = SmallTiles {
        calls: AtomicUsize::new(0),
        cancel_at,
    };
    let reports = Arc::new(Mutex::new(std::collections::BTreeMap::new()));
    let log = reports.clone();
    let derivation = Derivation {
        config: &Config::default().progress(move |progress| {
            let counts = (progress.done, progress.total);
            log.lock().insert(progress.task.to_owned(), counts);
        }),
        token: &JobToken::default(),
        reference,
        ..keys.derivation()
    };
    let check = |key| agrees_with_stock_key(&derivation, &key);
    derivation.write_with(&device, &keys.path("derived"), check)?;
    assert_eq!(reports.lock().len(), 2);
    assert!(reports.lock().values().all(|(done, total)| done == total));
    assert!(!keys.path("derived.work").exists());
    Ok(device.calls.into_inner())
}

/// Finishes the derivation, compares it with the trapdoor's, and removes it again.
fn finish(keys: &Keys) -> usize {
    let calls = derive(keys, &keys.reference, usize::MAX).unwrap();
    assert!(fs::read(keys.path("derived")).unwrap() == keys.generated());
    fs::remove_file(keys.path("derived")).unwrap();
    calls
}

fn interrupt(keys: &Keys, reference: &Reference, call: usize) {
    let outcome = derive(keys, reference, call);
    assert!(matches!(
        outcome,
        Err(Error::Device(DeviceError::Cancelled))
    ));
    assert!(!keys.path("derived").exists());
}

fn medium_keys() -> Keys {
    let shape = RandomCircuit::medium().shape();
    let reference = random_reference(&shape, 1);
    Keys::new(shape, reference)
}

/// Without overlap, the checkpoints that exist at each of the device's calls are always the same.
fn medium_keys_without_overlap() -> Keys {
    Keys {
        overlaps: false,
        ..medium_keys()
    }
}

fn file_names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries
        .map(|e| e.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn the_trapdoor_gives_the_file_of_the_true_derivation() {
    let one_row = RandomCircuit {
        products: [0, 0],
        copies: 0,
        ..RandomCircuit::medium()
    };
    for circuit in (0..8).map(RandomCircuit::new).chain([one_row]) {
        let shape = circuit.shape();
        let reference = random_reference(&shape, circuit.seed);
        finish(&Keys::new(shape, reference));
    }
}

/// Rows that pack bits share their doublings, and the constant's column has thousands of terms.
fn squares_keys(rounds: usize) -> Keys {
    let circuit = Squares::new(u64::MAX, rounds);
    let shape = KeyShape::new(CompiledCircuit::compile(circuit).unwrap());
    let sample = Witness::synthesize(circuit).unwrap();
    let reference = Reference::from_sample(shape.circuit(), &sample).unwrap();
    Keys::new(shape, reference)
}

fn derive_on_device(keys: &Keys) {
    let derivation = keys.derivation();
    let check = |key| agrees_with_stock_key(&derivation, &key);
    derivation.write(&keys.path("derived"), check).unwrap();
    assert!(fs::read(keys.path("derived")).unwrap() == keys.generated());
}

#[test]
fn a_circuit_of_bits_is_derived_like_the_trapdoors() {
    derive_on_device(&squares_keys(5));
}

fn derive_on_gpu(all_keys: impl IntoIterator<Item = Keys>) {
    let gpu = cuzk_gpu::open_gpu(0, Default::default(), None).unwrap();
    for mut keys in all_keys {
        keys.device = gpu.clone();
        derive_on_device(&keys);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_derivations_equal_the_trapdoors() {
    derive_on_gpu([medium_keys(), squares_keys(0), squares_keys(70)]);
}

/// In a domain of 2^22 rows every pass has several tiles, and matrix A is added in several parts.
#[test]
#[ignore = "needs a GPU"]
fn gpu_large_derivation_equals_the_trapdoors() {
    derive_on_gpu([squares_keys(12_000)]);
}

#[test]
fn a_zero_reference_saves_its_transforms() {
    let shape = RandomCircuit::medium().shape();
    let block_rows = shape.circuit().blocks().iter().map(|block| block.rows());
    let calls = [[0, 0], [0, 1], [1, 0], [1, 1]].map(|sides: [i8; 2]| {
        let of_block = |rows| sides.map(|value| vec![value; rows]).concat();
        let mut values = block_rows.clone().flat_map(of_block);
        let reference = Reference::from_fn(shape.circuit(), || values.next().unwrap());
        finish(&Keys::new(shape.clone(), reference))
    });
    assert!(calls[0] < calls[1].min(calls[2]), "{calls:?}");
    assert_eq!(calls[1] + calls[2], calls[0] + calls[3]);
}

#[test]
fn an_interrupted_derivation_resumes_from_its_checkpoints() {
    let keys = medium_keys_without_overlap();
    let work = keys.path("derived.work");
    let all = finish(&keys);
    let mut seen = Vec::new();
    for call in (0..all).step_by(3) {
        interrupt(&keys, &keys.reference, call);
        let names = file_names(&work);
        if seen.last().is_some_and(|(last, _)| *last == names) {
            fs::remove_dir_all(&work).unwrap();
            continue;
        }
        // A killed process also leaves the file that it was writing.
        fs::write(work.join("cuzk-killed.partial"), "half").unwrap();
        seen.push((names, finish(&keys)));
    }
    let (names, calls): (Vec<_>, Vec<_>) = seen.into_iter().unzip();
    let expected: [&[&str]; 4] = [
        &["lock"],
        &["g.checkpoint", "lock"],
        &["g.checkpoint", "l-1.checkpoint", "lock"],
        &["g.checkpoint", "l-2.checkpoint", "lock"],
    ];
    assert_eq!(names, expected);
    assert_eq!(calls[0], all);
    assert!(calls.is_sorted_by(|more, fewer| more > fewer), "{calls:?}");
}

#[test]
fn a_derivation_resumes_with_or_without_overlap_however_it_began() {
    let mut keys = medium_keys();
    let all = finish(&keys);
    for (began, resumes, call) in [
        (true, true, all / 2),
        (true, false, all - 1),
        (false, true, all - 1),
    ] {
        keys.overlaps = began;
        interrupt(&keys, &keys.reference, call);
        keys.overlaps = resumes;
        assert!(finish(&keys) < all);
    }
}

#[test]
fn damaged_checkpoints_and_those_of_another_reference_are_not_used() {
    let keys = medium_keys_without_overlap();
    let all = finish(&keys);
    interrupt(&keys, &random_reference(&keys.shape, 2), all - 1);
    assert_eq!(finish(&keys), all);

    interrupt(&keys, &keys.reference, all - 1);
    for name in ["g.checkpoint", "l-2.checkpoint"] {
        let path = keys.path("derived.work").join(name);
        let mut bytes = fs::read(&path).unwrap();
        // Two points change places, so that only the checksum can tell.
        let start = Header::BYTES as usize + name.find('.').unwrap();
        bytes[start..start + 192].rotate_left(96);
        fs::write(&path, bytes).unwrap();
    }
    assert_eq!(finish(&keys), all);
}

#[test]
fn a_key_that_fails_its_check_is_not_written_and_none_is_replaced() {
    let keys = medium_keys();
    let outcome = keys
        .derivation()
        .write(&keys.path("derived"), |_| Ok(false));
    assert!(matches!(outcome, Err(Error::WrongDerivation { .. })));
    assert_eq!(file_names(keys.directory.path()), ["generated", "stock"]);

    let outcome = keys.derivation().write(&keys.path("stock"), |_| Ok(true));
    assert!(matches!(
        outcome,
        Err(Error::Key {
            problem: KeyProblem::Exists,
            ..
        })
    ));
}

#[test]
fn a_full_disk_and_a_second_derivation_are_refused() {
    let keys = medium_keys();
    let header = Header::new(&keys.stock, &keys.shape, &keys.reference).unwrap();
    let first = WorkDirectory::open(&keys.path("derived"), &header, &keys.token).unwrap();
    let outcome = first.check_space(1 << 60);
    assert!(
        matches!(outcome, Err(Error::DiskFull { needed, free, .. }) if needed > 1 << 60 && free < needed)
    );

    let outcome = derive(&keys, &keys.reference, usize::MAX);
    assert!(matches!(
        outcome,
        Err(Error::Key {
            problem: KeyProblem::BeingDerived,
            ..
        })
    ));
}

#[test]
fn the_check_finds_one_wrong_point() {
    let keys = medium_keys();
    let right = keys.open(&keys.path("generated")).unwrap();
    let header = Header::new(&keys.stock, &keys.shape, &keys.reference).unwrap();
    let last_column = keys.shape.circuit().columns() - 1;
    let wrong_points = [
        (Query::H, 3),
        (Query::L, 0),
        (Query::L, 1),
        (Query::L, last_column),
    ];
    for (wrong_query, index) in wrong_points {
        let wrong = NewFile::create(&keys.path("wrong")).unwrap();
        file::write(&wrong, &header, &keys.reference, |query, range| {
            let mut points = vec![G1Affine::identity(); range.len()];
            read_points(right.shape(), &*right, query, 0, &mut points)?;
            if query == wrong_query {
                points[index] = G1Affine::generator();
            }
            Ok(encode_points(&points))
        })
        .unwrap();
        let wrong = keys.open(wrong.partial_path()).unwrap();
        assert!(!agrees_with_stock_key(&keys.derivation(), &wrong).unwrap());
    }
}

#[tokio::test]
async fn an_engine_derives_from_a_sample_or_from_none() {
    let keys = squares_keys(0);
    let engine = Engine::new(Config::default().device(DeviceChoice::Cpu)).unwrap();
    let derive = |sample, name| {
        engine.derive_key(
            Squares::new(0, 0),
            sample,
            keys.path("stock"),
            keys.path(name),
        )
    };
    derive(Some(Squares::new(u64::MAX, 0)), "sampled")
        .await
        .unwrap();
    assert!(fs::read(keys.path("sampled")).unwrap() == keys.generated());

    derive(None, "plain").await.unwrap();
    let plain = keys.open(&keys.path("plain")).unwrap();
    assert_eq!(
        plain.shape().reference(),
        Some(&Reference::zero(keys.shape.circuit()))
    );

    let outcome = derive(Some(Squares::new(3, 1)), "misfit").await;
    assert!(matches!(outcome, Err(Error::Circuit(_))));
}
