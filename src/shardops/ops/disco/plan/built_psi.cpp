#include "shardops/ops/disco/plan/built_psi.hpp"

#include <algorithm>
#include <cmath>

#include "shardops/ops/disco/plan/grid.hpp"

namespace shardops::disco {
namespace {

constexpr double least_divisor = 1e-9;

struct Angle {
  explicit Angle(double radians) : cos(std::cos(radians)), sin(std::sin(radians)) {}
  double cos;
  double sin;
};

struct Bearing {
  double r;
  double phi;
};

/// Where the point (theta, lambda) lies as seen from colatitude `centre` on the meridian 0.
Bearing bearing(Angle centre, Angle theta, Angle lambda) {
  double const x = centre.cos * lambda.cos * theta.sin - centre.sin * theta.cos;
  double const y = lambda.sin * theta.sin;
  double const z = centre.sin * lambda.cos * theta.sin + centre.cos * theta.cos;
  double const length = std::sqrt(x * x + y * y + z * z);
  double const r = std::acos(clamped(z / length, -1.0, 1.0));
  double const phi = std::atan2(y / length, x / length);
  return {r, phi < 0 ? phi + 2 * pi : phi};
}

double magnitude(Tap const& tap) { return std::abs(tap.value); }
double one(Tap const& /*tap*/) { return 1; }

}  // namespace

PsiBuilder::PsiBuilder(Geometry const& geometry, DiscoFilter const& filter, Discs const& discs, Range out_rows)
    : geometry_(geometry),
      norm_(filter.norm),
      discs_(discs),
      basis_(make_basis(filter, discs.radius())),
      out_rows_(out_rows),
      rows_(discs.reach(out_rows).rows),
      areas_(quadrature_weights(filter.grid_in, discs.theta_in(), rows_)) {
  for (double& area : areas_) area /= 2 * static_cast<double>(geometry.fine_width());
}

std::vector<Tap> PsiBuilder::sample(Index t) const {
  Index const width = geometry_.fine_width();
  Angle const out(discs_.theta_out()[t]);
  Range const rows = discs_.rows_near(t);
  std::vector<std::vector<Tap>> by_filter(geometry_.filters);
  std::vector<Basis::Value> values;
  for (Index h = rows.begin; h < rows.end; ++h) {
    Angle const in(discs_.theta_in()[h]);
    Index const half = discs_.half_width(t, h);
    for (Index w = -lesser(half, (width - 1) / 2); w <= half; ++w) {
      Angle const lambda(evenly_spaced(0, 2 * pi, width + 1, floor_mod(w, width)));
      // The filter's centre is always on the coarser grid.
      auto const [r, phi] = geometry_.transpose ? bearing(in, out, lambda) : bearing(out, in, lambda);
      if (r > discs_.radius()) continue;
      values.clear();
      basis_->evaluate(r, phi, values);
      for (auto const [k, value] : values) by_filter[k].push_back({k, static_cast<int>(h), static_cast<int>(w), value});
    }
  }
  std::vector<Tap> taps;
  for (auto const& filter : by_filter) taps.insert(taps.end(), filter.begin(), filter.end());
  return taps;
}

template <class Integrand>
std::vector<double> PsiBuilder::integrals(std::vector<Tap> const& taps, Integrand const& integrand) const {
  std::vector<double> sums(geometry_.filters);
  for (Tap const& tap : taps) sums[tap.k] += integrand(tap) * area(tap);
  return sums;
}

void PsiBuilder::remove_means(std::vector<Tap>& taps) const {
  std::vector<double> means = integrals(taps, [](Tap const& tap) { return tap.value; });
  std::vector<double> const supports = integrals(taps, one);
  for (Index k = 0; k < geometry_.filters; ++k) {
    means[k] = basis_->is_isotropic(k) || supports[k] <= least_divisor ? 0 : means[k] / supports[k];
  }
  for (Tap& tap : taps) tap.value -= means[tap.k];
}

std::vector<double> PsiBuilder::divisors(std::vector<Tap> const& taps, std::vector<double> const& means) const {
  if (norm_ == DiscoNorm::mean) return means;
  if (norm_ == DiscoNorm::support) return integrals(taps, one);
  if (norm_ == DiscoNorm::nodal || norm_ == DiscoNorm::modal) return integrals(taps, magnitude);
  std::vector<double> same(geometry_.filters, norm_ == DiscoNorm::geometric ? (1 - std::cos(discs_.cutoff())) / 4 : 1);
  return same;
}

std::vector<double> PsiBuilder::mean_shares() const {
  std::vector<double> shares(geometry_.filters);
  if (norm_ != DiscoNorm::mean) return shares;
  for (auto const& row : map_rows(out_rows_, [&](Index t) { return integrals(sample(t), magnitude); })) {
    for (Index k = 0; k < geometry_.filters; ++k) shares[k] += row[k] / static_cast<double>(geometry_.out_height);
  }
  return shares;
}

std::vector<Tap> PsiBuilder::taps(Index t, std::vector<double> const& means) const {
  std::vector<Tap> taps = sample(t);
  if (norm_ == DiscoNorm::modal) remove_means(taps);
  std::vector<double> const divisor = divisors(taps, means);
  auto const spread = static_cast<double>(geometry_.out_step());
  for (Tap& tap : taps) tap.value *= area(tap) * spread / std::max(divisor[tap.k], least_divisor);
  return taps;
}

}  // namespace shardops::disco
