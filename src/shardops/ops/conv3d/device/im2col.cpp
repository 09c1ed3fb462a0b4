// Unfolds a piece of x into columns, and multiplies each group's columns by its weights. A pointwise filter needs no
// unfolding where x and y are matrices as they lie.

#include "shardops/ops/conv3d/device/im2col.hpp"
#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/ops/conv3d/device/samples.hpp"

namespace shardops::conv3d {

template <class T>
struct Im2colViews {
  Im2colViews(Problem const& problem, Extent const& piece, Workspace& workspace)
      : Im2colViews(problem.geometry, piece, workspace) {}
  Im2colViews(Geometry const& geometry, Extent const& piece, Workspace& workspace)
      : columns(workspace.take<T>(geometry.groups * geometry.inputs, geometry.taps(), piece[0], piece[1], piece[2],
                                  piece[3])),
        sums(workspace.take<Real<T>>(geometry.groups * geometry.outputs, piece[0], piece[1], piece[2], piece[3])) {}

  /// [channel, tap, batch, T, H, W]
  Out<T, 6> columns;
  /// [output, batch, T, H, W]
  Out<Real<T>, 5> sums;
};

/// Whether the tensor has the patch, with each channel's positions of an item one after another.
template <class T>
bool is_matrix(Subtensor<T> const& tensor, Patch const& patch) {
  Range const frames = patch.sides[0];
  return intersect(tensor.held(0), frames) == frames && tensor.held(1) == patch.sides[1] &&
         tensor.held(2) == patch.sides[2] && tensor.stride(3) == patch.sides[2].size() &&
         tensor.stride(2) == patch.sides[1].size() * patch.sides[2].size();
}

/// `y` is [batch, channel, position].
template <class R>
void fill_with_bias(Space const& space, In<R, 1> bias, Strided<R, 3> y) {
  constexpr int run = 4;
  for_each(
      space, "shardops::conv3d::bias", grid(side(y, 0), side(y, 1), ceil_div(side(y, 2), run)),
      KOKKOS_LAMBDA(Index b, Index channel, Index i) {
        R const value = bias(channel);
        store_run(&y(b, channel, i * run), Run<R, run>{{value, value, value, value}}, side(y, 2) - i * run);
      });
}

/// y = activation(y + bias), for the same `y`.
template <class R>
void activate_with_bias(Space const& space, In<R, 1> bias, Activation activation, Strided<R, 3> y) {
  for_each(
      space, "shardops::conv3d::activation", grid_of(y), KOKKOS_LAMBDA(Index b, Index channel, Index i) {
        y(b, channel, i) = activated(activation, y(b, channel, i) + bias(channel));
      });
}

template <class T>
class DeviceIm2col final : public Conv3dKernel<T> {
  using Views = Im2colViews<T>;

 public:
  static bool applies(Problem const& problem) { return problem.options.algorithm != Conv3dAlgorithm::winograd; }

  static KernelMemory memory(Problem const& problem) {
    return {PlainWeights<T>::bytes(problem.geometry), workspace_for<Views>(problem, largest_piece<Views>(problem))};
  }

  DeviceIm2col(Space const& /*space*/, Problem const& problem)
      : weights_(problem.geometry), piece_(largest_piece<Views>(problem)), tf32_(problem.options.tf32) {}

  std::string method() const override { return "direct, blocked GEMM (team)"; }

  void set_weights(Space const& space, In<T, 5> weight) override { weights_.set(space, weight); }

  void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const override {
    if (operands.patch.size() == 0) return;
    if (operands.geometry.is_pointwise() && is_matrix(operands.x.own, operands.patch) &&
        is_matrix(operands.y, operands.patch)) {
      run_pointwise(space, operands);
      return progress.advance(operands.patch.size() * side(operands.bias, 0));
    }
    for_each_piece(operands, piece_, progress, [&](Operands<T> const& piece) { run_piece(space, piece, workspace); });
  }

 private:
  void multiply(Space const& space, Product<T, Real<T>> const& product, Batch const& batch) const {
    multiply_columns<T>(space, product, batch, tf32_);
  }

  void run_pointwise(Space const& space, Operands<T> const& operands) const {
    Geometry const& geometry = operands.geometry;
    Subtensor<T const> const& x = operands.x.own;
    Subtensor<Real<T>> const& y = operands.y;
    Index const items = operands.patch.batch.size();
    Index const positions = operands.patch.size() / items;
    Position const first = position_in(operands.patch);
    // One call takes all items or all groups, whichever are more.
    Batch const along_groups{geometry.groups, geometry.outputs * geometry.inputs, geometry.inputs * x.stride(1),
                             geometry.outputs * y.stride(1)};
    Batch const along_items{items, 0, x.stride(0), y.stride(0)};
    auto const& [calls, batch] =
        items < geometry.groups ? std::pair(along_items, along_groups) : std::pair(along_groups, along_items);
    Strided<Real<T>, 3> const results(
        y.address(0, first),
        Kokkos::LayoutStride(items, y.stride(0), side(operands.bias, 0), y.stride(1), positions, 1));
    // Either way there is one pass beside the products.
    bool const is_linear = operands.activation == Activation::none;
    if (is_linear) fill_with_bias<Real<T>>(space, operands.bias, results);
    for (Index i = 0; i < calls.count; ++i) {
      multiply(space,
               {{weights_.view().data() + i * calls.a_stride, geometry.outputs, geometry.inputs},
                Factor::plain,
                {x.address(0, first) + i * calls.b_stride, geometry.inputs, positions, x.stride(1)},
                Factor::plain,
                {y.address(0, first) + i * calls.c_stride, geometry.outputs, positions, y.stride(1)},
                1,
                static_cast<Real<T>>(is_linear ? 1 : 0)},
               batch);
    }
    if (!is_linear) activate_with_bias<Real<T>>(space, operands.bias, operands.activation, results);
  }

  void run_piece(Space const& space, Operands<T> const& piece, Workspace workspace) const {
    Views const views(piece.geometry, piece.patch.extent(), workspace);
    Index const outputs = piece.geometry.outputs;
    Index const terms = piece.geometry.inputs * piece.geometry.taps();
    Index const positions = piece.patch.size();
    im2col(space, piece, views.columns);
    multiply(space,
             {{weights_.view().data(), outputs, terms},
              Factor::plain,
              {views.columns.data(), terms, positions},
              Factor::plain,
              {views.sums.data(), outputs, positions}},
             {piece.geometry.groups, outputs * terms, terms * positions, outputs * positions});
    store_with_bias<Real<T>>(space, views.sums, piece.bias, piece.activation, piece.patch, piece.y);
  }

  PlainWeights<T> weights_;
  Extent piece_;
  bool tf32_;
};

Entry device_im2col() { return Entry::of<DeviceIm2col>("device_im2col", Kernel::team); }

}  // namespace shardops::conv3d
