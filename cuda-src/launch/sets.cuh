// Sets and ranges of columns from Rust, as kernels take them.
#pragma once

#include "kernels/common.cuh"
#include "launch/launch.cuh"

namespace cuzk {

inline RankedSet ranked_set(SetRegions set, size_t words) {
  return {as<uint64_t>(set.words, words), as<uint32_t>(set.ranks, words)};
}

// The columns of a step that has this many bases.
inline Columns columns_of(const ColumnRange& range, size_t bases) {
  require(range.first_word <= range.end_word, "a range of columns ends before it starts");
  require(bases < kSignFlag, "a step has fewer than 2^31 bases");
  return {ranked_set(range.density, range.end_word), 64 * range.first_word, 64 * range.end_word,
          static_cast<uint32_t>(range.first_base), static_cast<uint32_t>(bases)};
}

// The grid of a kernel that calls visit_members.
inline Grid visiting(const Columns& columns) {
  return {ceil_div(columns.end - columns.first, kColumnsPerBlock) * kVisitThreads, kVisitThreads};
}

}  // namespace cuzk
