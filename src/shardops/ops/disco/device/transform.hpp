#pragma once

// Rows into Fourier space and back. A team transforms one row of a few planes, in scratch memory.

#include <cmath>

#include "shardops/core/activation.hpp"
#include "shardops/ops/disco/device/teams.hpp"
#include "shardops/ops/disco/plan/fft.hpp"

namespace shardops::disco {

/// Whether the two arrays of a line's transform fit a team's scratch memory.
constexpr bool fits_scratch(Index width, Index real_bytes) {
  return fft_length(static_cast<int>(width)) * 4 * real_bytes <= 29'000;
}

/// A member's part in the transform of one of its team's lines.
template <class R>
struct LineLane {
  using C = Complex<R>;
  static constexpr int values_per_lane = 12;

  Team const& team;
  int lanes;
  int line;
  int lane;
  C* data;
  C* spare;
  R* slots;

  /// Launches `kernel(team, row, set of planes)`, which has the members `fft` and `lines`.
  template <class Kernel>
  static void launch(Space const& space, char const* label, Kernel kernel, Index rows, Index planes) {
    Index const size = kernel.fft.length() + 1;
    Index const most = memory_is_host ? 1 : lesser<Index>(planes, 8);
    kernel.lines = 1;
    while (2 * kernel.lines <= most && kernel.lines * size * Index{sizeof(C)} <= 6400) kernel.lines *= 2;
    for_each_team(space, label, grid(rows, ceil_div(planes, kernel.lines)), team_threads,
                  aligned_scratch_bytes<C>(2 * kernel.lines * size + team_threads), kernel);
  }

  KOKKOS_FORCEINLINE_FUNCTION LineLane(Team const& member, Fft<R> const& fft, int lines)
      : team(member), lanes(team.team_size() / lines), line(team.team_rank() / lanes), lane(team.team_rank() % lanes) {
    int const size = fft.length() + 1;
    C* const memory = aligned_scratch<C>(team, 2 * lines * size + team_threads);
    data = memory + 2 * line * size;
    spare = data + size;
    slots = &memory[2 * lines * size].re + 2 * line * lanes;
  }

  /// Sets `to[j] = value(j)`, with many loads in flight.
  template <class Value>
  KOKKOS_FORCEINLINE_FUNCTION void fill(C* to, int count, Value const& value) const {
    for (int first = lane; first < count; first += values_per_lane * lanes) {
      C values[values_per_lane];
      for (int i = 0; i < values_per_lane; ++i) values[i] = value(lesser(first + i * lanes, count - 1));
      for (int i = 0; i < values_per_lane; ++i) {
        if (first + i * lanes < count) to[first + i * lanes] = values[i];
      }
    }
  }

  /// Joins the values of the line's lanes. The whole team calls it, once for each `turn`, 0 or 1.
  template <class Join>
  KOKKOS_FORCEINLINE_FUNCTION R reduce(int turn, R value, Join const& join) const {
    R* const parts = slots + turn * lanes;
    parts[lane] = value;
    team.team_barrier();
    if (lane < 8) {
      for (int i = lane + 8; i < lanes; i += 8) value = join(value, parts[i]);
      parts[lane] = value;
    }
    team.team_barrier();
    value = parts[0];
    for (int i = 1; i < lesser(lanes, 8); ++i) value = join(value, parts[i]);
    return value;
  }

  /// The whole team calls it, after a barrier. The result is in `data`.
  KOKKOS_FORCEINLINE_FUNCTION void transform(Fft<R> const& fft, bool wanted) {
    for (int pass = 0; pass < fft.pass_count; ++pass) {
      if (wanted) {
        fft.run(fft.passes[pass], data, spare, lane, lanes);
        C* const before = data;
        data = spare;
        spare = before;
      }
      team.team_barrier();
    }
  }
};

/// Makes the spectra of the rows that have readers. A transform spreads a NaN, and the rounding errors of its largest
/// value, round the whole circle. So the readers of a row are made direct if that value dwarfs too many others.
template <class From>
struct ForwardTransform {
  using R = Real<From>;

  Fft<R> fft;
  /// [planes, rows * W]
  In<From, 2> from;
  /// [planes, rows, pitch]
  Out<Complex<R>, 3> to;
  /// [rows]: from the first to the last output row that reads its spectrum.
  In<Range, 1> readers;
  DirectRows direct;
  /// A value is small if it is below this share of the largest.
  R small_share;
  int lines = 1;

