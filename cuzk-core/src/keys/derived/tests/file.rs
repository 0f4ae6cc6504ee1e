//! The file's format, and what becomes of files that do not keep to it.

use std::fs;
use std::sync::Arc;

use bellperson::groth16::generate_parameters;
use blstrs::{Bls12, G1Projective, G2Projective, Scalar};
use cuzk_gpu::KeySource;
use cuzk_gpu::{KeyShape, Query, Reference};
use cuzk_synth::CompiledCircuit;
use group::Group as _;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::circuits::{random_reference, RandomCircuit};
use super::keys::Keys;
use crate::keys::derived::checkpoints::{Checkpoint, WorkDirectory};
use crate::keys::derived::header::Header;
use crate::keys::KeyFile;
use crate::test_circuit::Squares;
use crate::{DeviceError, Error, KeyProblem};

/// Opens a file of these bytes and reads all its points. An error must name that file.
fn problem_of(keys: &Keys, bytes: &[u8]) -> Option<KeyProblem> {
    let path = keys.path("altered");
    fs::write(&path, bytes).unwrap();
    let outcome = keys.open(&path).and_then(|key| {
        [Query::H, Query::L].into_iter().try_for_each(|query| {
            let mut points = vec![0; key.shape().points(query) * query.point_bytes()];
            let read = key.read(query, 0, &mut points);
            read.map_err(|error| key.blame(DeviceError::Read(error)))
        })
    });
    match outcome.err()? {
        Error::Key {
            path: named,
            problem,
        } if named == path => Some(problem),
        other => panic!("{other}"),
    }
}

fn squares_shape(rounds: usize) -> KeyShape {
    KeyShape::new(CompiledCircuit::compile(Squares::new(0, rounds)).unwrap())
}

fn keys_of(shape: KeyShape) -> Keys {
    let reference = random_reference(&shape, 1);
    Keys::new(shape, reference)
}

/// A stock key and a reference that are the same in every run.
fn fixed_keys(rounds: usize) -> Keys {
    let mut keys = keys_of(squares_shape(rounds));
    let [alpha, beta, gamma, delta, tau] = [2, 3, 5, 7, 11].map(Scalar::from);
    let (g1, g2) = (G1Projective::generator(), G2Projective::generator());
    let circuit = Squares::new(0, rounds);
    let stock = generate_parameters::<Bls12, _>(circuit, g1, g2, alpha, beta, gamma, delta, tau);
    let mut bytes = Vec::new();
    stock.unwrap().write(&mut bytes).unwrap();
    fs::write(keys.path("fixed"), bytes).unwrap();
    keys.stock = Arc::new(KeyFile::open(&keys.path("fixed")).unwrap());
    let mut values = (-1..=2).cycle();
    keys.reference = Reference::from_fn(keys.shape.circuit(), || values.next().unwrap());
    keys
}

/// The digest covers the header, both digests in it, the reference, and two blocks of each section.
/// If it changes, the files that users have derived no longer open.
#[test]
fn version_1_keeps_its_bytes() {
    let keys = fixed_keys(1);
    let derivation = keys.derivation();
    let check = |key| crate::keys::derived::agrees_with_stock_key(&derivation, &key);
    derivation.write(&keys.path("derived"), check).unwrap();

    let bytes = fs::read(keys.path("derived")).unwrap();
    assert!(bytes.starts_with(b"cuzk derived key\x01\0\0\0"));
    assert_eq!(
        &blake2b_simd::blake2b(&bytes).to_hex()[..32],
        "ddc2616462d978d8acbaf6d35f5fba32"
    );
    assert!(problem_of(&keys, &bytes).is_none());
    let opened = keys.open(&keys.path("derived")).unwrap();
    assert_eq!(opened.shape().reference(), Some(&keys.reference));
}

/// The files were written by the release e0f3fc0.
#[test]
fn a_derivation_resumes_from_checkpoints_of_version_1() {
    let keys = fixed_keys(0);
    let output = keys.path("derived");
    let header = Header::new(&keys.stock, &keys.shape, &keys.reference).unwrap();
    let work = WorkDirectory::open(&output, &header, &keys.token).unwrap();
    for (checkpoint, name, bytes) in [
        (
            Checkpoint::G,
            "g",
            &include_bytes!("version-1/g.checkpoint")[..],
        ),
        (
            Checkpoint::L(2),
            "l-2",
            include_bytes!("version-1/l-2.checkpoint"),
        ),
    ] {
        fs::write(work.path().join(name).with_extension("checkpoint"), bytes).unwrap();
        assert!(work.load(checkpoint).unwrap().is_some(), "{name}");
    }
    drop(work);

    let derivation = keys.derivation();
    let check = |key| crate::keys::derived::agrees_with_stock_key(&derivation, &key);
    derivation.write(&output, check).unwrap();
}

