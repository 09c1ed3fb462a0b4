#pragma once

#include "shardops/ops/disco/carry.hpp"
#include "shardops/ops/disco/device/copies.hpp"

namespace shardops::disco {

/// psi for a band of output rows. Where only some filters of a block have a tap, the others get a 0. A NaN there
/// reaches the same outputs either way, since the weights sum over all filters.
template <class R>
struct TapLists {
  /// [rows, phases, blocks of filters]: the taps of each list.
  In<Range, 3> lists;
  /// [taps]: what the first position reads in a plane.
  In<Index, 1> offsets;
  /// [taps, filters of a block]
  In<R, 2> factors;
  Index in_step;
  Range positions;
  Range out_columns;
};

/// A team makes one tile of a line, for a few planes and a block of filters. A thread has one position, so that loads
/// are coalesced, and keeps all its sums in registers. The taps go through scratch memory, a piece at a time.
template <class From, class To, int Filters>
struct Correlate {
  using R = Real<From>;
  static constexpr int planes_per_team = sizeof(R) * Filters > 40 ? 2 : 4;
  static constexpr int taps_per_piece = 128;
  using Sums = R[planes_per_team][Filters];

  TapLists<R> psi;
  /// [planes, points]
  In<From, 2> from;
  /// [planes, filters, rows, out_columns]
  Out<To, 4> to;
  bool accumulate;

  void launch(Space const& space) const {
    auto const teams = grid(side(psi.lists, 0), side(psi.lists, 1), side(psi.lists, 2),
                            ceil_div(side(from, 0), planes_per_team), ceil_div(psi.positions.size(), team_threads));
    Index const scratch = scratch_bytes<Index>(taps_per_piece) + scratch_bytes<R>(taps_per_piece * Filters);
    for_each_team(space, "shardops::disco::correlate", teams, team_threads, scratch, *this);
  }

  KOKKOS_FUNCTION void operator()(Team const& team, Index row, Index phase, Index block, Index set, Index tile) const {
    Scratch<Index> const offsets(team.team_scratch(0), taps_per_piece);
    Scratch<R, 2> const factors(team.team_scratch(0), taps_per_piece, Filters);
    Index const tile_begin = tile * team_threads;
    Index const tile_end = lesser<Index>(tile_begin + team_threads, psi.positions.size());
    Range const planes{set * planes_per_team, lesser((set + 1) * planes_per_team, side(from, 0))};
    Range const taps = psi.lists(row, phase, block);

    for (Index first = tile_begin; first < tile_end; first += team.team_size()) {
      Index const position = first + team.team_rank();
      Sums total = {};
      Sums piece = {};
      for (Index tap = taps.begin; tap < taps.end; tap += taps_per_piece) {
        int const count = static_cast<int>(lesser<Index>(taps_per_piece, taps.end - tap));
        if (first == tile_begin || taps.size() > taps_per_piece) load(team, tap, count, offsets, factors);
        if (position < tile_end) add(total, piece, planes, position * psi.in_step, count, offsets, factors);
      }
      Index const column = (psi.positions.begin + position) * side(psi.lists, 1) + phase;
      if (position >= tile_end || !psi.out_columns.contains(column)) continue;
      store(total, planes, block * Filters, row, column - psi.out_columns.begin);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void load(Team const& team, Index first, int count, Scratch<Index> const& offsets,
                                        Scratch<R, 2> const& factors) const {
    team.team_barrier();
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count), [&](int i) { offsets(i) = psi.offsets(first + i); });
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count * Filters), [&](int item) {
      Grid<2>{{count, Filters}}.visit(item, [&](Index i, Index k) { factors(i, k) = psi.factors(first + i, k); });
    });
    team.team_barrier();
  }

  /// A piece has sums of its own, which start from what the last piece lost to rounding.
  KOKKOS_FORCEINLINE_FUNCTION void add(Sums& total, Sums& piece, Range planes, Index shift, int count,
                                       Scratch<Index> const& offsets, Scratch<R, 2> const& factors) const {
    for (int i = 0; i < count; ++i) {
      Index const point = shift + offsets(i);
      for (int c = 0; c < planes_per_team; ++c) {
        R const value = c < planes.size() ? static_cast<R>(from(planes.begin + c, point)) : R{0};
        for (int k = 0; k < Filters; ++k) piece[c][k] += factors(i, k) * value;
      }
    }
    for (int c = 0; c < planes_per_team; ++c) {
      for (int k = 0; k < Filters; ++k) carry(total[c][k], piece[c][k]);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void store(Sums const& total, Range planes, Index filter, Index row, Index column) const {
    for (int c = 0; c < planes_per_team; ++c) {
      for (int k = 0; k < Filters; ++k) {
        if (c >= planes.size() || filter + k >= side(to, 1)) continue;
        To& target = to(planes.begin + c, filter + k, row, column);
        target = static_cast<To>(accumulate ? static_cast<R>(target) + total[c][k] : total[c][k]);
      }
    }
  }
};

}  // namespace shardops::disco
