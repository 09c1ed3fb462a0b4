#include "shardops/ops/disco/plan/given_psi.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "shardops/core/error.hpp"
#include "shardops/core/heartbeat.hpp"

namespace shardops::disco {
namespace {

void check_index(int axis, char const* meaning, Index value, Index limit) {
  if (value >= 0 && value < limit) return;
  throw InputError("psi_indices",
                   fmt::format("psi_indices has {} in row {} ({}), which must be at least 0 and below {}", value, axis,
                               meaning, limit));
}

Nonzero read_entry(Geometry const& geometry, Range rows, Index k, Index centre, Index point, double value) {
  Index const width = geometry.fine_width();
  check_index(0, "the filter", k, geometry.filters);
  if (geometry.transpose) {
    check_index(1, "the input latitude", centre, rows.size());
    check_index(2, "the output point", point, geometry.out_height * width);
  } else {
    check_index(1, "the output latitude", centre, geometry.out_height);
    check_index(2, "the input point", point, rows.size() * width);
  }
  if (!std::isfinite(value)) {
    throw InputError("psi_values", fmt::format("psi_values has {} at the indices ({}, {}, {}), and must be finite",
                                               value, k, centre, point));
  }
  Index const h = rows.begin + (geometry.transpose ? centre : point / width);
  Index const w = point % width - (point % width > width / 2 ? width : 0);
  return {geometry.transpose ? point / width : centre,
          {static_cast<int>(k), static_cast<int>(h), static_cast<int>(w), value}};
}

/// Sorts, and adds up repeats.
std::vector<Tap> coalesced(std::vector<Tap> taps) {
  std::stable_sort(taps.begin(), taps.end());
  std::vector<Tap> distinct;
  distinct.reserve(taps.size());
  for (Tap const& tap : taps) {
    if (distinct.empty() || distinct.back() < tap) {
      distinct.push_back(tap);
    } else {
      distinct.back().value += tap.value;
    }
  }
  return distinct;
}

Reach reach_of(Geometry const& geometry, std::vector<std::vector<Tap>> const& rows) {
  Reach reach{{0, geometry.height}, std::vector<Index>(geometry.height, Reach::unread)};
  for (auto const& taps : rows) {
    reach.include(geometry, taps);
    heartbeat();
  }
  return reach;
}

double cover_of(std::vector<std::vector<Tap>> const& rows) {
  auto const points = map_rows({0, static_cast<Index>(rows.size())}, [&](Index row) {
    std::vector<std::pair<int, int>> places;
    for (Tap const& tap : rows[row]) places.emplace_back(tap.h, tap.w);
    std::sort(places.begin(), places.end());
    return static_cast<double>(std::unique(places.begin(), places.end()) - places.begin());
  });
  double taps = 0;
  for (auto const& row : rows) taps += static_cast<double>(row.size());
  return taps == 0 ? 1 : taps / std::accumulate(points.begin(), points.end(), 0.0);
}

}  // namespace

std::vector<Nonzero> read_entries(Geometry const& geometry, Range rows, std::vector<Index> const& indices,
                                  std::vector<double> const& values) {
  std::size_t const count = values.size();
  auto const entry = [&](std::size_t i) {
    if (i % 65536 == 0) heartbeat();
    return read_entry(geometry, rows, indices[i], indices[count + i], indices[2 * count + i], values[i]);
  };
  std::vector<std::size_t> starts(geometry.out_height + 1);
  for (std::size_t i = 0; i < count; ++i) ++starts[entry(i).t + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Nonzero> entries(count);
  for (std::size_t i = 0; i < count; ++i) {
    Nonzero const next = entry(i);
    entries[starts[next.t]++] = next;
  }
  return entries;
}

PsiRows gather_rows(Geometry const& geometry, Range out_rows, std::vector<Nonzero> entries) {
  std::vector<std::size_t> counts(out_rows.size());
  for (Nonzero const& entry : entries) ++counts[entry.t - out_rows.begin];
  std::vector<std::vector<Tap>> loose(out_rows.size());
  for (std::size_t row = 0; row < loose.size(); ++row) loose[row].reserve(counts[row]);
  for (Nonzero const& entry : entries) loose[entry.t - out_rows.begin].push_back(entry.tap);
  std::vector<Nonzero>().swap(entries);
  auto const rows = std::make_shared<std::vector<std::vector<Tap>>>(
      map_rows({0, out_rows.size()}, [&](Index row) { return coalesced(std::move(loose[row])); }));
  return {reach_of(geometry, *rows), cover_of(*rows),
          [rows, out_rows](Index t) { return (*rows)[t - out_rows.begin]; }};
}

}  // namespace shardops::disco
