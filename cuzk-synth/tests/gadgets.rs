//! The native traces against the stock gadgets, value by value.

use bellpepper_core::boolean::{AllocatedBit, Boolean};
use bellpepper_core::num::AllocatedNum;
use blstrs::Scalar;
use cuzk_synth::gadgets::{sha256, Poseidon, Word};
use cuzk_synth::{Sink, Trace, Witness};
use ff::PrimeField;
use generic_array::typenum::{U11, U2, U4, U8};
use neptune::poseidon::{Arity, PoseidonConstants};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

fn values<F: PrimeField>(trace: Trace<F>) -> Vec<F> {
    let witness = Witness::from_traces(vec![trace]);
    (1..=witness.aux()).map(|c| witness.value(c)).collect()
}

fn compare_poseidon<F: PrimeField, A: Arity<F>>(constants: &PoseidonConstants<F, A>, seed: u64) {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let preimage: Vec<F> = (0..A::USIZE).map(|_| F::random(&mut rng)).collect();

    let mut stock = Trace::default();
    let allocate = |&x| AllocatedNum::alloc(&mut stock, || Ok(x)).unwrap();
    let numbers = preimage.iter().map(allocate).collect();
    let expected = neptune::circuit::poseidon_hash(&mut stock, numbers, constants).unwrap();

    let mut ours = Trace::default();
    preimage.iter().for_each(|&x| ours.field(x));
    let hash = Poseidon::<F>::new(constants).hash(&mut ours, &preimage);

    assert_eq!(Some(hash), expected.get_value());
    assert_eq!(values(ours), values(stock));
}

/// A word and the mask of its constant bits.
fn word() -> impl Strategy<Value = (u32, u32)> {
    let mask = prop_oneof![Just(0), Just(u32::MAX), any::<u32>()];
    (any::<u32>(), mask)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn sha256_allocates_what_the_gadget_does(words in prop::collection::vec(word(), 0..40)) {
        let mut stock = Trace::<Scalar>::default();
        let mut ours = Trace::<Scalar>::default();
        let mut bits = Vec::new();
        for (value, constant) in &words {
            for i in (0..32).rev() {
                let bit = value >> i & 1 == 1;
                bits.push(if constant >> i & 1 == 1 {
                    Boolean::Constant(bit)
                } else {
                    ours.bits(bit.into(), 1);
                    AllocatedBit::alloc(&mut stock, Some(bit)).unwrap().into()
                });
            }
        }
        let expected = bellperson::gadgets::sha256::sha256(&mut stock, &bits).unwrap();
        let expected: Vec<bool> = expected.iter().map(|bit| bit.get_value().unwrap()).collect();

        let message: Vec<Word> = words.iter().map(|&(v, c)| Word::new(v, c)).collect();
        let digest = sha256(&mut ours, &message);
        let digest: Vec<bool> = (0..256).map(|i| digest[i / 32] << (i % 32) >> 31 == 1).collect();

        prop_assert_eq!(digest, expected);
        prop_assert!(values(ours) == values(stock));
    }
}

#[test]
fn poseidon_allocates_what_the_gadget_does() {
    let constants = (
        PoseidonConstants::<Scalar, U2>::new(),
        PoseidonConstants::<Scalar, U8>::new(),
        PoseidonConstants::<Scalar, U11>::new(),
        PoseidonConstants::<pasta_curves::Fp, U4>::new(),
    );
    let config = ProptestConfig {
        cases: 16,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    proptest!(config, |(seed: u64)| {
        compare_poseidon(&constants.0, seed);
        compare_poseidon(&constants.1, seed);
        compare_poseidon(&constants.2, seed);
        compare_poseidon(&constants.3, seed);
    });
}
