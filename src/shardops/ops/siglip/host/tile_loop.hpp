#pragma once

// What the host kernels share.

#include <algorithm>
#include <atomic>
#include <vector>

#include "shardops/exec/gemm/convert_simd.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/siglip/kernel.hpp"
#include "shardops/ops/siglip/plan/tile_grid.hpp"

namespace shardops::siglip {

/// A row length that is whole cache lines, and no power of two, whose rows would compete for the same cache sets.
constexpr Index padded(Index columns) { return round_up(columns, 32) + 16; }

/// The largest `Tiling(problem, side)` whose scratch fits a worker's share of the budget, and whose tile takes so
/// little time that signals are noticed.
template <class Tiling>
Tiling host_tiling(Problem const& problem) {
  return largest_tiling<Tiling>(problem, 1024, problem.kernel_budget() / host_workers(), 4e9);
}

/// The matrix itself, or a bfloat16 one widened into `room`.
template <class T>
Matrix<Real<T> const> as_real(Matrix<T const> const& matrix, [[maybe_unused]] Out<Real<T>, 2> const& room) {
  if constexpr (std::is_same_v<T, Real<T>>) {
    return matrix;
  } else {
    Matrix<float> const wide = matrix_of(reshaped(room, matrix.rows, matrix.columns));
    simd::widen_bfloat16(matrix, wide);
    return wide;
  }
}

/// Threads draw tiles as they fall idle, yet every sum is made in one fixed order, so that runs agree to the bit.
template <class T>
class TileLoop : public SiglipKernel<T> {
 public:
  void begin(Space const& /*space*/) final { sums_ = {}; }
  void run(Space const& space, Pairs<T> const& pairs, Logits const& logits, Workspace workspace,
           Progress& progress) final;
  PairSums sums(Space const& /*space*/) final { return sums_; }

 protected:
  using R = Real<T>;

  /// Tiles have up to `rows` by `columns` pairs, and each worker has `scratch_bytes`.
  TileLoop(Index rows, Index columns, Index scratch_bytes)
      : rows_(rows), columns_(columns), scratch_bytes_(scratch_bytes) {}

  static KernelMemory memory_of_workers(Index scratch_bytes) {
    return {0,
            Workspace::bytes_for([&](Workspace& all) { all.take<char>(host_workers(), round_up(scratch_bytes, 64)); })};
  }

  /// One thread's work on one tile. Unless it is the worker's `first` of a run, `scratch` is as its last tile left it.
  virtual PairSums run_tile(Pairs<T> const& tile, Logits const& logits, Workspace scratch, bool first) const = 0;

  /// Turns the pairs' dot products into their sums, and into `grad_logits` if they have gradients. Leaves zeros in
  /// `dots`.
  static PairSums sum_pairs(Pairs<T> const& pairs, Logits const& logits, Matrix<R> dots, Matrix<R> grad_logits);

 private:
  struct Outcome {
    PairSums sums;
    std::atomic<bool> done{false};
  };

  Index rows_;
  Index columns_;
  Index scratch_bytes_;
  /// Of the tiles of one launch.
  std::vector<Outcome> outcomes_ = std::vector<Outcome>(256 * host_workers());
  std::vector<char> has_worked_ = std::vector<char>(host_workers());
  PairSums sums_;
};

}  // namespace shardops::siglip
