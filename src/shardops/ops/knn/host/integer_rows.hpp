#pragma once

// Train rows and queries as 8-bit integers, with the terms that bound a score. docs/knn.md derives them.

#include <vector>

#include "shardops/ops/knn/host/integers_simd.hpp"
#include "shardops/ops/knn/kernel.hpp"

namespace shardops::knn {

/// The terms of a query's bound, and what turns a score into a threshold on it.
struct IntegerQuery {
  float terms[3];
  double offset;
  double gain;

  float threshold(float score) const;
};

class IntegerRows {
 public:
  static double bytes(Problem const& problem);
  /// The floats that round_query needs.
  static Index scratch_size(Index features) { return 2 * round_up(features, simd::rounding_block); }

  IntegerRows() = default;
  template <class T>
  explicit IntegerRows(TrainRows<T> const& train);

  Matrix<simd::Quad const> rows(Range some) const { return {quads_.data() + some.begin * width_, some.size(), width_}; }
  simd::RowTerms const* terms(Range some) const { return terms_.data() + some.begin; }

  template <class T>
  IntegerQuery round_query(T const* query, double squares, float* scratch, simd::Quad* to) const;

 private:
  template <class T>
  void find_center(TrainRows<T> const& train);
  template <class T>
  void round_row(TrainRows<T> const& train, Index row, float* scratch) const;
  /// The most that a sum over the features loses in float32, as a share.
  double sum_error() const { return static_cast<double>(features_ + 16) * 0x1p-23; }

  simd::IntegerKernels kernels_ = simd::integer_kernels();
  KnnMetric metric_{};
  Index features_ = 0;
  Index width_ = 0;
  /// A power of two that brings the longest row near 1.
  float gain_ = 1;
  std::vector<float> center_, direction_, signs_;
  Buffer<simd::Quad> quads_;
  Buffer<simd::RowTerms> terms_;
};

}  // namespace shardops::knn
