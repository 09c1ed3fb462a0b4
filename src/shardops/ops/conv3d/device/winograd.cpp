#include "shardops/ops/conv3d/plan/winograd.hpp"
#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/ops/conv3d/device/team.hpp"

namespace shardops::conv3d {

/// The tiles of a patch, numbered by frame, batch item, row and column, so that the next frame's lie `in_frame` on.
struct Tiles {
  explicit Tiles(Patch const& whole)
      : patch(whole),
        height(ceil_div(patch.sides[1].size(), tile_side)),
        width(ceil_div(patch.sides[2].size(), tile_side)),
        in_frame(patch.batch.size() * height * width),
        of_outputs(patch.sides[0].size() * in_frame),
        of_inputs(of_outputs + 2 * in_frame) {}

  /// A tile's first output.
  KOKKOS_FUNCTION Position corner(Index tile) const {
    Index const row = tile % in_frame / width;
    return {patch.batch.begin + row / height, patch.sides[0].begin + tile / in_frame,
            patch.sides[1].begin + row % height * tile_side, patch.sides[2].begin + tile % width * tile_side};
  }

  Patch patch;
  Index height;
  Index width;
  Index in_frame;
  Index of_outputs;
  Index of_inputs;
};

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

/// `points` is [group][point][input][tile], so that neighbouring threads write neighbouring values.
template <class T>
void transform_inputs(Space const& space, Job<T> const& job, Tiles const& tiles, Real<T>* points) {
  using R = Real<T>;
  Index const point_size = job.geometry.inputs * tiles.of_inputs;
  for_each(
      space, "shardops::conv3d::winograd_input", job.geometry.groups * point_size, KOKKOS_LAMBDA(Index item) {
        Axis const* const axes = job.geometry.axes;
        Position const corner = tiles.corner(item % tiles.of_inputs);
        Index const channel = item / tiles.of_inputs;
        R tile[tile_points];
        // Samples that no output of the patch needs may be on another rank.
        unrolled<tile_points>([&](int i) {
          Index const h = corner.h + i / tile_span;
          Index const w = corner.w + i % tile_span;
          bool const needed = h < tiles.patch.sides[1].end + 2 && w < tiles.patch.sides[2].end + 2;
          Position const p{corner.batch, axes[0].sample(corner.t), axes[1].sample(h), axes[2].sample(w)};
          tile[i] = needed ? static_cast<R>(job.sample(channel, p)) : R{0};
        });
        unrolled<tile_span>([&](int i) { to_points<tile_span>(tile + i); });
        unrolled<tile_span>([&](int i) { to_points<1>(tile + i * tile_span); });
        R* const to = points + item / point_size * tile_points * point_size + item % point_size;
        unrolled<tile_points>([&](int i) { to[i * point_size] = tile[i]; });
      });
}

template <class T>
void transform_outputs(Space const& space, Job<T> const& job, Tiles const& tiles, Real<T> const* points,
                       Real<T> const* bias) {
  using R = Real<T>;
  Index const point_size = job.geometry.outputs * tiles.of_outputs;
  for_each(
      space, "shardops::conv3d::winograd_output", job.geometry.groups * point_size, KOKKOS_LAMBDA(Index item) {
        R const* const from = points + item / point_size * tile_points * point_size + item % point_size;
        R tile[tile_points];
        unrolled<tile_points>([&](int i) { tile[i] = from[i * point_size]; });
        unrolled<tile_span>([&](int i) { to_outputs<tile_span>(tile + i); });
        unrolled<tile_side>([&](int i) { to_outputs<1>(tile + i * tile_span); });
        Position const corner = tiles.corner(item % tiles.of_outputs);
        Index const channel = item / tiles.of_outputs;
        R* const to = job.y.at(channel, corner);
        unrolled<tile_side * tile_side>([&](int i) {
          Index const h = i / tile_side;
          Index const w = i % tile_side;
          if (corner.h + h >= tiles.patch.sides[1].end || corner.w + w >= tiles.patch.sides[2].end) return;
          to[h * job.y.row_stride + w] = tile[h * tile_span + w] + bias[channel];
        });
      });
}

template <class T>
void redo_what_is_not_finite(Space const& space, Job<T> const& job, T const* weight, Real<T> const* bias) {
  using R = Real<T>;
  Index const positions = job.patch.size();
  Index const inputs = job.geometry.inputs;
  for_each(
      space, "shardops::conv3d::winograd_redo", job.geometry.groups * job.geometry.outputs * positions,
      KOKKOS_LAMBDA(Index item) {
        Index const output = item / positions;
        Position const p = position_in(job.patch, item % positions);
        R& result = *job.y.at(output, p);
        if (result * 0 == 0) return;
        R sum = 0;
        for (Index c = 0; c < inputs; ++c) {
          T const* const filter = weight + (output * inputs + c) * 27;
          R part = 0;
          job.for_each_tap(output / job.geometry.outputs * inputs + c, p, {0, 27},
                           [&](Index tap, R value) { part += static_cast<R>(filter[tap]) * value; });
          sum += part;
        }
        result = sum + bias[output];
      });
}

template <class T>
void team_winograd(Space const& space, Job<T> const& job, T const* weight, Real<T> const* transformed,
                   Real<T> const* bias, char* scratch) {
  using R = Real<T>;
  Tiles const tiles(job.patch);
  Index const inputs = job.geometry.inputs;
  Index const outputs = job.geometry.outputs;
  Batch const batch{job.geometry.groups * tile_points, 3 * outputs * inputs, inputs * tiles.of_inputs,
                    outputs * tiles.of_outputs};
  auto* const factors = reinterpret_cast<R*>(scratch);
  R* const products = factors + batch.count * batch.b_stride;
  transform_inputs(space, job, tiles, factors);
  for (Index kt = 0; kt < 3; ++kt) {
    Matrix<R const> const weights(transformed + kt * outputs * inputs, outputs, inputs);
    Matrix<R const> const frames(factors + kt * tiles.in_frame, inputs, tiles.of_outputs, tiles.of_inputs);
    Matrix<R> const sums(products, outputs, tiles.of_outputs);
    gemm<R>(space, {weights, Factor::plain, frames, Factor::plain, sums, 1, kt == 0 ? R{0} : R{1}}, batch);
  }
  transform_outputs(space, job, tiles, products, bias);
  redo_what_is_not_finite(space, job, weight, bias);
}

template <class T>
void team_transform_weights(Space const& space, Geometry const& geometry, T const* weight, Real<T>* transformed) {
  Index const filters = geometry.outputs * geometry.inputs;
  for_each(
      space, "shardops::conv3d::transform_weights", geometry.groups * tile_points * 3 * filters,
      KOKKOS_LAMBDA(Index i) {
        Index const kt = i / filters % 3;
        Index const point = i / (3 * filters) % tile_points;
        T const* const taps = weight + (i / (3 * filters * tile_points) * filters + i % filters) * 27 + kt * 9;
        double sum = 0;
        for (int tap = 0; tap < 9; ++tap) {
          sum += weight_share(tile_side, point / tile_span, tap / 3) *
                 weight_share(tile_side, point % tile_span, tap % 3) * static_cast<Real<T>>(taps[tap]);
        }
        transformed[i] = static_cast<Real<T>>(sum);
      });
}

double team_winograd_bytes(Geometry const& geometry, Extent const& extent, Element operand) {
  Tiles const tiles(patch_of(extent));
  double const points = static_cast<double>(geometry.inputs) * static_cast<double>(tiles.of_inputs) +
                        static_cast<double>(geometry.outputs) * static_cast<double>(tiles.of_outputs);
  return points * static_cast<double>(geometry.groups) * static_cast<double>(tile_points * size_of(real_of(operand)));
}

template void team_winograd(Space const&, Job<float> const&, float const*, float const*, float const*, char*);
template void team_winograd(Space const&, Job<double> const&, double const*, double const*, double const*, char*);
template void team_winograd(Space const&, Job<bfloat16> const&, bfloat16 const*, float const*, float const*, char*);
template void team_transform_weights(Space const&, Geometry const&, float const*, float*);
template void team_transform_weights(Space const&, Geometry const&, double const*, double*);
template void team_transform_weights(Space const&, Geometry const&, bfloat16 const*, float*);

}  // namespace shardops::conv3d
