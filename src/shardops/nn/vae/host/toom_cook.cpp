#include "shardops/nn/vae/host/toom_cook.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace shardops::vae {
namespace {

using Coefficients = std::array<double, simd::most_mixed>;

/// One product: its shares of the samples, of the taps, and in the outputs.
struct Term {
  Coefficients samples{}, taps{}, outputs{};
};

/// Interpolates at the points and at infinity.
std::vector<Term> interpolation(std::vector<double> const& points) {
  std::vector<Term> terms(points.size() + 1);
  for (std::size_t i = 0; i < terms.size(); ++i) {
    Term& term = terms[i];
    bool const is_finite = i < points.size();
    double distances = 1;
    term.samples[0] = 1;
    for (std::size_t j = 0; j < points.size(); ++j) {
      if (j == i) continue;
      for (std::size_t k = points.size(); k > 0; --k)
        term.samples[k] = term.samples[k - 1] - points[j] * term.samples[k];
      term.samples[0] *= -points[j];
      if (is_finite) distances *= points[i] - points[j];
    }
    for (int k = 0; k < 3; ++k) term.taps[k] = is_finite ? std::pow(points[i], k) / distances : k == 2;
    for (std::size_t k = 0; k + 1 < points.size(); ++k)
      term.outputs[k] = is_finite ? std::pow(points[i], k) : k + 2 == points.size();
  }
  return terms;
}

/// Adds the terms that do not vanish on these samples, for the next `outputs` outputs.
Scheme extended(Scheme scheme, std::vector<Term> const& terms, int const* samples, int outputs) {
  for (Term const& term : terms) {
    Coefficients inputs{};
    for (int k = 0; k < outputs + scheme.taps.inputs - 1; ++k) {
      if (samples[k] >= 0) inputs[samples[k]] += term.samples[k];
    }
    if (inputs == Coefficients{}) continue;
    int const row = scheme.forward.outputs++;
    scheme.taps.outputs = scheme.inverse.inputs = scheme.forward.outputs;
    std::copy(inputs.begin(), inputs.end(), scheme.forward.of[row]);
    std::copy(term.taps.begin(), term.taps.end(), scheme.taps.of[row]);
    for (int k = 0; k < outputs; ++k)
      scheme.inverse.of[scheme.inverse.outputs + k][row] = static_cast<float>(term.outputs[k]);
  }
  scheme.inverse.outputs += outputs;
  return scheme;
}

/// Taps that meet the same input are added up first.
Scheme with_one_output(Scheme const& scheme, int const* samples) {
  std::vector<Term> terms;
  for (int k = 0; k < scheme.taps.inputs; ++k) {
    if (k == 0 || samples[k] != samples[k - 1]) terms.emplace_back().samples[k] = 1;
    terms.back().taps[k] = terms.back().outputs[0] = 1;
  }
  return extended(scheme, terms, samples, 1);
}

}  // namespace

Scheme scheme_for(std::vector<int> const& samples, Index taps) {
  Scheme scheme;
  scheme.taps.inputs = static_cast<int>(taps);
  scheme.forward.inputs = *std::max_element(samples.begin(), samples.end()) + 1;
  auto const outputs = static_cast<int>(static_cast<Index>(samples.size()) - taps + 1);
  int const alone = outputs % 4 == 1 ? 1 : 0;
  if (alone > 0) scheme = with_one_output(scheme, samples.data());
  auto const with = [&](std::vector<double> const& points) {
    return extended(scheme, interpolation(points), samples.data() + alone, outputs - alone);
  };
  if (outputs == 1) return scheme;
  if (outputs == 2) return with({0, 1, -1});
  if (outputs == 3) return with({0, 1, -1, 0.5});

  constexpr double near = simd::winograd_near, far = simd::winograd_far;
  Scheme best = with({0, near, -near, far, -far});
  best.is_standard = samples == std::vector{0, 1, 2, 3, 4, 5};
  // Each is less exact, but loses a term on doubled samples: the first on a b b c c d, the second on a a b b c c.
  for (Scheme const& other : {with({0, 1, -1, 0.5, -0.5}), with({1, 0.5, -0.5, 2, -2})}) {
    if (other.terms() < best.terms()) best = other;
  }
  return best;
}

void Scheme::to_terms(Index const (&counts)[3], simd::Walk<float const> const& from,
                      simd::Walk<float> const& to) const {
  if (!is_standard) return simd::mix(forward, counts, from, to);
  simd::winograd_kernels<float>().forward({4, {counts[0], counts[1], counts[2]}, from, to});
}

void Scheme::to_outputs(Index const (&counts)[3], simd::Walk<float const> const& from,
                        simd::Walk<float> const& to) const {
  if (!is_standard) return simd::mix(inverse, counts, from, to);
  simd::winograd_kernels<float>().inverse({4, {counts[0], counts[1], counts[2]}, from, to});
}

}  // namespace shardops::vae
