//! A derived key gives the stock key's proofs, byte for byte before they are blinded.

use std::sync::Arc;

use blstrs::Scalar;
use cuzk_gpu::{
    Budget, KeyDimensions, KeyShape, KeySource, LoadRequest, ProofPart, Query, QuerySums, Reference,
};
use cuzk_synth::{Side, Witness};
use group::Group as _;

use super::circuits::{random_reference, RandomCircuit, Values};
use super::keys::Keys;
use crate::prove::groth16::{assemble, verify};

fn sums(
    keys: &Keys,
    shape: &KeyShape,
    source: Arc<dyn KeySource>,
    witness: &Witness<Scalar>,
) -> [QuerySums; 2] {
    let request = LoadRequest {
        token: &keys.token,
        host: &Budget::new("host memory", usize::MAX),
        shape: &Arc::new(shape.clone()),
        dimensions: &Arc::new(KeyDimensions::new(shape)),
        source: &source,
        shared: &Arc::default(),
    };
    let key = keys.device.load(request).unwrap();
    [ProofPart::Quotient, ProofPart::Witness]
        .map(|part| key.prove(&[witness], part, &keys.token, &|| ()).unwrap().0[0])
}

/// Proves with both keys, and returns whether the derived key's query H contributed anything.
fn compare_proofs(keys: &Keys, witness: &Witness<Scalar>) -> bool {
    let derived = keys.open(&keys.path("generated")).unwrap();
    let verifying_key = keys.stock.verifying_key().unwrap();
    let bytes = |[mut whole, rest]: [QuerySums; 2]| {
        whole += rest;
        let proof = assemble(&verifying_key, &whole);
        assert!(verify(&verifying_key, &proof, &witness.public_inputs()));
        let mut bytes = Vec::new();
        proof.write(&mut bytes).unwrap();
        bytes
    };
    let ours = sums(keys, derived.shape(), derived.clone(), witness);
    let stock = sums(keys, &keys.shape, keys.stock.clone(), witness);
    assert_eq!(bytes(ours), bytes(stock));
    !bool::from(ours[0].c.is_identity())
}

#[test]
fn random_circuits_and_references_give_the_stock_keys_proofs() {
    for seed in 0..16 {
        let circuit = RandomCircuit::new(seed);
        let shape = circuit.shape();
        let sample = circuit.witness(Values::Bits(1));
        let reference = match seed % 4 {
            0 => Reference::zero(shape.circuit()),
            1 => Reference::from_sample(shape.circuit(), &sample).unwrap(),
            _ => random_reference(&shape, seed),
        };
        let keys = Keys::new(shape, reference);
        for values in [Values::Bits(1), Values::Bits(2), Values::Dense(3)] {
            compare_proofs(&keys, &circuit.witness(values));
        }
    }
}

#[test]
fn the_smallest_domains_give_the_stock_keys_proofs() {
    for products in 0..3 {
        let circuit = RandomCircuit {
            products: [products, 0],
            copies: 0,
            ..RandomCircuit::new(products as u64)
        };
        let shape = circuit.shape();
        assert!(shape.circuit().domain_size() <= 1 << (2 * products));
        let keys = Keys::new(shape.clone(), random_reference(&shape, 1));
        compare_proofs(&keys, &circuit.witness(Values::Dense(1)));
    }
}

#[test]
fn a_witness_that_equals_the_reference_everywhere_needs_no_point_of_h() {
    let mut tested = 0;
    for seed in 0..32 {
        let circuit = RandomCircuit {
            small_rows: true,
            copies: 3,
            ..RandomCircuit::new(seed)
        };
        let shape = circuit.shape();
        let sample = circuit.witness(Values::RepeatedBits(seed));
        // A public result is a row of A too, and is seldom small.
        let is_bit = |input: &Scalar| [0, 1].map(Scalar::from).contains(input);
        if !sample.public_inputs().iter().all(is_bit) {
            continue;
        }
        let reference = Reference::from_sample(shape.circuit(), &sample).unwrap();
        for side in [Side::A, Side::B] {
            let values = reference.on_domain(shape.circuit(), side);
            let values: Vec<_> = values.into_iter().map(Reference::scalar).collect();
            assert_eq!(values, shape.circuit().evaluate(side, &sample).unwrap());
        }
        assert!(!compare_proofs(&Keys::new(shape, reference), &sample));
        tested += 1;
    }
    assert!(tested >= 4, "{tested}");
}

#[test]
fn a_witness_that_equals_the_reference_nowhere_gives_the_stock_keys_proof() {
    let circuit = RandomCircuit::medium();
    let shape = circuit.shape();
    let witness = circuit.witness(Values::Dense(1));
    let reference = Reference::from_fn(shape.circuit(), || -101);
    for side in [Side::A, Side::B] {
        let rows = shape.circuit().evaluate(side, &witness).unwrap();
        assert!(!rows.contains(&Reference::scalar(-101)));
    }
    assert!(compare_proofs(&Keys::new(shape, reference), &witness));
}

/// Only a derived key's H and L may hold the identity.
#[test]
fn the_identity_is_admitted_only_where_the_shape_says() {
    struct Identities;
    impl KeySource for Identities {
        fn read(&self, _: Query, _: usize, bytes: &mut [u8]) -> std::io::Result<()> {
            bytes.fill(0);
            bytes.iter_mut().step_by(96).for_each(|flags| *flags = 0x40);
            Ok(())
        }
    }
    let stock = RandomCircuit::medium().shape();
    let derived = stock.derived(Arc::new(Reference::zero(stock.circuit())));
    for (shape, expected) in [(stock, [false; 3]), (derived, [true, true, false])] {
        let admitted = [Query::H, Query::L, Query::A].map(|query| {
            let points = &mut [blstrs::G1Affine::default(); 2];
            cuzk_gpu::read_points(&shape, &Identities, query, 0, points).is_ok()
        });
        assert_eq!(admitted, expected);
    }
}
