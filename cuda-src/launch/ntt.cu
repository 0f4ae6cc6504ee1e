#include <algorithm>
#include <cstring>

#include "kernels/ntt.cuh"
#include "launch/curves.cuh"

namespace cuzk {
namespace {

template <class F>
F element(rust::Slice<const uint8_t> bytes) {
  require(bytes.size() == sizeof(F), "a field element has the wrong size");
  F value;
  std::memcpy(&value, bytes.data(), sizeof(F));
  return value;
}

template <class F>
uint32_t log_size(Region data) {
  const uint32_t log_n = bit_length(count_of<F>(data)) - 1;
  require(log_n < 32 && data.bytes == sizeof(F) << log_n, "a transform's size is 2^0 to 2^31");
  return log_n;
}

template <class F>
class Transforms {
 public:
  Transforms(const Stream& stream, Region data, Region roots)
      : stream_(stream),
        log_n_(log_size<F>(data)),
        passes_(ceil_div(log_n_, kPassBits)),
        roots_(as<F>(roots, kRootCount)) {}

  size_t size() const { return size_t{1} << log_n_; }

  // Transforms in ∘ factor, or `in` alone, from natural order to bit-reversed.
  void dif(F* out, const F* in, const F* factor, bool inverse, bool coset = false) const {
    for (uint32_t index = passes_; index-- > 0; in = out, factor = nullptr) {
      launch(stream_, grid(), ntt_pass_kernel<false, F>, out, in, factor, pass(index, coset),
             roots(inverse));
    }
  }

  // From coefficients in bit-reversed order to values on the coset, in natural order.
  void coset_dit(F* data) const {
    for (uint32_t index = 0; index < passes_; index++) {
      launch(stream_, grid(), ntt_pass_kernel<true, F>, data, data, nullptr, pass(index, true),
             roots(false));
    }
  }

  void combine(F* d, const F* c, F d_scale, F c_scale) const {
    const Grid grid{ceil_div(size(), 8 * kTileSize) * kTileSize, kTileThreads};
    launch(stream_, grid, quotient_kernel<F>, d, c, d_scale, c_scale, size(), pass(0, true).bits,
           roots(true));
  }

 private:
  Roots<F> roots(bool inverse) const { return {roots_, inverse}; }
  Grid grid() const { return {ceil_div(size(), kTileSize) * kTileThreads, kTileThreads}; }

  // A short round needs as many twiddles as a whole one, so only the last pass has one.
  Pass pass(uint32_t index, bool coset) const {
    const auto first = [&](uint32_t index) {
      return std::min<uint32_t>(3 * (index * ceil_div(log_n_, 3) / std::max(passes_, 1u)), log_n_);
    };
    return {log_n_, first(index), first(index + 1) - first(index), coset};
  }

  const Stream& stream_;
  uint32_t log_n_, passes_;
  const F* roots_;
};

}  // namespace

void ntt(const Stream& stream, Curve curve, Region data, Region roots, bool inverse) {
  with_fields(curve, [&](auto, auto scalar) {
    using F = decltype(scalar);
    Transforms<F>(stream, data, roots).dif(as<F>(data), as<F>(data), nullptr, inverse);
  });
}

void reorder(const Stream& stream, Curve curve, Region data, rust::Slice<const uint8_t> scale) {
  with_fields(curve, [&](auto, auto scalar) {
    using F = decltype(scalar);
    launch(stream, {count_of<F>(data)}, reorder_kernel<F>, as<F>(data), element<F>(scale),
           log_size<F>(data));
  });
}

// On the domain c = a·b, so matrix C is never needed. With d the interpolant of a·b on the coset,
// h = (d − c) / (gⁿ − 1). No transform divides by n; the two scales make up for that.
void quotient(const Stream& stream, Region a_rows, Region b_rows, Region spare, Region roots,
              rust::Slice<const uint8_t> d_scale, rust::Slice<const uint8_t> c_scale) {
  const Transforms<Fr> transforms(stream, a_rows, roots);
  const size_t n = transforms.size();
  Fr *a = as<Fr>(a_rows, n), *b = as<Fr>(b_rows, n), *c = as<Fr>(spare, n);
  transforms.dif(c, a, b, true);
  for (Fr* rows : {a, b}) {
    transforms.dif(rows, rows, nullptr, true);
    transforms.coset_dit(rows);
  }
  transforms.dif(a, a, b, true, true);
  transforms.combine(a, c, element<Fr>(d_scale), element<Fr>(c_scale));
}

}  // namespace cuzk
