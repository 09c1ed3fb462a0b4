#pragma once

// Predictions from shapes alone.

#include <optional>
#include <vector>

#include "shardops/core/cost.hpp"
#include "shardops/ops/disco/plan/basis.hpp"
#include "shardops/ops/disco/plan/discs.hpp"
#include "shardops/ops/disco/plan/schedule.hpp"

namespace shardops::disco {

/// What is known of psi before it is built or read.
class Outline {
 public:
  /// Throws InputError if the filter does not suit the problem.
  Outline(Problem const& problem, DiscoFilter const& filter);
  /// A given psi, which may reach anywhere.
  Outline(Problem const& problem, Index entries);

  Problem const& problem() const { return problem_; }
  std::optional<Discs> const& discs() const { return discs_; }
  BasisTraits const& traits() const { return traits_; }
  Workload workload() const;
  /// The points under the filters of these output rows.
  double points(Range out_rows) const { return points_before_[out_rows.end] - points_before_[out_rows.begin]; }
  /// The input rows that they may read.
  Range rows_read(Range out_rows) const;
  ReachSummary reach(Range out_rows) const;

 private:
  Problem problem_;
  std::optional<Discs> discs_;
  BasisTraits traits_;
  std::vector<double> points_before_{0};
  Index depth_ = 0;
};

/// How many of `ranks` should lie along the polar axis, for the least work and traffic on the busiest rank.
int choose_polar_ranks(Outline const& outline, int ranks);

/// The memory and traffic of each rank, where both grids are split evenly.
class Prediction {
 public:
  Prediction(Outline outline, int polar_ranks, int azimuth_ranks, Element operand, DiscoConvOptions const& options);

  Schedule const& schedule() const { return schedule_; }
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
  Job job(int polar, int azimuth) const;

  Outline outline_;
  Split split_;
  Schedule schedule_;
  std::vector<Band> bands_;
  std::map<Index, ArcTraffic> arcs_;
};

}  // namespace shardops::disco
