//! Each device's MSM, NTTs and key points against ec-gpu-gen and blstrs.

use std::sync::Arc;

use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_gpu::{root_of_unity, Device, Direction, G1Tile, Group, JobToken, Query, ScalarField};
use ec_gpu_gen::fft_cpu::serial_fft;
use ec_gpu_gen::multiexp_cpu::{multiexp_cpu, FullDensity};
use ec_gpu_gen::threadpool::Worker;
use ff::{Field, PrimeField};
use group::prime::PrimeCurveAffine;
use group::{Curve, Group as _};
use pasta_curves::{pallas, vesta};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Runs each function on the CPU and, when ignored tests are asked for, on a GPU.
macro_rules! on_both_devices {
    ($($test:ident),*) => {
        mod host {$(
            #[test]
            fn $test() {
                super::$test(&*cuzk_gpu::cpu());
            }
        )*}
        mod gpu {$(
            #[test]
            #[ignore = "needs a GPU"]
            fn $test() {
                super::$test(&*super::open_gpu());
            }
        )*}
    };
}

on_both_devices!(
    small_msm_at_size_edges,
    small_msm_of_awkward_terms,
    small_ntt_at_every_size,
    small_key_points,
    small_g1_products,
    small_g1_ntts,
    small_wrong_lengths_are_errors,
    large_msm,
    large_ntt
);

fn open_gpu() -> Arc<dyn Device> {
    cuzk_gpu::open_gpu(0, Default::default(), None).unwrap()
}

fn rng() -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(1)
}

fn scalars<F: Field>(count: usize, rng: &mut ChaCha8Rng) -> Vec<F> {
    (0..count).map(|_| F::random(&mut *rng)).collect()
}

/// Drawn from a pool of 2,048, so that equal and opposite points meet in buckets.
fn points<G: Group>(count: usize, rng: &mut ChaCha8Rng) -> Vec<G> {
    let step = G::Curve::random(&mut *rng);
    let walk = std::iter::successors(Some(step), |point| Some(point.double() + step));
    let pool: Vec<G> = walk.take(count.min(1024)).map(|p| p.to_affine()).collect();
    let draw = |_| {
        let point = pool[rng.gen_range(0..pool.len())];
        if rng.gen() {
            point
        } else {
            -point
        }
    };
    (0..count).map(draw).collect()
}

fn compare_msm<G: Group>(device: &dyn Device, bases: &[G], scalars: &[G::Scalar]) {
    // The reference refuses the identity.
    let terms = bases
        .iter()
        .zip(scalars)
        .filter(|(base, _)| !bool::from(base.is_identity()));
    let (kept, exponents): (Vec<G>, Vec<_>) = terms.map(|(b, s)| (*b, s.to_repr())).unzip();
    let expected = multiexp_cpu(
        &Worker::new(),
        (Arc::new(kept), 0),
        FullDensity,
        Arc::new(exponents),
    );
    let ours = G::on(device)
        .msm(&JobToken::default(), bases, scalars)
        .unwrap();
    let name = std::any::type_name::<G>();
    assert_eq!(
        ours,
        expected.wait().unwrap(),
        "{} terms of {name}",
        bases.len()
    );
}

fn random_msm<G: Group>(device: &dyn Device, sizes: &[usize]) {
    let rng = &mut rng();
    for &size in sizes {
        compare_msm::<G>(device, &points(size, rng), &scalars(size, rng));
    }
}

fn small_msm_at_size_edges(device: &dyn Device) {
    let sizes = [
        0, 1, 2, 7, 8, 9, 127, 128, 129, 255, 256, 257, 1023, 1024, 1025,
    ];
    random_msm::<G1Affine>(device, &sizes);
    random_msm::<G2Affine>(device, &sizes);
    random_msm::<pallas::Affine>(device, &sizes);
    random_msm::<vesta::Affine>(device, &sizes);
}

