#pragma once

// Selection on hosts. It knows scores only as bounds, and as a function that makes them exact.

#include <algorithm>

#include "shardops/core/function_ref.hpp"
#include "shardops/ops/knn/candidate.hpp"
#include "shardops/ops/knn/host/search_simd.hpp"

namespace shardops::knn {

/// Keeps the k best of one pool's candidates, and has as few of them scored exactly as it can.
template <class R>
class HostPool {
 public:
  /// Settles each of `count` candidates.
  using Rescore = FunctionRef<void(Candidate<R>* candidates, Index count)>;

  /// `scratch` holds a value for each candidate, and one vector more.
  HostPool(Pool<R>& pool, Candidate<R>* candidates, Index k, R* scratch)
      : pool_(pool), candidates_(candidates), k_(k), scratch_(scratch) {}

  /// Frees at least half of the places beyond k.
  [[gnu::noinline]] void make_room(Rescore rescore) {
    Index const spare = pool_.count - k_;
    prune(spare / 16);
    if (pool_.count > k_ + spare / 2) settle(rescore);
  }

  /// Leaves the best k first, or all if there are fewer, settled and sorted.
  [[gnu::noinline]] void finish(Rescore rescore) {
    prune(0);
    rescore(candidates_, pool_.count);
    drop_beaten();
    std::sort(candidates_, candidates_ + pool_.count);
  }

 private:
  /// Raises the cut to a lower bound that k candidates reach, and at most `slack` more unless they tie.
  void prune(Index slack) {
    if (pool_.count <= k_) return;
    for (Index i = 0; i < pool_.count; ++i) scratch_[i] = candidates_[i].lower;
    R const reached = simd::knn_kernels<R>().reached_by(scratch_, pool_.count, k_, slack);
    if (reached > pool_.cut.score) pool_.cut = {reached, no_row};
    drop_beaten();
  }

  void settle(Rescore rescore) {
    rescore(candidates_, pool_.count);
    drop_beaten();
    if (pool_.count < k_) return;
    std::nth_element(candidates_, candidates_ + k_ - 1, candidates_ + pool_.count);
    pool_ = {k_, {candidates_[k_ - 1].lower, candidates_[k_ - 1].row}};
  }

  void drop_beaten() {
    Cut<R> const cut = pool_.cut;
    Index kept = 0;
    for (Index i = 0, count = pool_.count; i < count; ++i) {
      Candidate<R> const candidate = candidates_[i];
      candidates_[kept] = candidate;
      // Only the rare tie takes a branch: the other outcome is as good as random.
      kept += candidate.upper > cut.score;
      if (candidate.upper == cut.score) kept += cut.spares(candidate);
    }
    pool_.count = kept;
  }

  Pool<R>& pool_;
  Candidate<R>* candidates_;
  Index k_;
  R* scratch_;
};

}  // namespace shardops::knn
