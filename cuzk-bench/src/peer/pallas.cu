// sppark's MSM, unchanged, for Pallas.
#define FEATURE_PALLAS

#include <algorithm>

#include <ff/pasta.hpp>

#include <ec/jacobian_t.hpp>
#include <ec/xyzz_t.hpp>

using point_t = jacobian_t<fp_t>;
using bucket_t = xyzz_t<fp_t>;
using affine_t = bucket_t::affine_t;
using scalar_t = fr_t;

// supraseal-c2, in the same program, has its own copy of this kernel.
#define sort pallas_sort
#include <msm/pippenger.cuh>

#ifndef __CUDA_ARCH__
extern "C" int sppark_pallas_msm(point_t* out, const affine_t* bases, const scalar_t* scalars,
                                 size_t count) {
  return mult_pippenger<bucket_t>(out, bases, count, scalars).code;
}
#endif
