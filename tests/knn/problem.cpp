#include "knn/problem.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

namespace shardops::test {

long double plain_score(KnnProblem const& problem, Index query, Index row) {
  long double product = 0;
  long double distance = 0;
  long double query_squares = 0;
  long double row_squares = 0;
  for (Index j = 0; j < problem.features; ++j) {
    long double const q = problem.queries[query * problem.features + j];
    long double const x = problem.train[row * problem.features + j];
    product += q * x;
    distance += (q - x) * (q - x);
    query_squares += q * q;
    row_squares += x * x;
  }
  if (problem.options.metric == KnnMetric::l2) return distance;
  bool const scaled = problem.options.metric == KnnMetric::cosine && product != 0;
  return scaled ? product / std::sqrt(query_squares) / std::sqrt(row_squares) : product;
}

namespace {

struct Answer {
  std::vector<double> scores;
  std::vector<Index> ids;
};

template <class R>
Answer plain_search(KnnProblem const& problem, Range queries) {
  Answer answer;
  R const sign = problem.options.metric == KnnMetric::l2 ? 1 : -1;
  std::vector<std::pair<R, Index>> order(problem.rows());
  for (Index query = queries.begin; query < queries.end; ++query) {
    for (Index row = 0; row < problem.rows(); ++row) {
      order[row] = {sign * static_cast<R>(plain_score(problem, query, row)), row};
    }
    if (problem.options.exclude_self) order[problem.first_query + query].first = static_cast<R>(HUGE_VAL);
    std::partial_sort(order.begin(), order.begin() + problem.options.k, order.end());
    for (Index place = 0; place < problem.options.k; ++place) {
      answer.scores.push_back(sign * order[place].first);
      answer.ids.push_back(order[place].second);
    }
  }
  return answer;
}

template <class T>
Tensor<T, 2> train_shard(KnnProblem const& problem, Range rows) {
  std::vector<double> values(rows.size() * problem.features);
  bool const transposed = problem.options.train_transposed;
  for (Index i = 0; i < rows.size(); ++i) {
    for (Index j = 0; j < problem.features; ++j) {
      values[transposed ? j * rows.size() + i : i * problem.features + j] =
          problem.train[(rows.begin + i) * problem.features + j];
    }
  }
  return {transposed ? Shape{problem.features, rows.size()} : Shape{rows.size(), problem.features}, values};
}

std::vector<Index> labels_of(std::vector<Index> ids) {
  std::transform(ids.begin(), ids.end(), ids.begin(), label_of);
  return ids;
}

Buffer<Index> labels_of(Range rows) {
  std::vector<Index> ids(rows.size());
  std::iota(ids.begin(), ids.end(), rows.begin);
  return to_device("labels", labels_of(ids));
}

}  // namespace

KnnProblem random_problem(Random& random, Index queries, Index rows, Index features, Index k) {
  KnnProblem problem{features, random.normal(rows * features), random.normal(queries * features), {}};
  problem.options.k = k;
  return problem;
}

template <class T>
KnnStream<T> stream_of_rows(KnnProblem const& problem, Range rows) {
  auto const read = [&problem, rows, train = std::optional<Tensor<T, 2>>(),
                     labels = Buffer<Index>()](Range piece) mutable -> typename KnnStream<T>::Piece {
    EXPECT_LE(piece.size(), problem.piece_rows);
    piece = {rows.begin + piece.begin, rows.begin + piece.end};
    train = train_shard<T>(problem, piece);
    labels = labels_of(piece);
    return {train->view(), view_of(labels)};
  };
  return {rows.size(), problem.features, true, problem.piece_rows, read};
}

template <class T>
void expect_exact(KnnProblem problem, Random& random, Comm const& comm) {
  problem.train = rounded_to<T>(problem.train);
  problem.queries = rounded_to<T>(problem.queries);
  Range const rows = random.parts(problem.rows(), comm.size())[comm.rank()];
  Range const own = random.parts(problem.count(), comm.size())[comm.rank()];
  Index const k = problem.options.k;
  Answer const want = plain_search<Real<T>>(problem, own);
  Tensor<T, 2> const queries({own.size(), problem.features},
                             slice(problem.queries, {problem.count(), problem.features}, {own, {0, problem.features}}));

  std::string const only = problem.options.kernel_name;
  for (std::string const& kernel : kernels_for<T>()) {
    if (!only.empty() && kernel != only) continue;
    SCOPED_TRACE(fmt::format("{}, kernel {}, metric {}, {} x {} x {}, k {}", name_of(element_of<T>()), kernel,
                             static_cast<int>(problem.options.metric), problem.count(), problem.rows(),
                             problem.features, k));
    problem.options.kernel_name = kernel;
    // The train shard and its labels are gone before the run.
    auto knn = problem.piece_rows > 0 ? Knn<T>(Space(), comm, stream_of_rows<T>(problem, rows), problem.options)
                                      : Knn<T>(Space(), comm, train_shard<T>(problem, rows).view(),
                                               view_of(labels_of(rows)), problem.options);
    EXPECT_TRUE(ran(knn.algorithm(), kernel));
    Tensor<Real<T>, 2> const scores({own.size(), k});
    Tensor<Index, 2> const ids({own.size(), k});
    Tensor<Index, 2> const labels({own.size(), k});
    knn.run(Space(), queries.view(), scores.view(), ids.view(), labels.view(), problem.first_query);
    EXPECT_EQ(to_host(Space(), ids.view().data(), own.size() * k), want.ids);
    EXPECT_EQ(to_host(Space(), labels.view().data(), own.size() * k), labels_of(want.ids));
    EXPECT_TRUE(close(scores.values(), want.scores, std::is_same_v<T, double> ? 1e-14 : 1e-7));
  }
}

template KnnStream<float> stream_of_rows(KnnProblem const&, Range);
template void expect_exact<float>(KnnProblem, Random&, Comm const&);
template void expect_exact<double>(KnnProblem, Random&, Comm const&);
template void expect_exact<bfloat16>(KnnProblem, Random&, Comm const&);

}  // namespace shardops::test
