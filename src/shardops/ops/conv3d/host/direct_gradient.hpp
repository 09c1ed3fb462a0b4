#pragma once

// The weight's gradient of any convolution on the host. A block of x is copied as for the direct convolution, so that
// each tap's samples are rows at a fixed offset, whose dot products with y's gradient are the sums.

#include "shardops/ops/conv3d/backward/weight_kernel.hpp"

namespace shardops::conv3d::weight_gradient {

/// Some of the weights. Outputs and inputs count within a group.
struct WeightBlock {
  Range groups;
  Range outputs;
  Range inputs;
};

class DirectSums {
 public:
  explicit DirectSums(Problem const& problem);

  Index workspace_bytes() const;

  template <class T>
  void add(Factors<T> const& factors, WeightBlock const& weights, Out<double, 2> totals, Workspace workspace) const;

 private:
  template <class T>
  void add_block(Factors<T> const& factors, Patch const& patch, WeightBlock const& weights, Matrix<double> totals,
                 Workspace workspace) const;

  /// The most of each that a task takes at a time.
  Index outputs_;
  Index inputs_;
  Extent extent_;
  std::array<Index, 3> strips_{};
  Index worker_bytes_ = 0;
  Index terms_;
};

}  // namespace shardops::conv3d::weight_gradient
