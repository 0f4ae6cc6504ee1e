//! From a device's sums to a blinded, verified proof.

#[cfg(test)]
mod tests;

use bellperson::groth16::{Proof, VerifyingKey};
use blstrs::{Bls12, G2Prepared, Scalar};
use cuzk_gpu::QuerySums;
use ff::Field;
use group::{Curve, Group as _};
use pairing::{MillerLoopResult, MultiMillerLoop};
use rand::RngCore;

/// The proof for r = s = 0. It reveals facts about the witness, so it never leaves the prover.
pub(crate) fn assemble(key: &VerifyingKey<Bls12>, sums: &QuerySums) -> Proof<Bls12> {
    Proof {
        a: (sums.a + key.alpha_g1).to_affine(),
        b: (sums.b + key.beta_g2).to_affine(),
        c: sums.c.to_affine(),
    }
}

/// A uniformly random element that is not zero, and its inverse.
pub(crate) fn random_unit(mut rng: impl RngCore) -> (Scalar, Scalar) {
    loop {
        let value = Scalar::random(&mut rng);
        if let Some(inverse) = value.invert().into() {
            return (value, inverse);
        }
    }
}

/// `(A/ρ, ρ(B + σδ), C + σA)`, which is distributed like a proof with random r and s and needs no
/// B query in G1. See Baghery, Kohlweiss, Siim and Volkhov, <https://eprint.iacr.org/2020/811>.
pub(crate) fn blind(
    key: &VerifyingKey<Bls12>,
    proof: &Proof<Bls12>,
    mut rng: impl RngCore,
) -> Proof<Bls12> {
    let (rho, rho_inverse) = random_unit(&mut rng);
    let (sigma, _) = random_unit(&mut rng);
    Proof {
        a: (proof.a * rho_inverse).to_affine(),
        b: ((key.delta_g2 * sigma + proof.b) * rho).to_affine(),
        c: (proof.a * sigma + proof.c).to_affine(),
    }
}

/// Whether `e(A, B) = e(α, β) · e(Σ xᵢ·ICᵢ, γ) · e(C, δ)`, with the points in their groups.
///
/// bellperson's verifier is not used because it first builds tables that take 600 MB for WindowPoSt's inputs.
pub(crate) fn verify(key: &VerifyingKey<Bls12>, proof: &Proof<Bls12>, inputs: &[Scalar]) -> bool {
    let in_groups = proof.a.is_on_curve()
        & proof.b.is_on_curve()
        & proof.c.is_on_curve()
        & proof.a.is_torsion_free()
        & proof.b.is_torsion_free()
        & proof.c.is_torsion_free();
    // This MSM runs on the CPU, so that a faulty device cannot approve its own proof.
    let scalars = [&[Scalar::ONE], inputs].concat();
    let public = cuzk_gpu::msm_on_cpu(&key.ic, &scalars);
    let (true, Ok(public)) = (in_groups.into(), public) else {
        return false;
    };
    let g1 = [-proof.a, key.alpha_g1, public.to_affine(), proof.c];
    let g2 = [proof.b, key.beta_g2, key.gamma_g2, key.delta_g2].map(G2Prepared::from);
    let pairs: Vec<_> = g1.iter().zip(&g2).collect();
    Bls12::multi_miller_loop(&pairs)
        .final_exponentiation()
        .is_identity()
        .into()
}
