#include "shardops/ops/knn/search.hpp"
#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/ops/knn/device/pool.hpp"

namespace shardops::knn {

/// A batch as its teams see it. Pool `slice * queries + query` serves every `slices`-th strip of a tile.
template <class T>
struct TeamBatch {
  using R = Real<T>;
  using Selection = TeamPool<R, TeamRescore<T>>;

  Shard<T> shard;
  Queries<T> queries;
  Pool<R>* heads;
  Candidate<R>* candidates;
  Index crowded;
  Index capacity;
  Index slices;

  static Index scratch() { return TeamRescore<T>::scratch() + Selection::scratch(); }
  KOKKOS_FUNCTION Index pools() const { return slices * queries.rows.rows; }
  KOKKOS_FUNCTION Selection selection(Team const& team, TeamRescore<T> const& rescore, Index pool) const {
    return {team, rescore, heads[pool], candidates + pool * capacity, shard.k, crowded};
  }
};

template <class R>
void empty_pools(Space const& space, Pool<R>* heads, Index count) {
  for_each(
      space, "shardops::knn::empty_pools", count, KOKKOS_LAMBDA(Index pool) { heads[pool] = Pool<R>(); });
}

/// The rows less the centre, in `room`; or the rows themselves if there is none.
template <class T>
Matrix<T const> centered(Space const& space, Matrix<T const> rows, Real<T> const* center, T* room) {
  if (center == nullptr) return rows;
  for_each(
      space, "shardops::knn::stage", rows.rows * rows.columns,
      KOKKOS_LAMBDA(Index i) { room[i] = static_cast<T>(rows.data[i] - center[i % rows.columns]); });
  return {room, rows.rows, rows.columns};
}

template <class T>
void select_from_tile(Space const& space, TeamBatch<T> batch, Matrix<Real<T> const> tile, Index first_row) {
  Scramble const order(ceil_div(tile.columns, team_strip));
  for_each_team(
      space, "shardops::knn::select", batch.pools(), team_threads, batch.scratch(),
      KOKKOS_LAMBDA(Team const& team, Index pool) {
        Index const query = pool % tile.rows;
        auto const terms = batch.queries.terms[query];
        TeamRescore<T> const rescore(team, batch.shard, batch.queries, query);
        auto selection = batch.selection(team, rescore, pool);
        for (Index turn = pool / tile.rows; turn < order.count(); turn += batch.slices) {
          selection.offer(piece({0, tile.columns}, team_strip, order.place(turn)), [&](Index j) {
            return terms.candidate(batch.shard.metric, tile(query, j), batch.shard.terms[first_row + j], first_row + j);
          });
        }
        team.team_barrier();
        Kokkos::single(Kokkos::PerTeam(team), [&] { batch.heads[pool] = selection.state(); });
      });
}

/// Joins each query's pools in the first, and writes its list.
template <class T>
void finish_pools(Space const& space, TeamBatch<T> batch, Lists<Real<T>> lists) {
  Index const count = batch.queries.rows.rows;
  for_each_team(
      space, "shardops::knn::finish", count, team_threads, batch.scratch(),
      KOKKOS_LAMBDA(Team const& team, Index query) {
        TeamRescore<T> const rescore(team, batch.shard, batch.queries, query);
        auto selection = batch.selection(team, rescore, query);
        for (Index other = query + count; other < batch.pools(); other += count) {
          Range const held{0, batch.heads[other].count};
          for (Index strip = 0; strip * team_strip < held.end; ++strip) {
            selection.offer(piece(held, team_strip, strip),
                            [&](Index i) { return batch.candidates[other * batch.capacity + i]; });
          }
        }
        selection.prune();
        selection.settle();
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, batch.shard.k), [&](Index place) {
          batch.shard.write(lists, query, place, batch.candidates + query * batch.capacity, selection.state().count);
        });
      });
}

namespace {

template <class T>
class TeamSearch final : public Search<T> {
 public:
  using R = Real<T>;

  TeamSearch(Shard<T> const& shard, Sizes const& sizes)
      : shard_(shard),
        sizes_(sizes),
        pools_(sizes),
        staged_queries_("shardops::knn::staged_queries", sizes.staged ? sizes.batch * shard.rows.columns : 0),
        staged_rows_("shardops::knn::staged_rows", sizes.staged ? sizes.tile_rows * shard.rows.columns : 0),
        tile_("shardops::knn::tile", sizes.tile_products) {}

  void run(Space const& space, Queries<T> const& queries, Lists<R> const& lists, Progress& progress) override {
    Index const count = queries.rows.rows;
    Index const fitting = lesser(sizes_.tile_rows, sizes_.tile_products / count);
    Index const width =
        fitting < shard_.rows.rows && fitting > team_strip ? fitting / team_strip * team_strip : fitting;
    Index const slices = clamped<Index>(width / team_strip, 1, lesser(sizes_.pools / count, Index{most_team_slices}));
    TeamBatch<T> const batch{shard_,          queries, pools_.heads.data(), pools_.candidates.data(), sizes_.crowded,
                             sizes_.capacity, slices};
    empty_pools(space, batch.heads, batch.pools());
    Matrix<T const> const factor = centered(space, queries.rows, shard_.center, staged_queries_.data());

    Scramble const order(ceil_div(shard_.rows.rows, width));
    for (Index turn = 0; turn < order.count(); ++turn) {
      Range const rows = piece({0, shard_.rows.rows}, width, order.place(turn));
      Matrix<T const> const train = centered(space, shard_.rows.block(rows), shard_.center, staged_rows_.data());
      Matrix<R> const tile(tile_.data(), count, rows.size());
      gemm<T>(space, {factor, Factor::plain, train, Factor::transposed, tile});
      select_from_tile<T>(space, batch, tile, rows.begin);
      progress.advance(count * rows.size());
    }
    finish_pools(space, batch, lists);
  }

 private:
  Shard<T> shard_;
  Sizes sizes_;
  PoolBuffers<R> pools_;
  Buffer<T> staged_queries_;
  Buffer<T> staged_rows_;
  Buffer<R> tile_;
};

}  // namespace

template <class T>
std::unique_ptr<Search<T>> make_team_search(Shard<T> const& shard, Sizes const& sizes) {
  return std::make_unique<TeamSearch<T>>(shard, sizes);
}

template std::unique_ptr<Search<float>> make_team_search(Shard<float> const&, Sizes const&);
template std::unique_ptr<Search<double>> make_team_search(Shard<double> const&, Sizes const&);
template std::unique_ptr<Search<bfloat16>> make_team_search(Shard<bfloat16> const&, Sizes const&);

}  // namespace shardops::knn
