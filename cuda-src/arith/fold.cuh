// Products in the scalar fields, reduced on the tensor cores for a whole warp at once.
//
// A field product keeps the integer multiplier busy, half of the time with its reduction. But that
// half is linear: with C_k = 2^(8k)·c mod p, the bytes x_k of x give Σ x_k·C_k ≡ x·c. For 32 lanes
// this is a product of two byte matrices. The sum exceeds p by 13 bits at most, and one ordinary
// step of Montgomery's method removes those.
#pragma once

#include "arith/moduli.cuh"

namespace cuzk {

// Kernels that fold have blocks of this size.
constexpr int kFoldThreads = 128;

// The shared memory of a block's folds, 4 KiB for each warp. A kernel may put it to other uses
// between them.
CUZK_INLINE uint4* fold_memory() {
  __shared__ uint4 memory[8 * kFoldThreads];
  return memory;
}

// Layout: the bytes of the C_k as each lane hands them to the instruction, two registers a tile.
//         A tile yields 8 columns, two to each lane of four. They are dealt so that a lane ends up
//         with 8 consecutive ones.
struct alignas(16) FoldMatrix {
  uint32_t registers[2 * 32 * 4] = {};

  // Where a byte of C_k lies.
  static constexpr __host__ __device__ int offset_of(int k, int byte) {
    const int tile = byte % 8 / 2, lane = 4 * (byte / 8 * 2 + byte % 2) + k % 16 / 4;
    return 16 * (tile / 2 * 32 + lane) + 4 * (tile % 2 * 2 + k / 16) + k % 4;
  }

  constexpr FoldMatrix(Limbs<8> c, const Limbs<8>& modulus) {
    for (int k = 0; k < 32; k++, c = constant::shifted(c, 8, modulus)) {
      for (int byte = 0; byte < 32; byte++) {
        const int offset = offset_of(k, byte);
        registers[offset / 4] |= (c.at[byte / 4] >> byte % 4 * 8 & 0xff) << offset % 4 * 8;
      }
    }
  }

  // Loads one of the two halves of this lane's registers.
  CUZK_INLINE void load(uint32_t* v, int half) const {
    asm volatile("ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                 : "l"(registers + 4 * (32 * half + threadIdx.x % 32)));
  }
};

// A lane's registers of a matrix that is only known at run time.
struct FoldColumns {
  uint4 halves[2];

  CUZK_INLINE void load(uint32_t* v, int half) const {
    v[0] = halves[half].x;
    v[1] = halves[half].y;
    v[2] = halves[half].z;
    v[3] = halves[half].w;
  }
};

namespace tensor {

CUZK_INLINE void store(uint32_t address, const uint32_t* v) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(v[0]), "r"(v[1]),
               "r"(v[2]), "r"(v[3]));
}

CUZK_INLINE void load(uint32_t* v, uint32_t address) {
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
               : "r"(address));
}

// Of the 16 bytes at each lane's address, lane 4g + t gets word t of the lanes g, g + 8, g + 16
// and g + 24.
CUZK_INLINE void load_transposed(uint32_t* v, uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
               : "r"(address));
}

// sums += 16 rows of 16 bytes, times 8 columns. Turing multiplies 8 rows at a time, and deals them
// to the lanes in the same way.
CUZK_INLINE void multiply_half(uint32_t* sums, const uint32_t* rows, uint32_t columns) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.s32.u8.u8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(rows[0]), "r"(rows[1]), "r"(columns));
#else
#pragma unroll
  for (int i = 0; i < 2; i++) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.u8.u8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(sums[2 * i]), "+r"(sums[2 * i + 1])
                 : "r"(rows[i]), "r"(columns));
  }
#endif
}

// The same for rows of 32 bytes.
CUZK_INLINE void multiply(uint32_t* sums, const uint32_t* rows, const uint32_t* columns) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, "
      "%9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(columns[0]), "r"(columns[1]));
#else
  multiply_half(sums, rows, columns[0]);
  multiply_half(sums, rows + 2, columns[1]);
#endif
}

}  // namespace tensor

