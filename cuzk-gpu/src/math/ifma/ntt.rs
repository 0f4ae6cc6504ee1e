//! Eight neighbouring subproblems of an NTT at a time.

use blst::blst_fr;
use blstrs::Scalar;

use super::field::{ScalarLanes, LANES};
use super::is_supported;

/// Does what `ntt::recurse` does for each eighth of `values`, whose nodes start at `first_node`.
/// The caller has asked [`is_supported`].
#[allow(unsafe_code)]
pub(in crate::math) fn transform_eighths<const SPLIT: bool>(
    values: &mut [Scalar],
    twiddles: &[Scalar],
    first_node: usize,
) {
    assert!(is_supported());
    // SAFETY: the function is safe but for its target features, which the processor has.
    unsafe { transform_in_lanes::<SPLIT>(values, twiddles, first_node) };
}

#[target_feature(enable = "avx512f,avx512ifma")]
fn transform_in_lanes<const SPLIT: bool>(
    values: &mut [Scalar],
    twiddles: &[Scalar],
    first_node: usize,
) {
    let length = values.len() / LANES;
    let gather = |i| ScalarLanes::gather(|lane| blst_fr::from(values[lane * length + i]).l);
    let mut vectors: Vec<ScalarLanes> = (0..length).map(gather).collect();
    recurse::<SPLIT>(&mut vectors, twiddles, first_node, 1);
    for (i, vector) in vectors.iter().enumerate() {
        vector.scatter(|lane, l| values[lane * length + i] = blst_fr { l }.into());
    }
}

/// `node` is that of the first lane, and the other lanes' follow at intervals of `stride`.
#[target_feature(enable = "avx512f,avx512ifma")]
fn recurse<const SPLIT: bool>(
    vectors: &mut [ScalarLanes],
    twiddles: &[Scalar],
    node: usize,
    stride: usize,
) {
    if vectors.len() < 2 {
        return;
    }
    let (low, high) = vectors.split_at_mut(vectors.len() / 2);
    let twiddle = ScalarLanes::gather(|lane| blst_fr::from(twiddles[node + lane * stride]).l);
    if SPLIT {
        for (low, high) in low.iter_mut().zip(&mut *high) {
            let product = high.times(&twiddle);
            (*low, *high) = (low.plus(&product), low.minus(&product));
        }
    }
    recurse::<SPLIT>(low, twiddles, 2 * node, 2 * stride);
    recurse::<SPLIT>(high, twiddles, 2 * node + 1, 2 * stride);
    if !SPLIT {
        for (low, high) in low.iter_mut().zip(high) {
            (*low, *high) = (low.plus(high), low.minus(high).times(&twiddle));
        }
    }
}
