#include "kernels/traffic.cuh"
#include "launch/launch.cuh"

namespace cuzk {

void scramble(const Stream& stream, Region region) {
  const size_t count = count_of<ulonglong2>(region);
  launch(stream, {count}, scramble_kernel, as<ulonglong2>(region), count);
}

void occupy(const Stream& stream, uint32_t multiprocessors, Region stop, Region memory) {
  const size_t shared_bytes =
      device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, stream.device());
  launch(stream, {size_t{multiprocessors} * kOccupyingThreads, kOccupyingThreads, 1, shared_bytes},
         occupy_kernel, as<uint32_t>(stop, 1), as<uint32_t>(memory), count_of<uint32_t>(memory));
}

}  // namespace cuzk
