#include "shardops/ops/knn/plan/screen_sizes.hpp"

#include <cmath>

namespace shardops::knn {

Index screen_depth(Index features) {
  // With an odd number of 16 bytes in a row, the fused filter's reads meet no bank conflicts.
  Index const odd = round_up(features + screen_tail + 8, 16) - 8;
  return odd <= most_fused_depth ? odd : round_up(features + screen_tail, 16);
}

Index screen_rows(Index rows) { return round_up(greater<Index>(rows, 1), screen_tile); }

ScreenSample::ScreenSample(Index rows, Index k, Index most) {
  Index const all = screen_rows(rows);
  size = lesser(lesser(all, most), screen_rows(greater(rows / 128, clamped<Index>(rows / 32, 2048, 16384))));
  double const share = static_cast<double>(size) / static_cast<double>(all);
  // The sample's number of neighbours has about a Poisson distribution, and the rows that pass a gamma distribution.
  double const expected = share * static_cast<double>(k);
  double const neighbours = std::fmin(static_cast<double>(k), std::ceil(expected + 5 * std::sqrt(expected) + 4));
  double const passing = neighbours + 5 * std::sqrt(neighbours) + 10;
  rank = static_cast<Index>(neighbours);
  // While under half of the runs pass, they hold fewer than 1.4 such rows each.
  bool const sparse = 2 * passing * sample_run < static_cast<double>(size);
  constexpr Index close_calls = 2048;
  capacity = sparse ? lesser(all, static_cast<Index>(1.4 * passing / share) + close_calls) : all;
  shortlist = lesser(capacity, k + k / 4 + close_calls);
}

}  // namespace shardops::knn
