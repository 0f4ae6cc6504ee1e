#include <algorithm>

#include "kernels/recode.cuh"
#include "launch/curves.cuh"
#include "launch/msm_scratch.cuh"
#include "launch/sets.cuh"

namespace cuzk {
namespace {

Planes planes_in(const MsmLayout& layout, const MsmScratch& scratch) {
  Planes planes{
      scratch.array<uint32_t>(layout.planes, 8 * layout.step_terms), layout.step_terms, {}};
  const Windows windows = scratch.windows();
  for (uint32_t w = 1; w < windows.count; w++) {
    const uint32_t bit = windows.first_bit(w) - 1;
    planes.bias.at[bit / 32] |= 1u << bit % 32;
  }
  return planes;
}

// The list's count is the first of the counters. The terms of output 0 start it anew.
TermList list_for(const Stream& stream, const MsmLayout& layout, Region memory, uint32_t output) {
  const MsmScratch scratch(layout, memory);
  if (output == 0) fill(stream, scratch.region(layout.counters), 0);
  return {planes_in(layout, scratch),
          scratch.array<uint32_t>(layout.listed_bases, layout.step_terms),
          scratch.array<uint32_t>(layout.counters, 1)};
}

}  // namespace

void recode(const Stream& stream, const MsmLayout& layout, Region scratch, Region scalars,
            size_t first, size_t count, uint32_t reversed_bits) {
  require(count <= layout.step_terms, "a step outgrows its scratch memory");
  require(reversed_bits < 32 && first < kSignFlag, "there are at most 2^31 scalars");
  with_fields(layout.curve, [&](auto, auto scalar) {
    using S = decltype(scalar);
    const size_t held = reversed_bits == 0 ? first + count : size_t{1} << reversed_bits;
    launch(stream, {count}, recode_kernel<S>, planes_in(layout, MsmScratch(layout, scratch)),
           as<S>(scalars, held), first, count, reversed_bits);
  });
}

void recode_nonzero(const Stream& stream, const MsmLayout& layout, Region scratch, Region scalars,
                    rust::Slice<const uint8_t> scale) {
  const size_t count = count_of<Fr>(scalars);
  require(count <= layout.step_terms, "a step outgrows its scratch memory");
  launch(stream, {count, kListThreads}, recode_nonzero_kernel, list_for(stream, layout, scratch, 0),
         as<Fr>(scalars), count, field_element<Fr>(scale));
}

void recode_witness(const Stream& stream, const MsmLayout& layout, Region scratch,
                    const WitnessRegions& witness, const ColumnRange& range, size_t bases,
                    uint32_t output) {
  require(witness.linked_values == 0, "a multiplication's wide values are consecutive");
  const bool is_gathered = layout.output_bases > 0;
  require(
      output < layout.outputs &&
          (is_gathered ? count_of<Fr>(witness.values) <= layout.output_bases : layout.outputs == 1),
      "a witness is not one of its multiplication's");
  const Columns columns = columns_of(range, bases);
  launch(stream, visiting(columns), recode_witness_kernel,
         list_for(stream, layout, scratch, output), ranked_set(witness.wide, range.end_word),
         as<Fr>(witness.values), witness.omitted_values,
         std::min<size_t>(count_of<Fr>(witness.values), kNone), columns,
         is_gathered ? output * layout.output_bases : kNone);
}

}  // namespace cuzk
