// sppark's MSM and NTT, unchanged, for BLS12-381 on data that is on the device.
#define FEATURE_BLS12_381

#include <algorithm>

#include <ff/bls12-381.hpp>

#include <ec/jacobian_t.hpp>
#include <ec/xyzz_t.hpp>

using point_t = jacobian_t<fp_t>;
using bucket_t = xyzz_t<fp_t>;
using affine_t = bucket_t::affine_t;
using scalar_t = fr_t;

#include <msm/pippenger.cuh>
#include <ntt/ntt.cuh>

#ifndef __CUDA_ARCH__
// Tells sppark that memory which it does not own is on the device.
template <class T>
struct Borrowed {
  const T* first;
  const T& operator[](size_t i) const { return first[i]; }
};

template <class T>
struct is_device_ptr<Borrowed<T>> {
  static const bool value = true;
};

extern "C" int sppark_g1_msm(point_t* out, const affine_t* bases, const scalar_t* scalars,
                             size_t count) {
  msm_t<bucket_t, point_t, affine_t, scalar_t> msm(nullptr, count);
  return msm.invoke(*out, Borrowed<affine_t>{bases}, count, Borrowed<scalar_t>{scalars}).code;
}

extern "C" int sppark_ntt(scalar_t* data, uint32_t log_n, uint64_t times) try {
  const gpu_t& gpu = select_gpu(0);
  for (uint64_t i = 0; i < times; i++) {
    NTT::Base_dev_ptr(gpu, data, log_n, NTT::InputOutputOrder::NR, NTT::Direction::forward,
                      NTT::Type::standard);
  }
  gpu.sync();
  return 0;
} catch (const cuda_error& error) {
  return error.code();
}
#endif