fn awkward_msm<G: Group>(device: &dyn Device, size: usize) {
    let rng = &mut rng();
    let (one, half) = (G::Scalar::ONE, G::Scalar::TWO_INV);
    let mut special = vec![G::Scalar::ZERO, half, -half];
    for power in std::iter::successors(Some(one), |power| Some(power.double())).take(255) {
        special.extend([power, -power, power - one]);
    }
    let cycle = |values: &[G::Scalar]| values.iter().copied().cycle().take(size).collect();
    let same = G::Scalar::random(&mut *rng);
    let scalar_sets: [Vec<_>; 5] = [
        &special[..],
        &[G::Scalar::ZERO],
        &[-one],
        &[same],
        &[same, -same],
    ]
    .map(cycle);

    let mixed = points::<G>(size, rng);
    let cycle = |values: &[G]| values.iter().copied().cycle().take(size).collect();
    let (p, identity) = (mixed[0], G::identity());
    let base_sets: [Vec<G>; 5] = [
        &mixed[..],
        &[p],
        &[p, -p],
        &[identity],
        &[p, identity, mixed[1]],
    ]
    .map(cycle);
    for bases in &base_sets {
        for scalars in &scalar_sets {
            compare_msm(device, bases, scalars);
        }
    }
}

fn small_msm_of_awkward_terms(device: &dyn Device) {
    awkward_msm::<G1Affine>(device, 4099);
    awkward_msm::<G2Affine>(device, 769);
    awkward_msm::<pallas::Affine>(device, 769);
    awkward_msm::<vesta::Affine>(device, 769);
}

fn large_msm(device: &dyn Device) {
    random_msm::<G1Affine>(device, &[(1 << 16) - 1, (1 << 18) + 1]);
    random_msm::<G2Affine>(device, &[1 << 15]);
    random_msm::<pallas::Affine>(device, &[1 << 16]);
}

/// Where the GPU sorts its windows in several batches. Too slow a reference for a small host.
#[test]
#[ignore = "needs a GPU"]
fn gpu_msm_in_batches() {
    let device = open_gpu();
    random_msm::<G1Affine>(&*device, &[1 << 22, (1 << 23) + 1]);
}

/// Where the GPU adds in affine coordinates: with doublings, cancellations, the identity, one huge
/// bucket, and no entries at all.
#[test]
#[ignore = "needs a GPU"]
fn gpu_affine_stage_of_awkward_terms() {
    fn check<G: Group>(device: &dyn Device, size: usize) {
        let rng = &mut rng();
        let (p, q) = (G::Curve::random(&mut *rng).to_affine(), G::generator());
        let pool = [p, p, -p, G::identity(), q, p, -q];
        let picks: Vec<usize> = (0..size).map(|_| rng.gen_range(0..pool.len())).collect();
        let bases: Vec<G> = picks.iter().map(|&pick| pool[pick]).collect();
        let random: Vec<G::Scalar> = scalars(size, rng);
        let few = |i: usize| [random[0], G::Scalar::ZERO, -G::Scalar::ONE][i % 3];
        let (few, zeros) = ((0..size).map(few).collect(), vec![G::Scalar::ZERO; size]);
        for scalars in [&random, &few, &zeros] {
            let mut factors = pool.map(|_| G::Scalar::ZERO);
            picks
                .iter()
                .zip(scalars)
                .for_each(|(&pick, s)| factors[pick] += s);
            let expected: G::Curve = pool.iter().zip(factors).map(|(p, s)| *p * s).sum();
            assert_eq!(
                G::on(device)
                    .msm(&JobToken::default(), &bases, scalars)
                    .unwrap(),
                expected
            );
        }
    }
    let device = open_gpu();
    check::<G1Affine>(&*device, (1 << 21) + 3);
    check::<G2Affine>(&*device, 1 << 20);
    check::<pallas::Affine>(&*device, 1 << 21);
    check::<vesta::Affine>(&*device, 1 << 19);
}

