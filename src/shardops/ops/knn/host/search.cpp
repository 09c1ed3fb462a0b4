#include "shardops/ops/knn/host/search.hpp"

#include "shardops/ops/knn/host/block_task.hpp"

namespace shardops::knn {
namespace {

/// A task takes the rows in chunks of this many.
constexpr Index chunk_rows = 480;
/// Multiplications in one task, which then takes well under a second.
constexpr Index task_size = Index{1} << 35;

}  // namespace

template <class T>
KernelMemory HostSearch<T>::memory_with(Problem const& problem, HostTiling const& tiling) {
  return {0, Workspace::bytes_for(
                 [&](Workspace& all) { return HostViews<Real<T>>(problem, tiling, stages(problem), all); })};
}

template <class T>
void HostSearch<T>::run(Space const& space, TrainRows<T> const& train, Queries<T> const& queries,
                        Neighbours<Real<T>> const& lists, Workspace workspace, Progress& progress) const {
  space.fence();
  HostBatch<T> batch{train, queries, {problem_, tiling_, stages(problem_), workspace}};
  Index const count = side(queries.rows, 0);
  ShuffledOrder const order(ceil_div(problem_.rows, chunk_rows));
  // Where k is a large share of the rows, a filter spends its time on hits, which each slice has anew.
  bool const has_many_hits = tiling_.filters && problem_.rows / 128 < train.k;
  TaskGrid const tasks =
      task_grid(count, tiling_.block, host_workers(), lesser(side(batch.views.top_k, 0) / count, order.count()),
                has_many_hits ? query_lanes : 64);
  for (Index list = 0; list < count * tasks.slices; ++list) {
    batch.views.top_k(list) = {};
    if (queries.floors.size() > 0) batch.views.top_k(list).threshold.score = queries.floors(list % count, 0);
  }
  batch.stage_queries();

  Index const turns_per_launch = tasks.slices * ceil_div(task_size, tasks.block * chunk_rows * problem_.features);
  for_pieces(order.count(), turns_per_launch, [&](Range turns) {
    host_for("shardops::knn::search", ceil_div(count, tasks.block) * tasks.slices, [&](Index task, int worker) {
      Range const block = piece({0, count}, tasks.block, task / tasks.slices);
      Index const slice = task % tasks.slices;
      Index turn = turns.begin + slice;
      auto const next_chunk = [&] {
        Range const chunk = turn < turns.end ? piece({0, problem_.rows}, chunk_rows, order.place(turn)) : Range{};
        turn += tasks.slices;
        progress.advance(block.size() * chunk.size());
        return chunk;
      };
      BlockTask<T> work(batch, block, slice, task, worker, next_chunk);
      search(work, queries, tiling_, Kokkos::subview(batch.views.scratch, worker, Kokkos::ALL()));
    });
  });
  host_for("shardops::knn::finish", count, [&](Index query, int worker) {
    batch.finish(query, tasks.slices, batch.selection_row(query, worker), lists);
  });
}

template class HostSearch<float>;
template class HostSearch<double>;
template class HostSearch<bfloat16>;

}  // namespace shardops::knn
