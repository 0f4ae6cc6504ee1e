// Products in Fp that share a factor, and with it most of their reduction.
//
// Montgomery's product a·b/2^384 spends half of its multiplications on twelve divisions by 2^32.
// Given a/2^128 and a/2^256, each third of b can meet the one that it needs, and four divisions
// remain. Two products then take 480 multiplications of limbs instead of 576.
#pragma once

#include "arith/moduli.cuh"

namespace cuzk {

// A sum of multiples of elements of Fp, of 13 limbs, that can be divided by 2^32 modulo p.
class LimbSum {
 public:
  explicit CUZK_INLINE LimbSum(const Fp& a) : even_(same_bytes<Limbs<kLimbs>>(a)) {}

  CUZK_INLINE LimbSum(const Fp& a, uint32_t limb) {
#pragma unroll
    for (int j = 0; j < kLimbs; j++) {
      uint32_t* pair = (j % 2 ? odd_ : even_).at + j / 2 * 2;
      asm("mul.lo.u32 %0, %2, %3; mul.hi.u32 %1, %2, %3;"
          : "=&r"(pair[0]), "=r"(pair[1])
          : "r"(a.limbs[j]), "r"(limb));
    }
  }

  CUZK_INLINE void add(const uint32_t* a, uint32_t limb) {
#pragma unroll
    for (int j = 0; j < kLimbs; j += 2) {
      add_product(odd_.at + j, a[j + 1], limb, j == 0 && !has_carry_);
    }
#pragma unroll
    for (int j = 0; j < kLimbs; j += 2) add_product(even_.at + j, a[j], limb, j == 0);
    add_carry(odd_.at[kLimbs - 1]);
    has_carry_ = false;
  }

  // It leaves a carry in the flag, so `add`, `divide` or `total` must follow at once.
  CUZK_INLINE void divide() {
    add(modulus<Fp>.at, even_.at[0] * Constants<Fp>::kNegatedInverse);
    const Limbs<kLimbs> before = even_;
    even_ = odd_;
#pragma unroll
    for (int j = 0; j < kLimbs; j++) odd_.at[j] = j + 2 < kLimbs ? before.at[j + 2] : 0;
    add_limb(even_.at[0], before.at[1], true);
    has_carry_ = true;
  }

  // The sum after a division, which is not reduced any further.
  CUZK_INLINE Fp total() {
#pragma unroll
    for (int j = 1; j < kLimbs; j++) add_limb(even_.at[j], odd_.at[j - 1], false);
    return same_bytes<Fp>(even_);
  }

 private:
  static constexpr int kLimbs = Fp::kLimbs;
  // As in wide_product, the products at odd positions are summed apart: odd_ counts 2^32 times.
  Limbs<kLimbs> even_{}, odd_{};
  bool has_carry_ = false;
};

// A factor a, prepared for other factors that are cut into kParts.
template <int kParts>
class SharedFactor {
 public:
  explicit CUZK_INLINE SharedFactor(const Fp& a) {
    divided_[kParts - 1] = a;
#pragma unroll
    for (int part = kParts - 1; part > 0; part--) {
      LimbSum sum(divided_[part]);
#pragma unroll
      for (int i = 0; i < kPartLimbs; i++) sum.divide();
      divided_[part - 1] = sum.total();
    }
  }

  // Bound:  below kParts·p + a·b/2^384, with 2^384 > 9p. It needs a + kParts·p < 2^384.
  CUZK_INLINE Fp times(const Fp& b) const {
    LimbSum sum(divided_[0], b.limbs[0]);
#pragma unroll
    for (int i = 0; i < kPartLimbs; i++) {
#pragma unroll
      for (int part = 0; part < kParts; part++) {
        if (i + part > 0) sum.add(divided_[part].limbs, b.limbs[part * kPartLimbs + i]);
      }
      sum.divide();
    }
    return sum.total();
  }

 private:
  static constexpr int kPartLimbs = Fp::kLimbs / kParts;
  Fp divided_[kParts];
};

}  // namespace cuzk
