#include <algorithm>

#include "kernels/rows.cuh"
#include "launch/sets.cuh"

namespace cuzk {

void evaluate_rows(const Stream& stream, const RowOutput& output, const BlockRegions& block,
                   const WitnessRegions& witness) {
  require(block.instance_words >= 2, "an instance has a first row and a first column");
  require(block.short_limit <= 256, "a short row has at most 256 terms");
  RowProblem<Fr> problem{};
  problem.starts = as<uint32_t>(block.starts, 1);
  problem.terms = as<uint2>(block.terms);
  problem.coefficients = as<Fr>(block.coefficients, 2);
  problem.small_coefficients =
      as<int8_t>(block.small_coefficients, count_of<Fr>(block.coefficients));
  problem.rows = count_of<uint32_t>(block.starts) - 1;
  problem.short_limit = block.short_limit;
  problem.instances = as<uint32_t>(block.instances);
  problem.stride = block.instance_words;
  problem.ones = as<uint64_t>(witness.ones);
  problem.wide = ranked_set(witness.wide, count_of<uint64_t>(witness.ones));
  problem.values = as<Fr>(witness.values);
  problem.linked_values = witness.linked_values;
  problem.omitted_values = witness.omitted_values;
  if (block.reference.bytes > 0) problem.reference = as<int8_t>(block.reference, problem.rows);
  problem.byte_values = as<Fr>(block.byte_values, 256);
  problem.out = as<Fr>(output.rows);
  problem.out_rows = std::min<size_t>(count_of<Fr>(output.rows), kNone);
  if (output.factor.bytes > 0) problem.factor = as<Fr>(output.factor, problem.out_rows);
  problem.accumulates = output.accumulates;

  const size_t long_rows = count_of<uint32_t>(block.long_rows);
  const size_t instances = count_of<uint32_t>(block.instances) / problem.stride;
  require(instances < kNone, "a block has fewer than 2^32 instances");
  problem.instance_count = instances;
  const auto grid = [](size_t threads_each, size_t copies) {
    constexpr unsigned kThreads = 256;
    return Grid{ceil_div(threads_each, kThreads) * kThreads * copies, kThreads};
  };
  launch(stream, grid(problem.rows, ceil_div(instances, kInstancesPerThread)),
         short_rows_kernel<Fr>, problem);
  launch(stream, grid(32 * long_rows, instances), long_rows_kernel<Fr>, problem,
         as<uint32_t>(block.long_rows), long_rows);
}

}  // namespace cuzk
