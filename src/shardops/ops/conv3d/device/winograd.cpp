// F(4, 3) along H and W, with the sum along T left to the GEMMs. The points are reals, or float16 for tensor cores:
// two parts of it hold 22 bits, for float32, and one as many as TF32, for that and for bfloat16.

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/ops/conv3d/device/winograd_transforms.hpp"
#include "shardops/ops/conv3d/winograd_gains.hpp"

namespace shardops::conv3d {

template <class Point>
Index parts_of(Problem const& problem) {
  return is_scaled<Point> && problem.operand == Element::float32 && !problem.options.tf32 ? 2 : 1;
}

template <class Point>
void multiply_points(Space const& space, bool in_long_runs, Product<Point, Real<Point>> const& product,
                     Batch const& batch) {
  if constexpr (is_scaled<Point>) {
    if (in_long_runs) return gemm_in_long_runs<Point>(space, product, batch);
  }
  gemm<Point>(space, product, batch);
}

/// The transforms name their axes.
template <class R, class Point>
struct WinogradViews {
  WinogradViews(Problem const& problem, Extent const& piece, Workspace& workspace) {
    Geometry const& geometry = problem.geometry;
    Tiles const tiles(piece);
    inputs = workspace.take<Point>(parts_of<Point>(problem), geometry.groups, tile_points, tiles.frames + 2,
                                   geometry.inputs, tiles.pitch());
    outputs = workspace.take<R>(geometry.groups, tile_points, tiles.frames, geometry.outputs, tiles.pitch());
    magnitudes = workspace.take<R>(geometry.groups, piece[0], piece[1] + 2, piece[2] + 2, piece[3] + 2);
    scales = workspace.take<R>(geometry.groups, tiles.pitch());
    drowned = workspace.take<std::uint16_t>(geometry.groups, tiles.frames, tiles.pitch());
  }

  Out<Point, 6> inputs;
  Out<R, 5> outputs;
  Out<R, 5> magnitudes;
  Out<R, 2> scales;
  Out<std::uint16_t, 3> drowned;
};

template <class T, class Point>
class WinogradIn final : public Conv3dKernel<T> {
  using R = Real<T>;
  using Views = WinogradViews<R, Point>;

 public:
  static bool applies(Problem const& problem) {
    return problem.options.algorithm != Conv3dAlgorithm::direct && problem.geometry.suits_winograd();
  }

  /// Points in float32 would take bfloat16 off the tensor cores.
  static bool pays(Problem const& problem) {
    return lesser(problem.geometry.inputs, problem.geometry.outputs) >= 32 &&
           (is_scaled<Point> ? has_tensor_cores() : problem.operand != Element::bfloat16);
  }

  static KernelMemory memory(Problem const& problem) {
    Geometry const& geometry = problem.geometry;
    return {PlainWeights<T>::bytes(geometry) + real(volume(filter_shape(problem))) * sizeof(Point) +
                real(geometry.groups * (geometry.inputs + geometry.outputs)) * sizeof(R),
            workspace_bytes(problem)};
  }

  WinogradIn(Space const& /*space*/, Problem const& problem)
      : problem_(problem),
        weights_(problem.geometry),
        points_("shardops::conv3d::winograd_weights", volume(filter_shape(problem))),
        gains_("shardops::conv3d::gains", problem.geometry.groups * problem.geometry.inputs),
        filter_sizes_("shardops::conv3d::filter_sizes", problem.geometry.groups * problem.geometry.outputs),
        piece_(largest_piece<Views>(problem)) {}

  std::string method() const override {
    char const* const points = !is_scaled<Point>                ? ""
                               : parts_of<Point>(problem_) == 2 ? " in split float16"
                                                                : " in float16";
    return std::string("winograd F(1x4x4, 3x3x3)") + points + " (team)";
  }

  void set_weights(Space const& space, In<T, 5> weight) override {
    weights_.set(space, weight);
    find_gains<T>(space, weight, gains());
    transform_filters<T, Point>(space, weight, gains(), view_of(filter_sizes_), filters());
  }

