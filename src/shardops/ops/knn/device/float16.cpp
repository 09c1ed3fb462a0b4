#include <optional>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/ops/knn/device/screen_select.hpp"

namespace shardops::knn {

template <class T>
void gather_queries(Space const& space, In<int, 1> which, Queries<T> const& all, Out<T, 2> rows,
                    Out<QueryTerms<float>, 1> terms) {
  for_each(
      space, "shardops::knn::gather_queries", grid_of(rows), KOKKOS_LAMBDA(Index i, Index j) {
        rows(i, j) = all.rows(which(i), j);
        if (j == 0) terms(i) = all.terms(which(i));
      });
}

inline void scatter_neighbours(Space const& space, In<int, 1> which, Neighbours<float> const& some,
                               Neighbours<float> const& all) {
  for_each(
      space, "shardops::knn::scatter_neighbours", grid_of(some.ids), KOKKOS_LAMBDA(Index i, Index place) {
        all.set(which(i), place, some.scores(i, place), some.ids(i, place),
                side(all.labels, 1) > 0 ? some.labels(i, place) : 0);
      });
}

namespace {

/// Screens in float16, and leaves to device_tiles the queries for which that is too coarse.
template <class T>
class DeviceFloat16 final : public KnnKernel<T> {
 public:
  static bool applies(Problem const& problem) { return problem.features <= 16384 && problem.rows <= Index{1} << 27; }
  static bool pays(Problem const& /*problem*/) { return has_tensor_cores(); }
  static KernelMemory memory(Problem const& problem) {
    Index const screen = Workspace::bytes_for([&](Workspace& workspace) { return ScreenViews(problem, workspace); });
    Index const rest = Workspace::bytes_for([&](Workspace& workspace) {
      RetryViews const taken(problem, workspace);
      workspace.take_part(device_tiles().memory(retried(problem)).workspace_bytes);
    });
    Index const copy = screen_rows(problem.rows) * screen_depth(problem.features) * Index{sizeof(float16)};
    return {static_cast<double>(copy + problem.features * Index{sizeof(double)}), greater(screen, rest)};
  }

  DeviceFloat16(Space const& space, Problem const& problem)
      : problem_(problem), retry_(device_tiles().make<T>(space, retried(problem))) {}

  std::string method() const override { return "float16 gemm screen, exact rescoring (team)"; }

  void set_train(Space const& space, TrainRows<T> const& train) override { packed_.emplace(space, train); }

  void run(Space const& space, TrainRows<T> const& train, Queries<T> const& queries, Neighbours<float> const& lists,
           Workspace workspace, Progress& progress) const override {
    if (problem_.rows == 0) return retry_->run(space, train, queries, lists, workspace, progress);
    Range const missed{0, screen(space, train, queries, lists, workspace, progress)};
    if (missed.empty()) return;
    RetryViews const views(problem_, workspace);
    Out<T, 2> const rows = rows_of(views.queries, missed);
    gather_queries<T>(space, views.missed.queries, queries, rows, views.terms);
    Progress uncounted(missed.end * problem_.rows);
    retry_->run(space, train, {rows, views.terms}, views.lists.part(missed), workspace, uncounted);
    scatter_neighbours(space, views.missed.queries, views.lists.part(missed), lists);
  }

 private:
  static Problem retried(Problem problem) {
    problem.options.workspace_bytes = lesser(problem.options.workspace_bytes / 4 * 3, Index{1} << 29);
    return problem;
  }

  /// It comes first in both layouts of the workspace.
  static MissedQueries take_missed(Problem const& problem, Workspace& workspace) {
    return {workspace.take<int>(1), workspace.take<int>(problem.batch)};
  }

