#include "shardops/ops/knn/host/search.hpp"

#include <cmath>
#include <limits>

#include "shardops/exec/host.hpp"
#include "shardops/ops/knn/host/rescore.hpp"
#include "shardops/ops/knn/host/top_k.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {
namespace {

/// A task takes the rows in chunks of this many.
constexpr Index chunk_rows = 480;
/// Multiplications in one task, which then takes well under a second.
constexpr Index task_size = Index{1} << 35;

/// The workspace of a run.
template <class R>
struct HostViews {
  HostViews(Problem const& problem, HostTiling const& tiling, bool stages, Workspace& workspace)
      : prune_at(lesser(2 * lesser(problem.listed(), problem.rows) + 32, problem.rows + 1)) {
    Index const workers = host_workers();
    Index const capacity = prune_at + simd::KnnPatch<R>::most_rows;
    Index const lists = greater(problem.batch, problem.fitting<Candidate<R>>(
                                                   0.3, capacity, workers * lesser(problem.batch, 2 * largest_block)));
    auto const lines = [](Index count) { return round_up(count, query_lanes); };
    top_k = workspace.take<TopK<R>>(lists);
    candidates = workspace.take<Candidate<R>>(lists, capacity);
    queries = workspace.take<R>(problem.features, lines(problem.batch) + query_lanes);
    scratch = workspace.take<R>(workers, lines(tiling.scratch));
    staged_rows = workspace.take<R>(workers, stages ? lines(tiling.tile_rows * problem.features) : 0);
    screen_terms = workspace.take<R>(workers, 6 * tiling.block);
    lower_bounds = workspace.take<R>(lesser(workers, lists), lines(capacity + query_lanes));
    wide_queries = workspace.take<double>(lesser(workers, lists), lines(problem.features));
  }

  /// A list of candidates is pruned when it has this many, and has room for those of one more patch.
  Index prune_at;
  /// At least one list for each query of a batch. A short batch gives each query several, for different rows.
  Out<TopK<R>, 1> top_k;
  Out<Candidate<R>, 2> candidates;
  Out<R, 2> queries;
  /// A row for each worker, of whole cache lines.
  Out<R, 2> scratch;
  Out<R, 2> staged_rows;
  Out<R, 2> screen_terms;
  /// Likewise; but with fewer lists than workers there are as few tasks, and a row for each of those.
  Out<R, 2> lower_bounds;
  Out<double, 2> wide_queries;
};

/// A run, as all its tasks see it.
template <class T>
struct HostBatch {
  using R = Real<T>;

  TrainRows<T> train;
  Queries<T> queries;
  HostViews<R> views;
  /// [features, queries]
  Matrix<R> factor{};

  Index list_of(Index query, Index slice) const { return slice * side(queries.rows, 0) + query; }
  Index selection_row(Index task, int worker) const {
    return side(views.lower_bounds, 0) < side(views.scratch, 0) ? task : worker;
  }
  HostTopK<R> selection(Index list, Index row) const {
    return {views.top_k(list), &views.candidates(list, 0), train.k, &views.lower_bounds(row, 0)};
  }
  HostRescore<T> rescoring(Index query, Index row) const {
    return {train, queries, query, &views.wide_queries(row, 0)};
  }

  /// Centres and transposes them into `factor`, and pads them with zeros.
  void stage_queries() {
    Matrix<T const> const rows = matrix_of(queries.rows);
    Index const padded = round_up(rows.rows, query_lanes);
    factor = {views.queries.data(), rows.columns, padded, padded + query_lanes};
    host_for("shardops::knn::stage_queries", padded / query_lanes, [&](Index task, int /*worker*/) {
      for (Index j = 0; j < rows.columns; ++j) {
        R const center = train.center.size() > 0 ? train.center(j) : 0;
        for (Index i = task * query_lanes; i < (task + 1) * query_lanes; ++i) {
          factor(j, i) = i < rows.rows ? rows(i, j) - center : 0;
        }
      }
    });
  }

