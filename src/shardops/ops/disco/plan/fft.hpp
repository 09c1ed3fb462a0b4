#pragma once

// The discrete Fourier transform of real lines of any width, for hosts and devices alike. It is Stockham's algorithm,
// whose passes go back and forth between two arrays. A line of even width is taken as half as many complex values.

#include <cstdint>
#include <vector>

#include "shardops/core/index.hpp"

namespace shardops::disco {

template <class R>
struct alignas(2 * sizeof(R)) Complex {
  using Part = R;

  R re;
  R im;

  SHARDOPS_HOST_DEVICE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  SHARDOPS_HOST_DEVICE Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  SHARDOPS_HOST_DEVICE Complex operator*(Complex b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
  SHARDOPS_HOST_DEVICE Complex operator*(R b) const { return {re * b, im * b}; }
  SHARDOPS_HOST_DEVICE Complex conj() const { return {re, -im}; }
  /// Times -i.
  SHARDOPS_HOST_DEVICE Complex turned() const { return {im, -re}; }
  SHARDOPS_HOST_DEVICE void add_product(Complex a, Complex b) {
    re = re + a.re * b.re - a.im * b.im;
    im = im + a.re * b.im + a.im * b.re;
  }
};

/// The transform of N values, in place.
template <int N, class C>
[[gnu::always_inline]] SHARDOPS_HOST_DEVICE inline void butterfly(C (&v)[N]) {
  using R = typename C::Part;
  if constexpr (N == 2) {
    C const difference = v[0] - v[1];
    v[0] = v[0] + v[1], v[1] = difference;
  } else if constexpr (N == 3) {
    C const sum = v[1] + v[2], even = v[0] - sum * R(0.5), odd = (v[1] - v[2]).turned() * R(0.86602540378443864676);
    v[0] = v[0] + sum, v[1] = even + odd, v[2] = even - odd;
  } else if constexpr (N == 4) {
    C const a = v[0] + v[2], b = v[0] - v[2], c = v[1] + v[3], d = (v[1] - v[3]).turned();
    v[0] = a + c, v[1] = b + d, v[2] = a - c, v[3] = b - d;
  } else if constexpr (N == 5) {
    constexpr R cos1 = R(0.30901699437494742410), cos2 = R(-0.80901699437494742410);
    constexpr R sin1 = R(0.95105651629515357212), sin2 = R(0.58778525229247312917);
    C const a = v[1] + v[4], b = v[2] + v[3], c = (v[1] - v[4]).turned(), d = (v[2] - v[3]).turned();
    C const even1 = v[0] + a * cos1 + b * cos2, odd1 = c * sin1 + d * sin2;
    C const even2 = v[0] + a * cos2 + b * cos1, odd2 = c * sin2 - d * sin1;
    v[0] = v[0] + a + b, v[1] = even1 + odd1, v[2] = even2 + odd2, v[3] = even2 - odd2, v[4] = even1 - odd1;
  } else {
    // Good and Thomas: as 3 and M have no common factor, they need no twiddles between them.
    constexpr int M = N / 3;
    C rows[3][M];
    for (int j = 0; j < M; ++j) {
      C column[3] = {v[3 * j % N], v[(3 * j + M) % N], v[(3 * j + 2 * M) % N]};
      butterfly(column);
      for (int i = 0; i < 3; ++i) rows[i][j] = column[i];
    }
    butterfly(rows[0]), butterfly(rows[1]), butterfly(rows[2]);
    for (int k = 0; k < N; ++k) v[k] = rows[k % 3][k % M];
  }
}

/// Joins `radix` transforms of `span` values each into one, in `butterflies` steps.
struct alignas(16) FftPass {
  int radix;
  int span;
  int butterflies;
  /// 2^31 / span, rounded up.
  std::uint32_t reciprocal;
};

/// How many complex values are transformed, for a line of this width.
SHARDOPS_HOST_DEVICE constexpr int fft_length(int width) { return width % 2 == 0 ? width / 2 : width; }
/// The frequencies of a real line, and room for rows of them to begin at multiples of 16 bytes.
constexpr Index spectrum_pitch(Index width) { return round_up(width / 2 + 1, 4); }

std::vector<FftPass> fft_passes(Index width);
/// The `width` powers of exp(-2 pi i / width), and then the twiddles of each pass.
template <class R>
std::vector<Complex<R>> fft_roots(Index width);

/// A `C` may hold one value of each of several lines.
template <class R, class C = Complex<R>>
struct Fft {
  int width;
  int pass_count;
  FftPass const* passes;
  Complex<R> const* roots;

