// A multiplication's scratch memory, as cuzk-gpu's planner has laid it out.
#pragma once

#include "kernels/windows.cuh"
#include "launch/launch.cuh"

namespace cuzk {

class MsmScratch {
 public:
  // Checks that the parts lie in `memory`, one after another.
  MsmScratch(const MsmLayout& layout, Region memory) : layout_(layout), memory_(memory) {
    size_t end = 0;
    for (const Extent& part :
         {layout.counters, layout.planes, layout.listed_bases, layout.entries, layout.sort,
          layout.bucket_ends, layout.head_sums, layout.head_keys, layout.buckets, layout.strip_sums,
          layout.tails, layout.run_sums, layout.numerators}) {
      require(part.offset >= end && part.offset <= memory.bytes &&
                  part.bytes <= memory.bytes - part.offset,
              "the parts of a multiplication's scratch memory overlap or exceed it");
      end = part.offset + part.bytes;
    }
    require(layout.step_terms < 1u << 31, "a step has fewer than 2^31 terms");
  }

  Region region(Extent part) const { return {memory_.address + part.offset, part.bytes}; }

  // A part as an array that must hold `count` elements.
  template <class T>
  T* array(Extent part, size_t count) const {
    return as<T>(region(part), count);
  }

  // The bit patterns of several witnesses are the digits of a single window.
  Windows windows() const {
    if (layout_.witnesses > 0) {
      require(layout_.witnesses < 31, "a pattern fits in a key");
      return {1, layout_.witnesses + 1, 0};
    }
    const uint32_t count = layout_.windows;
    require(count >= 10 && count <= 127, "a scalar has 10 to 127 windows");
    require(layout_.outputs >= 1 && layout_.outputs <= 16 && layout_.output_bases <= kNone / 16,
            "a multiplication has 1 to 16 outputs");
    return {count, kScalarBits / count, kScalarBits % count, layout_.outputs, layout_.output_bases};
  }

 private:
  const MsmLayout& layout_;
  Region memory_;
};

}  // namespace cuzk
