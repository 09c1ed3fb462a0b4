#include "shardops/ops/disco/plan/discs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "shardops/core/error.hpp"
#include "shardops/ops/disco/plan/grid.hpp"

namespace shardops::disco {
namespace {

std::vector<double> checked_colatitudes(char const* key, DiscoGrid grid, Index count) {
  if (count < 2 && has_poles(grid)) {
    throw InputError(key, fmt::format("{} has both poles, so it needs at least 2 latitudes, not {}", key, count));
  }
  return colatitudes(grid, count);
}

double cutoff_of(DiscoFilter const& filter, std::vector<double> const& coarse) {
  if (filter.theta_cutoff) {
    if (*filter.theta_cutoff > 0 && *filter.theta_cutoff <= 2 * pi) return *filter.theta_cutoff;
    throw InputError("theta_cutoff", fmt::format("theta_cutoff = {} must be above 0 and at most 2 pi; it is in radians",
                                                 *filter.theta_cutoff));
  }
  if (coarse.size() < 2) throw InputError("theta_cutoff", "theta_cutoff has no default on a grid of 1 latitude");
  double gap = 0;
  for (std::size_t i = 1; i < coarse.size(); ++i) gap = std::max(gap, coarse[i] - coarse[i - 1]);
  return gap;
}

Index first_from(std::vector<double> const& grid, double theta) {
  return std::lower_bound(grid.begin(), grid.end(), theta) - grid.begin();
}

}  // namespace

Discs::Discs(Geometry const& geometry, DiscoFilter const& filter) : geometry_(geometry) {
  if (Index const count = filter_count(filter); count != geometry.filters) {
    throw InputError("weight", fmt::format("weight has K = {}, but kernel_shape = {} gives {} filters in this basis",
                                           geometry.filters, to_string(filter.kernel_shape), count));
  }
  theta_in_ = checked_colatitudes("grid_in", filter.grid_in, geometry.height);
  theta_out_ = checked_colatitudes("grid_out", filter.grid_out, geometry.out_height);
  cutoff_ = cutoff_of(filter, geometry.transpose ? theta_in_ : theta_out_);
  outer_ = std::min(radius() + 1e-7, pi + 1e-7);
}

Range Discs::near(std::vector<double> const& grid, double theta) const {
  return {first_from(grid, theta - outer_), first_from(grid, theta + outer_)};
}

Range Discs::rows_near(Index t) const { return near(theta_in_, theta_out_[t]); }

Index Discs::half_width(Index t, Index h) const {
  double const a = theta_out_[t];
  double const b = theta_in_[h];
  Index const width = geometry_.fine_width();
  if (std::min(a + b, 2 * pi - a - b) <= outer_) return width / 2;
  // The law of haversines, which stays accurate for small discs.
  double const room = std::sin((outer_ + a - b) / 2) * std::sin((outer_ - a + b) / 2);
  if (room <= 0) return 0;
  double const angle = 2 * std::asin(std::sqrt(std::min(room / (std::sin(a) * std::sin(b)), 1.0)));
  return static_cast<Index>(angle / (2 * pi) * static_cast<double>(width));
}

double Discs::points(Index t) const {
  Range const rows = rows_near(t);
  int const samples = static_cast<int>(lesser<Index>(rows.size(), 32));
  Index count = 0;
  for (int sample = 0; sample < samples; ++sample) {
    Range const part = even_part(rows.size(), samples, sample);
    Index const row = rows.begin + part.begin + part.size() / 2;
    count += part.size() * lesser(2 * half_width(t, row) + 1, geometry_.fine_width());
  }
  return static_cast<double>(count);
}

/// The largest half_width(t, h) in a band, or -1. Along a meridian it has one turning point, so few t need a look.
Index Discs::widest(Range out_rows, Index h) const {
  Range const rows = intersect(out_rows, near(theta_out_, theta_in_[h]));
  if (rows.empty()) return -1;
  double const turn = std::acos(clamped(std::cos(theta_in_[h]) / std::cos(outer_), -1.0, 1.0));
  Index const after = first_from(theta_out_, turn);
  Index most = 0;
  for (Index const t : {rows.begin, after - 1, after, rows.end - 1}) {
    if (rows.contains(t)) most = greater(most, half_width(t, h));
  }
  return most;
}

Reach Discs::reach(Range out_rows) const {
  Reach reach;
  if (out_rows.empty()) return reach;
  reach.rows = {rows_near(out_rows.begin).begin, rows_near(out_rows.end - 1).end};
  reach.columns.assign(reach.rows.size(), Reach::unread);
  for (Index h = reach.rows.begin; h < reach.rows.end; ++h) {
    if (Index const half = widest(out_rows, h); half >= 0) reach.widen(geometry_, h, half);
  }
  for (Index t = out_rows.begin; t < out_rows.end; ++t) reach.depth = greater(reach.depth, rows_near(t).size());
  return reach;
}

}  // namespace shardops::disco
