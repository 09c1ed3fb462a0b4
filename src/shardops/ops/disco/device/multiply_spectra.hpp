#pragma once

// The filters in Fourier space. A term is one alias of one arc: see arc_spectra.

#include "shardops/ops/disco/device/teams.hpp"
#include "shardops/ops/disco/plan/fft.hpp"

namespace shardops::disco {

template <class R>
struct ArcSpectra {
  /// [output rows]: the terms of each, or none if it is always direct.
  In<Range, 1> terms;
  /// [terms]: the row of the window that each reads.
  In<int, 1> rows;
  /// [terms, K, pitch]
  In<Complex<R>, 3> values;
  int most_terms;
  int aliases;
  int width;
  int out_width;

  /// The input frequency that a row's nth term turns into f. A negative one is the conjugate of its opposite.
  KOKKOS_FORCEINLINE_FUNCTION int source(int nth, int f) const {
    int const fine = aliases > 1 ? f + nth % aliases * out_width : width < out_width ? f % width : f;
    return 2 * fine > width ? fine - width : fine;
  }
};

/// A team keeps psi in scratch memory for a few frequencies of an output row and a block of filters, and takes planes
/// through it. A thread has one frequency of a few planes at a time.
template <class R, class To, int Filters>
struct MultiplySpectra {
  using C = Complex<R>;
  static constexpr int frequencies = 16;
  static constexpr int planes_per_thread = planes_per_set(sizeof(R), Filters);
  using Sums = C[planes_per_thread][Filters];

  struct StagedTerm {
    C factors[Filters][frequencies];
    /// What each frequency reads in a plane, negated if it is to be conjugated.
    int places[frequencies];
  };

  ArcSpectra<R> psi;
  /// [planes, rows, pitch]
  In<C, 3> from;
  Band<To> to;
  int terms_per_piece = 0;
  int sets_per_team = 0;