  /// Joins the query's lists of candidates in the first, and writes its neighbours.
  void finish(Index query, Index slices, Index row, Neighbours<R> const& lists) const {
    TopK<R>& top_k = views.top_k(query);
    Out<Candidate<R>, 1> const best = Kokkos::subview(views.candidates, query, Kokkos::ALL());
    HostRescore<T> const rescore = rescoring(query, row);
    for (Index slice = 1; slice < slices; ++slice) {
      Index const other = list_of(query, slice);
      for (Index i = 0; i < views.top_k(other).count; ++i) {
        best(top_k.count) = views.candidates(other, i);
        top_k.count += top_k.threshold.admits(views.candidates(other, i));
        if (top_k.count >= views.prune_at) selection(query, row).make_room(rescore);
      }
    }
    selection(query, row).finish(rescore);
    for (Index place = 0; place < train.k; ++place) train.write(lists, query, place, best, top_k.count);
  }
};

template <class T>
class BlockTask final : public QueryBlock<Real<T>> {
  using R = Real<T>;

 public:
  /// `next_chunk` gives its train rows, and an empty range at their end.
  BlockTask(HostBatch<T> const& batch, Range block, Index slice, Index task, int worker,
            FunctionRef<Range()> next_chunk)
      : batch_(batch),
        block_(block),
        first_list_(batch.list_of(block.begin, slice)),
        top_k_(&batch.views.top_k(first_list_)),
        terms_(&batch.queries.terms(block.begin)),
        worker_(worker),
        selection_row_(batch.selection_row(task, worker)),
        next_chunk_(next_chunk),
        screen_terms_(&batch.views.screen_terms(worker, 0), 6, round_up(block.size(), query_lanes)) {
    std::fill_n(screen_terms_.row(least), screen_terms_.columns, std::numeric_limits<R>::infinity());
    BlockTask::widen_bounds(0);
  }

  R query_length(Index query) const override {
    double const squares = query < block_.size() ? terms_[query].squares : 0;
    return squares > 0 ? greater(static_cast<R>(std::sqrt(squares)), least_length()) : 0;
  }

  R row_length(Index row) const override {
    R const term = batch_.train.terms(first_row_ + row * step_);
    if (batch_.train.metric == KnnMetric::l2) return greater(std::sqrt(term), least_length());
    return batch_.train.metric == KnnMetric::cosine && term != 0 ? 1 / term : term;
  }

  void widen_bounds(double share) override {
    KnnMetric const metric = batch_.train.metric;
    for (Index j = 0; j < screen_terms_.columns; ++j) {
      QueryTerms<R> const terms = j < block_.size() ? terms_[j] : QueryTerms<R>{};
      double const length = query_length(j), shortest = least_length(), error = length > 0 ? share : 0;
      // For l2, twice the product of two lengths is at most the sum of their squares.
      double const by_row = metric == KnnMetric::cosine ? 0 : metric == KnnMetric::l2 ? error : error * length;
      double const by_query = metric == KnnMetric::cosine ? error
                              : metric == KnnMetric::l2   ? error * (length * length + shortest * shortest)
                                                          : 0;
      screen_terms_(gain, j) = terms.gain;
      screen_terms_(slope, j) = static_cast<R>(terms.upper.slope + by_row);
      screen_terms_(offset, j) = static_cast<R>(terms.upper.offset + by_query);
      screen_terms_(lower_slope, j) = static_cast<R>(terms.lower.slope - by_row);
      screen_terms_(lower_offset, j) = static_cast<R>(terms.lower.offset - by_query);
    }
  }

  Index rescored() const override { return rescored_; }

  Matrix<R const> queries() const override {
    return batch_.factor.block({0, batch_.factor.rows}, {block_.begin, block_.begin + screen_terms_.columns});
  }

  /// A tile takes every few rows of a chunk, and the next tile the row after each. The processor then follows as many
  /// streams as a tile has rows, and fetches the next tile during the GEMM.
  void for_each_tile(Index height, FunctionRef<void(Matrix<R const>)> multiply) override {
    Matrix<T const> const rows = matrix_of(batch_.train.rows);
    for (chunk_ = next_chunk_(); !chunk_.empty(); chunk_ = next_chunk_()) {
      for (Index j = 0; j < block_.size(); ++j) set_least(j);
      step_ = ceil_div(chunk_.size(), height);
      for (first_row_ = chunk_.begin; first_row_ < chunk_.begin + step_; ++first_row_) {
        multiply(staged(
            {rows.row(first_row_), ceil_div(chunk_.end - first_row_, step_), rows.columns, step_ * rows.stride}));
      }
    }
  }

