#include "kernels/key.cuh"
#include "launch/curves.cuh"

namespace cuzk {

void decode_points(const Stream& stream, Curve curve, Region points, bool admits_identity,
                   Region first_bad) {
  with_key_field(curve, [&](auto coordinate) {
    using F = decltype(coordinate);
    const size_t count = count_of<Affine<F>>(points);
    launch(stream, {count, kPointThreads}, decode_points_kernel<F>, as<Affine<F>>(points), count,
           admits_identity, as<uint32_t>(first_bad, 1));
  });
  if (curve != Curve::HessianG1) return;
  const size_t count = count_of<HessianBase>(points);
  launch(stream, {ceil_div(count, kPointsPerInversion), kPointThreads}, hessian_bases_kernel,
         as<Affine<Fp>>(points), count, as<uint32_t>(first_bad, 1));
}

void multiply_generator(const Stream& stream, Curve curve, Region out, Region scalars, Region table,
                        Region scratch) {
  require(curve != Curve::HessianG1, "a key file has no Hessian points");
  with_key_field(curve, [&](auto coordinate) {
    using F = decltype(coordinate);
    const size_t count = count_of<Fr>(scalars);
    const uint32_t width = count_of<Affine<F>>(table) >= 16 << 16 ? 16 : 8;
    Point<F>* points = as<Point<F>>(scratch, count);
    launch(stream, {count, kPointThreads}, fixed_base_kernel<F>, points, as<Fr>(scalars), count,
           as<Affine<F>>(table, 256 / width << width), width);
    launch(stream, {ceil_div(count, kPointsPerInversion), kPointThreads}, encode_points_kernel<F>,
           as<Affine<F>>(out, count), points, count);
  });
}

}  // namespace cuzk
