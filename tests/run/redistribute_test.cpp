#include "shardops/run/redistribute.hpp"

#include <numeric>

#include "support/testing.hpp"

namespace shardops::test {
namespace {

/// Two axes cut at random, and the blocks dealt at random, so that a rank may have many or none.
Layout random_layout(Random& random, Shape const& shape, int ranks) {
  std::vector<std::vector<Box>> dealt(ranks);
  auto const last = static_cast<Index>(shape.size()) - 1;
  Index const first_axis = random.integer(0, last - 1);
  Index const second_axis = random.integer(first_axis + 1, last);
  auto const columns = random.parts(shape[second_axis], 3);
  for (Range const row : random.parts(shape[first_axis], 3)) {
    for (Range const column : columns) {
      Box& box = dealt[random.integer(0, ranks - 1)].emplace_back(whole(shape));
      box[first_axis] = row;
      box[second_axis] = column;
    }
  }
  return [dealt](int rank) { return dealt[rank]; };
}

/// Each element of the whole tensor is its own index.
std::vector<double> values_of(run::Port const& port) {
  std::vector<double> all(volume(port.shape));
  std::iota(all.begin(), all.end(), 0);
  std::vector<double> own;
  for (Box const& box : port.layout(world().rank())) {
    auto const part = slice(all, port.shape, box);
    own.insert(own.end(), part.begin(), part.end());
  }
  return own;
}

run::Shard shard_of(run::Port const& port) {
  auto const values = values_of(port);
  std::vector<float> const narrow(values.begin(), values.end());
  Buffer<char> const memory("test", 4 * static_cast<Index>(values.size()));
  copy_to_device(Space(), memory.data(), narrow.data(), memory.size());
  return {Element::float32, port.layout(world().rank()), memory};
}

template <class T>
void check_move(run::Port const& from, run::Port const& to, Index piece) {
  Index const sent_before = world().sent_bytes();
  run::Shard const moved = run::redistribute(world(), from, shard_of(from), to, piece);
  auto const got = to_host(Space(), moved.data<T>(), moved.size());
  EXPECT_EQ(std::vector<double>(got.begin(), got.end()), rounded_to<T>(values_of(to)));
  double balance = run::forecast_move(from, to, world().rank(), piece).received_bytes -
                   static_cast<double>(world().sent_bytes() - sent_before);
  world().sum(&balance, 1);
  EXPECT_EQ(balance, 0);
}

TEST(Redistribute, MovesBetweenAnyTwoLayoutsAndTypes) {
  Random random(3);
  int const ranks = world().size();
  for (int trial = 0; trial < 20; ++trial) {
    Shape const shape{random.integer(1, 6), random.integer(1, 9), random.integer(1, 11)};
    run::Port const from{"y", shape, Element::float32, random_layout(random, shape, ranks)};
    Shape const longer{1, shape[0], shape[1], shape[2]};
    Index const piece = random.integer(5, 200);
    check_move<float>(from, {"x", shape, Element::float32, random_layout(random, shape, ranks)}, piece);
    check_move<bfloat16>(from, {"x", longer, Element::bfloat16, random_layout(random, longer, ranks)}, piece);
    check_move<double>(from, {"x", shape, Element::float64, replicated(shape)}, piece);
  }
}

TEST(Redistribute, SharesTheMemoryOfAnUnchangedShard) {
  run::Port const port{"y", {9, 2}, Element::float32, split_along({9, 2}, 0, world().size())};
  run::Shard const own = shard_of(port);
  EXPECT_EQ(run::redistribute(world(), port, own, port).memory.data(), own.memory.data());
}

}  // namespace
}  // namespace shardops::test
