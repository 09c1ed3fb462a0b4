// Unfolds a piece of x into columns, and multiplies each group's columns by its weights.

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/ops/conv3d/device/common.hpp"

namespace shardops::conv3d {

template <class T>
struct Im2colViews {
  Im2colViews(Geometry const& geometry, Extent const& piece, Workspace& workspace)
      : columns(workspace.take<T>(geometry.groups * geometry.inputs, geometry.taps(), piece[0], piece[1], piece[2],
                                  piece[3])),
        sums(workspace.take<Real<T>>(geometry.groups * geometry.outputs, piece[0], piece[1], piece[2], piece[3])) {}

  /// [channel, tap, batch, T, H, W]
  Out<T, 6> columns;
  /// [output, batch, T, H, W]
  Out<Real<T>, 5> sums;
};

template <class T>
void im2col(Space const& space, Operands<T> const& operands, Out<T, 6> columns) {
  for_each(
      space, "shardops::conv3d::im2col", grid_over(side(columns, 0), operands.patch),
      KOKKOS_LAMBDA(Index channel, Index b, Index t, Index h, Index w) {
        Index tap = 0;
        operands.for_each_tap(
            channel, position_in(operands.patch, b, t, h, w),
            [&](Index /*kt*/, Index /*kh*/, Index /*kw*/, T value) { columns(channel, tap++, b, t, h, w) = value; });
      });
}

template <class T>
class DeviceIm2col final : public Conv3dKernel<T> {
  using Views = Im2colViews<T>;

 public:
  static bool applies(Problem const& problem) { return problem.options.algorithm != Conv3dAlgorithm::winograd; }

  static KernelMemory memory(Problem const& problem) {
    return {PlainWeights<T>::bytes(problem.geometry),
            workspace_for<Views>(problem.geometry, largest_piece<Views>(problem))};
  }

  DeviceIm2col(Space const& /*space*/, Problem const& problem)
      : weights_(problem.geometry), piece_(largest_piece<Views>(problem)) {}

  std::string method() const override { return "direct, blocked GEMM (team)"; }

  void set_weights(Space const& space, In<T, 5> weight) override { weights_.set(space, weight); }

  void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const override {
    for_each_piece(operands, piece_, progress, [&](Operands<T> const& piece) { run_piece(space, piece, workspace); });
  }

 private:
  void run_piece(Space const& space, Operands<T> const& piece, Workspace workspace) const {
    Views const views(piece.geometry, piece.patch.extent(), workspace);
    Index const outputs = piece.geometry.outputs;
    Index const terms = piece.geometry.inputs * piece.geometry.taps();
    Index const positions = piece.patch.size();
    im2col(space, piece, views.columns);
    gemm<T>(space,
            {{weights_.view().data(), outputs, terms},
             Factor::plain,
             {views.columns.data(), terms, positions},
             Factor::plain,
             {views.sums.data(), outputs, positions}},
            {piece.geometry.groups, outputs * terms, terms * positions, outputs * positions});
    store_with_bias<Real<T>>(space, views.sums, piece.bias, piece.patch, piece.y);
  }

  PlainWeights<T> weights_;
  Extent piece_;
};

Entry device_im2col() { return Entry::of<DeviceIm2col>("device_im2col", Kernel::team); }

}  // namespace shardops::conv3d
