#pragma once

// How one rank computes its convolution, and in how much memory. Plans and predictions both ask here.

#include <string>

#include "shardops/ops/conv3d/host/winograd.hpp"

namespace shardops::conv3d {

enum class Form { host_direct, host_winograd, team_stencil, team_unfolded, team_winograd };

struct Method {
  Form form = Form::host_direct;
  /// The host's Winograd needs both.
  DirectBlocks direct;
  WinogradBlocks winograd;
  /// The largest patch that the team kernels take at a time.
  Extent team_extent{};
  /// Weights and bias, as an Engine keeps them.
  double plan_bytes = 0;
  Index scratch_bytes = 0;

  std::string name() const;
};

/// For patches of about `extent`; any other works too. The scratch takes up to half of the workspace limit.
Method choose_method(Geometry const& geometry, Extent const& extent, Element operand, Conv3dOptions const& options);

}  // namespace shardops::conv3d
