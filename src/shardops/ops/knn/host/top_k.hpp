#pragma once

// Selection on hosts. It knows scores only as bounds, and as a function that makes them exact.

#include <algorithm>

#include "shardops/core/function_ref.hpp"
#include "shardops/ops/knn/candidate.hpp"
#include "shardops/ops/knn/host/search_simd.hpp"

namespace shardops::knn {

/// Keeps the k best of one list of candidates, and has as few of them scored exactly as it can.
template <class R>
class HostTopK {
 public:
  /// Rescores each of `count` candidates.
  using Rescore = FunctionRef<void(Candidate<R>* candidates, Index count)>;

  /// `scratch` holds a value for each candidate, and one vector more.
  HostTopK(TopK<R>& top_k, Candidate<R>* candidates, Index k, R* scratch)
      : top_k_(top_k), candidates_(candidates), k_(k), scratch_(scratch) {}

  /// Frees at least half of the places beyond k.
  [[gnu::noinline]] void make_room(Rescore rescore) {
    Index const spare = top_k_.count - k_;
    prune(spare / 16);
    if (top_k_.count > k_ + spare / 2) rescore_all(rescore);
  }

  /// Leaves the best k first, or all if there are fewer, rescored and sorted.
  [[gnu::noinline]] void finish(Rescore rescore) {
    prune(0);
    rescore(candidates_, top_k_.count);
    drop_beaten();
    std::sort(candidates_, candidates_ + top_k_.count);
  }

 private:
  /// Raises the threshold to a lower bound that k candidates reach, and at most `slack` more unless they tie.
  void prune(Index slack) {
    if (top_k_.count <= k_) return;
    for (Index i = 0; i < top_k_.count; ++i) scratch_[i] = candidates_[i].lower;
    R const reached = simd::knn_kernels<R>().reached_by(scratch_, top_k_.count, k_, slack);
    if (reached > top_k_.threshold.score) top_k_.threshold = {reached, no_row};
    drop_beaten();
  }

  void rescore_all(Rescore rescore) {
    rescore(candidates_, top_k_.count);
    drop_beaten();
    if (top_k_.count < k_) return;
    std::nth_element(candidates_, candidates_ + k_ - 1, candidates_ + top_k_.count);
    top_k_ = {k_, {candidates_[k_ - 1].lower, candidates_[k_ - 1].row}};
  }

  void drop_beaten() {
    Threshold<R> const threshold = top_k_.threshold;
    Index kept = 0;
    for (Index i = 0, count = top_k_.count; i < count; ++i) {
      Candidate<R> const candidate = candidates_[i];
      candidates_[kept] = candidate;
      // Only the rare tie takes a branch: the other outcome is as good as random.
      kept += candidate.upper > threshold.score;
      if (candidate.upper == threshold.score) kept += threshold.admits(candidate);
    }
    top_k_.count = kept;
  }

  TopK<R>& top_k_;
  Candidate<R>* candidates_;
  Index k_;
  R* scratch_;
};

}  // namespace shardops::knn
