#include "shardops/ops/knn/host/block_task.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace shardops::knn {
namespace {

/// What scoring one pair takes, from a full list and from a tile in the cache, where score_chunk takes 1.
constexpr Index late_cost = 4, eager_cost = 2;

}  // namespace

template <class T>
BlockTask<T>::BlockTask(HostBatch<T> const& batch, Range block, Index slice, Index task, int worker,
                        FunctionRef<Range()> next_chunk)
    : batch_(batch),
      block_(block),
      first_list_(batch.list_of(block.begin, slice)),
      top_k_(&batch.views.top_k(first_list_)),
      terms_(&batch.queries.terms(block.begin)),
      worker_(worker),
      selection_row_(batch.selection_row(task, worker)),
      next_chunk_(next_chunk),
      screen_terms_(&batch.views.screen_terms(worker, 0), 4, round_up(block.size(), query_lanes)) {
  for (Index j = 0; j < screen_terms_.columns; ++j) {
    QueryTerms<R> const terms = j < block.size() ? terms_[j] : QueryTerms<R>{};
    screen_terms_(gain, j) = terms.gain;
    screen_terms_(slope, j) = terms.upper.slope;
    screen_terms_(offset, j) = terms.upper.offset;
    screen_terms_(least, j) = std::numeric_limits<R>::infinity();
  }
}

/// Where the screen leaves too much open, whole chunks are scored directly, for longer each time.
template <class T>
void BlockTask<T>::for_each_tile(Index height, FunctionRef<void(Range)> visit) {
  Index unscreened = 0, next_unscreened = 4;
  for (chunk_ = next_chunk_(); !chunk_.empty(); chunk_ = next_chunk_()) {
    if (unscreened > 0) {
      score_chunk();
      --unscreened;
      continue;
    }
    for (Index j = 0; j < block_.size(); ++j) set_least(j);
    visit_tiles(height, visit);
    screened_ += chunk_.size() * block_.size();
    is_eager_ = is_eager_ || 16 * rescoring_cost_ > screened_;
    if (rescoring_cost_ <= screened_) continue;
    unscreened = std::exchange(next_unscreened, 2 * next_unscreened);
    screened_ = rescoring_cost_ = 0;
  }
}

/// For a GEMM a tile takes every few rows of the chunk, and the next tile the row after each. The processor then
/// follows as many streams as a tile has rows, and fetches the next tile during the GEMM.
template <class T>
void BlockTask<T>::visit_tiles(Index height, FunctionRef<void(Range)> visit) {
  Index const tiles = ceil_div(chunk_.size(), height);
  bool const filters = batch_.views.query_rows.size() > 0;
  step_ = filters ? 1 : tiles;
  for (Index tile = 0; tile < tiles; ++tile) {
    first_row_ = chunk_.begin + tile * (filters ? height : 1);
    height_ = lesser(height, ceil_div(chunk_.end - first_row_, step_));
    is_staged_.reset();
    visit({first_row_, first_row_ + height_});
  }
}

template <class T>
Matrix<Real<T> const> BlockTask<T>::rows() {
  Matrix<T const> const all = matrix_of(batch_.train.rows);
  if constexpr (std::is_same_v<T, R>) {
    if (batch_.views.staged_rows.size() == 0) return {all.row(first_row_), height_, all.columns, step_ * all.stride};
  }
  R* const staged = &batch_.views.staged_rows(worker_, 0);
  kernels_.stage(all.row(first_row_), step_ * all.stride, height_, all.columns, batch_.train.center.data(), staged);
  return {staged, height_, all.columns};
}

