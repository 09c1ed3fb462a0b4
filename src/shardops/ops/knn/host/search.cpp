#include <algorithm>
#include <cmath>
#include <limits>

#include "shardops/exec/gemm/host_gemm.hpp"
#include "shardops/exec/gemm/panels.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/knn/host/pool.hpp"
#include "shardops/ops/knn/host/rescore.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"
#include "shardops/ops/knn/search.hpp"

namespace shardops::knn {
namespace {

/// A task takes the rows in runs of this many.
constexpr Index granule_rows = 480;
/// The height of a tile for a few queries: enough to repay packing the queries, and low enough to be prefetched.
constexpr Index streamed_rows = 96;
/// Multiplications in one task, which then takes well under a second.
constexpr Index task_size = Index{1} << 35;

/// A buffer with equal parts, each starting on a cache line.
template <class Value>
class Parts {
 public:
  Parts(char const* label, Index parts, Index size)
      : size_(round_up(size, query_lanes)), buffer_(label, checked_product(parts, size_)) {}
  Value* operator[](Index part) const { return buffer_.data() + part * size_; }

 private:
  Index size_;
  Buffer<Value> buffer_;
};

template <class T>
class HostSearch final : public Search<T> {
 public:
  HostSearch(Shard<T> const& shard, Sizes const& sizes);

  void run(Space const& space, Queries<T> const& queries, Lists<Real<T>> const& lists, Progress& progress) override;

 private:
  using R = Real<T>;
  class Sweep;

  void stage_queries();
  void finish(Index query, Index seat, Lists<R> const& lists);

  /// Whose part of the selection scratch a task takes. With fewer pools than workers there are as few tasks.
  Index seat(Index task, int worker) const { return seats_ < workers_ ? task : worker; }
  Index pool_index(Index query, Index slice) const { return slice * queries_.rows.rows + query; }
  Candidate<R>* candidates(Index pool) const { return pools_.candidates.data() + pool * sizes_.capacity; }
  HostPool<R> selection(Index pool, Index seat) const {
    return {pools_.heads.data()[pool], candidates(pool), shard_.k, lower_bounds_[seat]};
  }
  HostRescore<T> rescoring(Index query, Index seat) const { return {shard_, queries_, query, wide_queries_[seat]}; }

  Shard<T> shard_;
  Sizes sizes_;
  simd::KnnKernels<T> kernels_ = simd::knn_kernels<T>();
  Index workers_ = host_workers();
  Index seats_ = lesser(workers_, sizes_.pools);
  PoolBuffers<R> pools_;
  Buffer<R> staged_queries_;
  Parts<R> panels_;
  Parts<R> staged_rows_;
  Parts<R> tiles_;
  Parts<R> scan_terms_;
  Parts<R> lower_bounds_;
  Parts<double> wide_queries_;

  /// Of the batch under way.
  Queries<T> queries_{};
  Matrix<R> factor_;
  TaskGrid grid_{};
};

/// One task: a block of queries against some rows, with a pool for each query.
template <class T>
class HostSearch<T>::Sweep {
 public:
  Sweep(HostSearch const& search, Range block, Index slice, Index task, int worker)
      : search_(search),
        shard_(search.shard_),
        block_(block),
        width_(round_up(block.size(), query_lanes)),
        first_pool_(search.pool_index(block.begin, slice)),
        pools_(search.pools_.heads.data() + first_pool_),
        terms_(search.queries_.terms + block.begin),
        worker_(worker),
        seat_(search.seat(task, worker)),
        factor_(search.factor_.block({0, search.factor_.rows}, {block.begin, block.begin + width_})),
        scan_terms_(search.scan_terms_[worker], 4, width_) {
    if (width_ <= search.sizes_.panel_queries) panels_ = pack_panels(factor_, Factor::plain, search.panels_[worker]);
    for (Index j = 0; j < width_; ++j) {
      QueryTerms<R> const terms = j < block.size() ? terms_[j] : QueryTerms<R>{};
      scan_terms_(gain, j) = terms.gain;
      scan_terms_(slope, j) = terms.upper.slope;
      scan_terms_(offset, j) = terms.upper.offset;
      scan_terms_(bar, j) = std::numeric_limits<R>::infinity();
    }
  }

  /// A tile takes every few rows of the granule, and the next tile the row after each. The processor then follows as
  /// many streams as a tile has rows, and fetches the next tile during the GEMM.
  void visit(Range granule) {
    granule_ = granule;
    for (Index j = 0; j < block_.size(); ++j) set_bar(j);
    step_ = ceil_div(granule.size(), tile_height());
    for (Index first = granule.begin; first < granule.begin + step_; ++first) {
      Matrix<R const> const rows = staged({shard_.rows.row(first), ceil_div(granule.end - first, step_),
                                           shard_.rows.columns, step_ * shard_.rows.stride});
      panels_.data != nullptr ? screen_by_panels(rows, first) : screen_at_once(rows, first);
    }
  }

