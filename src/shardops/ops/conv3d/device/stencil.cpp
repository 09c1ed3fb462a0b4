// Each thread sums one output, reading x where it lies.

#include "shardops/ops/conv3d/device/common.hpp"

namespace shardops::conv3d {

template <class T>
void apply_stencil(Space const& space, Operands<T> const& operands, In<T, 5> weight) {
  for_each(
      space, "shardops::conv3d::stencil", grid_over(side(weight, 0), operands.patch),
      KOKKOS_LAMBDA(Index output, Index b, Index t, Index h, Index w) {
        Position const p = position_in(operands.patch, b, t, h, w);
        operands.y(output, p) = direct_sum<T>(operands, weight, output, p);
      });
}

template <class T>
class DeviceStencil final : public Conv3dKernel<T> {
 public:
  static bool applies(Problem const& problem) { return problem.options.algorithm != Conv3dAlgorithm::winograd; }
  /// A GEMM with so few rows, as in a depthwise layer, would not repay the im2col.
  static bool pays(Problem const& problem) { return problem.geometry.outputs <= 2; }
  static KernelMemory memory(Problem const& problem) { return {PlainWeights<T>::bytes(problem.geometry), 0}; }

  DeviceStencil(Space const& /*space*/, Problem const& problem)
      : weights_(problem.geometry), piece_(piece_of_terms(problem, 1e10)) {}

  std::string method() const override { return "direct, stencil (team)"; }

  void set_weights(Space const& space, In<T, 5> weight) override { weights_.set(space, weight); }

  void run(Space const& space, Operands<T> const& operands, Workspace /*workspace*/,
           Progress& progress) const override {
    for_each_piece(operands, piece_, progress,
                   [&](Operands<T> const& piece) { apply_stencil(space, piece, weights_.view()); });
  }

 private:
  PlainWeights<T> weights_;
  Extent piece_;
};

Entry device_stencil() { return Entry::of<DeviceStencil>("device_stencil", Kernel::team); }

}  // namespace shardops::conv3d