template <class T>
void BlockTask<T>::screen(Matrix<R const> const& products, Index first_query) {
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

template <class T>
void BlockTask<T>::select(Patch const& patch, Index first_row, Index first_query) {
  typename Patch::RowSet hits[Patch::most_queries];
  KnnMetric const metric = batch_.train.metric;
  for (std::uint64_t queries = kernels_.find_hits(patch, hits); queries != 0; queries &= queries - 1) {
    Index const column = __builtin_ctzll(queries);
    Index const j = first_query + column;
    QueryTerms<R> const terms = terms_[j];
    Candidate<R>* const candidates = list_end(j);
    Index count = 0;
    __builtin_prefetch(candidates + 4);
    for (std::uint64_t rows = hits[column]; rows != 0; rows &= rows - 1) {
      Index const i = __builtin_ctzll(rows);
      candidates[count++] = terms.candidate(metric, patch.products[i * patch.stride + column],
                                            patch.row_terms[i * patch.row_step], first_row + i * patch.row_step);
    }
    top_k_[j].count += count;
    make_room_if_full(j);
  }
}

template <class T>
void BlockTask<T>::add_hits(simd::KnnHit const* hits, Index count) {
  is_eager_ ? score_hits(hits, count) : multiply_hits(hits, count);
}

/// Gives the hits the bounds that a GEMM would have given them.
template <class T>
void BlockTask<T>::multiply_hits(simd::KnnHit const* hits, Index count) {
  Matrix<T const> const all = matrix_of(batch_.train.rows);
  Matrix<R const> tile;
  if (batch_.views.staged_rows.size() == 0) {
    tile = rows();
  } else {
    Matrix<R> const staged(&batch_.views.staged_rows(worker_, 0), height_, all.columns);
    for (simd::KnnHit const* hit = hits; hit < hits + count; ++hit) {
      if (is_staged_[hit->row]) continue;
      is_staged_[hit->row] = true;
      kernels_.stage(all.row(first_row_ + hit->row), 0, 1, all.columns, batch_.train.center.data(),
                     staged.row(hit->row));
    }
    tile = staged;
  }
  constexpr Index together = 256;
  R products[together];
  for_pieces(count, together, [&](Range some) {
    kernels_.multiply_hits(matrix_of(batch_.views.query_rows).block(block_), tile, hits + some.begin, some.size(),
                           products);
    for (Index i = 0; i < some.size(); ++i) {
      Index const j = hits[some.begin + i].query, row = first_row_ + hits[some.begin + i].row;
      Candidate<R> const candidate =
          terms_[j].candidate(batch_.train.metric, products[i], batch_.train.terms(row), row);
      *list_end(j) = candidate;
      top_k_[j].count += candidate.upper >= screen_terms_(least, j);
      make_room_if_full(j);
    }
  });
}

template <class T>
void BlockTask<T>::score_hits(simd::KnnHit const* hits, Index count) {
  rescoring_cost_ += eager_cost * count;
  for (simd::KnnHit const* const end = hits + count; hits < end;) {
    Index const j = hits->query;
    Candidate<R>* const first = list_end(j);
    Candidate<R>* last = first;
    for (; hits < end && hits->query == j && last - first < Patch::most_rows; ++hits)
      *last++ = {0, 1, first_row_ + hits->row};
    batch_.rescoring(block_.begin + j, selection_row_)(first, last - first);
    top_k_[j].count +=
        std::partition(first, last, [&](Candidate<R> const& each) { return top_k_[j].threshold.admits(each); }) - first;
    make_room_if_full(j);
  }
}

template <class T>
void BlockTask<T>::score_chunk() {
  TrainRows<T> const& train = batch_.train;
  Index const features = side(train.rows, 1), pitch = side(batch_.views.wide_queries, 1) / (1 + simd::dense_queries);
  double* const wide = &batch_.views.wide_queries(selection_row_, pitch);
  auto const sum_terms = kernels_.dense_sums[static_cast<int>(train.metric)];
  for_pieces(block_.size(), simd::dense_queries, [&](Range queries) {
    for (Index i = 0; i < simd::dense_queries; ++i) {
      std::copy_n(&batch_.queries.rows(block_.begin + lesser(queries.begin + i, queries.end - 1), 0), features,
                  wide + i * pitch);
    }
    for (Index first = chunk_.begin; first < chunk_.end; first += simd::dense_rows) {
      simd::KnnGroup<T const*> group{}, next{};
      for (Index i = 0; i < simd::dense_rows; ++i) {
        group[i] = &train.rows(lesser(first + i, chunk_.end - 1), 0);
        next[i] = &train.rows(lesser(first + simd::dense_rows + i, chunk_.end - 1), 0);
      }
      simd::KnnSums const totals = sum_terms({wide, simd::dense_queries, features, pitch}, group, next);
      for (Index i = 0; i < lesser(simd::dense_rows, chunk_.end - first); ++i) {
        if (std::isnan(train.terms(first + i))) continue;
        for (Index j = queries.begin; j < queries.end; ++j) {
          R const score = final_score<R>(train.metric, totals.sums[(j - queries.begin) * simd::dense_rows + i],
                                         terms_[j].squares, totals.row_squares[i]);
          Candidate<R> const candidate{score, score, first + i};
          if (!top_k_[j].threshold.admits(candidate)) continue;
          *list_end(j) = candidate;
          ++top_k_[j].count;
          make_room_if_full(j);
        }
      }
    }
    heartbeat();
  });
}

/// The least upper bound with which a row of the chunk can pass the threshold.
template <class T>
void BlockTask<T>::set_least(Index j) {
  Threshold<R> const threshold = top_k_[j].threshold;
  bool const loses_ties = chunk_.begin > threshold.row;
  screen_terms_(least, j) =
      loses_ties ? std::nextafter(threshold.score, std::numeric_limits<R>::infinity()) : threshold.score;
}

template <class T>
inline void BlockTask<T>::make_room_if_full(Index j) {
  if (top_k_[j].count < batch_.views.prune_at) return;
  batch_.selection(first_list_ + j, selection_row_).make_room([&](Candidate<R>* candidates, Index count) {
    rescoring_cost_ += late_cost * std::count_if(candidates, candidates + count,
                                                 [](Candidate<R> const& each) { return !each.is_exact(); });
    batch_.rescoring(block_.begin + j, selection_row_)(candidates, count);
  });
  set_least(j);
}

template class BlockTask<float>;
template class BlockTask<double>;
template class BlockTask<bfloat16>;

}  // namespace shardops::knn
