#pragma once

// What a kernel of DISCO is given and must do, and the list of them.

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/kernel_list.hpp"
#include "shardops/ops/disco/operands.hpp"
#include "shardops/ops/disco/plan/psi.hpp"

namespace shardops::disco {

/// One rank's work.
struct Problem {
  Geometry geometry;
  PsiSummary psi;
  int polar_ranks = 1;
  int azimuth_ranks = 1;
  Element operand = Element::float32;
  DiscoConvOptions options;
  /// Whether the kernel must be able to find the gradient of its weights.
  bool weight_gradient = false;
  // The kernel is chosen before the members below are set, so all ranks choose the same.
  Patch patch{};
  ReachSummary reach{};
  /// About how many points lie under the filters of the patch's output rows, and what those rows gain from Fourier
  /// space. Only predictions set them.
  double points = 0;
  WideRows wide{};
  /// The largest of the passes, each of which has an exchange of its own.
  Pass pass{};
  /// Whether share_weights takes the place of set_weights.
  bool shares_weights = false;

  /// A rank without output constructs its kernel, but only to ask for its method.
  bool idle() const { return geometry.batch == 0 || patch.out_rows.empty() || patch.out_columns.empty(); }
  Index kept_weights() const { return shares_weights ? 0 : geometry.weights(); }
  Index operand_bytes() const { return size_of(operand); }
  Index real_bytes() const { return size_of(real_of(operand)); }
  /// What a kernel's workspace should stay within, beyond its working copies of x. The rest of the limit is for halos.
  Index workspace_limit() const { return options.workspace_bytes - options.workspace_bytes / 3; }

  /// Whether a kernel that adds this many channels to y at a time does so too often for a plain sum.
  bool needs_carries(Index channels) const {
    return ceil_div(geometry.group_channels(), pass.channels.size()) * ceil_div(pass.channels.size(), channels) > 256;
  }
  /// The values in one slab of y.
  Index slab_outputs() const { return geometry.group_outputs() * patch.out_rows.size() * patch.out_columns.size(); }

  /// Whether mixing the channels first is less work than filtering them first, if a tap takes these many of a GEMM's
  /// multiply-adds in either order, and the mixtures of `rows` rows must fit in memory. Filtering first saves `saving`
  /// for each position and plane.
  bool mixing_first_pays(double tap_after_mixing, double tap_before_mixing, Index rows, double saving = 0) const {
    Geometry const& g = geometry;
    double const taps = psi.entries * real(g.period());
    double const mixing = real(g.outputs) * real(g.group_channels()) * real(g.filters);
    double const mixtures = real(lesser(rows, g.height) * ceil_div(g.width, azimuth_ranks)) * real(g.filters);
    return 2 * mixtures * real(real_bytes()) <= real(workspace_limit()) &&
           real(g.outputs) * taps * tap_after_mixing + 1.2 * mixing * real(g.height * g.width) <
               real(g.channels) * (taps * tap_before_mixing - saving * real(g.period())) +
                   mixing * real(g.out_height * g.out_width);
  }
};

template <class T>
class DiscoKernel : public KernelBase<Problem> {
 public:
  /// Keeps its own form of psi, and of HaloPlan::arcs. It is called once.
  virtual void set_psi(Space const& space, PsiRows const& psi, Arcs const& arcs) = 0;

  /// Keeps its own form of weight [O, C / groups, K], in the order of `space` and without allocating.
  virtual void set_weights(Space const& space, In<T, 3> weight) = 0;
  /// Uses the weights that another kernel of the same class keeps, now and later.
  virtual void share_weights(DiscoKernel const& keeper) = 0;

  /// Adds the pass's part to y, in the order of `space`. The pass of a slab's first channels adds to the bias instead,
  /// and that of its last applies the activation. Advances `progress` by the planes times the output rows.
  virtual void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const = 0;
};

using Entry = KernelEntry<Problem, DiscoKernel>;

SHARDOPS_KERNEL_LIST(host_fourier, host_weights_first, host_circular, host_filters_first, device_fourier_weights_first,
                     device_fourier_filters_first, device_weights_first, device_filters_first)

}  // namespace shardops::disco
