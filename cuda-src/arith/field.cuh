// Prime fields as plain limbs that host and device code can both name, over sppark's arithmetic.
#pragma once

#include <cstdint>

#include <ff/bls12-381.hpp>
#include <ff/pasta.hpp>

#include "arith/limbs.cuh"

// sppark's device types exist only in nvcc's device pass; its host pass never runs these bodies.
#ifdef __CUDA_ARCH__
#define CUZK_NATIVE(expression) return wrap(expression)
#else
#define CUZK_NATIVE(expression) \
  return {}
#endif

namespace cuzk {

// Layout: Montgomery form, fully reduced, little-endian: the same bytes as in blst and
//         pasta_curves.
// Bound:  a product of 12 limbs is 6 KiB of code, and a loop of many outgrows the instruction
//         cache. So those products are calls, which makes G1's mixed addition 10% faster and its
//         scalar multiplication 60%. A loop of few products is faster with the inlined forms.
template <class Tag, int N>
struct alignas(16) Field {
  using Native = typename Tag::Native;
  static constexpr int kLimbs = N;
  static constexpr int kDegree = 1;
  uint32_t limbs[N];

  static CUZK_INLINE Field one() { CUZK_NATIVE(Native::one()); }
  // ab + cd, with one reduction where the modulus leaves room.
  static CUZK_INLINE Field dot(const Field& a, const Field& b, const Field& c, const Field& d) {
    return kCallsProducts ? called_dot(a, b, c, d) : inlined_dot(a, b, c, d);
  }

  CUZK_INLINE Field operator+(const Field& b) const { CUZK_NATIVE(native() + b.native()); }
  CUZK_INLINE Field operator-(const Field& b) const { CUZK_NATIVE(native() - b.native()); }
  CUZK_INLINE Field operator*(const Field& b) const {
    return kCallsProducts ? called_product(*this, b) : inlined_product(*this, b);
  }
  CUZK_INLINE Field square() const {
    return kCallsProducts ? called_square(*this) : inlined_square(*this);
  }
  CUZK_INLINE Field negated(bool negate = true) const { CUZK_NATIVE(native().cneg(negate)); }
  // Neighbouring lanes share the work, so the whole warp must call this together.
  CUZK_INLINE Field inverse() const { CUZK_NATIVE(native().reciprocal()); }

  CUZK_INLINE bool is_zero() const {
    uint32_t any = 0;
#pragma unroll
    for (int i = 0; i < N; i++) any |= limbs[i];
    return any == 0;
  }

  CUZK_INLINE bool operator==(const Field& b) const {
    uint32_t difference = 0;
#pragma unroll
    for (int i = 0; i < N; i++) difference |= limbs[i] ^ b.limbs[i];
    return difference == 0;
  }

  // Whether the limbs spell a number below the modulus: adding zero changes any other.
  CUZK_INLINE bool is_reduced() const { return *this + Field{} == *this; }

  CUZK_INLINE Field to_montgomery() const { CUZK_NATIVE(converted<true>()); }
  CUZK_INLINE Field from_montgomery() const { CUZK_NATIVE(converted<false>()); }

  static CUZK_INLINE Field inlined_product(const Field& a, const Field& b) {
    CUZK_NATIVE(a.native() * b.native());
  }
  static CUZK_INLINE Field inlined_square(const Field& a) { CUZK_NATIVE(a.native().sqr()); }
  static CUZK_INLINE Field inlined_dot(const Field& a, const Field& b, const Field& c,
                                       const Field& d) {
    CUZK_NATIVE(Native::dot_product(a.native(), b.native(), c.native(), d.native()));
  }

 private:
  static constexpr bool kCallsProducts = N > 8;

  static __device__ __noinline__ Field called_product(Field a, Field b) {
    return inlined_product(a, b);
  }
  static __device__ __noinline__ Field called_square(Field a) { return inlined_square(a); }
  static __device__ __noinline__ Field called_dot(Field a, Field b, Field c, Field d) {
    return inlined_dot(a, b, c, d);
  }

#ifdef __CUDA_ARCH__
  CUZK_INLINE Native native() const { return Native(&limbs[0]); }

  static CUZK_INLINE Field wrap(const Native& value) {
    Field field;
    value.store(field.limbs);
    return field;
  }

  template <bool kToMontgomery>
  CUZK_INLINE Native converted() const {
    Native value = native();
    kToMontgomery ? value.to() : value.from();
    return value;
  }
#endif
};

// Kernels are named after their template arguments, which must be the same in both of nvcc's
// passes.
struct FpTag {
  using Native = bls12_381::fp_mont;
};
struct FrTag {
  using Native = bls12_381::fr_mont;
};
struct PastaFpTag {
  using Native = pallas_mont;
};
struct PastaFqTag {
  using Native = vesta_mont;
};

using Fp = Field<FpTag, 12>;
using Fr = Field<FrTag, 8>;
// The coordinates of Pallas are the scalars of Vesta, and the reverse.
using PastaFp = Field<PastaFpTag, 8>;
using PastaFq = Field<PastaFqTag, 8>;

// Maths: c0 + c1·u, with u² = −1.
// A product is one call, within which those in Fp are inlined.
struct Fp2 {
  static constexpr int kDegree = 2;
  Fp c0, c1;

  static CUZK_INLINE Fp2 one() { return {Fp::one(), Fp{}}; }
  static CUZK_INLINE Fp2 dot(const Fp2& a, const Fp2& b, const Fp2& c, const Fp2& d) {
    return a * b + c * d;
  }

  CUZK_INLINE Fp2 operator+(const Fp2& b) const { return {c0 + b.c0, c1 + b.c1}; }
  CUZK_INLINE Fp2 operator-(const Fp2& b) const { return {c0 - b.c0, c1 - b.c1}; }
  CUZK_INLINE Fp2 operator*(const Fp2& b) const { return product(*this, b); }
  CUZK_INLINE Fp2 square() const { return square_of(*this); }
  CUZK_INLINE Fp2 negated(bool negate = true) const {
    return {c0.negated(negate), c1.negated(negate)};
  }
  CUZK_INLINE Fp norm() const { return Fp::dot(c0, c0, c1, c1); }
  CUZK_INLINE Fp2 inverse() const {
    const Fp scale = norm().inverse();
    return {c0 * scale, (c1 * scale).negated()};
  }
  CUZK_INLINE bool is_zero() const { return c0.is_zero() && c1.is_zero(); }
  CUZK_INLINE bool operator==(const Fp2& b) const { return c0 == b.c0 && c1 == b.c1; }

 private:
  static __device__ __noinline__ Fp2 product(Fp2 a, Fp2 b) {
    return {Fp::inlined_dot(a.c0, b.c0, a.c1.negated(), b.c1),
            Fp::inlined_dot(a.c0, b.c1, a.c1, b.c0)};
  }
  static __device__ __noinline__ Fp2 square_of(Fp2 a) {
    return {Fp::inlined_product(a.c0 + a.c1, a.c0 - a.c1), Fp::inlined_product(a.c0 + a.c0, a.c1)};
  }
};

}  // namespace cuzk
