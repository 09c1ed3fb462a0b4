#pragma once

// A search as a whole, its answer by a plain loop, and the comparison with the operator's.

#include "shardops/ops/knn/kernel.hpp"
#include "shardops/ops/knn/knn.hpp"
#include "support/testing.hpp"

namespace shardops::test {

constexpr KnnMetric all_metrics[] = {KnnMetric::inner_product, KnnMetric::cosine, KnnMetric::l2};

struct KnnProblem {
  Index features = 1;
  /// Row-major, whatever options.train_transposed says.
  std::vector<double> train;
  std::vector<double> queries;
  KnnOptions options;
  /// If above 0, the train set is streamed.
  Index piece_rows = 0;
  Index first_query = 0;

  Index rows() const { return static_cast<Index>(train.size()) / features; }
  Index count() const { return static_cast<Index>(queries.size()) / features; }
};

/// Normal values.
KnnProblem random_problem(Random& random, Index queries, Index rows, Index features, Index k);

/// Any value that an int64 can hold, though a double might not.
inline Index label_of(Index id) { return (id % 2 == 0 ? INT64_MAX : INT64_MIN + 7) - id % 7; }

long double plain_score(KnnProblem const& problem, Index query, Index row);

/// These `rows` of the problem, which must outlive the stream, with the labels of label_of.
template <class T>
KnnStream<T> stream_of_rows(KnnProblem const& problem, Range rows);

/// The kernels that take operands of this type.
template <class T>
std::vector<std::string> kernels_for() {
  return knn::kernels().names(knn::Problem{{}, element_of<T>(), 1, 1});
}

/// Runs every kernel, or the one that the options name, on random shards, and expects the plain loop's ids, labels and
/// scores.
template <class T>
void expect_exact(KnnProblem problem, Random& random, Comm const& comm = world());

}  // namespace shardops::test
