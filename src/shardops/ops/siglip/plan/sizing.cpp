#include "shardops/ops/siglip/plan/sizing.hpp"

#include <fmt/format.h>

#include <limits>
#include <string_view>

#include "shardops/core/error.hpp"
#include "shardops/ops/siglip/plan/ring.hpp"

namespace shardops::siglip {
namespace {

Index real_bytes(Problem const& problem) { return size_of(real_of(problem.operand)); }

/// Text has a buffer to work on and one to receive into. Its gradient has a third, to send from.
Index ring_bytes_per_value(Problem const& problem) {
  return 2 * size_of(problem.operand) + (problem.options.gradients ? 3 * real_bytes(problem) : 0);
}

}  // namespace

void require_valid(Problem const& problem) {
  if (problem.rows < 0) {
    throw InputError("image", fmt::format("image has {} rows on a rank, and needs at least 0", problem.rows));
  }
  if (problem.features < 1) {
    throw InputError("image", fmt::format("image has {} features, and needs at least 1", problem.features));
  }
  if (problem.most_rows < 1) throw InputError("image", "image has 0 rows in all, and needs at least 1");
  if (problem.options.workspace_bytes < 1) {
    throw InputError("workspace_bytes",
                     fmt::format("workspace_bytes = {} must be at least 1", problem.options.workspace_bytes));
  }
  // No buffer is larger than a shard of float64 and one row more.
  volume(Shape{checked_sum(problem.most_rows, 1), problem.features, sizeof(double)});
  kernels().choose(problem);
}

bool is_representable(double value, Element operand) {
  return operand == Element::float64 ? std::isfinite(value) : std::fabs(value) <= std::numeric_limits<float>::max();
}

void require_representable(char const* key, double value, Element operand) {
  if (is_representable(value, operand)) return;
  throw InputError(key, fmt::format("{} = {} must be finite in {}", key, value, name_of(real_of(operand))));
}

RingSizes ring_sizes(Problem const& problem) {
  // Each chunk is one more addition to the images' gradient, so the smallest budget still leaves some rows to it.
  Index const limit = greater(clamped<Index>((1 << 16) / problem.features, 1, 32),
                              problem.ring_budget() / (2 * ring_bytes_per_value(problem)) / problem.features);
  return {limit, problem.ranks > 1 ? 2 * chunk_rows(problem.most_rows, limit) : 0};
}

bool rounds_gradients(Problem const& problem) {
  if (problem.operand != Element::bfloat16) return false;
  std::string_view const name = kernels().choose(problem).name;
  return name == host_bfloat16().name || name == device_tensor_cores().name;
}

Index partial_sum_rows(Problem const& problem, Index all_rows) {
  bool const drifts = problem.options.gradients && problem.operand != Element::float64 && all_rows > 1 << 16;
  return drifts && !rounds_gradients(problem) ? lesser<Index>(problem.most_rows + 1, 1 << 14) : 0;
}

double range_factor(double largest_magnitude, Index all_rows, Element operand) {
  if (largest_magnitude == 0) return 1;
  int const top = operand == Element::float64 ? 1023 : 127;
  int const exponent = std::ilogb(largest_magnitude);
  int const most = top - 2 - std::ilogb(static_cast<double>(all_rows));
  return std::ldexp(1.0, clamped(exponent, -top / 4, most) - exponent);
}

Cost cost_of(Problem problem, Index all_rows, int rank) {
  problem.rows = even_part(all_rows, problem.ranks, rank).size();
  problem.most_rows = ceil_div(all_rows, problem.ranks);
  auto const bytes = [](Index count, Index each) { return static_cast<double>(count) * static_cast<double>(each); };
  Index const row_bytes = problem.features * size_of(problem.operand);

  Cost cost;
  cost.workspace_bytes = kernels().choose(problem).memory(problem).total() +
                         bytes(ring_sizes(problem).buffer_rows * problem.features, ring_bytes_per_value(problem));
  if (problem.options.normalize) cost.workspace_bytes += 2 * bytes(problem.rows, row_bytes);
  if (problem.has_scales()) cost.workspace_bytes += bytes(problem.rows + problem.most_rows + 1, real_bytes(problem));
  cost.workspace_bytes += 2 * bytes(partial_sum_rows(problem, all_rows), problem.features * real_bytes(problem));
  RowsSent const sent = rows_sent(all_rows, problem.ranks, rank);
  cost.sent_bytes = bytes(sent.text, row_bytes);
  if (problem.options.gradients) cost.sent_bytes += bytes(sent.gradient, problem.features * real_bytes(problem));
  return cost;
}

}  // namespace shardops::siglip
