#include "shardops/ops/siglip/host/tile_loop.hpp"

#include <thread>
#include <utility>

namespace shardops::siglip {

template <class T>
void TileLoop<T>::run(Space const& space, Pairs<T> const& pairs, Logits const& logits, Workspace workspace,
                      Progress& progress) {
  space.fence();
  std::fill(has_worked_.begin(), has_worked_.end(), 0);
  TileGrid const tiles(pairs.images(), pairs.texts(), rows_, columns_, host_workers(), pairs.has_gradients());
  auto const per_launch = static_cast<Index>(outcomes_.size());
  for (Index first = 0; first < tiles.size(); first += per_launch) {
    Index const count = lesser(per_launch, tiles.size() - first);
    for (Index task = 0; task < count; ++task) outcomes_[task].done = false;
    host_for("shardops::siglip::tiles", count, [&](Index task, int worker) {
      // Tasks begin in rising order, so an earlier one is under way and this cannot deadlock.
      for (Index const earlier : tiles.predecessors(first + task)) {
        while (earlier >= first && !outcomes_[earlier - first].done) std::this_thread::yield();
      }
      Tile const tile = tiles.tile(first + task);
      outcomes_[task].sums =
          run_tile(pairs.part(tile.rows, tile.columns), logits, workspace.part(worker, scratch_bytes_),
                   std::exchange(has_worked_[worker], 1) == 0);
      outcomes_[task].done = true;
      progress.advance(tile.rows.size() * tile.columns.size());
    });
    for (Index task = 0; task < count; ++task) sums_ += outcomes_[task].sums;
  }
}

template <class T>
PairSums TileLoop<T>::sum_pairs(Pairs<T> const& pairs, Logits const& logits, Matrix<R> dots, Matrix<R> grad_logits) {
  auto const apply_scales = [&](Matrix<R> const& values) {
    R const* const text_scales = pairs.text_scales.data();
    for (Index i = 0; pairs.has_scales() && i < dots.rows; ++i) {
      R const image_scale = pairs.image_scales(i);
      for (Index j = 0; j < dots.columns; ++j) values(i, j) *= image_scale * text_scales[j];
    }
  };
  apply_scales(dots);
  auto const negatives = [&](Range rows, Range columns) {
    if (rows.empty() || columns.empty()) return PairSums{};
    R* const gradients = pairs.has_gradients() ? &grad_logits(rows.begin, columns.begin) : nullptr;
    return simd::sum_negative_pairs(simd::PairRows<R>{&dots(rows.begin, columns.begin), dots.stride, gradients,
                                                      grad_logits.stride, rows.size(), columns.size()},
                                    logits.scale, logits.bias);
  };
  Range const matching{clamped<Index>(-pairs.diagonal, 0, dots.rows),
                       clamped<Index>(dots.columns - pairs.diagonal, 0, dots.rows)};
  PairSums sums = negatives({0, matching.begin}, {0, dots.columns});
  sums += negatives({matching.end, dots.rows}, {0, dots.columns});
  for (Index i = matching.begin; i < matching.end; ++i) {
    Index const j = i + pairs.diagonal;
    double const dot = std::exchange(dots(i, j), 0);
    PairTerm<double> const term = pair_term(logits.scale * dot + logits.bias, true);
    if (pairs.has_gradients()) grad_logits(i, j) = 0;
    sums += {term.loss, term.grad_logit, term.grad_logit * dot};
    sums += negatives({i, i + 1}, {0, j});
    sums += negatives({i, i + 1}, {j + 1, dots.columns});
  }
  if (pairs.has_gradients()) apply_scales(grad_logits);
  return sums;
}

template class TileLoop<float>;
template class TileLoop<double>;
template class TileLoop<bfloat16>;

}  // namespace shardops::siglip
