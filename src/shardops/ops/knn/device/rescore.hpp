#pragma once

#include "shardops/exec/team.hpp"
#include "shardops/ops/knn/device/lanes.hpp"
#include "shardops/ops/knn/kernel.hpp"

namespace shardops::knn {

using ScoreLanes = Lanes<8>;

/// The final score of a pair, for all of ScoreLanes. The order of its sum depends on the number of features alone.
template <class T>
KOKKOS_FORCEINLINE_FUNCTION Real<T> exact_score(TrainRows<T> const& train, Queries<T> const& queries, Index query,
                                                Index row, int lane) {
  constexpr int width = Vector<T>::size;
  constexpr int step = ScoreLanes::count * width;
  constexpr int in_flight = 4;
  auto const features = static_cast<int>(side(train.rows, 1));
  bool const l2 = train.metric == KnnMetric::l2;
  double sum = 0;
  double squares = 0;
  auto const add = [&](double q, double x) {
    // One product for all metrics, so that every kernel fuses it alike, and equal rows tie.
    sum += (l2 ? q - x : q) * (l2 ? q - x : x);
    squares += x * x;
  };
  if (features % width != 0) {
    for (int j = lane; j < features; j += ScoreLanes::count) add(queries.rows(query, j), train.rows(row, j));
  } else {
    for (int first = lane * width; first < features; first += in_flight * step) {
      Vector<T> x[in_flight];
      Vector<T> q[in_flight];
      for (int i = 0; i < in_flight; ++i) {
        int const j = lesser(first + i * step, features - width);
        x[i] = Vector<T>::load(train.rows(row, j));
        q[i] = Vector<T>::load(queries.rows(query, j));
      }
      for (int i = 0; i < in_flight; ++i) {
        if (first + i * step >= features) continue;
        for (int j = 0; j < width; ++j) add(q[i].values[j], x[i].values[j]);
      }
    }
  }
  if (train.metric == KnnMetric::cosine) squares = ScoreLanes::sum(squares);
  return final_score<Real<T>>(train.metric, ScoreLanes::sum(sum), queries.terms(query).squares, squares);
}

}  // namespace shardops::knn
