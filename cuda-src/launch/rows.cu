#include <algorithm>

#include "kernels/rows.cuh"
#include "launch/sets.cuh"

namespace cuzk {
namespace {

RowProblem<Fr> problem_of(Region out, const BlockRegions& block, const WitnessRegions& witness) {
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
  problem.out = as<Fr>(out);
  problem.out_rows = std::min<size_t>(count_of<Fr>(out), kNone);
  if (block.factor.bytes > 0) problem.factor = as<Fr>(block.factor, problem.out_rows);
  const size_t instances = count_of<uint32_t>(block.instances) / problem.stride;
  require(instances < kNone, "a block has fewer than 2^32 instances");
  problem.instance_count = instances;
  return problem;
}

Grid grid_of(size_t threads_each, size_t copies) {
  constexpr unsigned kThreads = 256;
  return {ceil_div(threads_each, kThreads) * kThreads * copies, kThreads};
}

Grid short_rows_grid(const RowProblem<Fr>& problem) {
  return grid_of(problem.rows, ceil_div(problem.instance_count, kInstancesPerThread));
}

void evaluate_long_rows(const Stream& stream, const RowProblem<Fr>& problem, Region listed,
                        bool accumulates) {
  const size_t count = count_of<uint32_t>(listed);
  launch(stream, grid_of(32 * count, problem.instance_count), long_rows_kernel<Fr>, problem,
         as<uint32_t>(listed), count, accumulates);
}

}  // namespace

void evaluate_rows(const Stream& stream, Region out, const BlockRegions& block,
                   const WitnessRegions& witness) {
  const RowProblem<Fr> problem = problem_of(out, block, witness);
  launch(stream, short_rows_grid(problem), short_rows_kernel<Fr, false>, problem, problem);
  evaluate_long_rows(stream, problem, block.long_rows, false);
}

void evaluate_sum_of_rows(const Stream& stream, Region out, const BlockRegions& first,
                          const BlockRegions& second, const WitnessRegions& witness) {
  const RowProblem<Fr> problem = problem_of(out, first, witness);
  const RowProblem<Fr> other = problem_of(out, second, witness);
  require(other.rows == problem.rows && other.instances == problem.instances &&
              other.instance_count == problem.instance_count && other.factor != problem.out,
          "added rows have the same instances, and a factor of their own");
  evaluate_long_rows(stream, problem, first.long_rows, false);
  launch(stream, short_rows_grid(problem), short_rows_kernel<Fr, true>, problem, other);
  evaluate_long_rows(stream, other, second.long_rows, true);
}

}  // namespace cuzk
