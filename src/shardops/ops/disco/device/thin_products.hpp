#pragma once

#include "shardops/core/activation.hpp"
#include "shardops/ops/disco/device/teams.hpp"

namespace shardops::disco {

/// Whether a group's weights are so few that their product only streams through memory, and fills no GEMM's tile.
constexpr bool is_thin(Index rows, Index depth) { return rows <= 24 && depth <= 128; }

/// One small product for each slab: c = a b, plus `bias` if there is one, or else plus c if `accumulate`.
template <class T>
struct ThinProducts {
  using R = Real<T>;
  static constexpr int rows_per_team = 48 / sizeof(R);
  static constexpr int columns_per_thread = 2;
  static constexpr int columns_per_team = 4 * columns_per_thread * team_threads;
  /// The rows of b whose loads are in flight together.
  static constexpr int batch = 12;

  struct alignas(16) Weights {
    R of_row[rows_per_team];
  };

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
  Activation activation;

  void launch(Space const& space) const {
    for_each_team(space, "shardops::disco::mix",
                  grid(side(c, 0), ceil_div(side(c, 2), columns_per_team), ceil_div(side(c, 1), rows_per_team)),
                  team_threads, aligned_scratch_bytes<Weights>(side(a, 2) + 1), *this);
  }

  KOKKOS_FUNCTION void operator()(Team const& team, Index slab, Index tile, Index block) const {
    Index const group = (first_slab + slab) % side(a, 0);
    Index const row = block * rows_per_team;
    auto const rows = static_cast<int>(side(c, 1) - row);
    auto const depth = static_cast<int>(side(a, 2));
    // The bias comes after the weights.
    auto* const weights = aligned_scratch<Weights>(team, depth + 1);
    for (int item = team.team_rank(); item < (depth + 1) * rows_per_team; item += team.team_size()) {
      int const d = item / rows_per_team;
      int const i = item % rows_per_team;
      Index const own = row + lesser(i, rows - 1);
      weights[d].of_row[i] = d < depth ? static_cast<R>(a(group, own, d)) : bias.size() > 0 ? bias(group, own) : R{0};
    }
    team.team_barrier();
    Index const first = tile * columns_per_team;
    auto const columns = static_cast<int>(lesser<Index>(side(c, 2) - first, columns_per_team));
    int const step = team.team_size();
    for (int column = team.team_rank(); column < columns; column += columns_per_thread * step) {
      // Where a thread has no second column, it does the first twice.
      int const second = column + step < columns ? step : 0;
      R sums[rows_per_team][columns_per_thread] = {};
      T const* line = &b(slab, 0, first + column);
      for (int d = 0; d < depth; d += batch) {
        R values[batch][columns_per_thread] = {};
        for (int e = 0; e < batch; ++e, line += b.stride(1)) {
          if (d + e < depth) values[e][0] = static_cast<R>(line[0]), values[e][1] = static_cast<R>(line[second]);
        }
        for (int e = 0; e < batch; ++e) {
          if (d + e < depth) add(sums, weights[d + e], values[e]);
        }
      }
      R* target = &c(slab, row, first + column);
      for (int i = 0; i < rows_per_team; ++i, target += c.stride(1)) {
        if (i >= rows) continue;
        R const one = sums[i][0] + (accumulate ? target[0] : weights[depth].of_row[i]);
        R const two = sums[i][1] + (accumulate ? target[second] : weights[depth].of_row[i]);
        target[0] = activated(activation, one), target[second] = activated(activation, two);
      }
    }
  }

  static KOKKOS_FORCEINLINE_FUNCTION void add(R (&sums)[rows_per_team][columns_per_thread], Weights weights,
                                              R const (&values)[columns_per_thread]) {
    for (int i = 0; i < rows_per_team; ++i) {
      for (int j = 0; j < columns_per_thread; ++j) sums[i][j] += weights.of_row[i] * values[j];
    }
  }
};

}  // namespace shardops::disco