 private:
  using Patch = simd::KnnPatch<R>;
  enum ScanTerm { gain, slope, offset, bar };

  /// A BLAS that packs the queries at each call wants tall tiles, unless they are so few that memory sets the pace.
  Index tile_height() const {
    Index const most = search_.sizes_.tile_rows;
    if (panels_.data == nullptr) return width_ > Patch::most_queries ? most : lesser(most, streamed_rows);
    return lesser(most, panels_.depth > 128 ? panel_short_rows : panel_strip_rows);
  }

  Matrix<R const> staged(Matrix<T const> rows) const {
    if constexpr (std::is_same_v<T, R>) {
      if (!search_.sizes_.staged) return rows;
    }
    R* const staged = search_.staged_rows_[worker_];
    search_.kernels_.stage(rows.data, rows.stride, rows.rows, rows.columns, shard_.center, staged);
    return {staged, rows.rows, rows.columns};
  }

  /// Each panel's products are scanned while they are in the level-1 cache.
  void screen_by_panels(Matrix<R const> rows, Index first_row) {
    for (Index j = 0; j < width_; j += panel_width<R>) {
      Panels<R> const panel{panels_.data + j * rows.columns, rows.columns, lesser(panel_width<R>, width_ - j)};
      Matrix<R> const tile(search_.tiles_[worker_], rows.rows, panel.columns);
      multiply_panels<R>(rows, Factor::plain, panel, tile, 0);
      scan(tile, first_row, j);
    }
  }

  void screen_at_once(Matrix<R const> rows, Index first_row) {
    Matrix<R> const tile(search_.tiles_[worker_], rows.rows, width_, width_ + query_lanes);
    host_gemm<R>({rows, Factor::plain, factor_, Factor::plain, tile});
    scan(tile, first_row, 0);
  }

  /// The least upper bound with which a row of the granule can pass the cut.
  void set_bar(Index j) {
    Cut<R> const cut = pools_[j].cut;
    bool const loses_ties = granule_.begin > cut.row;
    scan_terms_(bar, j) = loses_ties ? std::nextafter(cut.score, std::numeric_limits<R>::infinity()) : cut.score;
  }

  void scan(Matrix<R const> const& tile, Index first_row, Index first_query) {
    for (Index i = 0; i < tile.rows; i += Patch::most_rows) {
      for (Index j = 0; j < tile.columns; j += Patch::most_queries) {
        Index const row = first_row + i * step_;
        Index const query = first_query + j;
        select({&tile(i, j), tile.stride, lesser(Patch::most_rows, tile.rows - i),
                lesser(Patch::most_queries, tile.columns - j), shard_.metric == KnnMetric::cosine, shard_.terms + row,
                step_, &scan_terms_(gain, query), &scan_terms_(slope, query), &scan_terms_(offset, query),
                &scan_terms_(bar, query)},
               row, query);
      }
    }
  }

  void select(Patch const& patch, Index first_row, Index first_query) {
    typename Patch::RowSet hits[Patch::most_queries];
    for (std::uint64_t queries = search_.kernels_.find_hits(patch, hits); queries != 0; queries &= queries - 1) {
      Index const column = __builtin_ctzll(queries);
      Index const j = first_query + column;
      QueryTerms<R> const terms = terms_[j];
      Candidate<R>* const candidates = search_.candidates(first_pool_ + j);
      Index count = pools_[j].count;
      __builtin_prefetch(candidates + count + 4);
      for (std::uint64_t rows = hits[column]; rows != 0; rows &= rows - 1) {
        Index const i = __builtin_ctzll(rows);
        Index const row = first_row + i * patch.row_step;
        candidates[count++] =
            terms.candidate(shard_.metric, patch.products[i * patch.stride + column], shard_.terms[row], row);
      }
      pools_[j].count = count;
      if (count >= search_.sizes_.crowded) make_room(j);
    }
  }

  void make_room(Index j) {
    search_.selection(first_pool_ + j, seat_).make_room(search_.rescoring(block_.begin + j, seat_));
    set_bar(j);
  }

