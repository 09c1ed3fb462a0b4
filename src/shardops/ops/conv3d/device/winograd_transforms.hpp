#pragma once

// Winograd's transforms on a GPU, to and from points that are reals or scaled float16.

#include "shardops/core/float16.hpp"
#include "shardops/ops/conv3d/device/winograd_tiles.hpp"

namespace shardops::conv3d {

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

/// Writes a point as one part, or as its rounded value and, `step` further on, what that leaves.
template <class Point, class R>
KOKKOS_FORCEINLINE_FUNCTION void store_point(Point* to, R value, Index parts, Index step) {
  auto const rounded = static_cast<Point>(value);
  *to = rounded;
  if (is_scaled<Point> && parts == 2) to[step] = static_cast<Point>(value - rounded);
}

/// `points` is [part, group, point, frame of a clip, input, tile], `gains` [group, input] and `scales` [group, tile].
template <class T, class Point>
void transform_inputs(Space const& space, Operands<T> const& operands, Tiles const& tiles, In<Real<T>, 2> gains,
                      In<Real<T>, 2> scales, Out<Point, 6> points) {
  using R = Real<T>;
  for_each(
      space, "shardops::conv3d::winograd_input", tiles.grid_with(side(points, 1), side(points, 4), side(points, 3)),
      KOKKOS_LAMBDA(Index group, Index c, Index frame, Index b, Index clip, Index row, Index column) {
        Position const corner = tiles.corner(operands.patch, frame, b, clip, row, column);
        if (corner.t >= operands.patch.sides[0].end + 2) return;
        Index const number = tiles.number(b, clip, row, column);
        R const gain = is_scaled<Point> ? gains(group, c) : 1;
        R const scale = is_scaled<Point> ? scales(group, number) : 1;
        R tile[tile_points];
        Window<tile_span, tile_span>(operands, corner).load(operands, group * side(points, 4) + c, 0, tile);
        SHARDOPS_UNROLLED
        for (R& value : tile) value = value * gain * scale;
        SHARDOPS_UNROLLED
        for (int i = 0; i < tile_span; ++i) to_points<tile_span>(tile + i);
        SHARDOPS_UNROLLED
        for (int i = 0; i < tile_span; ++i) to_points<1>(tile + i * tile_span);
        Point* to = &points(0, group, 0, frame, c, number);
        SHARDOPS_UNROLLED
        for (int point = 0; point < tile_points; ++point) {
          store_point(to + point * points.stride(2), tile[point], side(points, 0), points.stride(0));
        }
      });
}

/// What undoes the scales of float16 points, as [output] and [group, tile], and the outputs that are drowned.
template <class R>
struct TileNotes {
  In<R, 1> filter_sizes;
  In<R, 2> scales;
  In<std::uint16_t, 3> drowned;
};

/// `points` is [group, point, frame of a clip, output, tile]. The transforms spread a NaN or an infinity over its tile,
/// and a huge value's rounding errors too, so such outputs are summed again from `weight`.
template <class T, class Point>
void transform_outputs(Space const& space, Operands<T> const& operands, Tiles const& tiles, In<Real<T>, 5> points,
                       TileNotes<Real<T>> const& notes, In<T, 5> weight) {
  using R = Real<T>;
  for_each(
      space, "shardops::conv3d::winograd_output", tiles.grid_with(side(points, 0), side(points, 3), side(points, 2)),
      KOKKOS_LAMBDA(Index group, Index c, Index frame, Index b, Index clip, Index row, Index column) {
        Patch const& patch = operands.patch;
        Position const corner = tiles.corner(patch, frame, b, clip, row, column);
        if (corner.t >= patch.sides[0].end) return;
        Index const number = tiles.number(b, clip, row, column);
        Index const output = group * side(points, 3) + c;
        R const* const from = &points(group, 0, frame, c, number);
        R tile[tile_points];
        SHARDOPS_UNROLLED
        for (int point = 0; point < tile_points; ++point) tile[point] = from[point * points.stride(1)];
        R const filter_size = is_scaled<Point> ? notes.filter_sizes(output) / largest_scaled_weight : 1;
        R const tile_size = is_scaled<Point> ? 1 / notes.scales(group, number) : 1;
        R const bias = operands.bias(output);
        unsigned spoiled = notes.drowned(group, frame, number);
        SHARDOPS_UNROLLED
        for (int i = 0; i < tile_span; ++i) to_outputs<tile_span>(tile + i);
        R* const first = &operands.y(output, corner);
        SHARDOPS_UNROLLED
        for (int i = 0; i < tile_side; ++i) {
          to_outputs<1>(tile + i * tile_span);
          Run<R, tile_side> run;
          SHARDOPS_UNROLLED
          for (int j = 0; j < tile_side; ++j) {
            run.values[j] = tile[i * tile_span + j] * filter_size * tile_size + bias;
            if (run.values[j] * 0 != 0) spoiled |= 1U << (i * tile_side + j);
          }
          activate_all(operands.activation, run.values);
          if (corner.h + i < patch.sides[1].end) {
            store_run(first + i * operands.y.stride(3), run, patch.sides[2].end - corner.w);
          }
        }
        for (int k = 0; (spoiled >> k) != 0; ++k) {
          Position const p{corner.batch, corner.t, corner.h + k / tile_side, corner.w + k % tile_side};
          if ((spoiled >> k) % 2 == 0 || p.h >= patch.sides[1].end || p.w >= patch.sides[2].end) continue;
          operands.y(output, p) = direct_sum<T>(operands, weight, output, p);
        }
      });
}

/// `points` is [part, group, point, output, kt and input], with padded rows. For float16, each weight is divided by its
/// input's gain, and then by its filter's largest quotient, which goes to `sizes`.
template <class T, class Point>
void transform_filters(Space const& space, In<T, 5> weight, In<Real<T>, 2> gains, Out<Real<T>, 1> sizes,
                       Out<Point, 5> points) {
  using R = Real<T>;
  Index const outputs = side(points, 3);
  Index const inputs = side(weight, 1);
  In<T, 4> const filters = reshaped(weight, side(weight, 0), inputs, 3, 9);
  for_each(
      space, "shardops::conv3d::filter_sizes", grid_of(sizes), KOKKOS_LAMBDA(Index output) {
        R largest = least_magnitude;
        for (Index input = 0; input < inputs; ++input) {
          for (int tap = 0; tap < 27; ++tap) {
            R const share = filters(output, input, tap / 9, tap % 9) / gains(output / outputs, input);
            largest = greater(largest, greater(share, -share));
          }
        }
        sizes(output) = largest;
      });
  for_each(
      space, "shardops::conv3d::transform_weights", grid(side(points, 1), tile_points, outputs, 3, inputs),
      KOKKOS_LAMBDA(Index group, Index point, Index o, Index kt, Index input) {
        Index const output = group * outputs + o;
        double sum = 0;
        for (int k = 0; k < 9; ++k) {
          sum += weight_share(tile_side, point / tile_span, k / 3) * weight_share(tile_side, point % tile_span, k % 3) *
                 static_cast<R>(filters(output, input, kt, k));
        }
        if (is_scaled<Point> && sum != 0) sum = sum / gains(group, input) / sizes(output) * largest_scaled_weight;
        store_point(&points(0, group, point, o, kt * inputs + input), static_cast<R>(sum), side(points, 0),
                    points.stride(0));
      });
}

}  // namespace shardops::conv3d
