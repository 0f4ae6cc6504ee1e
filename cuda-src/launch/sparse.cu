#include <algorithm>

#include "kernels/sparse.cuh"
#include "launch/launch.cuh"

namespace cuzk {
namespace {

SparseVector sparse_vector(Region index, Region values, size_t n) {
  return {as<uint2>(index, ceil_div(n, 32)), as<Fr>(values),
          static_cast<uint32_t>(std::min<size_t>(count_of<Fr>(values), kNone))};
}

}  // namespace

void pack(const Stream& stream, Region index, Region values, Region count, Region in) {
  const size_t n = count_of<Fr>(in);
  launch(stream, {n, kListThreads}, pack_kernel, sparse_vector(index, values, n),
         as<uint32_t>(count, 1), as<Fr>(in), n);
}

void add_packed(const Stream& stream, Region out, Region index, Region values) {
  const size_t n = count_of<Fr>(out);
  launch(stream, {n}, add_packed_kernel, as<Fr>(out), sparse_vector(index, values, n), n);
}

}  // namespace cuzk
