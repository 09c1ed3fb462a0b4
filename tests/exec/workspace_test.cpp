#include "shardops/exec/workspace.hpp"

#include <cmath>
#include <utility>

#include "shardops/exec/team.hpp"
#include "support/testing.hpp"

namespace shardops::test {

void write_indices(Out<double, 3> const& to) {
  for_each(
      Space(), "test::items", grid_of(to),
      KOKKOS_LAMBDA(Index i, Index j, Index k) { to(i, j, k) = static_cast<double>(100 * i + 10 * j + k); });
}

void write_indices_by_teams(Out<double, 3> const& to) {
  for_each_team(
      Space(), "test::teams", grid(side(to, 0), side(to, 1)), 32, 0, KOKKOS_LAMBDA(Team const& team, Index i, Index j) {
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, side(to, 2)),
                             [&](Index k) { to(i, j, k) = static_cast<double>(100 * i + 10 * j + k); });
      });
}

namespace {

TEST(Grid, VisitsEveryIndexOnce) {
  for (auto const write : {write_indices, write_indices_by_teams}) {
    Tensor<double, 3> const values({2, 3, 2});
    write(values.view());
    EXPECT_EQ(values.values(), (std::vector<double>{0, 1, 10, 11, 20, 21, 100, 101, 110, 111, 120, 121}));
  }
}

struct StoreIndices {
  Index* to;
  KOKKOS_FUNCTION void operator()(Index i, Index j) const {
    to[0] = i;
    to[1] = j;
  }
};

TEST(LaunchGrid, DividesExactlyAtAnySize) {
  Random random(5);
  for (int trial = 0; trial < 20'000; ++trial) {
    Index const columns = random.integer(1, Index{1} << random.integer(0, 61));
    Index const rows = (Index{1} << 62) / columns;
    Index const row = random.chance() ? rows - 1 : random.integer(0, rows - 1);
    Index const column = random.chance() ? (columns - 1) * random.integer(0, 1) : random.integer(0, columns - 1);
    Index found[2] = {-1, -1};
    detail::LaunchGrid<2>(grid(rows, columns)).visit(row * columns + column, StoreIndices{found});
    EXPECT_TRUE(found[0] == row && found[1] == column) << row << " " << column << " of " << columns;
  }
}

TEST(Workspace, HoldsWhatItWasSizedForAndNoMore) {
  auto const take_views = [](Workspace& from) { return std::pair{from.take<char>(3), from.take<double>(2, 5)}; };
  Buffer<char> const memory("test", Workspace::bytes_for(take_views));
  EXPECT_EQ(memory.size(), 64 + 80);
  Workspace workspace(memory);
  auto const [letters, reals] = take_views(workspace);
  EXPECT_EQ(letters.data(), memory.data());
  EXPECT_EQ(static_cast<void*>(reals.data()), memory.data() + 64);
  EXPECT_EQ(shape_of(reals), (Shape{2, 5}));
  EXPECT_THROW(workspace.take<char>(1), std::logic_error);
}

TEST(Workspace, GivesEachWorkerAPartOfItsOwn) {
  Buffer<char> const memory("test", 3 * 128);
  Workspace workspace(memory);
  workspace.take<float>(32);
  EXPECT_EQ(workspace.part(1, 100).take<char>(100).data(), memory.data() + 256);
  EXPECT_THROW(workspace.part(0, 100).take<char>(101), std::logic_error);
  EXPECT_THROW(workspace.part(2, 100), std::logic_error);
}

TEST(Workspace, AnAbsurdSizeDoesNotOverflow) {
  constexpr Index huge = Index{1} << 40;
  EXPECT_EQ(Workspace::bytes_for([](Workspace& from) { from.take<double>(huge, huge), from.take<char>(huge, huge); }),
            Index{1} << 61);
}

#ifdef KOKKOS_ENABLE_DEBUG_BOUNDS_CHECK
// The address sanitizer alone would not see it: the memory is the workspace's own.
TEST(Workspace, AnOverrunIntoTheNextViewIsCaught) {
  if (!runs_on_host()) GTEST_SKIP();
  Buffer<char> const memory("test", 256);
  auto const first = Workspace(memory).take<float>(2, 8);
  EXPECT_DEATH([&]() noexcept { first(2, 0) = 1; }(), "");
}
#endif

TEST(Close, TellsNanFromInfinityAndOneInfinityFromTheOther) {
  EXPECT_TRUE(close({NAN, HUGE_VAL, -HUGE_VAL, 1}, {NAN, HUGE_VAL, -HUGE_VAL, 1}, 0));
  EXPECT_FALSE(close({NAN}, {HUGE_VAL}, 1));
  EXPECT_FALSE(close({HUGE_VAL}, {NAN}, 1));
  EXPECT_FALSE(close({-HUGE_VAL}, {HUGE_VAL}, 1));
  EXPECT_FALSE(close({1}, {HUGE_VAL}, 1));
}

}  // namespace
}  // namespace shardops::test
