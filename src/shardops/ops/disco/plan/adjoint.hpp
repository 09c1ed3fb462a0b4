// The gradient of x is the transposed layer with the same psi. Each rank applies it to its own part of grad_y alone,
// and so finds its share of the gradient of all that it read: of its own x, and of its halos.
#pragma once

#include <optional>
#include <vector>

#include "shardops/ops/disco/kernel.hpp"
#include "shardops/ops/disco/plan/halo_plan.hpp"

namespace shardops::disco {

/// The adjoint of `forward`, up to the choice of a kernel of this form. Its input rows count from the rank's first.
/// It finds the gradient of the weights too, where that is the cheaper side for it.
Problem adjoint_problem(Problem const& forward, Kernel form);

/// The forward problem as it must be to find the gradient of the weights, which it does not read.
Problem weight_gradient_problem(Problem const& forward, Kernel form);

/// That of a block of so many rows.
Problem block_problem(Problem adjoint, Problem const& forward, Index rows, Range columns, bool is_own);

/// Rows that have the same columns, and so are the output of one kernel.
struct AdjointBlock {
  enum class Kind { arcs, rows, own };

  Kind kind;
  Range columns;
  std::vector<Index> rows{};
  /// For a halo: from the messages received to a stack of the block alone.
  std::vector<Run> runs{};
};

/// In the order of their kinds, which is that in which their results are needed.
std::vector<AdjointBlock> adjoint_blocks(Patch const& patch, HaloPlan const& halo);

/// A rank's psi, by the input row that each tap reads.
class AdjointPsi {
 public:
  AdjointPsi(Problem const& forward, PsiRows const& psi);

  /// What the kernel of a block is given. It refers to this and the block.
  PsiRows rows_of(AdjointBlock const& block, Geometry const& adjoint) const;
  /// What other ranks hold of grad_y is read as zeros, from the start of Planes::received.
  Arcs arcs_of(AdjointBlock const& block, Geometry const& adjoint, Reach const& reach) const;

 private:
  std::vector<Tap> taps_of(AdjointBlock const& block, Index row) const;

  Geometry geometry_;
  Patch patch_;
  Range rows_;
  double cover_;
  std::vector<std::vector<Tap>> taps_;
};

}  // namespace shardops::disco
