// Scalars of BLS12-381 in the form in which the tensor cores take and return them.
//
// As fold.cuh explains, a product with a constant is a product of byte matrices. There each lane
// owns a scalar, and most of the time goes into passing its bytes through shared memory. Here four
// lanes share a scalar, as the instruction deals them its rows, and carries stay in the lane where
// they arise. Sums need no reduction, since the next matrix reduces whatever it is given.
#pragma once

#include "arith/fold.cuh"

namespace cuzk {

// A signed integer of 96 bits. Lane t of four holds the digit whose weight is 2^(64t).
struct Digit {
  uint32_t low, middle, high;

  CUZK_INLINE Digit operator+(const Digit& b) const {
    Digit sum;
    asm("add.cc.u32 %0, %3, %6; addc.cc.u32 %1, %4, %7; addc.u32 %2, %5, %8;"
        : "=&r"(sum.low), "=&r"(sum.middle), "=r"(sum.high)
        : "r"(low), "r"(middle), "r"(high), "r"(b.low), "r"(b.middle), "r"(b.high));
    return sum;
  }

  CUZK_INLINE Digit operator-(const Digit& b) const {
    Digit difference;
    asm("sub.cc.u32 %0, %3, %6; subc.cc.u32 %1, %4, %7; subc.u32 %2, %5, %8;"
        : "=&r"(difference.low), "=&r"(difference.middle), "=r"(difference.high)
        : "r"(low), "r"(middle), "r"(high), "r"(b.low), "r"(b.middle), "r"(b.high));
    return difference;
  }

  // The digit must be compact: from 0 to 2^64 − 1, so that its high word is zero.
  CUZK_INLINE Digit operator*(uint32_t factor) const {
    const uint64_t lower = uint64_t{low} * factor;
    return from_parts(lower, uint64_t{middle} * factor + (lower >> 32));
  }

  static CUZK_INLINE Digit from_parts(uint64_t low, uint64_t upper) {
    return {static_cast<uint32_t>(low), static_cast<uint32_t>(upper),
            static_cast<uint32_t>(upper >> 32)};
  }
};

// A lane's share of 16 scalars, called rows. Lane 4g + t has digit t of the rows g and g + 8.
struct Sliced {
  static constexpr uint32_t kRows = 16;
  Digit digits[2];

  static CUZK_INLINE uint32_t row_of(int digit) { return threadIdx.x % 32 / 4 + 8 * digit; }

  CUZK_INLINE Sliced operator+(const Sliced& b) const {
    return {{digits[0] + b.digits[0], digits[1] + b.digits[1]}};
  }
  CUZK_INLINE Sliced operator-(const Sliced& b) const {
    return {{digits[0] - b.digits[0], digits[1] - b.digits[1]}};
  }
};

// Maths:  for each of the 48 bytes of a scalar's digits, its weight times a constant, modulo p. The
//         last byte of a digit is 0 or 255 and stands for its sign, so its weight is that of
//         −1/255.
// Layout: the bytes as each lane hands them to the instruction: for each tile of 8 columns two
//         registers for the digits' lower words, and then for each tile one for their high word.
//         The columns are dealt so that lane t ends up with the 8 that make digit t.
struct ProductMatrix {
  static constexpr uint32_t kRows = 48;
  uint4 registers[3][32];

  // Writes the row for byte `row` % 12 of digit `row` / 12.
  CUZK_INLINE void set_row(uint32_t row, const Fr& constant) {
    constexpr Limbs<8> kSignWeight{{0x27272728, 0x01010100, 0x4442deda, 0xf6f2b2b9, 0xfc265672,
                                    0x99050d2b, 0x6db43365, 0x62a719ef}};
    const uint32_t digit = row / 12, byte = row % 12, word = byte / 4;
    Fr value = byte == 11 ? constant * same_bytes<Fr>(kSignWeight) : constant.from_montgomery();
    for (uint32_t bit = 0; bit < 64 * digit + 8 * byte; bit++) value = value + value;
#pragma unroll
    for (uint32_t column = 0; column < 32; column++) {
      const uint32_t tile = column % 8 / 2, lane = 4 * (column / 8 * 2 + column % 2) + digit;
      const uint32_t index = word == 2 ? 8 + tile : 2 * tile + word;
      reinterpret_cast<uint8_t*>(&registers[index / 4][lane])[index % 4 * 4 + byte % 4] =
          value.limbs[column / 4] >> column % 4 * 8;
    }
  }
};

// A ProductMatrix in a warp's registers.
class SlicedConstant {
 public:
  SlicedConstant() = default;

