#pragma once

#include "shardops/ops/disco/plan/fft.hpp"

namespace shardops::disco {

/// A complex number of each of several lines, for Fft. It names no instruction set, and takes that of the function that
/// it is inlined into.
template <class R, Index Lanes>
struct ComplexLanes {
  using Part = R;
  using Self = ComplexLanes;
  typedef R Vector __attribute__((vector_size(Lanes * sizeof(R))));  // NOLINT(modernize-use-using): GCC needs this form

  Vector re;
  Vector im;

  ComplexLanes() = default;
  ComplexLanes(Vector const& real_parts, Vector const& imaginary_parts) : re(real_parts), im(imaginary_parts) {}
  // NOLINTBEGIN(modernize-use-equals-default): GCC makes the default copies 16 bytes at a time, which stalls wider
  // loads.
  ComplexLanes(Self const& b) : re(b.re), im(b.im) {}
  Self& operator=(Self const& b) {
    re = b.re, im = b.im;
    return *this;
  }
  // NOLINTEND(modernize-use-equals-default)

  Self operator+(Self const& b) const { return {re + b.re, im + b.im}; }
  Self operator-(Self const& b) const { return {re - b.re, im - b.im}; }
  Self operator*(Complex<R> b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
  Self operator*(R b) const { return {re * b, im * b}; }
  Self conj() const { return {re, -im}; }
  Self turned() const { return {im, -re}; }
  void add_product(Self const& a, Complex<R> b) { *this = *this + a * b; }
};

}  // namespace shardops::disco
