#pragma once

// Ways to convolve three taps along one axis with few products: outputs = inverse((taps * weights) (forward * inputs)).

#include <vector>

#include "shardops/nn/vae/host/mix_simd.hpp"

namespace shardops::vae {

struct Scheme {
  Index terms() const { return forward.outputs; }

  /// The transforms of data. `from` and `to` are as for simd::mix.
  void to_terms(Index const (&counts)[3], simd::Walk<float const> const& from, simd::Walk<float> const& to) const;
  void to_outputs(Index const (&counts)[3], simd::Walk<float const> const& from, simd::Walk<float> const& to) const;

  simd::Shares forward, taps, inverse;
  /// Whether it is the F(4, 3) that has kernels of its own.
  bool is_standard = false;
};

/// The scheme with the fewest terms for samples that are the given inputs, or zeros where negative. Inputs that repeat
/// make terms vanish. It has as many outputs as samples, less `taps` - 1, and at most five.
Scheme scheme_for(std::vector<int> const& samples, Index taps);

}  // namespace shardops::vae