  struct ScreenViews {
    ScreenViews(Problem const& problem, Workspace& workspace)
        : missed(take_missed(problem, workspace)),
          // Tiles of over 2^28 bounds are no faster.
          width(screen_tile *
                problem.fitting<float16>(0.4, screen_tile * problem.batch,
                                         lesser(screen_rows(problem.rows), (1 << 28) / problem.batch) / screen_tile)),
          sample(problem.rows, problem.listed(), width),
          queries(workspace.take<float16>(problem.batch, screen_depth(problem.features))),
          lists{workspace.take<ScreenQuery>(problem.batch),
                workspace.take<std::uint16_t>(problem.batch, sample.capacity),
                workspace.take<int>(problem.batch, sample.capacity)},
          shortlists(workspace.take<ScoredRow>(problem.batch, sample.shortlist)),
          bounds(workspace.take<float16>(problem.batch * width)) {}

    MissedQueries missed;
    /// The rows of a tile, for a full batch.
    Index width;
    ScreenSample sample;
    Out<float16, 2> queries;
    ScreenLists lists;
    Out<ScoredRow, 2> shortlists;
    Out<float16, 1> bounds;
  };

  struct RetryViews {
    RetryViews(Problem const& problem, Workspace& workspace)
        : missed(take_missed(problem, workspace)),
          queries(workspace.take<T>(problem.batch, problem.features)),
          terms(workspace.take<QueryTerms<float>>(problem.batch)),
          lists(Neighbours<float>::take(problem, workspace)) {}

    MissedQueries missed;
    Out<T, 2> queries;
    Out<QueryTerms<float>, 1> terms;
    Neighbours<float> lists;
  };

  /// Returns how many queries it missed, for which it waits.
  Index screen(Space const& space, TrainRows<T> const& train, Queries<T> const& queries, Neighbours<float> const& lists,
               Workspace workspace, Progress& progress) const {
    ScreenViews const views(problem_, workspace);
    Index const count = side(queries.rows, 0);
    In<float16, 2> const rows = packed_->rows();
    Out<float16, 2> const factor = rows_of(views.queries, {0, count});
    packed_->pack_queries(space, queries.rows, factor, views.lists.queries);

    auto const bounds_of = [&](Range places) {
      Out<float16, 2> const bounds = reshaped(views.bounds, count, places.size());
      gemm_rounded<float16>(space, {matrix_of(factor), Factor::plain, matrix_of(rows_of(rows, places)),
                                    Factor::transposed, matrix_of(bounds), float16(bound_scale)});
      if (places.begin == 0) set_thresholds(space, views.sample, factor, rows, bounds, views.lists, views.missed);
      return bounds;
    };
    bool const fused = side(rows, 0) >= 16 * views.sample.size && can_fuse(count, side(rows, 1));
    if (fused) bounds_of({0, views.sample.size});
    Index const width = screen_tile * (side(views.bounds, 0) / count / screen_tile);
    for_pieces(side(rows, 0), fused ? Index{1} << 24 : width, [&](Range places) {
      if (fused) {
        filter_fused(space, factor, rows_of(rows, places), places.begin, views.lists);
      } else {
        filter_bounds(space, bounds_of(places), places.begin, views.lists);
      }
      progress.advance(count * intersect(places, {0, problem_.rows}).size());
    });
    rescore_candidates<T>(space, train, queries, packed_->order(), views.lists, views.shortlists, lists, views.missed);
    return to_host(space, views.missed.count.data(), 1)[0];
  }

  Problem problem_;
  std::unique_ptr<KnnKernel<T>> retry_;
  std::optional<ScreenRows<T>> packed_;
};

/// Nothing is made of this, as the screen does not cover float64's range.
template <>
class DeviceFloat16<double> final : public KnnKernel<double> {
 public:
  static bool applies(Problem const& /*problem*/) { return false; }
  DeviceFloat16(Space const& /*space*/, Problem const& /*problem*/) {}
  std::string method() const override { return {}; }
  void run(Space const& /*space*/, TrainRows<double> const& /*train*/, Queries<double> const& /*queries*/,
           Neighbours<double> const& /*lists*/, Workspace /*workspace*/, Progress& /*progress*/) const override {}
};

}  // namespace

Entry device_float16() { return Entry::of<DeviceFloat16>("device_float16", Kernel::team); }

}  // namespace shardops::knn
