#pragma once

#include <vector>

#include "shardops/ops/disco/plan/reach.hpp"

namespace shardops::disco {

/// Where the filters of a built psi lie: which points of the two grids are within their radius of each other.
class Discs {
 public:
  /// Throws InputError if the filter does not suit the geometry.
  Discs(Geometry const& geometry, DiscoFilter const& filter);

  double cutoff() const { return cutoff_; }
  /// A little more than the cutoff, so that no neighbour lies on the rim.
  double radius() const { return 1.001 * cutoff_; }
  std::vector<double> const& theta_in() const { return theta_in_; }
  std::vector<double> const& theta_out() const { return theta_out_; }

  /// The input rows that output row t reads.
  Range rows_near(Index t) const;
  /// How many columns of the finer grid the disc spans to either side, for a row h near t. It errs on the wide side.
  Index half_width(Index t, Index h) const;
  /// How many points the disc of output row t holds, from a sample of its rows if they are many.
  double points(Index t) const;
  Reach reach(Range out_rows) const;

 private:
  Range near(std::vector<double> const& grid, double theta) const;
  Index widest(Range out_rows, Index h) const;

  Geometry geometry_;
  std::vector<double> theta_in_;
  std::vector<double> theta_out_;
  double cutoff_ = 0;
  /// The radius, and more than rounding can add to a distance.
  double outer_ = 0;
};

}  // namespace shardops::disco