  void launch(Space const& space) {
    if (psi.most_terms == 0) return;
    Index const sets = ceil_div(side(from, 0), planes_per_thread);
    terms_per_piece = lesser<int>(psi.most_terms, 32'000 / sizeof(StagedTerm));
    sets_per_team = static_cast<int>(lesser<Index>(round_up(sets, 2), 32));
    for_each_team(space, "shardops::disco::multiply_spectra",
                  grid(ceil_div(side(to.values, 1), Filters), ceil_div(sets, sets_per_team), side(to.values, 2),
                       ceil_div(psi.out_width / 2 + 1, frequencies)),
                  lesser(sets_per_team * frequencies, team_threads), aligned_scratch_bytes<StagedTerm>(terms_per_piece),
                  *this);
  }

  KOKKOS_FUNCTION void operator()(Team const& team, Index block, Index part, Index row, Index tile) const {
    Range const terms = psi.terms(to.first_row + row);
    auto const count = static_cast<int>(terms.size());
    if (count == 0) return;
    auto* const staged = aligned_scratch<StagedTerm>(team, terms_per_piece);
    Index const end = lesser(side(from, 0), (part + 1) * sets_per_team * planes_per_thread);
    for (int first = 0; first < sets_per_team * frequencies; first += team.team_size()) {
      int const lane = (first + team.team_rank()) % frequencies;
      int const f = static_cast<int>(tile) * frequencies + lane;
      Index const plane = (part * sets_per_team + (first + team.team_rank()) / frequencies) * planes_per_thread;
      Range const planes{plane, 2 * f > psi.out_width ? plane : end};
      unsigned const wanted = to.direct.template mask<planes_per_thread>(planes, to.first_row + row, false);
      Sums sums = {};
      for (int nth = 0; nth < count; nth += terms_per_piece) {
        int const piece = lesser(terms_per_piece, count - nth);
        if (first == 0 || count > terms_per_piece) stage(team, terms.begin, nth, piece, block, tile, staged);
        if (wanted != 0) add(sums, plane, wanted, staged, piece, lane);
      }
      if (wanted == 0) continue;
      auto* const pairs = reinterpret_cast<Complex<To>*>(&to.values(plane, block * Filters, row, 2 * f));
      to.template store<planes_per_thread, Filters>(pairs, wanted, block * Filters, [&](int c, int k, Complex<To>& u) {
        u = {static_cast<To>(sums[c][k].re), static_cast<To>(sums[c][k].im)};
      });
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void stage(Team const& team, Index first, int nth, int count, Index block, Index tile,
                                         StagedTerm* staged) const {
    auto const pitch = static_cast<int>(side(psi.values, 2));
    auto const filters = static_cast<int>(side(psi.values, 1) - block * Filters);
    team.team_barrier();
    for (int item = team.team_rank(); item < count * frequencies; item += team.team_size()) {
      int const i = item / frequencies;
      int const lane = item % frequencies;
      int const f = lesser(static_cast<int>(tile) * frequencies + lane, psi.out_width / 2);
      C const* const factors = &psi.values(first + nth + i, block * Filters, f);
      int const start = psi.rows(first + nth + i) * static_cast<int>(side(from, 2));
      C loaded[Filters];
      for (int k = 0; k < Filters; ++k) loaded[k] = factors[lesser(k, filters - 1) * pitch];
      for (int k = 0; k < Filters; ++k) staged[i].factors[k][lane] = loaded[k];
      int const source = psi.source(nth + i, f);
      staged[i].places[lane] = source < 0 ? source - start : source + start;
    }
    team.team_barrier();
  }

  KOKKOS_FORCEINLINE_FUNCTION void add(Sums& sums, Index plane, unsigned wanted, StagedTerm const* staged, int count,
                                       int lane) const {
    // A plane that is not stored reads the first again, and so needs no branch.
    C const* planes[planes_per_thread];
    for (int c = 0; c < planes_per_thread; ++c) planes[c] = hoisted(&from(plane + (wanted >> c & 1U) * c, 0, 0));
    // Each term's loads are under way while the last is multiplied.
    C next[planes_per_thread];
    int place = staged[0].places[lane];
    for (int c = 0; c < planes_per_thread; ++c) next[c] = planes[c][place < 0 ? -place : place];
    for (int i = 0; i < count; ++i) {
      C inputs[planes_per_thread];
      for (int c = 0; c < planes_per_thread; ++c) inputs[c] = place < 0 ? next[c].conj() : next[c];
      place = staged[lesser(i + 1, count - 1)].places[lane];
      for (int c = 0; c < planes_per_thread; ++c) next[c] = planes[c][place < 0 ? -place : place];
      for (int k = 0; k < Filters; ++k) {
        C const factor = staged[i].factors[k][lane];
        for (int c = 0; c < planes_per_thread; ++c) sums[c][k].add_product(factor, inputs[c]);
      }
    }
  }
};

/// For planes that each have K mixtures, whose filters are added up. A thread has one frequency of two planes.
template <class R>
struct MultiplyMixedSpectra {
  using C = Complex<R>;

  ArcSpectra<R> psi;
  /// [planes * K, rows, pitch]
  In<C, 3> from;
  Band<R> to;

  void launch(Space const& space) const {
    for_each(space, "shardops::disco::multiply_mixed_spectra",
             grid(side(to.values, 2), ceil_div(side(to.values, 0), 2), side(psi.values, 2)), *this);
  }

  KOKKOS_FUNCTION void operator()(Index row, Index pair, Index f) const {
    unsigned const wanted = to.direct.template mask<2>({2 * pair, side(to.values, 0)}, row, false);
    if (wanted == 0 || 2 * f > psi.out_width) return;
    Range const terms = psi.terms(row);
    auto const filters = static_cast<int>(side(psi.values, 1));
    Index const field = side(from, 1) * side(from, 2);
    Index const other = (wanted >> 1U) * filters * field;
    C sums[2] = {};
    for (int nth = 0; nth < terms.size(); ++nth) {
      int const source = psi.source(nth, static_cast<int>(f));
      R const sign = source < 0 ? -1 : 1;
      C const* factor = &psi.values(terms.begin + nth, 0, f);
      C const* input = &from(2 * pair * filters, psi.rows(terms.begin + nth), source < 0 ? -source : source);
      C parts[2] = {};
      for (int k = 0; k < filters; ++k, factor += side(psi.values, 2), input += field) {
        C const value{factor->re, sign * factor->im};
        parts[0].add_product(value, input[0]);
        parts[1].add_product(value, input[other]);
      }
      for (int c = 0; c < 2; ++c) sums[c] = sums[c] + C{parts[c].re, sign * parts[c].im};
    }
    to.template store<2, 1>(reinterpret_cast<C*>(&to.values(2 * pair, 0, row, 2 * f)), wanted, 0,
                            [&](int c, int /*k*/, C& sum) { sum = sums[c]; });
  }
};

}  // namespace shardops::disco