  HostSearch const& search_;
  Shard<T> const& shard_;
  Range block_;
  Index width_;
  Index first_pool_;
  Pool<R>* pools_;
  QueryTerms<R> const* terms_;
  int worker_;
  Index seat_;
  Matrix<R const> factor_;
  Panels<R> panels_;
  Matrix<R> scan_terms_;
  Range granule_;
  /// From one row of a tile to the next.
  Index step_ = 1;
};

template <class T>
HostSearch<T>::HostSearch(Shard<T> const& shard, Sizes const& sizes)
    : shard_(shard),
      sizes_(sizes),
      pools_(sizes),
      staged_queries_("shardops::knn::staged_queries",
                      (round_up(sizes.batch, query_lanes) + query_lanes) * shard.rows.columns),
      panels_("shardops::knn::panels", workers_, sizes.panel_queries * shard.rows.columns),
      staged_rows_("shardops::knn::staged_rows", workers_, sizes.staged ? sizes.tile_rows * shard.rows.columns : 0),
      tiles_("shardops::knn::tiles", workers_, sizes.tile_products),
      scan_terms_("shardops::knn::scan_terms", workers_, 4 * largest_block),
      lower_bounds_("shardops::knn::lower_bounds", seats_, sizes.capacity + query_lanes),
      wide_queries_("shardops::knn::wide_queries", seats_, shard.rows.columns) {}

/// Centres and transposes them, and pads them with zeros.
template <class T>
void HostSearch<T>::stage_queries() {
  Matrix<T const> const rows = queries_.rows;
  Index const padded = round_up(rows.rows, query_lanes);
  factor_ = {staged_queries_.data(), rows.columns, padded, padded + query_lanes};
  host_for("shardops::knn::stage_queries", padded / query_lanes, [&](Index task, int /*worker*/) {
    for (Index j = 0; j < rows.columns; ++j) {
      R const center = shard_.center != nullptr ? shard_.center[j] : 0;
      for (Index i = task * query_lanes; i < (task + 1) * query_lanes; ++i) {
        factor_(j, i) = i < rows.rows ? rows(i, j) - center : 0;
      }
    }
  });
}

/// Joins the query's pools in the first.
template <class T>
void HostSearch<T>::finish(Index query, Index seat, Lists<R> const& lists) {
  Pool<R>& pool = pools_.heads.data()[query];
  HostRescore<T> const rescore = rescoring(query, seat);
  for (Index slice = 1; slice < grid_.slices; ++slice) {
    Index const other = pool_index(query, slice);
    for (Index i = 0; i < pools_.heads.data()[other].count; ++i) {
      candidates(query)[pool.count] = candidates(other)[i];
      pool.count += pool.cut.spares(candidates(other)[i]);
      if (pool.count >= sizes_.crowded) selection(query, seat).make_room(rescore);
    }
  }
  selection(query, seat).finish(rescore);
  for (Index place = 0; place < shard_.k; ++place) shard_.write(lists, query, place, candidates(query), pool.count);
}

template <class T>
void HostSearch<T>::run(Space const& space, Queries<T> const& queries, Lists<R> const& lists, Progress& progress) {
  space.fence();
  queries_ = queries;
  Index const count = queries.rows.rows;
  Range const rows{0, shard_.rows.rows};
  Scramble const order(ceil_div(rows.size(), granule_rows));
  grid_ = task_grid(count, sizes_.block, workers_, lesser(sizes_.pools / count, order.count()));
  std::fill_n(pools_.heads.data(), count * grid_.slices, Pool<R>());
  stage_queries();

  Index const stretch = grid_.slices * ceil_div(task_size, grid_.block * granule_rows * shard_.rows.columns);
  for (Index first = 0; first < order.count(); first += stretch) {
    Range const turns{first, lesser(first + stretch, order.count())};
    host_for("shardops::knn::sweep", ceil_div(count, grid_.block) * grid_.slices, [&](Index task, int worker) {
      Range const block = piece({0, count}, grid_.block, task / grid_.slices);
      Index const slice = task % grid_.slices;
      Sweep sweep(*this, block, slice, task, worker);
      for (Index turn = turns.begin + slice; turn < turns.end; turn += grid_.slices) {
        Range const granule = piece(rows, granule_rows, order.place(turn));
        sweep.visit(granule);
        progress.advance(block.size() * granule.size());
      }
    });
  }
  host_for("shardops::knn::finish", count, [&](Index query, int worker) { finish(query, seat(query, worker), lists); });
}

}  // namespace

template <class T>
std::unique_ptr<Search<T>> make_host_search(Shard<T> const& shard, Sizes const& sizes) {
  return std::make_unique<HostSearch<T>>(shard, sizes);
}

template std::unique_ptr<Search<float>> make_host_search(Shard<float> const&, Sizes const&);
template std::unique_ptr<Search<double>> make_host_search(Shard<double> const&, Sizes const&);
template std::unique_ptr<Search<bfloat16>> make_host_search(Shard<bfloat16> const&, Sizes const&);

}  // namespace shardops::knn
