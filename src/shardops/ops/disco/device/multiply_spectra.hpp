#pragma once

#include "shardops/ops/disco/device/teams.hpp"
#include "shardops/ops/disco/knob.hpp"
#include "shardops/ops/disco/plan/fft.hpp"

namespace shardops::disco {

/// psi in Fourier space.
template <class R>
struct ArcSpectra {
  /// [output rows]: the arcs of each, or none if it is always direct.
  In<Range, 1> arcs;
  /// [arcs]: the row of the window that each reads.
  In<int, 1> rows;
  /// [arcs, in_step, K, pitch]: see arc_spectra.
  In<Complex<R>, 4> values;
  int width;
  int out_width;
};

/// Filters in Fourier space. A thread has one frequency of an output row, for a few planes and a block of filters. If
/// the planes are `Mixed`, each has K spectra, and it adds up all filters.
template <class R, class To, int Filters, bool Mixed>
struct MultiplySpectra {
  using C = Complex<R>;
  static constexpr int planes_per_thread = Mixed || sizeof(R) * Filters > 40 ? 2 : 4;
  using Sums = C[planes_per_thread][Filters];

  ArcSpectra<R> psi;
  /// [planes, or planes * K; rows; pitch]
  In<C, 3> from;
  Band<To> to;
  /// Threads that run together differ in planes, and share psi in the cache, or else in rows, and share the input.
  int rows_per_tile = knob("ROWS", 8);
  int frequencies_per_tile = knob("FREQ", 16);

  void launch(Space const& space) const {
    for_each(space, "shardops::disco::multiply_spectra",
             grid(ceil_div(side(to.values, 1), Filters), ceil_div(side(to.values, 2), rows_per_tile),
                  ceil_div(psi.out_width / 2 + 1, frequencies_per_tile), rows_per_tile,
                  ceil_div(side(to.values, 0), planes_per_thread), frequencies_per_tile),
             *this);
  }

  KOKKOS_FUNCTION void operator()(Index block, Index row_tile, Index tile, Index member, Index set, Index lane) const {
    Index const row = row_tile * rows_per_tile + member;
    auto const f = static_cast<int>(tile * frequencies_per_tile + lane);
    if (row >= side(to.values, 2) || 2 * f > psi.out_width) return;
    Range const planes{set * planes_per_thread, lesser((set + 1) * planes_per_thread, side(to.values, 0))};
    Range const arcs = psi.arcs(to.first_row + row);
    unsigned const wanted = to.direct.template mask<planes_per_thread>(planes, to.first_row + row, false);
    if (wanted == 0) return;
    auto const filters = static_cast<int>(side(psi.values, 2));
    int const own_filters = Mixed ? 1 : filters - static_cast<int>(block) * Filters;
    Index const plane_step = side(from, 1) * side(from, 2);
    Sums sums = {};
    for (int alias = 0; alias < side(psi.values, 1); ++alias) {
      int const fine = (f + alias * psi.out_width) % psi.width;
      R const sign = 2 * fine > psi.width ? -1 : 1;
      C const* const inputs = &from(planes.begin * (Mixed ? filters : 1), 0, lesser(fine, psi.width - fine));
      for (Index arc = arcs.begin; arc < arcs.end; ++arc) {
        C const* const factors = &psi.values(arc, alias, block * Filters, f);
        C const* const values = inputs + psi.rows(arc) * side(from, 2);
        if constexpr (Mixed) {
          Sums part = {};
          for (int k = 0; k < filters; ++k) {
            add(part, factors + k * side(psi.values, 3), 1, values + k * plane_step, filters * plane_step, wanted,
                sign);
          }
          for (int c = 0; c < planes_per_thread; ++c) sums[c][0] = sums[c][0] + part[c][0];
        } else {
          add(sums, factors, own_filters, values, plane_step, wanted, sign);
        }
      }
    }
    auto* const first = reinterpret_cast<Complex<To>*>(&to.values(planes.begin, block * Filters, row, 2 * f));
    Index const step = side(to.values, 2) * side(to.values, 3) / 2;
    for (int c = 0; c < planes_per_thread; ++c) {
      for (int k = 0; k < Filters; ++k) {
        if ((wanted >> c & 1U) == 0 || k >= own_filters) continue;
        first[(c * side(to.values, 1) + k) * step] = {static_cast<To>(sums[c][k].re), static_cast<To>(sums[c][k].im)};
      }
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void add(Sums& sums, C const* factors, int filters, C const* values, Index step,
                                       unsigned wanted, R sign) const {
    auto const pitch = static_cast<int>(side(psi.values, 3));
    C inputs[planes_per_thread];
    for (int c = 0; c < planes_per_thread; ++c) {
      // What is not stored may be anything, so it reads the first again, and needs no branch.
      inputs[c] = values[(wanted >> c & 1U) != 0 ? c * step : 0];
      inputs[c].im *= sign;
    }
    for (int k = 0; k < Filters; ++k) {
      C const factor = factors[k < filters ? k * pitch : 0];
      for (int c = 0; c < planes_per_thread; ++c) sums[c][k].add_product(factor, inputs[c]);
    }
  }
};

}  // namespace shardops::disco
