#pragma once

#include <optional>
#include <vector>

#include "shardops/core/activation.hpp"
#include "shardops/core/index.hpp"
#include "shardops/exec/kernel.hpp"

namespace shardops {

/// Where a grid's latitudes lie, and their quadrature weights.
enum class DiscoGrid {
  /// Even in latitude, with both poles; Clenshaw-Curtis weights.
  equiangular,
  legendre_gauss,
  lobatto,
  /// Even in the cosine of the colatitude; the trapezoidal rule.
  equiangular_trapezoidal,
  /// Even in latitude, half a step from each pole; Fejer's first rule.
  cell_centred,
};

enum class DiscoBasis { piecewise_linear, harmonic, morlet, zernike, fourier_bessel };

/// What each filter is divided by; docs/disco_conv.md has the formulas.
enum class DiscoNorm { nodal, mean, support, geometric, modal, none };

/// Describes the psi that torch-harmonics builds from the same settings.
struct DiscoFilter {
  /// One integer or two. `zernike` uses the first alone.
  std::vector<Index> kernel_shape;
  DiscoBasis basis = DiscoBasis::piecewise_linear;
  DiscoNorm norm = DiscoNorm::nodal;
  DiscoGrid grid_in = DiscoGrid::equiangular;
  DiscoGrid grid_out = DiscoGrid::equiangular;
  /// The filters' radius in radians. By default the largest gap between the latitudes of the output grid, or of the
  /// input grid in a transposed layer.
  std::optional<double> theta_cutoff;
};

/// K, the last side of the weights that go with `filter`. Throws InputError.
Index filter_count(DiscoFilter const& filter);

/// Which of the two sums comes first. The results agree up to rounding.
enum class DiscoAlgorithm {
  /// The cheaper one, by a count of their work.
  automatic,
  /// Filter every input channel, then mix with the weights.
  filters_first,
  /// Mix the channels, then filter every output channel.
  weights_first,
};

struct DiscoConvOptions {
  Index groups = 1;
  /// The transposed layer, whose output is a whole number of times as wide as its input.
  bool transpose = false;
  DiscoAlgorithm algorithm = DiscoAlgorithm::automatic;
  Kernel kernel = Kernel::automatic;
  /// The most that halos and intermediate results should take together. Larger jobs go in passes over the channels.
  /// One channel's needs are met even if they are more.
  Index workspace_bytes = Index{192} << 20;
  /// Forces one of the kernels that `shardops info` lists, whatever `kernel` says. Empty leaves the choice to the plan.
  KernelName kernel_name{};
  /// Lets a GPU round float32 operands to 11 bits, as TF32 does. Errors may then reach 5e-3.
  bool tf32 = false;
  /// Applied to y, after the bias.
  Activation activation = Activation::none;
  /// Prepares DiscoConv::backward too.
  bool gradients = false;
};

}  // namespace shardops
