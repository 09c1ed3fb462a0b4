#pragma once

#include "shardops/exec/team.hpp"

namespace shardops::disco {

/// Whether a group's weights are so few that their product only streams through memory, and fills no GEMM's tile.
constexpr bool is_thin(Index rows, Index depth) { return rows <= 24 && depth <= 128; }

/// One small product for each slab: c = a b, plus `bias` if there is one, or else plus c if `accumulate`.
template <class T>
struct ThinProducts {
  using R = Real<T>;
  static constexpr int rows_per_thread = sizeof(R) == 4 ? 12 : 6;
  static constexpr int columns_per_thread = 4;
  static constexpr int lanes = 32;

  /// [groups, rows, depth]
  Strided<T const, 3> a;
  /// [slabs, depth, columns]
  Strided<T const, 3> b;
  /// [slabs, rows, columns]
  Strided<R, 3> c;
  Index first_slab;
  /// [groups, rows]
  In<R, 2> bias;
  bool accumulate;

  void launch(Space const& space) const {
    for_each(space, "shardops::disco::mix",
             grid(side(c, 0), ceil_div(side(c, 2), lanes * columns_per_thread), ceil_div(side(c, 1), rows_per_thread),
                  lanes),
             *this);
  }

  KOKKOS_FUNCTION void operator()(Index slab, Index tile, Index block, Index lane) const {
    Index const group = (first_slab + slab) % side(a, 0);
    Index const row = block * rows_per_thread;
    Index const column = tile * lanes * columns_per_thread + lane;
    if (column >= side(c, 2)) return;
    auto const rows = static_cast<int>(side(c, 1) - row);
    auto const columns = static_cast<int>(lesser<Index>(side(c, 2) - column, lanes * columns_per_thread));
    auto const depth = static_cast<int>(side(a, 2));
    R sums[rows_per_thread][columns_per_thread] = {};
    for (int d = 0; d < depth; ++d) {
      T const* const line = &b(slab, d, column);
      R values[columns_per_thread];
      for (int j = 0; j < columns_per_thread; ++j) values[j] = j * lanes < columns ? R(line[j * lanes]) : R{0};
      for (int i = 0; i < rows_per_thread; ++i) {
        R const weight = (&a(group, i < rows ? row + i : row, 0))[d];
        for (int j = 0; j < columns_per_thread; ++j) sums[i][j] += weight * values[j];
      }
    }
    for (int i = 0; i < rows_per_thread; ++i) {
      if (i >= rows) continue;
      R* const line = &c(slab, row + i, column);
      R const start = bias.size() > 0 ? bias(group, row + i) : 0;
      for (int j = 0; j < columns_per_thread; ++j) {
        if (j * lanes < columns) line[j * lanes] = sums[i][j] + (accumulate ? line[j * lanes] : start);
      }
    }
  }
};

}  // namespace shardops::disco
