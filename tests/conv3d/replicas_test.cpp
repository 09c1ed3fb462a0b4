#include "shardops/ops/conv3d/plan/replicas.hpp"

#include <gmock/gmock.h>

#include "conv3d/plain.hpp"

namespace shardops::conv3d {
namespace {

Geometry padded_cubes(Shape const& x) {
  Conv3dOptions options;
  options.padding = {1, 1, 1};
  return geometry_of(x, {x[1], x[1], 3, 3, 3}, options);
}

struct Load {
  int busy_ranks = 0;
  /// The most of y on a rank, over an even share.
  double imbalance = 0;
  double sent_bytes = 0;
};

Load load_of(Geometry const& geometry, std::vector<Conv3dReplica> const& list, int ranks) {
  EvenReplicas const replicas(geometry, list, Element::float32, {});
  Load load;
  Index covered = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    auto const place = replicas.place_of(rank);
    Index const outputs = volume(place.decomposition.output_box(place.rank));
    covered += outputs;
    load.busy_ranks += place.decomposition.pieces(place.rank).empty() ? 0 : 1;
    load.imbalance = greater(load.imbalance, real(outputs * ranks) / real(volume(geometry.output_shape())));
    load.sent_bytes = greater(load.sent_bytes, place.decomposition.cost(place.rank).sent_bytes);
  }
  EXPECT_EQ(covered, volume(geometry.output_shape()));
  EXPECT_EQ(replicas.place_of(ranks - 1).samples.end, geometry.batch);
  return load;
}

Load cheapest_load(Shape const& x, int ranks) {
  return load_of(padded_cubes(x), cheapest_replicas(padded_cubes(x), ranks), ranks);
}

TEST(Replicas, SamplesAreSplitFirstAndSendNothing) {
  for (int const ranks : {2, 7, 128, 512}) {
    Load const load = cheapest_load({512, 64, 16, 32, 32}, ranks);
    EXPECT_EQ(load.busy_ranks, ranks);
    EXPECT_EQ(load.sent_bytes, 0) << ranks;
  }
  EXPECT_EQ(cheapest_load({5, 4, 6, 12, 12}, 4).sent_bytes, 0);
}

TEST(Replicas, OtherSplitsServeTheRanksThatAreLeft) {
  Load const load = cheapest_load({512, 64, 16, 32, 32}, 4096);
  EXPECT_EQ(load.busy_ranks, 4096);
  EXPECT_EQ(load.imbalance, 1);
  EXPECT_EQ(cheapest_conv3d_replicas({512, 64, 16, 32, 32}, {64, 64, 3, 3, 3}, {}, 4096).size(), 512U);
  EXPECT_EQ(cheapest_load({3, 4, 6, 12, 12}, 8).busy_ranks, 8);
}

TEST(Replicas, MuchWorkIsSharedEvenlyWhereRanksDoNotDivideTheSamples) {
  for (auto const& [samples, ranks] : {std::pair(3, 8), std::pair(5, 4), std::pair(3, 2), std::pair(100, 64)}) {
    Load const load = cheapest_load({samples, 128, 16, 64, 64}, ranks);
    EXPECT_EQ(load.busy_ranks, ranks);
    EXPECT_LT(load.imbalance, 1.2) << samples << ' ' << ranks;
  }
}

TEST(Replicas, SpaceSplitsSeveralAxesOnlyWhereOneIsTooShort) {
  Geometry const geometry = padded_cubes({1, 64, 16, 32, 32});
  EXPECT_NE(replicas_by_space(geometry, 4)[0].partition, Conv3dPartition::blocks);
  for (int const ranks : {64, 256, 257}) {
    EXPECT_GE(load_of(geometry, replicas_by_space(geometry, ranks), ranks).busy_ranks, ranks - 1);
  }
}

/// With more ranks than a test can start.
TEST(BlockGrid, HalosMatchCoverWhatIsReadAndAreCounted) {
  if (test::world().size() > 1) GTEST_SKIP();
  test::Random random(11);
  for (int trial = 0; trial < 60; ++trial) {
    test::Convolution const problem = test::random_convolution(random);
    SCOPED_TRACE(problem.describe());
    Geometry const geometry = geometry_of(problem.x_shape, problem.weight_shape, problem.options);
    std::array<std::vector<Range>, 3> sides;
    for (int axis = 0; axis < 3; ++axis) {
      sides[axis] = random.parts(problem.x_shape[2 + axis], static_cast<int>(random.integer(1, 4)));
    }
    BlockGrid const blocks(geometry, sides, real(random.integer(1, volume(problem.x_shape))));
    Range const channels{0, blocks.channels()};
    std::map<std::tuple<int, int, Index>, Box> sent;
    std::map<std::tuple<int, int, Index>, Box> received;
    for (int rank = 0; rank < blocks.ranks(); ++rank) {
      Buffers const buffers = blocks.buffers(rank);
      Index all_sent = 0;
      Index computed = 0;
      for (Index round = 0; round < blocks.rounds(); ++round) {
        Index outgoing = 0;
        Index incoming = 0;
        for (Halo const& halo : blocks.halos_sent(rank, round)) {
          outgoing += volume(sent[{rank, halo.peer, round}] = halo.patch.box(channels));
        }
        for (Halo const& halo : blocks.halos_received(rank, round)) {
          incoming += volume(received[{halo.peer, rank, round}] = halo.patch.box(channels));
        }
        Box const needed = blocks.needed(rank, round).box(channels);
        ASSERT_EQ(incoming + volume(intersect(needed, blocks.input_patch(rank).box(channels))), volume(needed));
        ASSERT_LE(outgoing, buffers.outgoing);
        ASSERT_LE(incoming, buffers.incoming);
        ASSERT_LE(blocks.lone_axis() < 0 && incoming > 0 ? volume(needed) : incoming, buffers.assembled);
        all_sent += outgoing;
        computed += blocks.slab(rank, round).size();
      }
      ASSERT_EQ(blocks.sent_values(rank), all_sent);
      ASSERT_EQ(computed, blocks.output_patch(rank).size());
    }
    ASSERT_TRUE(sent == received);
  }
}

}  // namespace
}  // namespace shardops::conv3d
