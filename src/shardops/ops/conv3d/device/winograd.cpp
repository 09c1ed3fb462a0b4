// F(4, 3) along H and W, with the sum along T left to the GEMMs.

#include "shardops/ops/conv3d/plan/winograd.hpp"
#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/ops/conv3d/device/common.hpp"
#include "shardops/ops/conv3d/winograd_gains.hpp"

namespace shardops::conv3d {

/// The points are [group, point, channel, frame, batch, row of tiles, tile]. So neighbouring threads write neighbouring
/// values, and the frames of each tap along T are a block of columns for a GEMM.
template <class R>
struct WinogradViews {
  WinogradViews(Geometry const& geometry, Extent const& piece, Workspace& workspace) {
    auto const take = [&](Index channels, Index frames) {
      return workspace.take<R>(geometry.groups, tile_points, channels, frames, piece[0], ceil_div(piece[2], tile_side),
                               ceil_div(piece[3], tile_side));
    };
    inputs = take(geometry.inputs, piece[1] + 2);
    outputs = take(geometry.outputs, piece[1]);
    magnitudes = workspace.take<R>(geometry.groups, piece[0], piece[1] + 2, piece[2] + 2, piece[3] + 2);
    drowned = workspace.take<bool>(geometry.groups, piece[0], piece[1], piece[2], piece[3]);
  }

