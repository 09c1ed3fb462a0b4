#pragma once

#include <memory>

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/space.hpp"
#include "shardops/ops/siglip/pairs.hpp"
#include "shardops/ops/siglip/plan/sizing.hpp"

namespace shardops::siglip {

/// The arithmetic on one rank, with the workspace for its tiles.
template <class T>
class PairKernels {
 public:
  virtual ~PairKernels() = default;

  virtual char const* name() const = 0;

  /// Forgets the sums so far.
  virtual void begin(Space const& space) = 0;
  /// Adds to the sums and to the block's gradients, in the order of `space`.
  virtual void add(Space const& space, Block<T> const& block, Logits const& logits, Progress& progress) = 0;
  /// Waits for `space`.
  virtual PairSums sums(Space const& space) = 0;

  /// Turns the gradient by the unit rows into that by `rows`, whose lengths are given.
  virtual void undo_normalize(Space const& space, Matrix<T const> rows, double const* lengths,
                              Matrix<Real<T>> gradient) = 0;
};

template <class T>
std::unique_ptr<PairKernels<T>> make_host_kernels(Job const& job);
template <class T>
std::unique_ptr<PairKernels<T>> make_team_kernels(Job const& job);

}  // namespace shardops::siglip
