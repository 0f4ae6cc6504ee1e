// The fields' constants, and arithmetic on them at compile time.
#pragma once

#include "arith/field.cuh"

namespace cuzk {

// Not in Montgomery form.
template <class F>
struct Constants;

template <>
struct Constants<Fp> {
  static constexpr Limbs<12> kModulus{{0xffffaaab, 0xb9feffff, 0xb153ffff, 0x1eabfffe, 0xf6b0f624,
                                       0x6730d2a0, 0xf38512bf, 0x64774b84, 0x434bacd7, 0x4b1ba7b6,
                                       0x397fe69a, 0x1a0111ea}};
  // −1/p modulo 2^32.
  static constexpr uint32_t kNegatedInverse = 0xfffcfffd;
};
template <>
struct Constants<Fr> {
  static constexpr Limbs<8> kModulus{{0x00000001, 0xffffffff, 0xfffe5bfe, 0x53bda402, 0x09a1d805,
                                      0x3339d808, 0x299d7d48, 0x73eda753}};
  static constexpr Limbs<8> kEighthRoot{{0x97743f7a, 0x7228fd33, 0x8713b700, 0xb38b21c2, 0x70d77ce2,
                                         0x8c0625cd, 0x03fa66e7, 0x345766f6}};
};
template <>
struct Constants<PastaFp> {
  static constexpr Limbs<8> kModulus{{0x00000001, 0x992d30ed, 0x094cf91b, 0x224698fc, 0x00000000,
                                      0x00000000, 0x00000000, 0x40000000}};
  static constexpr Limbs<8> kEighthRoot{{0x708ac5ae, 0x1d15074e, 0x1bf223ac, 0xc73bfb51, 0x3de65ed9,
                                         0xd2630112, 0x0c6da729, 0x3f8f1cc6}};
};
template <>
struct Constants<PastaFq> {
  static constexpr Limbs<8> kModulus{{0x00000001, 0x8c46eb21, 0x0994a8dd, 0x224698fc, 0x00000000,
                                      0x00000000, 0x00000000, 0x40000000}};
  static constexpr Limbs<8> kEighthRoot{{0xc04980a4, 0x1ba3a33b, 0x7c94ad2b, 0x7e538bca, 0xd09c17fe,
                                         0xaa5f610e, 0xfb370430, 0x3a57bee9}};
};

namespace constant {

// a + b, or a − b with `subtract`. Returns whether that carries, or does not borrow.
template <int N>
constexpr bool add(Limbs<N>& a, const Limbs<N>& b, bool subtract = false) {
  uint64_t carry = subtract;
  for (int i = 0; i < N; i++) {
    carry += uint64_t{a.at[i]} + (subtract ? ~b.at[i] : b.at[i]);
    a.at[i] = static_cast<uint32_t>(carry);
    carry >>= 32;
  }
  return carry != 0;
}

template <int N>
constexpr Limbs<N> twice(const Limbs<N>& a) {
  Limbs<N> total = a;
  add(total, a);
  return total;
}

template <int N>
constexpr Limbs<N> sum(Limbs<N> a, const Limbs<N>& b, const Limbs<N>& modulus) {
  add(a, b);
  Limbs<N> reduced = a;
  return add(reduced, modulus, true) ? reduced : a;
}

template <int N>
constexpr Limbs<N> product(const Limbs<N>& a, const Limbs<N>& b, const Limbs<N>& modulus) {
  Limbs<N> total{};
  for (int bit = 32 * N; bit-- > 0;) {
    total = sum(total, total, modulus);
    if (b.at[bit / 32] >> bit % 32 & 1) total = sum(total, a, modulus);
  }
  return total;
}

// a·2^exponent, for an exponent of either sign. The modulus has a bit to spare.
template <int N>
constexpr Limbs<N> shifted(Limbs<N> a, int exponent, const Limbs<N>& modulus) {
  for (; exponent > 0; exponent--) a = sum(a, a, modulus);
  for (; exponent < 0; exponent++) {
    if (a.at[0] & 1) add(a, modulus);
    for (int i = 0; i < N; i++) a.at[i] = a.at[i] >> 1 | (i + 1 < N ? a.at[i + 1] << 31 : 0);
  }
  return a;
}

}  // namespace constant

// Not const: knowing a limb to be 1 or −1, the assembler splits a wide product in two.
template <class F>
static __constant__ Limbs<F::kLimbs> modulus = Constants<F>::kModulus;

template <class F>
static __constant__ Limbs<F::kLimbs> twice_modulus = constant::twice(Constants<F>::kModulus);

// Subtracts 2p from a number that is at least 2p, and leaves any other as it is.
template <class F>
CUZK_INLINE F less_twice_modulus(const F& x) {
  return same_bytes<F>(reduced_once(same_bytes<Limbs<F::kLimbs>>(x), twice_modulus<F>));
}

// Reduces a number below 2p to one below p.
template <class F>
CUZK_INLINE F reduced(const F& x) {
  return same_bytes<F>(reduced_once(same_bytes<Limbs<F::kLimbs>>(x), modulus<F>));
}

}  // namespace cuzk