  Out<R, 7> inputs;
  Out<R, 7> outputs;
  /// [group, batch, T, H, W], of the samples that are read and of the outputs: see is_drowned.
  Out<R, 5> magnitudes;
  Out<bool, 5> drowned;
};

/// One item for all points of a tile.
template <class Points>
Grid<6> grid_of_tiles(Points const& points) {
  return grid(side(points, 0), side(points, 2), side(points, 3), side(points, 4), side(points, 5), side(points, 6));
}

/// A loop that every compiler unrolls, so that the array it indexes can stay in registers.
template <int Count, class Body>
KOKKOS_FORCEINLINE_FUNCTION void unrolled(Body const& body) {
  if constexpr (Count > 1) unrolled<Count - 1>(body);
  body(Count - 1);
}

/// Six values, `Step` apart, become their six points.
template <int Step, class R>
KOKKOS_FORCEINLINE_FUNCTION void to_points(R* x) {
  constexpr R a = simd::winograd_near;
  constexpr R b = simd::winograd_far;
  R const near_even = x[4 * Step] - b * b * x[2 * Step];
  R const near_odd = a * (x[3 * Step] - b * b * x[Step]);
  R const far_even = x[4 * Step] - a * a * x[2 * Step];
  R const far_odd = b * (x[3 * Step] - a * a * x[Step]);
  x[0] = a * a * b * b * x[0] - (a * a + b * b) * x[2 * Step] + x[4 * Step];
  x[5 * Step] += a * a * b * b * x[Step] - (a * a + b * b) * x[3 * Step];
  x[Step] = near_even + near_odd;
  x[2 * Step] = near_even - near_odd;
  x[3 * Step] = far_even + far_odd;
  x[4 * Step] = far_even - far_odd;
}

/// The first four of six points become their outputs.
template <int Step, class R>
KOKKOS_FORCEINLINE_FUNCTION void to_outputs(R* x) {
  constexpr R a = simd::winograd_near;
  constexpr R b = simd::winograd_far;
  R const near_even = x[Step] + x[2 * Step];
  R const near_odd = a * (x[Step] - x[2 * Step]);
  R const far_even = x[3 * Step] + x[4 * Step];
  R const far_odd = b * (x[3 * Step] - x[4 * Step]);
  x[0] += near_even + far_even;
  x[Step] = near_odd + far_odd;
  x[2 * Step] = a * a * near_even + b * b * far_even;
  x[3 * Step] = a * a * near_odd + b * b * far_odd + x[5 * Step];
}

template <class T>
void transform_inputs(Space const& space, Operands<T> const& operands, Out<Real<T>, 7> points) {
  using R = Real<T>;
  for_each(
      space, "shardops::conv3d::winograd_input", grid_of_tiles(points),
      KOKKOS_LAMBDA(Index group, Index c, Index frame, Index b, Index row, Index column) {
        auto const& axes = operands.geometry.axes;
        Position const corner = position_in(operands.patch, b, frame, row * tile_side, column * tile_side);
        R tile[tile_points];
        unrolled<tile_span>([&](int i) {
          unrolled<tile_span>([&](int j) {
            // Samples that no output of the patch needs may be on another rank.
            bool const needed =
                corner.h + i < operands.patch.sides[1].end + 2 && corner.w + j < operands.patch.sides[2].end + 2;
            Position const p{corner.batch, axes[0].sample(corner.t), axes[1].sample(corner.h, i),
                             axes[2].sample(corner.w, j)};
            tile[i * tile_span + j] =
                needed ? static_cast<R>(operands.sample(group * operands.geometry.inputs + c, p)) : R{0};
          });
        });
        unrolled<tile_span>([&](int i) { to_points<tile_span>(tile + i); });
        unrolled<tile_span>([&](int i) { to_points<1>(tile + i * tile_span); });
        unrolled<tile_points>([&](int point) { points(group, point, c, frame, b, row, column) = tile[point]; });
      });
}

template <class T>
void transform_outputs(Space const& space, Operands<T> const& operands, In<Real<T>, 7> points) {
  using R = Real<T>;
  for_each(
      space, "shardops::conv3d::winograd_output", grid_of_tiles(points),
      KOKKOS_LAMBDA(Index group, Index c, Index frame, Index b, Index row, Index column) {
        R tile[tile_points];
        unrolled<tile_points>([&](int point) { tile[point] = points(group, point, c, frame, b, row, column); });
        unrolled<tile_span>([&](int i) { to_outputs<tile_span>(tile + i); });
        unrolled<tile_side>([&](int i) { to_outputs<1>(tile + i * tile_span); });
        Index const output = group * operands.geometry.outputs + c;
        R const bias = operands.bias(output);
        unrolled<tile_side>([&](int i) {
          unrolled<tile_side>([&](int j) {
            Position const p = position_in(operands.patch, b, frame, row * tile_side + i, column * tile_side + j);
            if (p.h >= operands.patch.sides[1].end || p.w >= operands.patch.sides[2].end) return;
            operands.y(output, p) = tile[i * tile_span + j] + bias;
          });
        });
      });
}

/// `gains` is [group, input].
template <class T>
void find_drowned(Space const& space, Operands<T> const& operands, In<Real<T>, 2> gains, Out<Real<T>, 5> magnitudes,
                  Out<bool, 5> drowned) {
  using R = Real<T>;
  for_each(
      space, "shardops::conv3d::winograd_magnitudes", grid_of(magnitudes),
      KOKKOS_LAMBDA(Index group, Index b, Index t, Index h, Index w) {
        auto const& axes = operands.geometry.axes;
        Position const p = position_in(operands.patch, b, t, h, w);
        Position const sample{p.batch, axes[0].sample(p.t), axes[1].sample(p.h), axes[2].sample(p.w)};
        R largest = 0;
        for (Index c = 0; c < side(gains, 1); ++c) {
          R const value = operands.sample(group * side(gains, 1) + c, sample) * gains(group, c);
          largest = greater(largest, greater(value, -value));
        }
        magnitudes(group, b, t, h, w) = largest;
      });
  for_each(
      space, "shardops::conv3d::winograd_drowned", grid_of(drowned),
      KOKKOS_LAMBDA(Index group, Index b, Index t, Index h, Index w) {
        Index const top = h / tile_side * tile_side;
        Index const left = w / tile_side * tile_side;
        R largest = 0;
        for (Index frame = t; frame < t + 3; ++frame) {
          for (Index i = top; i < lesser<Index>(top + tile_span, side(magnitudes, 3)); ++i) {
            for (Index j = left; j < lesser<Index>(left + tile_span, side(magnitudes, 4)); ++j) {
              largest = greater(largest, magnitudes(group, b, frame, i, j));
            }
          }
        }
        drowned(group, b, t, h, w) =
            is_drowned(largest, [&](int kt, int kh, int kw) { return magnitudes(group, b, t + kt, h + kh, w + kw); });
      });
}

/// The transforms spread a NaN or an infinity over its tile, and a huge value's rounding errors too.
template <class T>
void redo_spoiled(Space const& space, Operands<T> const& operands, In<T, 5> weight, In<bool, 5> drowned) {
  for_each(
      space, "shardops::conv3d::winograd_redo", grid_over(side(weight, 0), operands.patch),
      KOKKOS_LAMBDA(Index output, Index b, Index t, Index h, Index w) {
        Position const p = position_in(operands.patch, b, t, h, w);
        if (operands.y(output, p) * 0 != 0 || drowned(output / operands.geometry.outputs, b, t, h, w)) {
          operands.y(output, p) = direct_sum<T>(operands, weight, output, p);
        }
      });
}

/// `points` is [group, point along H, point along W, kt, output, input].
template <class T>
void transform_filters(Space const& space, In<T, 5> weight, Out<Real<T>, 6> points) {
  for_each(
      space, "shardops::conv3d::transform_weights", grid_of(points),
      KOKKOS_LAMBDA(Index group, Index i, Index j, Index kt, Index output, Index input) {
        double sum = 0;
        for (int kh = 0; kh < 3; ++kh) {
          for (int kw = 0; kw < 3; ++kw) {
            sum += weight_share(tile_side, i, kh) * weight_share(tile_side, j, kw) *
                   static_cast<Real<T>>(weight(group * side(points, 4) + output, input, kt, kh, kw));
          }
        }
        points(group, i, j, kt, output, input) = static_cast<Real<T>>(sum);
      });
}

template <class T>
class DeviceWinograd final : public Conv3dKernel<T> {
  using R = Real<T>;
  using Views = WinogradViews<R>;

