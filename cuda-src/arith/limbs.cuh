// Integers of several 32-bit limbs, and the carry chains that they are computed with.
//
// A chain's instructions pass their carry in a flag, so each is volatile to keep its place.
#pragma once

#include <cstddef>
#include <cstdint>

#define CUZK_INLINE __device__ __forceinline__

namespace cuzk {

// Little-endian.
template <int N>
struct Limbs {
  uint32_t at[N];
};

template <class To, class From>
CUZK_INLINE To same_bytes(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  constexpr size_t kWords = sizeof(To) / sizeof(uint32_t);
  To to;
#pragma unroll
  for (size_t i = 0; i < kWords; i++) {
    reinterpret_cast<uint32_t*>(&to)[i] = reinterpret_cast<const uint32_t*>(&from)[i];
  }
  return to;
}

CUZK_INLINE void add_limb(uint32_t& a, uint32_t b, bool first) {
  if (first) {
    asm volatile("add.cc.u32 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm volatile("addc.cc.u32 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
}

// Ends a chain in a limb that cannot overflow.
CUZK_INLINE void add_carry(uint32_t& a) { asm volatile("addc.u32 %0, %0, 0;" : "+r"(a)); }

// a += b, leaving the carry in the flag.
template <int kCount>
CUZK_INLINE void add_limbs(uint32_t* a, const uint32_t* b) {
#pragma unroll
  for (int i = 0; i < kCount; i++) add_limb(a[i], b[i], i == 0);
}

// These two wrap around.
template <int N>
CUZK_INLINE Limbs<N> operator+(Limbs<N> a, const Limbs<N>& b) {
  add_limbs<N>(a.at, b.at);
  return a;
}

template <int N>
CUZK_INLINE Limbs<N> operator-(Limbs<N> a, const Limbs<N>& b) {
  asm volatile("sub.cc.u32 %0, %0, %1;" : "+r"(a.at[0]) : "r"(b.at[0]));
#pragma unroll
  for (int i = 1; i < N; i++)
    asm volatile("subc.cc.u32 %0, %0, %1;" : "+r"(a.at[i]) : "r"(b.at[i]));
  return a;
}

// Adds a·b to a pair of limbs. The two halves become one instruction of the multiplier.
CUZK_INLINE void add_product(uint32_t* pair, uint32_t a, uint32_t b, bool first) {
  if (first) {
    asm volatile("mad.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                 : "+r"(pair[0]), "+r"(pair[1])
                 : "r"(a), "r"(b));
  } else {
    asm volatile("madc.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                 : "+r"(pair[0]), "+r"(pair[1])
                 : "r"(a), "r"(b));
  }
}

// The multiplier adds to aligned pairs of registers only, so the products at odd positions are
// summed apart.
template <int N>
CUZK_INLINE Limbs<2 * N> wide_product(const Limbs<N>& a, const Limbs<N>& b) {
  Limbs<2 * N> even{}, odd{};
#pragma unroll
  for (int i = 0; i < N; i++) {
#pragma unroll
    for (int first = 0; first < 2; first++) {
      uint32_t* sums = ((i + first) % 2 ? odd : even).at + (i + first) / 2 * 2;
#pragma unroll
      for (int j = 0; j < N; j += 2) add_product(sums + j, a.at[first + j], b.at[i], j == 0);
      // The other chain ends in a pair that holds no product yet, and so cannot overflow.
      if (i > 0 && first == 0) add_carry(sums[N]);
    }
  }
  add_limbs<2 * N - 1>(even.at + 1, odd.at);
  return even;
}

// From below twice the modulus to below it.
template <int N>
CUZK_INLINE Limbs<N> reduced_once(Limbs<N> a, const Limbs<N>& modulus) {
  Limbs<N> less;
  uint32_t borrow;
  asm volatile("sub.cc.u32 %0, %1, %2;" : "=r"(less.at[0]) : "r"(a.at[0]), "r"(modulus.at[0]));
#pragma unroll
  for (int i = 1; i < N; i++) {
    asm volatile("subc.cc.u32 %0, %1, %2;" : "=r"(less.at[i]) : "r"(a.at[i]), "r"(modulus.at[i]));
  }
  asm volatile("subc.u32 %0, 0, 0;" : "=r"(borrow));
#pragma unroll
  for (int i = 0; i < N; i++) a.at[i] = borrow ? a.at[i] : less.at[i];
  return a;
}

}  // namespace cuzk
