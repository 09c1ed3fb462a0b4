// Copies a piece of x to channels-last order, with its padding and halos, for cuDNN, and copies the sums back with the
// bias.

#include "shardops/exec/conv/vendor_conv.hpp"
#include "shardops/ops/conv3d/device/cudnn_calls.hpp"
#include "shardops/ops/conv3d/device/samples.hpp"

namespace shardops::conv3d {

/// y = activation(sums + bias). `sums` is [call, position, group, output]. A thread reads one whole sector of memory,
/// and neighbouring threads write neighbouring positions.
template <class T>
void from_channels_last(Space const& space, In<float, 4> sums, FlatBox const& box, Operands<T> const& operands) {
  constexpr int width = ConvShape::channel_unit;
  constexpr int lanes = 64;
  for_each(
      space, "shardops::conv3d::from_channels_last",
      grid(ceil_div(box.size(), lanes), side(sums, 2), side(sums, 3) / width, lanes),
      KOKKOS_LAMBDA(Index down, Index group, Index across, Index lane) {
        Index const position = down * lanes + lane;
        if (position >= box.size()) return;
        Index const output = group * operands.geometry.outputs + across * width;
        Index const count = operands.geometry.outputs - across * width;
        float totals[width];
        SHARDOPS_UNROLLED
        for (int k = 0; k < width; ++k) totals[k] = k < count ? operands.bias(output + k) : 0;
        for (Index call = 0; call < side(sums, 0); ++call) {
          auto const run = *reinterpret_cast<Run<float, width> const*>(&sums(call, position, group, across * width));
          SHARDOPS_UNROLLED
          for (int k = 0; k < width; ++k) totals[k] += run.values[k];
        }
        activate_all(operands.activation, totals);
        float* const first = &operands.y(output, box[position]);
        SHARDOPS_UNROLLED
        for (int k = 0; k < width; ++k) {
          if (k < count) first[k * operands.y.stride(1)] = totals[k];
        }
      });
}

/// `to` is [group, output, tap, input], padded with zeros, and gets the inputs from `first` on.
template <class T>
void filters_to_channels_last(Space const& space, In<T, 5> weight, Index first, Out<T, 4> to) {
  In<T, 4> const filters = reshaped(weight, side(to, 0), side(weight, 0) / side(to, 0), side(weight, 1), side(to, 2));
  for_each(
      space, "shardops::conv3d::order_weights", grid_of(to),
      KOKKOS_LAMBDA(Index group, Index output, Index tap, Index input) {
        bool const exists = output < side(filters, 1) && first + input < side(filters, 2);
        to(group, output, tap, input) = exists ? filters(group, output, first + input, tap) : T{};
      });
}

template <class T>
struct CudnnViews {
  CudnnViews(Problem const& problem, Extent const& piece, Workspace& workspace)
      : library(workspace.take_part(vendor_conv_workspace_bytes(CudnnCalls(problem).shape(piece), sizeof(T) == 2))) {
    ConvShape const call = CudnnCalls(problem).shape(piece);
    samples =
        workspace.take<T>(call.batch, call.sides[0], call.sides[1], call.sides[2], call.groups, call.inputs).data();
    sums = workspace.take<float>(ceil_div(problem.geometry.inputs, call.inputs), patch_of(piece).size(), call.groups,
                                 call.outputs);
  }

  Workspace library;
  T* samples;
  Out<float, 4> sums;
};

template <class T>
class DeviceCudnn final : public Conv3dKernel<T> {
  using Views = CudnnViews<T>;
  static constexpr bool has_type = !std::is_same_v<T, double>;

 public:
  /// A filter's whole reach is copied, however it is dilated.
  static bool applies(Problem const& problem) {
    if (!has_type || problem.options.algorithm == Conv3dAlgorithm::winograd) return false;
    CudnnCalls const calls(problem);
    return calls.run * problem.geometry.taps() <= calls.most_terms && calls.inputs <= 128 * calls.run &&
           calls.values({1, 1, 1, 1}) <= 0x1p22 && calls.weights() <= ConvShape::most_values && has_vendor_conv();
  }