  void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const override {
    for_each_piece(operands, piece_, progress, [&](Operands<T> const& piece) { run_piece(space, piece, workspace); });
  }

 private:
  /// A shorter piece, in fewer but longer clips, may need more, as its tiles are padded.
  static Index workspace_bytes(Problem const& problem) {
    Extent const piece = largest_piece<Views>(problem);
    Extent shorter = piece;
    shorter[1] = greater<Index>(1, (Tiles(piece).clips - 1) * Tiles::most_frames);
    return greater(workspace_for<Views>(problem, piece), workspace_for<Views>(problem, shorter));
  }

  static Shape filter_shape(Problem const& problem) {
    Geometry const& geometry = problem.geometry;
    return {parts_of<Point>(problem), geometry.groups, tile_points, geometry.outputs, round_up(3 * geometry.inputs, 8)};
  }
  Out<Point, 5> filters() const { return shaped_view<5>(points_.data(), filter_shape(problem_)); }
  Out<R, 2> gains() const { return view_of(gains_, problem_.geometry.groups, problem_.geometry.inputs); }

  void run_piece(Space const& space, Operands<T> const& piece, Workspace workspace) const {
    Tiles const tiles(piece.patch.extent());
    Views const views(problem_, piece.patch.extent(), workspace);
    find_magnitudes<T>(space, piece, gains(), views.magnitudes);
    find_drowned<R>(space, tiles, views.magnitudes, is_scaled<Point>, views.drowned, views.scales);
    transform_inputs<T, Point>(space, piece, tiles, gains(), views.scales, views.inputs);
    for (Index frame = 0; frame < tiles.frames; ++frame) multiply(space, views, frame);
    transform_outputs<T, Point>(space, piece, tiles, views.outputs,
                                {view_of(filter_sizes_), views.scales, views.drowned}, weights_.view());
  }

  void multiply(Space const& space, Views const& views, Index frame) const {
    Out<Point, 5> const weights = filters();
    auto const step = [](auto const& view, int axis) { return static_cast<Index>(view.stride(axis)); };
    Index const outputs = side(weights, 3);
    Index const depth = 3 * side(views.inputs, 4);
    Index const tiles = side(views.inputs, 5);
    auto const add = [&](Index weight_part, Index sample_part, R beta) {
      Point const* const samples =
          views.inputs.data() + sample_part * step(views.inputs, 0) + frame * step(views.inputs, 3);
      // The errors of a long run show only in the product of two high parts.
      multiply_points<Point>(
          space, side(weights, 0) == 1 || weight_part + sample_part > 0,
          {{weights.data() + weight_part * step(weights, 0), outputs, depth, side(weights, 4)},
           Factor::plain,
           {samples, depth, tiles},
           Factor::plain,
           {views.outputs.data() + frame * step(views.outputs, 2), outputs, tiles},
           1,
           beta},
          {side(weights, 1) * tile_points, step(weights, 2), step(views.inputs, 2), step(views.outputs, 1)});
    };
    add(0, 0, 0);
    if (side(weights, 0) == 1) return;
    add(1, 0, 1);
    add(0, 1, 1);
  }

  Problem problem_;
  PlainWeights<T> weights_;
  Buffer<Point> points_;
  Buffer<R> gains_;
  Buffer<R> filter_sizes_;
  Extent piece_;
};

template <class T>
using DeviceWinograd = WinogradIn<T, Real<T>>;
/// float64 has no such form.
template <class T>
using DeviceWinogradFloat16 = WinogradIn<T, std::conditional_t<std::is_same_v<T, double>, double, float16>>;

Entry device_winograd() { return Entry::of<DeviceWinograd>("device_winograd", Kernel::team); }

Entry device_winograd_float16() {
  Entry entry = Entry::of<DeviceWinogradFloat16>("device_winograd_float16", Kernel::team);
  entry.applies = [](Problem const& problem) {
    return problem.operand != Element::float64 && DeviceWinogradFloat16<float>::applies(problem);
  };
  return entry;
}

}  // namespace shardops::conv3d
