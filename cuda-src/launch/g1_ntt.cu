#include "kernels/g1_ntt.cuh"

#include "kernels/key.cuh"
#include "launch/launch.cuh"

namespace cuzk {

void g1_ntt(const Stream& stream, Region points, Region factors, Region twiddles, Region scratch) {
  const size_t count = count_of<Affine<Fp>>(points);
  const size_t rows = count_of<Fr>(twiddles);
  require(rows > 0 && (rows & (rows - 1)) == 0, "a tile's rows are not a power of two");
  require(count % rows == 0 && count <= UINT32_MAX, "a tile's points do not fill its rows");
  const Tile tile{static_cast<uint32_t>(count / rows), bit_length(rows) - 1};
  Affine<Fp>* affine = as<Affine<Fp>>(points, count);
  Point<Fp>* work = as<Point<Fp>>(scratch, count);
  const Fr* powers = as<Fr>(twiddles, rows);
  const Fr* given = factors.bytes > 0 ? as<Fr>(factors, count) : nullptr;

  const auto multiply = [&](const Fr* scalars, Factors kind, uint32_t log_quarter) {
    launch(stream, {count, kMultiplyThreads}, multiply_tile_kernel, work, scalars, tile, kind,
           log_quarter);
  };
  const auto butterflies = [&](uint32_t level) {
    launch(stream, {count / 2, kPointThreads}, butterflies_kernel, work, count / 2,
           size_t{tile.width} << level);
  };
  launch(stream, {count}, load_tile_kernel, work, affine, tile);
  if (given) multiply(given, Factors::kGiven, 0);
  // An odd level comes first, where it has no twiddles.
  if (tile.log_rows % 2 == 1) butterflies(0);
  for (uint32_t level = tile.log_rows % 2; level < tile.log_rows; level += 2) {
    if (level > 0) multiply(powers, Factors::kTwiddles, level);
    butterflies(level);
    multiply(powers, Factors::kFourthRoot, level);
    butterflies(level + 1);
  }
  launch(stream, {ceil_div(count, kPointsPerInversion), kPointThreads},
         encode_points_kernel<Fp, false>, affine, work, count);
}

}  // namespace cuzk