fn compare_ntt<F: ScalarField>(device: &dyn Device, log_n: u32) {
    let mut input: Vec<F> = scalars(1 << log_n, &mut rng());
    input[0] = -F::ONE;
    let mut expected = input.clone();
    serial_fft(&mut expected, &root_of_unity(log_n), log_n);
    let mut values = input.clone();
    F::Group::on(device)
        .ntt(&JobToken::default(), &mut values, Direction::Forward)
        .unwrap();
    assert!(values == expected, "forward, 2^{log_n}");
    F::Group::on(device)
        .ntt(&JobToken::default(), &mut values, Direction::Inverse)
        .unwrap();
    assert!(values == input, "inverse, 2^{log_n}");
}

fn small_ntt_at_every_size(device: &dyn Device) {
    for log_n in 0..=13 {
        compare_ntt::<Scalar>(device, log_n);
        compare_ntt::<pallas::Scalar>(device, log_n);
        compare_ntt::<vesta::Scalar>(device, log_n);
    }
}

fn large_ntt(device: &dyn Device) {
    (14..=20).for_each(|log_n| compare_ntt::<Scalar>(device, log_n));
    compare_ntt::<pallas::Scalar>(device, 19);
}

fn small_key_points(device: &dyn Device) {
    let mut scalars: Vec<Scalar> = scalars(1025, &mut rng());
    scalars[..4].copy_from_slice(&[
        Scalar::ZERO,
        Scalar::ONE,
        -Scalar::ONE,
        Scalar::from(1 << 32),
    ]);
    let g1 = |s: &Scalar| (G1Affine::generator() * s).to_affine().to_uncompressed();
    let g2 = |s: &Scalar| (G2Affine::generator() * s).to_affine().to_uncompressed();
    let g1: Vec<u8> = scalars.iter().flat_map(g1).collect();
    let g2: Vec<u8> = scalars.iter().flat_map(g2).collect();
    // Both table widths.
    for expected_count in [1, 1 << 30] {
        let tables = device.fixed_base(expected_count).unwrap();
        assert!(tables.multiply(Query::H, &scalars).unwrap() == g1);
        assert!(tables.multiply(Query::BG2, &scalars).unwrap() == g2);
    }
}

fn multiples_of_generator(device: &dyn Device, scalars: &[Scalar]) -> Vec<G1Affine> {
    let tables = device.fixed_base(scalars.len()).unwrap();
    let encoded = tables.multiply(Query::H, scalars).unwrap();
    let decode = |bytes| G1Affine::from_uncompressed_unchecked(bytes).unwrap();
    encoded.as_chunks().0.iter().map(decode).collect()
}

/// The factors lie at the edges of the split `k = k₀ + k₁·u²`, and of the digits of its halves.
fn small_g1_products(device: &dyn Device) {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let u = Scalar::from(0xd201_0000_0001_0000);
    let mut centres = [0, 16, 32, 1 << 27].map(Scalar::from).to_vec();
    centres.extend([u, u * u, u * u * u, (u * u).double(), Scalar::TWO_INV]);
    centres.extend([127, 128, 254].map(|exponent| Scalar::from(2).pow_vartime([exponent])));
    centres.extend((0..20).map(|_| Scalar::random(&mut rng)));
    let around =
        |centre: Scalar| (0..5).map(move |step| centre + Scalar::from(step) - Scalar::from(2));
    let factors: Vec<Scalar> = centres
        .into_iter()
        .flat_map(around)
        .flat_map(|k| [k, -k])
        .collect();

    let mut logarithms: Vec<Scalar> = factors.iter().map(|_| Scalar::random(&mut rng)).collect();
    logarithms[factors.len() - 1] = Scalar::ZERO;
    let mut points = multiples_of_generator(device, &logarithms);
    let pairs = points.iter().zip(&factors);
    let expected: Vec<G1Affine> = pairs.map(|(point, k)| (point * k).to_affine()).collect();
    let tile = G1Tile::products(&mut points, &factors).unwrap();
    device
        .g1_ntt()
        .transform(tile, &JobToken::default())
        .unwrap();
    assert_eq!(points, expected);
}

