#pragma once

#include "shardops/core/activation.hpp"
#include "shardops/ops/disco/carry.hpp"
#include "shardops/ops/disco/device/teams.hpp"

namespace shardops::disco {

/// Some positions of one output row and phase, for a block of filters. The more taps, the fewer positions.
struct CorrelationTask {
  Range taps;
  int row;
  int phase;
  int first_filter;
  int begin;
  int end;
  /// How many threads share the taps of a position.
  int slices;
};

/// psi for a band of output rows. Where only some filters of a block have a tap, the others get a 0. A NaN there
/// reaches the same outputs either way, since the weights sum over all filters.
template <class R>
struct TapLists {
  In<CorrelationTask, 1> tasks;
  /// [taps]: what the first position reads in a plane.
  In<Index, 1> offsets;
  /// [taps, filters of a block]
  In<R, 2> factors;
  /// The width at which a plane's rows wrap round, or 0 if they are padded.
  int circle;
  int in_step;
  int out_step;
  Index first_position;
  Range out_columns;
};

/// A team does one task for a few planes. A thread has one position at a time, so that loads are coalesced, and keeps
/// all its sums in registers. The taps go through scratch memory, a piece at a time.
template <class From, class To, int Filters>
struct Correlate {
  using R = Real<From>;
  static constexpr int planes_per_team = planes_per_set(sizeof(R), Filters);
  static constexpr int taps_per_piece = 256;
  /// The taps whose loads are in flight together.
  static constexpr int taps_per_batch = 4;
  using Sums = R[planes_per_team][Filters];

  struct alignas(16) StagedTap {
    Index offset;
    /// Positions that lie this far on read a circle earlier.
    int wrap;
    R factors[Filters];
  };

  TapLists<R> psi;
  /// [planes, points]
  In<From, 2> from;
  Band<To> to;
  bool accumulate;
  /// Of what is accumulated.
  Activation activation = Activation::none;

  void launch(Space const& space) const {
    for_each_team(space, "shardops::disco::correlate", grid(psi.tasks.size(), ceil_div(side(from, 0), planes_per_team)),
                  team_threads, aligned_scratch_bytes<StagedTap>(taps_per_piece), *this);
  }

  KOKKOS_FUNCTION void operator()(Team const& team, Index number, Index set) const {
    CorrelationTask const task = psi.tasks(number);
    Range const planes{set * planes_per_team, lesser((set + 1) * planes_per_team, side(from, 0))};
    unsigned const wanted = to.direct.template mask<planes_per_team>(planes, task.row, true);
    if (wanted == 0) return;
    auto* const staged = aligned_scratch<StagedTap>(team, taps_per_piece);
    int const slices = lesser<int>(task.slices, team.team_size());
    int const width = team.team_size() / slices;
    int const slice = team.team_rank() / width;
    bool const stages_once = task.taps.size() <= taps_per_piece && slices == 1;
    // A plane that is not stored reads the first again, and so needs no branch.
    From const* inputs[planes_per_team];
    for (int c = 0; c < planes_per_team; ++c)
      inputs[c] = hoisted(from.data() + (planes.begin + (wanted >> c & 1U) * c) * side(from, 1));

    for (int first = task.begin; first < task.end; first += width) {
      int const position = first + team.team_rank() - slice * width;
      Sums total = {};
      Sums piece = {};
      int pieces = 0;
      for (Index tap = task.taps.begin; tap < task.taps.end; tap += taps_per_piece) {
        int const count = static_cast<int>(lesser<Index>(taps_per_piece, task.taps.end - tap));
        if (first == task.begin || !stages_once) stage(team, tap, count, staged);
        if (position >= task.end) continue;
        add(piece, inputs, position * psi.in_step, staged + slice, staged + count, slices);
        // A piece has sums of its own, which start from what the last piece lost to rounding.
        if (++pieces < slices || stages_once) continue;
        pieces = 0;
        each_sum([&](int c, int k) { carry(total[c][k], piece[c][k]); });
      }
      each_sum([&](int c, int k) { total[c][k] += piece[c][k]; });
      if (slices > 1) join(team, total, width, staged);
      Index const column = (psi.first_position + position) * psi.out_step + task.phase;
      if (slice > 0 || position >= task.end || !psi.out_columns.contains(column)) continue;
      To* const place =
          &to.values(planes.begin, task.first_filter, task.row - to.first_row, column - psi.out_columns.begin);
      to.template store<planes_per_team, Filters>(place, wanted, task.first_filter, [&](int c, int k, To& target) {
        target = static_cast<To>(
            Filters == 1 && accumulate ? activated(activation, static_cast<R>(target) + total[c][k]) : total[c][k]);
      });
    }
  }

  template <class Visit>
  static KOKKOS_FORCEINLINE_FUNCTION void each_sum(Visit const& visit) {
    for (int c = 0; c < planes_per_team; ++c) {
      for (int k = 0; k < Filters; ++k) visit(c, k);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void stage(Team const& team, Index first, int count, StagedTap* staged) const {
    team.team_barrier();
    for (int i = team.team_rank(); i < count; i += team.team_size()) {
      StagedTap tap{psi.offsets(first + i), 0, {}};
      for (int k = 0; k < Filters; ++k) tap.factors[k] = psi.factors(first + i, k);
      if (psi.circle > 0) tap.wrap = psi.circle - static_cast<int>(tap.offset % psi.circle);
      staged[i] = tap;
    }
    team.team_barrier();
  }

  KOKKOS_FORCEINLINE_FUNCTION void add(Sums& sums, From const* const (&inputs)[planes_per_team], int shift,
                                       StagedTap const* tap, StagedTap const* end, int step) const {
    for (; tap + (taps_per_batch - 1) * step < end; tap += taps_per_batch * step) {
      add_batch<taps_per_batch>(sums, inputs, shift, tap, step);
    }
    for (; tap < end; tap += step) add_batch<1>(sums, inputs, shift, tap, step);
  }

  template <int Taps>
  KOKKOS_FORCEINLINE_FUNCTION void add_batch(Sums& sums, From const* const (&inputs)[planes_per_team], int shift,
                                             StagedTap const* taps, int step) const {
    R values[Taps][planes_per_team];
    for (int i = 0; i < Taps; ++i) {
      StagedTap const& tap = taps[i * step];
      Index const point = tap.offset + (shift < tap.wrap ? shift : shift - psi.circle);
      for (int c = 0; c < planes_per_team; ++c) values[i][c] = static_cast<R>(inputs[c][point]);
    }
    for (int i = 0; i < Taps; ++i)
      each_sum([&](int c, int k) { sums[c][k] += taps[i * step].factors[k] * values[i][c]; });
  }

  /// Adds the sums of all slices to those of the first, through the memory that held the taps.
  KOKKOS_FORCEINLINE_FUNCTION void join(Team const& team, Sums& sums, int width, StagedTap* staged) const {
    static_assert(2 * team_threads <= taps_per_piece);
    int const rank = team.team_rank();
    for (int c = 0; c < planes_per_team; ++c) {
      StagedTap* const parts = staged + c % 2 * team_threads;
      if (c == 0) team.team_barrier();
      for (int k = 0; k < Filters; ++k) parts[rank].factors[k] = sums[c][k];
      team.team_barrier();
      for (int other = rank + width; rank < width && other < team.team_size(); other += width) {
        for (int k = 0; k < Filters; ++k) sums[c][k] += parts[other].factors[k];
      }
    }
  }
};

}  // namespace shardops::disco