// Maths:  Σ x_k·C_k over the bytes of 8 limbs.
// Layout: a warp's numbers pass through planes of 16 bytes a lane, offset against bank conflicts.
template <class Matrix>
CUZK_INLINE Limbs<9> fold(const uint32_t* x, const Matrix& matrix) {
  constexpr uint32_t kPlane = 544;
  const uint32_t planes = __cvta_generic_to_shared(fold_memory() + threadIdx.x / 32 * 256);
  const uint32_t lane = threadIdx.x % 32, own = planes + 16 * lane;
  uint32_t columns[8], rows[2][4];
#pragma unroll
  for (int i = 0; i < 2; i++) {
    tensor::store(own + kPlane * i, x + 4 * i);
    matrix.load(columns + 4 * i, i);
  }
  __syncwarp();
#pragma unroll
  for (int half = 0; half < 2; half++) {
    tensor::load_transposed(rows[half], planes + 16 * (16 * half + lane % 16) + lane / 16 * kPlane);
  }
  __syncwarp();

#pragma unroll
  for (int half = 0; half < 2; half++) {
    uint32_t digits[2][4];
#pragma unroll
    for (int tile = 0; tile < 4; tile++) {
      uint32_t sums[4] = {};
      tensor::multiply(sums, rows[half], columns + 2 * tile);
      // Written as a shift, this would become work for the multiplier.
      digits[0][tile] = sums[0] + __funnelshift_l(sums[1], sums[1], 8);
      digits[1][tile] = sums[2] + __funnelshift_l(sums[3], sums[3], 8);
    }
#pragma unroll
    for (int i = 0; i < 2; i++) {
      tensor::store(planes + 16 * (16 * half + 8 * i + lane / 4) + lane % 4 * kPlane, digits[i]);
    }
  }
  __syncwarp();

  // Digits lie 16 bits apart and have up to 30.
  uint32_t digits[16];
#pragma unroll
  for (int i = 0; i < 4; i++) tensor::load(digits + 4 * i, own + kPlane * i);
  Limbs<9> sum;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    sum.at[i] = digits[2 * i];
    add_limb(sum.at[i], __funnelshift_l(i > 0 ? digits[2 * i - 1] : 0, digits[2 * i + 1], 16),
             i == 0);
  }
  sum.at[8] = digits[15] >> 16;
  add_carry(sum.at[8]);
  return sum;
}

// Maths:  low/2^32 + high modulo p, if that sum is below p. Each p is 1 modulo 2^32, so the
//         multiple to add is −low; the assembler must not see that it is a negation.
template <class F>
CUZK_INLINE F montgomery_step(Limbs<9> low, Limbs<8> high) {
  static_assert(Constants<F>::kModulus.at[0] == 1);
  const Limbs<8>& p = modulus<F>;
  const uint32_t q = ~low.at[0] + p.at[0];
#pragma unroll
  for (int j = 0; j < 8; j += 2) add_product(low.at + j, p.at[j], q, j == 0);
  add_carry(low.at[8]);
#pragma unroll
  for (int j = 0; j < 8; j += 2) add_product(high.at + j, p.at[j + 1], q, j == 0);
  add_limbs<8>(high.at, low.at + 1);
  return same_bytes<F>(reduced_once(high, p));
}

// x·limb/2^32. Unlike the other products, it needs no neighbours.
template <class F>
CUZK_INLINE F times_limb(const F& x, uint32_t limb) {
  Limbs<9> even{};
  Limbs<8> odd{};
#pragma unroll
  for (int j = 0; j < 8; j += 2) add_product(even.at + j, x.limbs[j], limb, true);
#pragma unroll
  for (int j = 0; j < 8; j += 2) add_product(odd.at + j, x.limbs[j + 1], limb, true);
  return montgomery_step<F>(even, odd);
}

// Matrices come from functions, because nvcc 12.4 crashes if a variable template constructs one.
template <class F>
constexpr FoldMatrix make_reduction_matrix() {
  const Limbs<8> one{{1}};
  return FoldMatrix(constant::shifted(one, -224, Constants<F>::kModulus), Constants<F>::kModulus);
}

template <class F>
static __device__ constexpr FoldMatrix reduction_matrix = make_reduction_matrix<F>();

// a·b, of which one may exceed p. All 32 lanes call this together.
template <class F>
CUZK_INLINE F times(const F& a, const F& b) {
  const Limbs<16> wide = wide_product(same_bytes<Limbs<8>>(a), same_bytes<Limbs<8>>(b));
  Limbs<8> high;
#pragma unroll
  for (int i = 0; i < 8; i++) high.at[i] = wide.at[8 + i];
  return montgomery_step<F>(fold(wide.at, reduction_matrix<F>), high);
}

// 2^32 times a power of the eighth root of unity, whose fourth power is −1.
template <class F>
constexpr Limbs<8> scaled_eighth_root(int power) {
  Limbs<8> p = Constants<F>::kModulus, root{{0, 1}};
  for (int i = 0; i < power % 4; i++) root = constant::product(root, Constants<F>::kEighthRoot, p);
  constant::add(p, root, true);
  return power < 4 ? root : p;
}

template <class F>
constexpr FoldMatrix make_eighth_root_matrix(int power) {
  return FoldMatrix(scaled_eighth_root<F>(power), Constants<F>::kModulus);
}

template <class F, int kPower>
static __device__ constexpr FoldMatrix eighth_root_matrix = make_eighth_root_matrix<F>(kPower);

// x times a power of the eighth root of unity or of its inverse, likewise together. A product with
// a constant is linear as a whole.
template <int kPower, class F>
CUZK_INLINE F times_eighth_root(const F& x, bool inverse) {
  const FoldMatrix& matrix =
      inverse ? eighth_root_matrix<F, 8 - kPower> : eighth_root_matrix<F, kPower>;
  return montgomery_step<F>(fold(x.limbs, matrix), {});
}

}  // namespace cuzk