#[test]
fn every_changed_byte_and_every_other_length_is_noticed() {
    let keys = keys_of(squares_shape(0));
    let bytes = keys.generated();
    assert!(problem_of(&keys, &bytes).is_none());
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for position in 0..bytes.len() {
        let mut altered = bytes.clone();
        altered[position] ^= rng.gen_range(1..=u8::MAX);
        match (position, problem_of(&keys, &altered)) {
            (..16, Some(KeyProblem::NotDerived)) => {}
            (16..20, Some(KeyProblem::Version { supported: 1, .. })) => {}
            (20.., Some(KeyProblem::Damaged(_))) => {}
            other => panic!("{other:?}"),
        }
        match (position, problem_of(&keys, &bytes[..position])) {
            (0, Some(KeyProblem::Empty)) => {}
            (1..16, Some(KeyProblem::NotDerived)) => {}
            (16.., Some(KeyProblem::Short { .. })) => {}
            other => panic!("{other:?}"),
        }
    }
    let longer = problem_of(&keys, &[&bytes[..], &[0]].concat());
    assert!(matches!(longer, Some(KeyProblem::Damaged(_))));
}

#[test]
fn huge_counts_under_a_right_checksum_are_refused() {
    let keys = keys_of(squares_shape(0));
    let right = Header::new(&keys.stock, &keys.shape, &keys.reference).unwrap();
    let mut headers = [right.clone(), right.clone(), right];
    headers[0].reference_values = u64::MAX;
    headers[1].domain_size = u64::MAX;
    headers[2].columns = 1 << 40;
    for header in headers {
        let mut bytes = keys.generated();
        bytes[..Header::BYTES as usize].copy_from_slice(&header.encode());
        assert!(matches!(
            problem_of(&keys, &bytes),
            Some(KeyProblem::Damaged(_))
        ));
    }
}

#[test]
fn keys_of_other_circuits_setups_and_kinds_are_told_apart() {
    let keys = keys_of(RandomCircuit::medium().shape());
    let other_setup = problem_of(&keys, &keys_of(keys.shape.clone()).generated());
    assert!(
        matches!(other_setup, Some(KeyProblem::OtherStockKey { stock }) if stock == keys.path("stock"))
    );

    let other_circuit = problem_of(&keys, &keys_of(squares_shape(0)).generated());
    assert!(matches!(other_circuit, Some(KeyProblem::StaleCircuit)));

    let stock = problem_of(&keys, &fs::read(keys.path("stock")).unwrap());
    assert!(matches!(stock, Some(KeyProblem::NotDerived)));
}

#[test]
fn any_range_of_points_is_read_and_only_its_blocks_are_checked() {
    let keys = keys_of(squares_shape(17));
    let key = keys.open(&keys.path("generated")).unwrap();
    let source = key.clone();
    let read = |query, first: usize, count: usize| {
        let mut bytes = vec![0; count * 96];
        source.read(query, first, &mut bytes).map(|()| bytes)
    };
    let mut file = keys.generated();
    let mut offset = Header::BYTES as usize + keys.reference.values().count();
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for query in [Query::H, Query::L] {
        let points = key.shape().points(query);
        let random = (0..50).map(|_| [0; 2].map(|_| rng.gen_range(0..=points)));
        for [a, b] in random.chain([[0, points], [points, points], [256, 512]]) {
            let (first, count) = (a.min(b), a.abs_diff(b));
            assert!(
                read(query, first, count).unwrap() == file[offset + first * 96..][..count * 96]
            );
        }
        assert!(read(query, points, 1).is_err());
        assert!(read(query, usize::MAX, 1).is_err());
        offset += points * 96 + points.div_ceil(256) * 4;
    }

    // Damage that happens while the file is open, in the block of the points 256 to 511 of G.
    file[Header::BYTES as usize + keys.reference.values().count() + 300 * 96] ^= 1;
    fs::write(keys.path("generated"), file).unwrap();
    let readable = [255, 256, 511, 512].map(|first| read(Query::H, first, 1).is_ok());
    assert_eq!(readable, [true, false, false, true]);
}
