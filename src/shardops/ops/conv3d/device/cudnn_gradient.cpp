// The weight's gradient by cuDNN, for pieces of so few positions that its sums keep the tolerance.

#include "shardops/ops/conv3d/backward/weight_kernel.hpp"
#include "shardops/ops/conv3d/device/cudnn_calls.hpp"

namespace shardops::conv3d::weight_gradient {

inline ConvShape gradient_call(Problem const& problem, Extent const& piece) {
  CudnnCalls const calls(problem);
  ConvShape shape = calls.shape(piece);
  shape.inputs = calls.inputs;
  shape.makes_weights = true;
  return shape;
}

template <class T>
struct CudnnGradientViews {
  CudnnGradientViews(Problem const& problem, Extent const& piece, Workspace& workspace)
      : call(gradient_call(problem, piece)),
        library(workspace.take_part(vendor_conv_workspace_bytes(call, sizeof(T) == 2))),
        samples(
            workspace.take<T>(call.batch * call.sides[0] * call.sides[1] * call.sides[2], call.groups, call.inputs)),
        gradient(workspace.take<T>(patch_of(piece).size(), call.groups, call.outputs)),
        sums(workspace.take<float>(call.groups, call.outputs, problem.geometry.taps(), call.inputs)) {}

  ConvShape call;
  Workspace library;
  Out<T, 3> samples;
  Out<T, 3> gradient;
  Out<float, 4> sums;
};

/// `sums` is [group, output, tap, input] with padded channels, and `totals` [group, output, input, tap].
inline void add_filters(Space const& space, In<float, 4> sums, Out<double, 4> totals) {
  for_each(
      space, "shardops::conv3d::add_filters", grid_of(totals),
      KOKKOS_LAMBDA(Index group, Index output, Index input, Index tap) {
        totals(group, output, input, tap) += sums(group, output, tap, input);
      });
}

template <class T>
class DeviceCudnnGradient final : public WeightKernel<T> {
  using Views = CudnnGradientViews<T>;
  static constexpr bool has_type = !std::is_same_v<T, double>;

 public:
  static bool applies(Problem const& problem) {
    return has_type && samples_of(problem, {1, 1, 1, 1}) <= 0x1p22 && CudnnCalls(problem).weights() <= 0x1p27 &&
           has_vendor_conv();
  }

  /// Without TF32 a call has few positions, and needs many weights to fill the GPU.
  static bool pays(Problem const& problem) {
    Geometry const& geometry = problem.geometry;
    return !geometry.is_pointwise() && lesser(geometry.inputs, geometry.outputs) >= CudnnCalls::unit &&
           (CudnnCalls(problem).tf32 || geometry.weights() >= Index{1} << 20);
  }

  static KernelMemory memory(Problem const& problem) { return {0, workspace_for<Views>(problem, piece_for(problem))}; }

  DeviceCudnnGradient(Space const& /*space*/, Problem const& problem) : problem_(problem), piece_(piece_for(problem)) {
    for (Tiling::Kind const& kind : Tiling(patch_of(problem.extent), piece_).kinds()) {
      if constexpr (has_type) plan_vendor_conv<T, float>(gradient_call(problem, kind.extent));
    }
  }

  std::string method() const override { return "direct, cuDNN (team)"; }

  void add([[maybe_unused]] Space const& space, Factors<T> const& factors, [[maybe_unused]] Out<double, 2> totals,
           Workspace workspace) const override {
    Geometry const& geometry = factors.samples.geometry;
    Tiling const pieces(factors.samples.patch, piece_);
    for (Index i = 0; i < pieces.count(); ++i) {
      Extent const extent = pieces[i].extent();
      Workspace room = workspace;
      Views const views(problem_, extent, room);
      if constexpr (has_type) {
        Position const corner = position_in(pieces[i]);
        Position const sample{corner.batch, geometry.axes[0].sample(corner.t), geometry.axes[1].sample(corner.h),
                              geometry.axes[2].sample(corner.w)};
        to_channels_last<T>(space, factors.samples, {sample, extent[0], views.call.sides}, 0, views.samples);
        to_channels_last<T>(space, as_input(factors), {corner, extent[0], {extent[1], extent[2], extent[3]}}, 0,
                            views.gradient);
        vendor_conv<T, float>(space, views.call, views.samples.data(), views.gradient.data(), views.sums.data(),
                              views.library);
        add_filters(space, views.sums,
                    reshaped(totals, geometry.groups, geometry.outputs, geometry.inputs, geometry.taps()));
      }
    }
  }

 private:
  /// The values of a call's larger operand.
  static double samples_of(Problem const& problem, Extent const& piece) {
    ConvShape const call = gradient_call(problem, piece);
    return positions_in({call.batch, call.sides[0], call.sides[1], call.sides[2]}) *
           real(call.groups * greater(call.inputs, call.outputs));
  }

  static Extent piece_for(Problem const& problem) {
    // The library's own part, and the sums, do not shrink.
    Index const limit = workspace_for<Views>(problem, {1, 1, 1, 1}) + problem.workspace_limit() / 2;
    return shrink(problem.extent, [&](Extent const& piece) {
      return positions_in(piece) <= real(CudnnCalls(problem).most_terms) &&
             samples_of(problem, piece) <= ConvShape::most_values && workspace_for<Views>(problem, piece) <= limit;
    });
  }

  Problem problem_;
  Extent piece_;
};

Entry device_cudnn() { return Entry::of<DeviceCudnnGradient>("device_cudnn", Kernel::team); }

}  // namespace shardops::conv3d::weight_gradient