 public:
  static bool applies(Problem const& problem) {
    return problem.options.algorithm != Conv3dAlgorithm::direct && problem.geometry.suits_winograd();
  }

  /// The points are float32, which would take bfloat16 off the tensor cores.
  static bool pays(Problem const& problem) {
    return lesser(problem.geometry.inputs, problem.geometry.outputs) >= 32 && problem.operand != Element::bfloat16;
  }

  static KernelMemory memory(Problem const& problem) {
    return {PlainWeights<T>::bytes(problem.geometry) +
                real(weight_points(problem.geometry) + problem.geometry.groups * problem.geometry.inputs) * sizeof(R),
            workspace_for<Views>(problem.geometry, largest_piece<Views>(problem))};
  }

  DeviceWinograd(Space const& /*space*/, Problem const& problem)
      : groups_(problem.geometry.groups),
        weights_(problem.geometry),
        points_("shardops::conv3d::winograd_weights", weight_points(problem.geometry)),
        gains_("shardops::conv3d::gains", groups_ * problem.geometry.inputs),
        piece_(largest_piece<Views>(problem)) {}

  std::string method() const override { return "winograd F(1x4x4, 3x3x3) (team)"; }

  void set_weights(Space const& space, In<T, 5> weight) override {
    weights_.set(space, weight);
    find_gains<T>(space, weight, view_of(gains_, groups_, side(weight, 1)));
    transform_filters<T>(
        space, weight, view_of(points_, groups_, tile_span, tile_span, 3, side(weight, 0) / groups_, side(weight, 1)));
  }

  void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const override {
    for_each_piece(operands, piece_, progress, [&](Operands<T> const& piece) { run_piece(space, piece, workspace); });
  }

 private:
  static Index weight_points(Geometry const& geometry) { return geometry.weights() / 9 * tile_points; }

  void run_piece(Space const& space, Operands<T> const& piece, Workspace workspace) const {
    Views const views(piece.geometry, piece.patch.extent(), workspace);
    Index const inputs = piece.geometry.inputs;
    Index const outputs = piece.geometry.outputs;
    Index const in_frame = side(views.inputs, 4) * side(views.inputs, 5) * side(views.inputs, 6);
    Index const input_tiles = side(views.inputs, 3) * in_frame;
    Index const output_tiles = side(views.outputs, 3) * in_frame;
    Batch const batch{groups_ * tile_points, 3 * outputs * inputs, inputs * input_tiles, outputs * output_tiles};
    transform_inputs(space, piece, views.inputs);
    for (Index kt = 0; kt < 3; ++kt) {
      Matrix<R const> const weights(points_.data() + kt * outputs * inputs, outputs, inputs);
      Matrix<R const> const frames(views.inputs.data() + kt * in_frame, inputs, output_tiles, input_tiles);
      Matrix<R> const sums(views.outputs.data(), outputs, output_tiles);
      gemm<R>(space, {weights, Factor::plain, frames, Factor::plain, sums, 1, kt == 0 ? R{0} : R{1}}, batch);
    }
    transform_outputs<T>(space, piece, views.outputs);
    find_drowned<T>(space, piece, view_of(gains_, groups_, inputs), views.magnitudes, views.drowned);
    redo_spoiled<T>(space, piece, weights_.view(), views.drowned);
  }

  Index groups_;
  PlainWeights<T> weights_;
  Buffer<R> points_;
  Buffer<R> gains_;
  Extent piece_;
};

Entry device_winograd() { return Entry::of<DeviceWinograd>("device_winograd", Kernel::team); }

}  // namespace shardops::conv3d
