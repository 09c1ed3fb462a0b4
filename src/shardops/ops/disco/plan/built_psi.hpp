#pragma once

#include <memory>
#include <vector>

#include "shardops/ops/disco/plan/basis.hpp"
#include "shardops/ops/disco/plan/discs.hpp"
#include "shardops/ops/disco/plan/psi.hpp"

namespace shardops::disco {

/// Samples a basis on the grids, for a band of output rows, visiting only the points of each row's disc.
class PsiBuilder {
 public:
  PsiBuilder(Geometry const& geometry, DiscoFilter const& filter, Discs const& discs, Range out_rows);

  /// For each filter, the band's share of the divisor of the `mean` norm; zeros for any other norm.
  std::vector<double> mean_shares() const;

  /// `means` are the sums of mean_shares over all bands.
  std::vector<Tap> taps(Index t, std::vector<double> const& means) const;

 private:
  std::vector<Tap> sample(Index t) const;
  double area(Tap const& tap) const { return areas_[tap.h - rows_.begin]; }
  template <class Integrand>
  std::vector<double> integrals(std::vector<Tap> const& taps, Integrand const& integrand) const;
  void remove_means(std::vector<Tap>& taps) const;
  std::vector<double> divisors(std::vector<Tap> const& taps, std::vector<double> const& means) const;

  Geometry geometry_;
  DiscoNorm norm_;
  Discs discs_;
  std::unique_ptr<Basis> basis_;
  Range out_rows_;
  Range rows_;
  /// The share of the sphere that one point of each of rows_ stands for.
  std::vector<double> areas_;
};

}  // namespace shardops::disco
