// Launches the kernels that ec-gpu-gen generates, which build.rs has written to this header.
#include "ec_gpu_gen.cuh"

#define JOIN(name, suffix) name##suffix
#define NAMED(name, suffix) JOIN(name, suffix)

extern "C" int generated_msm(void* results, void* bases, void* exponents, void* buckets, uint count,
                             uint groups, uint windows, uint width) {
  using Jacobian = NAMED(POINT_NAME, _jacobian);
  NAMED(POINT_NAME, _multiexp)<<<(groups * windows + 127) / 128, 128>>>(
      static_cast<NAMED(POINT_NAME, _affine)*>(bases), static_cast<Jacobian*>(buckets),
      static_cast<Jacobian*>(results), static_cast<SCALAR_NAME*>(exponents), count, groups, windows,
      width);
  return cudaDeviceSynchronize();
}

// Passes of 8 bits go from one buffer to the other and back.
extern "C" int generated_ntt(SCALAR_NAME* first, SCALAR_NAME* second, SCALAR_NAME* small_roots,
                             SCALAR_NAME* squared_roots, uint log_n, size_t times) {
  for (size_t i = 0; i < times; i++) {
    for (uint done = 0; done < log_n; done += 8) {
      const uint bits = min(8, log_n - done);
      const bool back = done / 8 % 2;
      NAMED(SCALAR_NAME,
            _radix_fft)<<<1 << (log_n - bits), 1 << (bits - 1), sizeof(SCALAR_NAME) << bits>>>(
          back ? second : first, back ? first : second, small_roots, squared_roots, nullptr,
          1 << log_n, done, bits, 8);
    }
  }
  return cudaDeviceSynchronize();
}
