#pragma once

// Predictions from shapes alone.

#include <optional>
#include <vector>

#include "shardops/core/cost.hpp"
#include "shardops/ops/disco/kernel.hpp"
#include "shardops/ops/disco/plan/discs.hpp"

namespace shardops::disco {

/// What is known of psi before it is built or read.
class Sparsity {
 public:
  /// Throws InputError if the filter does not suit the geometry.
  Sparsity(Geometry const& geometry, DiscoFilter const& filter);
  /// A given psi, which may reach anywhere.
  Sparsity(Geometry const& geometry, Index entries);

  /// That of the same layer on other samples.
  Sparsity with_batch(Index batch) const;

  Geometry const& geometry() const { return geometry_; }
  std::optional<Discs> const& discs() const { return discs_; }
  PsiSummary const& summary() const { return summary_; }
  /// The points under the filters of these output rows.
  double points(Range out_rows) const { return points_before_[out_rows.end] - points_before_[out_rows.begin]; }
  /// What they gain from Fourier space.
  WideRows wide_rows(Range out_rows) const { return wide_before_[out_rows.end].plus(wide_before_[out_rows.begin], -1); }
  /// See disco::require_feasible.
  void require_feasible(Patch const& patch) const {
    disco::require_feasible(geometry_, patch, points(patch.out_rows) * summary_.traits.cover, discs_.has_value());
  }
  /// The input rows that they may read.
  Range rows_read(Range out_rows) const;
  Reach reach(Range out_rows) const;

 private:
  void count_arcs();

  Geometry geometry_;
  std::optional<Discs> discs_;
  PsiSummary summary_;
  std::vector<double> points_before_{0};
  std::vector<WideRows> wide_before_;
};

/// The time of the busiest rank for one channel, in multiply-adds.
double slowest_rank(Sparsity const& sparsity, int polar_ranks, int azimuth_ranks);

/// How many of `ranks` should lie along the polar axis, for the least work and traffic on the busiest rank.
int choose_polar_ranks(Sparsity const& sparsity, int ranks);
/// As that, unless the options lead to a kernel that gains more from having whole circles.
int choose_polar_ranks(Sparsity const& sparsity, int ranks, Element operand, DiscoConvOptions const& options);

/// The memory and traffic of each rank, where both grids are split evenly.
class Prediction {
 public:
  /// Throws InputError if the options name a kernel that does not apply, or the work is out of all proportion.
  Prediction(Sparsity sparsity, int polar_ranks, int azimuth_ranks, Element operand, DiscoConvOptions const& options);

  /// With gradients, for both passes in one call, and without the sums over ranks.
  Cost cost(int polar, int azimuth) const;

 private:
  /// The points of one row that each azimuth rank moves, for some reach.
  struct ArcTraffic {
    std::vector<Index> sent;
    std::vector<Index> received;
  };
  struct Band {
    ReachSummary reach;
    Index rows_sent = 0;
    Index rows_received = 0;
  };

  ArcTraffic arc_traffic(Index reach) const;
  HaloSizes halo(int polar, int azimuth) const;
  /// What the kernels of the backward pass add to the memory of the forward one.
  double backward_kernel_bytes(Problem const& own, int polar, int azimuth) const;

  Sparsity sparsity_;
  Split split_;
  /// What all ranks have in common.
  Problem problem_;
  Entry const* kernel_;
  std::vector<Band> bands_;
  std::map<Index, ArcTraffic> arcs_;
};

}  // namespace shardops::disco
