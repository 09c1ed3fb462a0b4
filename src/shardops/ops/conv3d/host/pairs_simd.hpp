#pragma once

#include "shardops/core/index.hpp"

namespace shardops::simd {

/// to = the sum of factors[i] * from[i], for aligned vectors in a nest of two loops. All is in elements.
template <class R>
struct VectorSum {
  static constexpr int most_terms = 8;

  void add(R const* first, int factor) {
    from[terms] = first;
    factors[terms++] = static_cast<R>(factor);
  }

  Index counts[2];
  Index from_strides[2];
  R* to;
  Index to_strides[2];
  /// Adds to what is there.
  bool accumulates;
  int terms = 0;
  R const* from[most_terms] = {};
  R factors[most_terms] = {};
};

template <class R>
void sum_vectors(VectorSum<R> const& sum);

}  // namespace shardops::simd
