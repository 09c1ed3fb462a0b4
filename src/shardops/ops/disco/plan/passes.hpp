// How many planes a pass has, and the buffers that grow with them.
#pragma once

#include <limits>

#include "shardops/ops/disco/kernel.hpp"
#include "shardops/ops/disco/plan/halo_plan.hpp"

namespace shardops::disco {

/// The values of one sample of y that a backward pass keeps, to undo an activation.
inline Index activated_values(Problem const& problem) {
  return problem.options.activation == Activation::none ? 0 : problem.geometry.groups * problem.slab_outputs();
}

/// What a backward pass needs for one sample: halos as messages and as blocks, their gradients, and y.
inline Index backward_sample_bytes(Problem const& problem, HaloSizes const& halo) {
  Index const operand = problem.operand_bytes(), result = problem.real_bytes();
  return problem.geometry.channels * (halo.received * (operand + 2 * result) + halo.sent() * result) +
         activated_values(problem) * (result + (operand == result ? 0 : operand));
}

/// How many planes' buffers fit a third of the workspace.
inline Index most_planes(Problem const& problem, HaloSizes const& halo) {
  Index const channels = problem.geometry.channels;
  Index bytes = (halo.outgoing() + halo.received) * problem.operand_bytes();
  if (problem.options.gradients) bytes += ceil_div(backward_sample_bytes(problem, halo), channels);
  return bytes == 0 ? std::numeric_limits<Index>::max() : problem.options.workspace_bytes / 3 / bytes;
}

/// The adjoint makes all the channels of a sample at once, so with gradients a pass has whole samples.
inline Pass largest_pass(Problem const& problem, Index planes) {
  Geometry const& g = problem.geometry;
  if (!problem.options.gradients) return largest_pass(g.slabs(), g.group_channels(), planes);
  return {{0, even_piece(g.batch, planes / g.channels) * g.groups}, {0, g.group_channels()}};
}

/// With gradients the kernel leaves the activation to the plan, which needs the values before it.
inline Problem kernel_problem(Problem problem) {
  if (problem.options.gradients) problem.options.activation = Activation::none;
  return problem;
}

}  // namespace shardops::disco
