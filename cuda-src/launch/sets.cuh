// A ranked set from Rust, as kernels take it.
#pragma once

#include "kernels/common.cuh"
#include "launch/launch.cuh"

namespace cuzk {

inline RankedSet ranked_set(SetSpans set, size_t words) {
  return {as<uint64_t>(set.words, words), as<uint32_t>(set.ranks, words)};
}

}  // namespace cuzk
