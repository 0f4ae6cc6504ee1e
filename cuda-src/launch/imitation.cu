// Makes a GPU's multiprocessors behave like those of a card with less shared memory, for
// benchmarks.
//
// Shared memory and the L1 cache are one memory. Each launch takes what the smaller card lacks of
// it, in equal parts for the blocks that would fit there. That leaves the occupancy and the cache
// of that card. The radix sort's launches are NVIDIA's, and are not changed.
#include <algorithm>
#include <atomic>

#include "launch/launch.cuh"

namespace cuzk {
namespace {

constexpr int kMostDevices = 64;
// Turing's. Later cards have more, and keep 1 KiB for each block beside it.
constexpr size_t kLeastSharedBytes = 64 << 10;

// For each device, the most shared memory that a block may have, or 0 if it is itself.
std::atomic<size_t> imitated_bytes[kMostDevices];

}  // namespace

void imitate_shared_memory(int32_t device, size_t bytes) {
  require(device >= 0 && device < kMostDevices, "only the first 64 devices can imitate");
  const size_t own = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  require(bytes >= kLeastSharedBytes && bytes <= own,
          "an imitated card has at least 64 KiB of shared memory, and no more than this one");
  imitated_bytes[device] = bytes < own ? bytes : 0;
}

size_t shared_bytes_for(const Stream& stream, const void* kernel, Grid grid) {
  const int device = stream.device();
  const size_t imitated = device < kMostDevices ? imitated_bytes[device].load() : 0;
  if (imitated == 0) return grid.shared_bytes;

  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel), "reading a kernel's size");
  int by_registers = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&by_registers, kernel, grid.block, 0),
        "reading a kernel's occupancy");
  const bool is_turing = imitated == kLeastSharedBytes;
  const size_t own = attributes.sharedSizeBytes + grid.shared_bytes, kept = is_turing ? 0 : 1 << 10;
  const size_t threads = is_turing ? 1024 : 1536;
  const size_t blocks = std::min({static_cast<size_t>(by_registers), threads / grid.block,
                                  (imitated + kept) / std::max<size_t>(own + kept, 1)});
  require(blocks > 0, "a kernel does not fit the imitated card");

  const size_t all = device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, device);
  const size_t most =
      all / blocks - device_attribute(cudaDevAttrReservedSharedMemoryPerBlock, device);
  const size_t lacking = (all - imitated - kept) / blocks;
  return std::min(own + lacking, most) / 128 * 128 - attributes.sharedSizeBytes;
}

}  // namespace cuzk
