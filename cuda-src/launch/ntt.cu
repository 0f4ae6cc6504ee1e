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
class Transforms {
 public:
  Transforms(const Stream& stream, Region data, Region roots)
      : stream_(stream),
        log_n_(bit_length(count_of<F>(data)) - 1),
        passes_(ceil_div(log_n_, kPassBits)),
        roots_(as<F>(roots, kRootCount)) {
    require(log_n_ < 32 && data.bytes == sizeof(F) << log_n_, "a transform's size is 2^0 to 2^31");
  }

  uint32_t log_n() const { return log_n_; }
  size_t size() const { return size_t{1} << log_n_; }
  Roots<F> roots(bool inverse) const { return {roots_, inverse}; }

  // Transforms in ∘ factor, or `in` alone, from natural order to bit-reversed.
  void dif(F* out, const F* in, const F* factor, bool inverse) const {
    for (uint32_t index = passes_; index-- > 0; in = out, factor = nullptr) {
      launch(stream_, grid(), ntt_pass_kernel<false, F>, out, in, factor, pass(index),
             roots(inverse));
    }
  }

  // From coefficients in bit-reversed order to values on the coset, in natural order.
  void coset_dit(F* data) const {
    for (uint32_t index = 0; index < passes_; index++) {
      launch(stream_, grid(), ntt_pass_kernel<true, F>, data, data, nullptr, pass(index),
             roots(false));
    }
  }

 private:
  Grid grid() const { return {ceil_div(size(), kTileSize) * kTileThreads, kTileThreads}; }

  Pass pass(uint32_t index) const {
    const uint32_t first = index * log_n_ / passes_, end = (index + 1) * log_n_ / passes_;
    return {log_n_, first, end - first};
  }

  const Stream& stream_;
  uint32_t log_n_, passes_;
  const F* roots_;
};

}  // namespace

void ntt(const Stream& stream, Curve curve, Region data, Region roots, bool inverse,
         rust::Slice<const uint8_t> scale) {
  with_fields(curve, [&](auto, auto scalar) {
    using F = decltype(scalar);
    const Transforms<F> transforms(stream, data, roots);
    transforms.dif(as<F>(data), as<F>(data), nullptr, inverse);
    launch(stream, {transforms.size()}, reorder_kernel<F>, as<F>(data), element<F>(scale),
           transforms.log_n());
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
  transforms.dif(a, a, b, true);
  launch(stream, {n}, quotient_kernel<Fr>, a, c, element<Fr>(d_scale), element<Fr>(c_scale),
         transforms.log_n(), transforms.roots(true));
}

}  // namespace cuzk
