#pragma once

#include "shardops/exec/team.hpp"
#include "shardops/ops/disco/stage.hpp"

namespace shardops::disco {

constexpr int team_threads = 128;

/// Some rows of a correlation of planes with the lists of TeamTaps.
template <class From, class To>
struct Correlation {
  Index const* starts;
  Index const* offsets;
  Real<From> const* factors;
  /// Each plane gives `filters` planes of `to`, in `blocks` blocks.
  Index filters;
  Index blocks;
  Index in_step;
  Index out_step;
  Range positions;
  Range out_columns;
  /// Counted from the rank's first.
  Range rows;

  From const* from;
  Index planes;
  Index from_stride;
  /// [planes, filters, rows, out_columns]
  To* to;
  bool accumulate;
};

/// A team makes one tile of a line, for a few planes and a block of filters. A thread has one position, so that loads
/// are coalesced, and keeps all its sums in registers. The taps go through scratch memory, a piece at a time.
template <class From, class To, int Filters>
struct Correlate {
  using R = Real<From>;
  static constexpr int planes_per_team = sizeof(R) * Filters > 40 ? 2 : 4;
  static constexpr int taps_per_piece = 128;
  using Sums = R[planes_per_team][Filters];

  Correlation<From, To> job;

  KOKKOS_FUNCTION Index tiles() const { return ceil_div(job.positions.size(), team_threads); }
  KOKKOS_FUNCTION Index plane_sets() const { return ceil_div(job.planes, planes_per_team); }
  Index teams() const { return job.rows.size() * job.out_step * job.blocks * plane_sets() * tiles(); }
  static Index scratch() { return scratch_bytes<Index>(taps_per_piece) + scratch_bytes<R>(taps_per_piece * Filters); }

  KOKKOS_FUNCTION void operator()(Team const& team, Index item) const {
    Scratch<Index> const offsets(team.team_scratch(0), taps_per_piece);
    Scratch<R> const factors(team.team_scratch(0), taps_per_piece * Filters);
    Index const tile_begin = item % tiles() * team_threads;
    Index const tile_end = lesser<Index>(tile_begin + team_threads, job.positions.size());
    Index const plane = item / tiles() % plane_sets() * planes_per_team;
    int const planes = static_cast<int>(lesser<Index>(planes_per_team, job.planes - plane));
    Index const list = item / tiles() / plane_sets();
    Index const* const bounds = job.starts + job.rows.begin * job.out_step * job.blocks + list;
    Range const taps{bounds[0], bounds[1]};

    for (Index first = tile_begin; first < tile_end; first += team.team_size()) {
      Index const position = first + team.team_rank();
      Sums total = {};
      for (Index tap = taps.begin; tap < taps.end; tap += taps_per_piece) {
        int const count = static_cast<int>(lesser<Index>(taps_per_piece, taps.end - tap));
        if (first == tile_begin || taps.size() > taps_per_piece) stage(team, tap, count, offsets, factors);
        if (position >= tile_end) continue;
        add(total, job.from + plane * job.from_stride + position * job.in_step, planes, count, offsets, factors);
      }
      if (position < tile_end) store(total, list, plane, planes, position);
    }
  }

  KOKKOS_FUNCTION void stage(Team const& team, Index first, int count, Scratch<Index> const& offsets,
                             Scratch<R> const& factors) const {
    team.team_barrier();
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count), [&](int i) { offsets(i) = job.offsets[first + i]; });
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count * Filters),
                         [&](int i) { factors(i) = job.factors[first * Filters + i]; });
    team.team_barrier();
  }

  /// A piece has sums of its own, which keeps the long sums near the poles accurate.
  KOKKOS_FORCEINLINE_FUNCTION void add(Sums& total, From const* from, int planes, int count,
                                       Scratch<Index> const& offsets, Scratch<R> const& factors) const {
    Sums piece = {};
    for (int i = 0; i < count; ++i) {
      From const* const point = from + offsets(i);
      for (int c = 0; c < planes_per_team; ++c) {
        R const value = c < planes ? static_cast<R>(point[c * job.from_stride]) : R{0};
        for (int k = 0; k < Filters; ++k) piece[c][k] += factors(i * Filters + k) * value;
      }
    }
    for (int c = 0; c < planes_per_team; ++c) {
      for (int k = 0; k < Filters; ++k) total[c][k] += piece[c][k];
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void store(Sums const& total, Index list, Index plane, int planes, Index position) const {
    Index const line = list / job.blocks;
    Index const filter = list % job.blocks * Filters;
    Index const column = (job.positions.begin + position) * job.out_step + line % job.out_step;
    if (!job.out_columns.contains(column)) return;
    Index const points = job.rows.size() * job.out_columns.size();
    To* const first = job.to + (plane * job.filters + filter) * points + line / job.out_step * job.out_columns.size() +
                      column - job.out_columns.begin;
    for (int c = 0; c < planes_per_team; ++c) {
      for (int k = 0; k < Filters; ++k) {
        if (c >= planes || filter + k >= job.filters) continue;
        To& target = first[(c * job.filters + k) * points];
        target = static_cast<To>(job.accumulate ? static_cast<R>(target) + total[c][k] : total[c][k]);
      }
    }
  }
};

template <int Filters, class From, class To>
void correlate(Space const& space, Correlation<From, To> const& job) {
  Correlate<From, To, Filters> const kernel{job};
  for_each_team(space, "shardops::disco::correlate", kernel.teams(), team_threads, kernel.scratch(), kernel);
}

}  // namespace shardops::disco
