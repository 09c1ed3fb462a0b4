#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/ops/knn/device/top_k.hpp"

namespace shardops::knn {

/// A batch as its teams see it. Each query has a list of candidates for every `slices`-th strip of a tile.
template <class T>
struct TeamBatch {
  using R = Real<T>;
  using Selection = TeamTopK<R, TeamRescore<T>>;

  TrainRows<T> train;
  Queries<T> queries;
  /// [slices, queries], and [slices, queries, capacity].
  Out<TopK<R>, 2> top_k;
  Out<Candidate<R>, 3> candidates;
  Index prune_at;

  static Index scratch() { return Selection::scratch(); }
  KOKKOS_FUNCTION Out<Candidate<R>, 1> list(Index slice, Index query) const {
    return Kokkos::subview(candidates, slice, query, Kokkos::ALL());
  }
  KOKKOS_FUNCTION Selection selection(Team const& team, TeamRescore<T> const& rescore, Index slice, Index query) const {
    return {team, rescore, top_k(slice, query), list(slice, query), train.k, prune_at};
  }
};

template <class R>
void clear_top_k(Space const& space, Out<TopK<R>, 2> top_k) {
  for_each(
      space, "shardops::knn::clear_top_k", grid_of(top_k),
      KOKKOS_LAMBDA(Index slice, Index query) { top_k(slice, query) = TopK<R>(); });
}

/// The rows less the centre, in `room`; or the rows themselves if there is none.
template <class T>
Matrix<T const> centered(Space const& space, In<T, 2> rows, In<Real<T>, 1> center, Out<T, 2> room) {
  if (center.size() == 0) return matrix_of(rows);
  for_each(
      space, "shardops::knn::stage", grid_of(rows),
      KOKKOS_LAMBDA(Index i, Index j) { room(i, j) = static_cast<T>(rows(i, j) - center(j)); });
  return matrix_of(rows_of(room, {0, side(rows, 0)}));
}

/// `products` are [queries, the train rows from `first_row`].
template <class T>
void select_from_tile(Space const& space, TeamBatch<T> const& batch, In<Real<T>, 2> products, Index first_row) {
  ShuffledOrder const order(ceil_div(side(products, 1), team_strip));
  for_each_team(
      space, "shardops::knn::select", grid_of(batch.top_k), team_threads, batch.scratch(),
      KOKKOS_LAMBDA(Team const& team, Index slice, Index query) {
        auto const terms = batch.queries.terms(query);
        TeamRescore<T> const rescore{batch.train, batch.queries, query};
        auto selection = batch.selection(team, rescore, slice, query);
        for (Index turn = slice; turn < order.count(); turn += side(batch.top_k, 0)) {
          selection.offer(piece({0, side(products, 1)}, team_strip, order.place(turn)), [&](Index j) {
            return terms.candidate(batch.train.metric, products(query, j), batch.train.terms(first_row + j),
                                   first_row + j);
          });
        }
        team.team_barrier();
        Kokkos::single(Kokkos::PerTeam(team), [&] { batch.top_k(slice, query) = selection.state(); });
      });
}

/// Joins each query's lists of candidates in the first, and writes its neighbours.
template <class T>
void finish_top_k(Space const& space, TeamBatch<T> const& batch, Neighbours<Real<T>> const& lists) {
  for_each_team(
      space, "shardops::knn::finish", grid(side(batch.top_k, 1)), team_threads, batch.scratch(),
      KOKKOS_LAMBDA(Team const& team, Index query) {
        TeamRescore<T> const rescore{batch.train, batch.queries, query};
        auto selection = batch.selection(team, rescore, 0, query);
        for (Index slice = 1; slice < side(batch.top_k, 0); ++slice) {
          Range const held{0, batch.top_k(slice, query).count};
          for (Index strip = 0; strip * team_strip < held.end; ++strip) {
            selection.offer(piece(held, team_strip, strip), [&](Index i) { return batch.candidates(slice, query, i); });
          }
        }
        selection.prune();
        selection.rescore_all();
        auto const best = batch.list(0, query);
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, batch.train.k), [&](Index place) {
          batch.train.write(lists, query, place, best, selection.state().count);
        });
      });
}