  static bool pays(Problem const& problem) {
    Geometry const& geometry = problem.geometry;
    return !geometry.is_pointwise() && geometry.outputs > 2 &&
           (geometry.groups == 1 || lesser(geometry.inputs, geometry.outputs) >= CudnnCalls::unit);
  }

  static KernelMemory memory(Problem const& problem) {
    return {CudnnCalls(problem).weights() * sizeof(T), workspace_for<Views>(problem, piece_for(problem))};
  }

  DeviceCudnn(Space const& /*space*/, Problem const& problem)
      : problem_(problem),
        calls_(problem),
        weights_("shardops::conv3d::weights", static_cast<Index>(calls_.weights())),
        piece_(piece_for(problem)) {
    if constexpr (has_type) {
      for (Tiling::Kind const& kind : Tiling(patch_of(problem.extent), piece_).kinds()) {
        for (Index first = 0; first < calls_.inputs; first += calls_.run) {
          plan_vendor_conv<T, float>(calls_.shape(kind.extent, first));
        }
      }
    }
  }

  std::string method() const override { return calls_.tf32 ? "direct, cuDNN in TF32 (team)" : "direct, cuDNN (team)"; }

  void set_weights(Space const& space, In<T, 5> weight) override {
    for (Index first = 0; first < calls_.inputs; first += calls_.run) {
      if constexpr (has_type) filters_to_channels_last<T>(space, weight, first, filters(first));
    }
  }

  void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const override {
    for_each_piece(operands, piece_, progress, [&](Operands<T> const& piece) { run_piece(space, piece, workspace); });
  }

 private:
  static Extent piece_for(Problem const& problem) {
    CudnnCalls const calls(problem);
    // The library's own part does not shrink.
    Index const limit =
        greater(problem.workspace_limit(), workspace_for<Views>(problem, {1, 1, 1, 1}) + problem.workspace_limit() / 2);
    return shrink(problem.extent, [&](Extent const& piece) {
      return calls.values(piece) <= ConvShape::most_values && workspace_for<Views>(problem, piece) <= limit;
    });
  }

  Out<T, 4> filters(Index first) const {
    Geometry const& geometry = problem_.geometry;
    return view_of(weights_.data() + first * (weights_.size() / calls_.inputs), geometry.groups, calls_.outputs,
                   geometry.taps(), lesser(calls_.run, calls_.inputs - first));
  }

  void run_piece([[maybe_unused]] Space const& space, Operands<T> const& piece, Workspace workspace) const {
    Extent const extent = piece.patch.extent();
    Views const views(problem_, extent, workspace);
    if constexpr (has_type) {
      auto const& axes = piece.geometry.axes;
      Position const corner = position_in(piece.patch);
      Position const sample{corner.batch, axes[0].sample(corner.t), axes[1].sample(corner.h), axes[2].sample(corner.w)};
      for (Index first = 0; first < calls_.inputs; first += calls_.run) {
        ConvShape const call = calls_.shape(extent, first);
        FlatBox const box(sample, call.batch, call.sides);
        to_channels_last<T>(space, piece, box, first, view_of(views.samples, box.size(), call.groups, call.inputs));
        float* const sums = views.sums.data() + first / calls_.run * views.sums.stride(0);
        vendor_conv<T, float>(space, call, views.samples, filters(first).data(), sums, views.library);
      }
      from_channels_last<T>(space, views.sums, {corner, extent[0], {extent[1], extent[2], extent[3]}}, piece);
    }
  }

  Problem problem_;
  CudnnCalls calls_;
  Buffer<T> weights_;
  Extent piece_;
};

Entry device_cudnn() { return Entry::of<DeviceCudnn>("device_cudnn", Kernel::team); }

}  // namespace shardops::conv3d
