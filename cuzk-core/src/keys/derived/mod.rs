//! Derived keys, with which a proof takes four NTTs instead of six and has a sparse query H.
//!
//! Vectors have an entry for each of the domain's n rows, and ∘ multiplies entry by entry. D is
//! `X·d/dX` on evaluations: `Dv = NTT(i·INTT(v)ᵢ)`. Differentiating `a·b − c = h·(Xⁿ − 1)` gives
//! `n·h = Da∘b + a∘Db − Dc` on the domain. With the stock query H padded to n points,
//! `G = INTT(H)/n` and `Q(a, b) = Σⱼ (Da∘b + a∘Db)ⱼ·Gⱼ`, any two reference vectors α and β satisfy
//!
//! ```text
//! Σ hᵢ·Hᵢ = Q(a − α, b − β) + Σ aⱼ·Uⱼ + Σ bⱼ·Vⱼ − Σ cⱼ·Wⱼ − Q(α, β),
//! U = Dβ∘G + Dᵀ(β∘G),    V = Dα∘G + Dᵀ(α∘G),    W = DᵀG = INTT(i·Hᵢ)/n.
//! ```
//!
//! All terms but the first are linear in the witness, so they join the query L:
//! `L′ = L + AᵀU + BᵀV − CᵀW`, with `−Q(α, β)` added in the constant's column. A derived key is G,
//! L′ and the reference. The queries A and B stay in the stock key.

mod check;
mod checkpoints;
mod derivation;
mod digests;
mod file;
mod header;
mod matrix;
mod scalars;
mod section;
#[cfg(test)]
mod tests;
mod transforms;
pub(crate) mod trapdoor;

pub(crate) use check::agrees_with_stock_key;
pub(crate) use checkpoints::lock_work_directory;
pub(crate) use derivation::Derivation;
pub(crate) use file::DerivedKey;
