#include "shardops/ops/knn/plan/geometry.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

namespace shardops::knn {
namespace {

TEST(KnnGeometry, EveryRankIsItsPartnersClient) {
  for (int ranks = 1; ranks <= 23; ++ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<Halving> const steps = halvings(ranks, rank);
      EXPECT_LE(steps.size(), std::ceil(std::log2(ranks)));
      EXPECT_EQ(steps.empty() ? 1 : steps.back().own.size(), 1);
      for (std::size_t level = 0; level < steps.size(); ++level) {
        for (Index other = steps[level].other.begin; other < steps[level].other.end; ++other) {
          Halving const theirs = halvings(ranks, static_cast<int>(other)).at(level);
          EXPECT_EQ(theirs.other, steps[level].own);
          EXPECT_EQ(theirs.clients.contains(rank), steps[level].partner == other);
        }
      }
    }
  }
}

TEST(KnnGeometry, AShuffledOrderVisitsEachPlaceOnceAndSeldomSetsARecord) {
  for (Index const count : {1, 2, 3, 10, 64, 547, 4167, 100'000}) {
    ShuffledOrder const order(count);
    std::set<Index> seen;
    Index records = 0;
    for (Index turn = 0; turn < count; ++turn) {
      seen.insert(order.place(turn));
      records += order.place(turn) == *seen.rbegin();
    }
    EXPECT_EQ(seen.size(), count);
    EXPECT_EQ(*seen.rbegin(), count - 1);
    EXPECT_LE(records, 3 + 2 * std::log2(count)) << count;
  }
}

TEST(KnnGeometry, FewQueriesSplitTheRowsAndManySplitThemselves) {
  EXPECT_EQ(task_grid(32, 512, 2, 100).slices, 2);
  EXPECT_EQ(task_grid(1, 512, 64, 5).slices, 4);
  EXPECT_EQ(task_grid(2048, 512, 2, 100).slices, 1);
  EXPECT_EQ(task_grid(2048, 512, 2, 100).block, 512);
  EXPECT_EQ(task_grid(1100, 512, 2, 100).block, 288);
}

}  // namespace
}  // namespace shardops::knn
