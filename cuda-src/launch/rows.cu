#include <algorithm>

#include "kernels/rows.cuh"
#include "launch/sets.cuh"

namespace cuzk {

void evaluate_rows(const Stream& stream, Region out, const BlockSpans& block,
                   const WitnessSpans& witness) {
  require(block.instance_words >= 2, "an instance has a first row and a first column");
  RowProblem<Fr> problem{as<uint32_t>(block.starts, 1),
                         as<uint2>(block.terms),
                         as<Fr>(block.coefficients, 2),
                         static_cast<uint32_t>(count_of<uint32_t>(block.starts) - 1),
                         block.short_limit,
                         as<uint32_t>(block.instances),
                         block.instance_words,
                         as<uint64_t>(witness.ones),
                         ranked_set(witness.wide, count_of<uint64_t>(witness.ones)),
                         as<Fr>(witness.values)};
  const size_t long_rows = count_of<uint32_t>(block.long_rows);
  constexpr size_t kMostCopies = 65535;
  for (size_t left = count_of<uint32_t>(block.instances) / problem.stride; left > 0;) {
    const size_t copies = std::min(left, kMostCopies);
    launch(stream, {problem.rows, 256, copies}, short_rows_kernel<Fr>, as<Fr>(out), problem);
    launch(stream, {32 * long_rows, 256, copies}, long_rows_kernel<Fr>, as<Fr>(out), problem,
           as<uint32_t>(block.long_rows), long_rows);
    problem.instances += copies * problem.stride;
    left -= copies;
  }
}

void find_wide_bases(const Stream& stream, Region out, SetSpans wide, SetSpans density) {
  const size_t words = count_of<uint64_t>(wide.words);
  launch(stream, {64 * words}, wide_bases_kernel, as<uint32_t>(out), ranked_set(wide, words),
         ranked_set(density, words), 64 * words);
}

}  // namespace cuzk