namespace {

/// One large GEMM at a time, and then a team for each query and slice of its products.
template <class T>
class DeviceTiles final : public KnnKernel<T> {
  using R = Real<T>;

 public:
  static KernelMemory memory(Problem const& problem) {
    return {0, Workspace::bytes_for([&](Workspace& workspace) { return Views(problem, workspace); })};
  }

  DeviceTiles(Space const& /*space*/, Problem problem) : problem_(std::move(problem)) {}

  std::string method() const override { return "gemm screen, exact rescoring (team)"; }

  void run(Space const& space, TrainRows<T> const& train, Queries<T> const& queries, Neighbours<R> const& lists,
           Workspace workspace, Progress& progress) const override {
    Views const views(problem_, workspace);
    Index const count = side(queries.rows, 0);
    Index const fitting = lesser(side(views.staged_rows, 0), side(views.products, 0) / count);
    Index const width = fitting < problem_.rows && fitting > team_strip ? fitting / team_strip * team_strip : fitting;
    Index const slices = clamped<Index>(width / team_strip, 1, lesser(side(views.top_k, 0) / count, most_slices));
    TeamBatch<T> const batch{train, queries, reshaped(views.top_k, slices, count),
                             reshaped(views.candidates, slices, count, side(views.candidates, 1)), views.prune_at};
    clear_top_k<R>(space, batch.top_k);
    Matrix<T const> const factor = centered<T>(space, queries.rows, train.center, views.staged_queries);

    ShuffledOrder const order(ceil_div(problem_.rows, width));
    for (Index turn = 0; turn < order.count(); ++turn) {
      Range const rows = piece({0, problem_.rows}, width, order.place(turn));
      Matrix<T const> const tile = centered<T>(space, rows_of(train.rows, rows), train.center, views.staged_rows);
      auto const products = reshaped(views.products, count, rows.size());
      gemm<T>(space, {factor, Factor::plain, tile, Factor::transposed, matrix_of(products)});
      select_from_tile<T>(space, batch, products, rows.begin);
      progress.advance(count * rows.size());
    }
    finish_top_k(space, batch, lists);
  }

 private:
  /// The most teams that share a query, and enough in all to fill a GPU.
  static constexpr Index most_slices = 16;
  static constexpr Index most_teams = 2048;

  struct Views {
    Views(Problem const& problem, Workspace& workspace)
        : prune_at(lesser(greater(2 * lesser(problem.listed(), problem.rows), team_strip), problem.rows) + 1) {
      Index const capacity = prune_at - 1 + team_strip;
      Index const teams = lesser(most_teams, problem.batch * clamped<Index>(problem.rows / team_strip, 1, most_slices));
      Index const lists = greater(problem.batch, problem.fitting<Candidate<R>>(0.3, capacity, teams));
      Index const staged = problem.centered() ? problem.features : 0;
      Index const tile_rows = problem.fitting<R>(0.2, greater<Index>(staged, 1), lesser(problem.rows, Index{1} << 30));
      top_k = workspace.take<TopK<R>>(lists);
      candidates = workspace.take<Candidate<R>>(lists, capacity);
      staged_queries = workspace.take<T>(problem.batch, staged);
      staged_rows = workspace.take<T>(tile_rows, staged);
      products = workspace.take<R>(greater(problem.batch, problem.fitting<R>(0.4, 1, tile_rows * problem.batch)));
    }

    /// A list of candidates is pruned when it has this many, and has room for those of one more strip.
    Index prune_at;
    /// At least one list for each query of a batch. A short batch gives each query several.
    Out<TopK<R>, 1> top_k;
    Out<Candidate<R>, 2> candidates;
    /// Without columns unless the problem is centred.
    Out<T, 2> staged_queries;
    Out<T, 2> staged_rows;
    Out<R, 1> products;
  };

  Problem problem_;
};

}  // namespace

Entry device_tiles() { return Entry::of<DeviceTiles>("device_tiles", Kernel::team); }

}  // namespace shardops::knn
