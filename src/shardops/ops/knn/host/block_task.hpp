#pragma once

#include <bitset>

#include "shardops/ops/knn/host/batch.hpp"

namespace shardops::knn {

/// Keeps the lists of a block of queries as the train rows pass.
template <class T>
class BlockTask final : public QueryBlock<Real<T>> {
  using R = Real<T>;

 public:
  /// `next_chunk` gives its train rows, and an empty range at their end.
  BlockTask(HostBatch<T> const& batch, Range block, Index slice, Index task, int worker,
            FunctionRef<Range()> next_chunk);

  Matrix<R const> queries() const override {
    return batch_.factor.block({0, batch_.factor.rows}, {block_.begin, block_.begin + screen_terms_.columns});
  }
  void for_each_tile(Index height, FunctionRef<void(Range)> visit) override;
  Matrix<R const> rows() override;
  void screen(Matrix<R const> const& products, Index first_query) override;
  Range places() const override { return block_; }
  R const* least_scores() const override { return screen_terms_.row(least); }
  void add_hits(simd::KnnHit const* hits, Index count) override;

 private:
  using Patch = simd::KnnPatch<R>;
  enum ScreenTerm { gain, slope, offset, least };

  void visit_tiles(Index height, FunctionRef<void(Range)> visit);
  void select(Patch const& patch, Index first_row, Index first_query);
  void multiply_hits(simd::KnnHit const* hits, Index count);
  void score_hits(simd::KnnHit const* hits, Index count);
  void score_chunk();
  Candidate<R>* list_end(Index j) const { return &batch_.views.candidates(first_list_ + j, top_k_[j].count); }
  void set_least(Index j);
  void make_room_if_full(Index j);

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
  /// Of the tile under way: its first row, from one row to the next, and their number.
  Index first_row_ = 0;
  Index step_ = 1;
  Index height_ = 0;
  std::bitset<most_filtered_rows> is_staged_;
  /// Since the screen last began: its pairs, and the time for those that it could not settle.
  Index screened_ = 0;
  Index rescoring_cost_ = 0;
  /// Whether bounds fail so often that hits are better scored at once.
  bool is_eager_ = false;
};

}  // namespace shardops::knn
