#include <gtest/gtest.h>

#include <map>

#include "shardops/ops/siglip/plan/ring.hpp"
#include "shardops/ops/siglip/plan/sizing.hpp"
#include "shardops/ops/siglip/plan/tile_grid.hpp"
#include "support/testing.hpp"

namespace shardops::siglip {
namespace {

TEST(SiglipRing, EveryRankMeetsEveryOtherRowOnce) {
  std::vector<Index> const rows{7, 0, 12, 1, 5, 9};
  for (Index const limit : {1, 4, 100}) {
    for (int rank = 0; rank < 6; ++rank) {
      Ring const ring(rows, rank, limit);
      std::map<std::pair<Index, Index>, int> met;
      for (Index step = 0; step < ring.steps(); ++step) {
        EXPECT_LE(total_rows(ring.received(step)), 2 * chunk_rows(12, limit));
        for (int way = 0; way < 2; ++way) {
          Range const received = ring.received(step)[way].rows;
          Ring const sender(rows, ring.previous(way), limit);
          EXPECT_EQ(received, (ring.starts_lap(step) ? sender.own(step) : sender.received(step - 1))[way].rows);
          Index const owner = (rank + 6 - directions[way] * (step % 5 + 1)) % 6;
          for (Index row = received.begin; row < received.end; ++row) EXPECT_EQ((++met[{owner, row}]), 1);
        }
      }
      EXPECT_EQ(static_cast<Index>(met.size()), 34 - rows[rank]);
    }
  }
}

TEST(SiglipTiles, EachTileFollowsTheLastInItsRowAndColumn) {
  for (Index const rows : {1, 64, 200, 330}) {
    for (Index const columns : {1, 130, 330, 700}) {
      TileGrid const grid(rows, columns, 64, 128, 3, true);
      std::map<Index, Index> last_in_row;
      std::map<Index, Index> last_in_column;
      Index pairs = 0;
      for (Index number = 0; number < grid.size(); ++number) {
        Tile const tile = grid.tile(number);
        pairs += tile.rows.size() * tile.columns.size();
        Index& row = last_in_row.try_emplace(tile.rows.begin, -1).first->second;
        Index& column = last_in_column.try_emplace(tile.columns.begin, -1).first->second;
        Index const first = greater<Index>(grid.predecessors(number)[0], -1);
        Index const second = greater<Index>(grid.predecessors(number)[1], -1);
        EXPECT_TRUE((first == row && second == column) || (first == column && second == row)) << rows << " " << columns;
        row = column = number;
      }
      EXPECT_EQ(pairs, rows * columns);
    }
  }
}

TEST(SiglipSizing, WorkspaceIsFlatHoweverLargeTheJob) {
  for (Kernel const kernel : test::kernels()) {
    for (Element const element : {Element::float32, Element::float64, Element::bfloat16}) {
      for (Index const features : {1, 128, 1152, 100'000}) {
        Problem problem{{}, element, features, 4};
        problem.options.gradients = true;
        problem.options.kernel = kernel;
        double const partial_sums = element == Element::float64 ? 0 : 2.0 * 16384 * 4 * static_cast<double>(features);
        EXPECT_LE(cost_of(problem, Index{1} << 34, 0).workspace_bytes - partial_sums,
                  1.001 * problem.options.workspace_bytes);
      }
    }
  }
}

}  // namespace
}  // namespace shardops::siglip