  SHARDOPS_HOST_DEVICE int length() const { return fft_length(width); }
  SHARDOPS_HOST_DEVICE bool is_paired() const { return width % 2 == 0; }

  /// Value j of what the passes start from, for a real line.
  template <class From>
  SHARDOPS_HOST_DEVICE C packed(From const* line, int j) const {
    return {static_cast<R>(line[is_paired() ? 2 * j : j]), is_paired() ? static_cast<R>(line[2 * j + 1]) : R{0}};
  }
  /// Frequency f <= width / 2 of that line, from what the passes end with.
  SHARDOPS_HOST_DEVICE C frequency(C const* data, int f) const {
    if (!is_paired()) return data[f];
    return untangled(data[f == length() ? 0 : f], data[f == 0 ? 0 : length() - f].conj(), f) * R(0.5);
  }
  /// Value j of what the passes start from, to end with the conjugate of the packed line that sums these frequencies.
  SHARDOPS_HOST_DEVICE C packed_inverse(C const* spectrum, int j) const {
    if (is_paired()) return untangled(spectrum[j].conj(), spectrum[length() - j], j);
    return 2 * j < width ? spectrum[j].conj() : spectrum[width - j];
  }

  /// Does the share of a pass that falls to one of `lanes` threads.
  [[gnu::always_inline]] SHARDOPS_HOST_DEVICE void run(FftPass pass, C const* from, C* to, int lane, int lanes) const {
    switch (pass.radix) {
      case 2:
        return run_radix<2>(pass, from, to, lane, lanes);
      case 3:
        return run_radix<3>(pass, from, to, lane, lanes);
      case 4:
        return run_radix<4>(pass, from, to, lane, lanes);
      case 5:
        return run_radix<5>(pass, from, to, lane, lanes);
      case 12:
        return run_radix<12>(pass, from, to, lane, lanes);
      case 15:
        return run_radix<15>(pass, from, to, lane, lanes);
      default:
        return run_prime(pass, from, to, lane, lanes);
    }
  }

  SHARDOPS_HOST_DEVICE C untangled(C a, C b, int f) const { return a + b + (a - b).turned() * roots[f]; }

  template <int Radix>
  [[gnu::always_inline]] SHARDOPS_HOST_DEVICE void run_radix(FftPass pass, C const* from, C* to, int lane,
                                                             int lanes) const {
    for (int j = lane; j < pass.butterflies; j += lanes) {
      auto const group = static_cast<int>(std::uint64_t{2U * static_cast<std::uint32_t>(j)} * pass.reciprocal >> 32);
      int const k = j - group * pass.span;
      C v[Radix];
      for (int r = 0; r < Radix; ++r) v[r] = from[j + r * pass.butterflies];
      if (pass.span > 1) {
        for (int r = 1; r < Radix; ++r) v[r] = v[r] * roots[width - 1 + r * pass.span + k];
      }
      butterfly(v);
      for (int r = 0; r < Radix; ++r) to[(group * Radix + r) * pass.span + k] = v[r];
    }
  }

  [[gnu::always_inline]] SHARDOPS_HOST_DEVICE void run_prime(FftPass pass, C const* from, C* to, int lane,
                                                             int lanes) const {
    int const joined = pass.span * pass.radix;
    for (int i = lane; i < length(); i += lanes) {
      int const first = i / joined * pass.span + i % pass.span;
      int const step = i % joined * (width / joined);
      C sum{};
      for (int r = 0, power = 0; r < pass.radix; ++r) {
        sum.add_product(from[first + r * pass.butterflies], roots[power]);
        power += power + step < width ? step : step - width;
      }
      to[i] = sum;
    }
  }
};

}  // namespace shardops::disco