/// Transforms a tile of known multiples of the generator, and compares it with the scalars' NTTs.
fn check_g1_ntt(
    device: &dyn Device,
    logarithms: &[Scalar],
    factors: Option<&[Scalar]>,
    rows: usize,
    direction: Direction,
) {
    let width = logarithms.len() / rows;
    let mut expected = logarithms.to_vec();
    for (value, factor) in expected.iter_mut().zip(factors.unwrap_or_default()) {
        *value *= factor;
    }
    for column in 0..width {
        let mut values: Vec<Scalar> = expected[column..].iter().step_by(width).copied().collect();
        serial_fft(&mut values, &direction.root(rows.ilog2()), rows.ilog2());
        for (row, value) in values.into_iter().enumerate() {
            expected[row * width + column] = value;
        }
    }
    let mut points = multiples_of_generator(device, logarithms);
    let tile = G1Tile::new(&mut points, factors, rows, direction).unwrap();
    device
        .g1_ntt()
        .transform(tile, &JobToken::default())
        .unwrap();
    let expected = multiples_of_generator(device, &expected);
    assert!(points == expected, "{rows} rows of {width}, {direction:?}");
}

/// Widths that are and are not a whole number of warps, with odd and even numbers of levels.
fn small_g1_ntts(device: &dyn Device) {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for (rows, width) in [
        (1, 3),
        (2, 1),
        (4, 0),
        (4, 33),
        (8, 32),
        (16, 32),
        (32, 3),
        (64, 2),
    ] {
        let mut random = || {
            (0..rows * width)
                .map(|_| Scalar::random(&mut rng))
                .collect::<Vec<_>>()
        };
        let (logarithms, factors) = (random(), random());
        check_g1_ntt(
            device,
            &logarithms,
            Some(&factors),
            rows,
            Direction::Forward,
        );
        // Butterflies of these meet identities, equal points and opposite ones.
        let few: Vec<Scalar> = (0..rows * width)
            .map(|_| Scalar::from(rng.gen_range(0..3)) - Scalar::ONE)
            .collect();
        check_g1_ntt(device, &few, None, rows, Direction::Inverse);
    }
}

/// The tiles of a domain of 2^27 rows.
#[test]
#[ignore = "needs a GPU"]
fn gpu_large_g1_ntts() {
    let device = open_gpu();
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let points = device.g1_ntt().tile_points();
    let mut random = || {
        (0..points)
            .map(|_| Scalar::random(&mut rng))
            .collect::<Vec<_>>()
    };
    for (rows, direction) in [(1 << 13, Direction::Forward), (1 << 14, Direction::Inverse)] {
        check_g1_ntt(&*device, &random(), Some(&random()), rows, direction);
    }
}

fn small_wrong_lengths_are_errors(device: &dyn Device) {
    let points = &mut [G1Affine::generator(); 6];
    let error = G1Tile::new(points, None, 4, Direction::Forward).unwrap_err();
    assert_eq!(
        error.to_string(),
        "6 points do not make 4 rows of equal length"
    );
    let error = G1Tile::products(points, &[]).unwrap_err();
    assert_eq!(error.to_string(), "there are 6 bases but 0 scalars");

    let compute = G1Affine::on(device);
    let error = compute
        .msm(&JobToken::default(), &[G1Affine::generator()], &[])
        .unwrap_err();
    assert_eq!(error.to_string(), "there are 1 bases but 0 scalars");
    for size in [0, 3] {
        let error = compute.ntt(
            &JobToken::default(),
            &mut vec![Scalar::ONE; size],
            Direction::Forward,
        );
        assert!(error
            .unwrap_err()
            .to_string()
            .ends_with(&format!("not {size}")));
    }
}