  void screen(Matrix<R const> const& products, Index first_query) override {
    for (Index i = 0; i < products.rows; i += Patch::most_rows) {
      for (Index j = 0; j < products.columns; j += Patch::most_queries) {
        Index const row = first_row_ + i * step_;
        Index const query = first_query + j;
        select({&products(i, j), products.stride, lesser(Patch::most_rows, products.rows - i),
                lesser(Patch::most_queries, products.columns - j), batch_.train.metric == KnnMetric::cosine,
                &batch_.train.terms(row), step_, &screen_terms_(gain, query), &screen_terms_(slope, query),
                &screen_terms_(offset, query), &screen_terms_(least, query)},
               row, query);
      }
    }
  }

 private:
  using Patch = simd::KnnPatch<R>;
  enum ScreenTerm { gain, slope, offset, least, lower_slope, lower_offset };

  /// Lengths count as at least this, as in the ErrorModel.
  static R least_length() { return std::sqrt(std::numeric_limits<R>::min() / std::numeric_limits<R>::epsilon()); }

  Matrix<R const> staged(Matrix<T const> rows) const {
    if constexpr (std::is_same_v<T, R>) {
      if (batch_.views.staged_rows.size() == 0) return rows;
    }
    R* const staged = &batch_.views.staged_rows(worker_, 0);
    kernels_.stage(rows.data, rows.stride, rows.rows, rows.columns, batch_.train.center.data(), staged);
    return {staged, rows.rows, rows.columns};
  }

  /// The least upper bound with which a row of the chunk can pass the threshold.
  void set_least(Index j) {
    Threshold<R> const threshold = top_k_[j].threshold;
    bool const loses_ties = chunk_.begin > threshold.row;
    screen_terms_(least, j) =
        loses_ties ? std::nextafter(threshold.score, std::numeric_limits<R>::infinity()) : threshold.score;
  }

  void select(Patch const& patch, Index first_row, Index first_query) {
    typename Patch::RowSet hits[Patch::most_queries];
    KnnMetric const metric = batch_.train.metric;
    for (std::uint64_t queries = kernels_.find_hits(patch, hits); queries != 0; queries &= queries - 1) {
      Index const column = __builtin_ctzll(queries);
      Index const j = first_query + column;
      QueryTerms<R> const terms{screen_terms_(gain, j),
                                {screen_terms_(lower_slope, j), screen_terms_(lower_offset, j)},
                                {screen_terms_(slope, j), screen_terms_(offset, j)},
                                0};
      Candidate<R>* const candidates = &batch_.views.candidates(first_list_ + j, 0);
      Index count = top_k_[j].count;
      __builtin_prefetch(candidates + count + 4);
      for (std::uint64_t rows = hits[column]; rows != 0; rows &= rows - 1) {
        Index const i = __builtin_ctzll(rows);
        candidates[count++] = terms.candidate(metric, patch.products[i * patch.stride + column],
                                              patch.row_terms[i * patch.row_step], first_row + i * patch.row_step);
      }
      top_k_[j].count = count;
      if (count >= batch_.views.prune_at) make_room(j);
    }
  }

  void make_room(Index j) {
    batch_.selection(first_list_ + j, selection_row_).make_room([&](Candidate<R>* candidates, Index count) {
      rescored_ +=
          std::count_if(candidates, candidates + count, [](Candidate<R> const& each) { return !each.is_exact(); });
      batch_.rescoring(block_.begin + j, selection_row_)(candidates, count);
    });
    set_least(j);
  }

  HostBatch<T> const& batch_;
  simd::KnnKernels<T> kernels_ = simd::knn_kernels<T>();
  Range block_;
  Index first_list_;
  TopK<R>* top_k_;
  QueryTerms<R> const* terms_;
  int worker_;
  Index selection_row_;
  FunctionRef<Range()> next_chunk_;
  Matrix<R> screen_terms_;
  Range chunk_;
  /// Of the tile under way: its first row, and from one row to the next.
  Index first_row_ = 0;
  Index step_ = 1;
  Index rescored_ = 0;
};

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
  TaskGrid const tasks =
      task_grid(count, tiling_.block, host_workers(), lesser(side(batch.views.top_k, 0) / count, order.count()));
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
      search(work, tiling_, Kokkos::subview(batch.views.scratch, worker, Kokkos::ALL()));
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