  KOKKOS_FUNCTION void operator()(Team const& team, Index row, Index set) const {
    Range const rows = readers(row);
    if (rows.empty()) return;
    LineLane<R> own(team, fft, lines);
    Index const plane = set * lines + own.line;
    bool const exists = plane < side(from, 0);
    int const length = exists ? fft.length() : 0;
    From const* const line = hoisted(&from(exists ? plane : 0, row * fft.width));
    R largest = 0;
    own.fill(own.data, length, [&](int j) {
      Complex<R> const pair = fft.packed(line, j);
      largest = std::fmax(largest, std::fmax(std::fabs(pair.re), std::fabs(pair.im)));
      return pair;
    });
    largest = own.reduce(0, largest, [](R a, R b) { return greater(a, b); });
    R doubts = 0;
    for (int j = own.lane; j < length; j += own.lanes) {
      Complex<R> const pair = own.data[j];
      doubts += doubt(std::fabs(pair.re), largest) + (fft.is_paired() ? doubt(std::fabs(pair.im), largest) : 0);
    }
    bool const is_safe = own.reduce(1, doubts, [](R a, R b) { return a + b; }) <= R(0.75) * static_cast<R>(fft.width);
    own.transform(fft, exists && is_safe);
    if (!exists) return;
    if (is_safe) {
      Complex<R>* const spectrum = hoisted(&to(plane, row, 0));
      for (int f = own.lane; 2 * f <= fft.width; f += own.lanes) spectrum[f] = fft.frequency(own.data, f);
      return;
    }
    for (Index t = rows.begin + own.lane; t < rows.end; t += own.lanes) {
      Kokkos::atomic_fetch_or(&direct.flags(plane / direct.unit, t), 1);
    }
  }

  /// These add up to over 3/4 of the width if a row has one value that is not finite or could overflow, or two that
  /// rounding would drown, or if a quarter of them are small, or three quarters are 0.
  KOKKOS_FORCEINLINE_FUNCTION R doubt(R size, R largest) const {
    constexpr R most = R(sizeof(R) == 4 ? 1e33 : 1e300);
    auto const width = static_cast<R>(fft.width);
    if (!(size < most)) return width;
    if (size >= largest * small_share) return 0;
    return size == 0 ? 1 : size < largest * R(0x1p-24) ? width / 2 : 3;
  }
};

/// Adds a band of rows to y, each of which is a spectrum unless it is direct.
template <class R>
struct InverseTransform {
  Fft<R> fft;
  /// With one filter.
  Band<R> from;
  /// [planes, rows, W']: all of the rank's output.
  Out<R, 3> y;
  Index first_plane;
  /// [O], if that is what to add to.
  In<R, 1> bias;
  Activation activation;
  int lines = 1;

  KOKKOS_FUNCTION void operator()(Team const& team, Index row, Index set) const {
    LineLane<R> own(team, fft, lines);
    Index const plane = set * lines + own.line;
    bool const exists = plane < side(from.values, 0);
    auto const* const pairs = reinterpret_cast<Complex<R> const*>(hoisted(&from.values(exists ? plane : 0, 0, row, 0)));
    bool const is_spectrum = exists && !from.direct(plane, from.first_row + row);
    own.fill(own.spare, exists ? fft.width / 2 + 1 : 0, [&](int j) { return pairs[j]; });
    team.team_barrier();
    for (int j = own.lane; is_spectrum && j < fft.length(); j += own.lanes) {
      own.data[j] = fft.packed_inverse(own.spare, j);
    }
    team.team_barrier();
    own.transform(fft, is_spectrum);
    if (!exists) return;
    R const* const values = is_spectrum ? &own.data->re : &own.spare->re;
    int const step = is_spectrum && !fft.is_paired() ? 2 : 1;
    int const negated = is_spectrum && fft.is_paired() ? 1 : 0;
    R* const line = hoisted(&y(first_plane + plane, from.first_row + row, 0));
    bool const starts = bias.size() > 0;
    R const start = starts ? bias((first_plane + plane) % side(bias, 0)) : 0;
    for (int p = own.lane; p < fft.width; p += own.lanes) {
      R const value = values[p * step];
      line[p] = activated(activation, (starts ? start : line[p]) + ((p & negated) != 0 ? -value : value));
    }
  }
};

}  // namespace shardops::disco
