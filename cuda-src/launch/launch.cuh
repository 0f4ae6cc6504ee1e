// What all launchers share: errors, typed views of device memory, and the launch itself.
#pragma once

#include <cuda_runtime.h>

#include <cstring>
#include <string>

#include "bridge.h"
#include "cuzk-ffi/src/bridge.rs.h"

namespace cuzk {

// Throws unless a call of the CUDA runtime succeeded. `what` completes "CUDA failed while".
void check(cudaError_t status, const char* what);

size_t device_attribute(cudaDeviceAttr which, int device);

inline void require(bool holds, const char* what) {
  if (!holds) throw Error(CudaErrorKind::WrongCall, std::string("checking a call: ") + what);
}

constexpr size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }

constexpr uint32_t bit_length(size_t value) { return value == 0 ? 0 : 1 + bit_length(value / 2); }

template <class T>
size_t count_of(Region region) {
  return region.bytes / sizeof(T);
}

// The region as an array that must hold `count` elements.
template <class T>
T* as(Region region, size_t count = 0) {
  require(count <= count_of<T>(region), "a device buffer is too small");
  require(region.address % alignof(T) == 0, "a device buffer is misaligned");
  return reinterpret_cast<T*>(region.address);
}

template <class T>
void clear(const Stream& stream, T* values, size_t count) {
  fill(stream, {reinterpret_cast<size_t>(values), count * sizeof(T)}, 0);
}

template <class F>
F field_element(rust::Slice<const uint8_t> bytes) {
  require(bytes.size() == sizeof(F), "a field element has the wrong size");
  F value;
  std::memcpy(&value, bytes.data(), sizeof(F));
  return value;
}

// At least `threads` threads in blocks of `block`, `copies` times over in y.
struct Grid {
  size_t threads;
  unsigned block = 256;
  size_t copies = 1;
  size_t shared_bytes = 0;
};

// The dynamic shared memory that a launch gets. It is the grid's own unless a card is imitated.
size_t shared_bytes_for(const Stream& stream, const void* kernel, Grid grid);

// All of it, since another thread may be about to launch the same kernel with more.
void allow_all_shared_memory(const Stream& stream, const void* kernel);

template <class... Parameters, class... Arguments>
void launch(const Stream& stream, Grid grid, void (*kernel)(Parameters...),
            Arguments... arguments) {
  if (grid.threads == 0 || grid.copies == 0) return;
  stream.select();
  const dim3 blocks(ceil_div(grid.threads, grid.block), grid.copies);
  grid.shared_bytes = shared_bytes_for(stream, reinterpret_cast<const void*>(kernel), grid);
  if (grid.shared_bytes > 0) allow_all_shared_memory(stream, reinterpret_cast<const void*>(kernel));
  kernel<<<blocks, grid.block, grid.shared_bytes, stream.handle()>>>(
      static_cast<Parameters>(arguments)...);
  check(cudaGetLastError(), "launching a kernel");
}

}  // namespace cuzk