  explicit CUZK_INLINE SlicedConstant(const ProductMatrix& matrix) {
#pragma unroll
    for (int i = 0; i < 3; i++) {
      const uint4 words = __ldg(&matrix.registers[i][threadIdx.x % 32]);
      columns_[4 * i] = words.x;
      columns_[4 * i + 1] = words.y;
      columns_[4 * i + 2] = words.z;
      columns_[4 * i + 3] = words.w;
    }
  }

  // Maths:  each row times the constant. If x is compact, its high words are left out.
  // Bound:  digits within ±2^87 in; from 0 to 2^78 out, so that nine levels of sums may follow.
  CUZK_INLINE Sliced times(const Sliced& x, bool is_compact = false) const {
    const Digit &a = x.digits[0], &b = x.digits[1];
    const uint32_t lower_words[4] = {a.low, b.low, a.middle, b.middle};
    const uint32_t high_words[2] = {a.high, b.high};
    // The weights of these parts are 16 bits apart, and each part has up to 30 bits.
    uint32_t parts[2][4];
#pragma unroll
    for (int tile = 0; tile < 4; tile++) {
      uint32_t sums[4] = {};
      tensor::multiply(sums, lower_words, columns_ + 2 * tile);
      if (!is_compact) tensor::multiply_half(sums, high_words, columns_[8 + tile]);
      parts[0][tile] = sums[0] + (sums[1] << 8);
      parts[1][tile] = sums[2] + (sums[3] << 8);
    }
    const auto join = [](const uint32_t* part) {
      return Digit{part[0], part[2], 0} +
             Digit{part[1] << 16, __funnelshift_l(part[1], part[3], 16), part[3] >> 16};
    };
    return {{join(parts[0]), join(parts[1])}};
  }

 private:
  uint32_t columns_[12];
};

// The modulus in limbs that are read as signed, so that one instruction multiplies each with a
// signed number.
constexpr Limbs<8> make_signed_modulus() {
  Limbs<8> limbs = Constants<Fr>::kModulus;
  bool carry = false;
  for (uint32_t& limb : limbs.at) {
    const uint64_t sum = uint64_t{limb} + carry;
    limb = static_cast<uint32_t>(sum);
    carry = sum >= 1u << 31;
  }
  return limbs;
}

static __device__ constexpr Limbs<8> signed_modulus = make_signed_modulus();

// Maths:  makes every digit compact, so that a scalar has the usual 32 bytes. It adds the multiple
//         of p that the highest digit suggests, and then passes the carries on.
// Bound:  digits within ±2^91 in; scalars between p/8 and 5p/3 out.
template <int N>
CUZK_INLINE void compact(Sliced (&x)[N]) {
  // 2^285 / p, rounded. The addend of 5/4 outweighs the errors of that and of rounding down.
  constexpr int32_t kReciprocal = 0x46aa129e;
  constexpr int64_t kFiveQuarters = int64_t{5} << 30;
  const int32_t p_low = signed_modulus.at[threadIdx.x % 4 * 2];
  const int32_t p_middle = signed_modulus.at[threadIdx.x % 4 * 2 + 1];
#pragma unroll
  for (int i = 0; i < 2 * N; i++) {
    Digit& digit = x[i / 2].digits[i % 2];
    const int32_t top = __funnelshift_r(digit.middle, digit.high, 29);
    const int32_t suggested = (int64_t{top} * -kReciprocal + kFiveQuarters) >> 32;
    const int64_t multiple = __shfl_sync(0xffffffff, suggested, 3, 4);
    const int64_t upper = uint64_t{digit.high} << 32 | digit.middle;
    const int64_t low = multiple * p_low + digit.low;
    digit = Digit::from_parts(low, multiple * p_middle + upper + (low >> 32));
  }
  // The highest digit has no carry, so the lowest gets none. A second round is very rare.
  uint32_t carries;
  do {
    carries = 0;
#pragma unroll
    for (int i = 0; i < 2 * N; i++) {
      Digit& digit = x[i / 2].digits[i % 2];
      const uint32_t carry = __shfl_sync(0xffffffff, digit.high, (threadIdx.x + 3) % 4, 4);
      const uint32_t sign = static_cast<int32_t>(carry) >> 31;
      digit = Digit{digit.low, digit.middle, 0} + Digit{carry, sign, sign};
      carries |= digit.high;
    }
  } while (__any_sync(0xffffffff, carries != 0));
  // They are zero already, but the compiler cannot know that.
#pragma unroll
  for (int i = 0; i < 2 * N; i++) x[i / 2].digits[i % 2].high = 0;
}

}  // namespace cuzk
