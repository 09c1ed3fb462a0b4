#include <algorithm>
#include <cmath>
#include <map>

#include "knn/problem.hpp"

namespace shardops::test {
namespace {

/// The lists of all ranks' queries.
struct Neighbours {
  KnnOptions options;
  std::vector<double> scores;
  std::vector<Index> labels;
  std::vector<Index> truth;
};

/// The labels that have a voter, the winner first.
std::vector<Index> plain_ranking(Neighbours const& lists, Index query, Index voters) {
  double const* const scores = &lists.scores[query * lists.options.k];
  double const sign = lists.options.metric == KnnMetric::l2 ? -1 : 1;
  std::map<Index, double> votes;
  for (Index j = 0; j < voters; ++j) {
    votes[lists.labels[query * lists.options.k + j]] +=
        std::exp(sign * (scores[j] - scores[0]) / lists.options.temperature);
  }
  std::vector<Index> ranking;
  ranking.reserve(votes.size());
  for (auto const& vote : votes) ranking.push_back(vote.first);
  std::stable_sort(ranking.begin(), ranking.end(), [&](Index a, Index b) { return votes[a] > votes[b]; });
  return ranking;
}

template <class T>
void expect_plain_vote(Neighbours lists, Random& random) {
  Index const k = lists.options.k;
  auto const count = static_cast<Index>(lists.truth.size());
  auto const votes = static_cast<Index>(lists.options.vote_k.size());
  Range const own = random.parts(count, world().size())[world().rank()];
  KnnHits want{count, std::vector<Index>(votes), std::vector<Index>(votes)};
  std::vector<Index> winners;
  for (Index vote = 0; vote < votes; ++vote) {
    for (Index query = 0; query < count; ++query) {
      std::vector<Index> const ranking = plain_ranking(lists, query, lists.options.vote_k[vote]);
      auto const truth = std::find(ranking.begin(), ranking.end(), lists.truth[query]);
      want.top1[vote] += truth == ranking.begin();
      want.top5[vote] += truth != ranking.end() && truth - ranking.begin() < 5;
      if (own.contains(query)) winners.push_back(ranking[0]);
    }
  }

  Tensor<T, 2> const scores({own.size(), k}, slice(lists.scores, {count, k}, {own, {0, k}}));
  Buffer<Index> const all_labels = to_device("labels", lists.labels);
  Buffer<Index> const truth = to_device("truth", lists.truth);
  auto const labels = view_of(all_labels.data() + own.begin * k, own.size(), k);
  for (Kernel const kernel : kernels()) {
    lists.options.kernel = kernel;
    Knn<T> knn(world(), Tensor<T, 2>({k, 1}).view(), Tensor<Index, 1>({k}).view(), lists.options);
    Tensor<Index, 2> const judged({votes, own.size()});
    Tensor<Index, 2> const unjudged({votes, own.size()});
    knn.vote(Space(), scores.view(), labels, unjudged.view());
    KnnHits const hits =
        knn.vote(Space(), scores.view(), labels, view_of(truth.data() + own.begin, own.size()), judged.view());
    EXPECT_EQ(to_host(Space(), judged.view().data(), votes * own.size()), winners);
    EXPECT_EQ(to_host(Space(), unjudged.view().data(), votes * own.size()), winners);
    EXPECT_EQ(std::tie(hits.queries, hits.top1, hits.top5), std::tie(want.queries, want.top1, want.top5));
  }
}

/// Scores on a coarse grid, so that votes tie.
Neighbours random_lists(Random& random, Index queries, Index k, KnnMetric metric, double temperature) {
  Neighbours lists;
  lists.options = {k, metric, false, {k, 1, random.integer(1, k)}, temperature, 1'000'000, 4};
  auto const any_label = [&] { return label_of(random.integer(0, 13)); };
  for (Index query = 0; query < queries; ++query) {
    double score = 500;
    for (Index j = 0; j < k; ++j) {
      if (random.chance(0.3)) score += metric == KnnMetric::l2 ? 0.25 : -0.25;
      lists.scores.push_back(score);
      lists.labels.push_back(any_label());
    }
    lists.truth.push_back(any_label());
  }
  return lists;
}

TEST(KnnVote, AgreesWithAPlainCount) {
  Random random(21);
  for (KnnMetric const metric : all_metrics) {
    expect_plain_vote<float>(random_lists(random, 25, random.integer(2, 30), metric, 0.7), random);
    expect_plain_vote<double>(random_lists(random, 9, 1, metric, 0.07), random);
  }
  expect_plain_vote<float>(random_lists(random, 3, 600, KnnMetric::cosine, 30), random);
}

TEST(KnnVote, WeightsThatVanishStillCountAsVoters) {
  Random random(22);
  expect_plain_vote<float>(random_lists(random, 30, 9, KnnMetric::l2, 1e-300), random);
}

}  // namespace
}  // namespace shardops::test
