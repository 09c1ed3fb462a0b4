#include "shardops/ops/siglip/plan/job.hpp"

#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "shardops/core/error.hpp"
#include "shardops/core/shape.hpp"

namespace shardops::siglip {

void require_valid(Job const& job) {
  if (job.rows < 0)
    throw InputError("image", fmt::format("image has {} rows on a rank, and needs at least 0", job.rows));
  if (job.features < 1) {
    throw InputError("image", fmt::format("image has {} features, and needs at least 1", job.features));
  }
  if (job.most_rows < 1) throw InputError("image", "image has 0 rows in all, and needs at least 1");
  if (job.options.workspace_bytes < 1) {
    throw InputError("workspace_bytes",
                     fmt::format("workspace_bytes = {} must be at least 1", job.options.workspace_bytes));
  }
  // No buffer is larger than a shard of float64 and one row more.
  volume(Shape{checked_sum(job.most_rows, 1), job.features, sizeof(double)});
}

bool is_representable(double value, Element operands) {
  return operands == Element::float64 ? std::isfinite(value) : std::fabs(value) <= std::numeric_limits<float>::max();
}

void require_representable(char const* key, double value, Element operands) {
  if (is_representable(value, operands)) return;
  throw InputError(key, fmt::format("{} = {} must be finite in {}", key, value, name_of(real_of(operands))));
}

}  // namespace shardops::siglip
