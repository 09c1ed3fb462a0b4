#pragma once

// How a GPU cuts a piece into Winograd's tiles, and what it finds out about each before the transforms.

#include "shardops/ops/conv3d/device/common.hpp"
#include "shardops/ops/conv3d/device/samples.hpp"
#include "shardops/ops/conv3d/plan/winograd.hpp"

namespace shardops::conv3d {

/// The frames are cut into short clips. The points of a clip's frames follow each other, so one GEMM sums over the
/// inputs and the three taps along T, for one frame of all clips. More clips make it wider, but each needs two more
/// frames.
struct Tiles {
  static constexpr Index most_frames = 6;

  explicit Tiles(Extent const& piece)
      : batch(piece[0]),
        clips(ceil_div(piece[1], most_frames)),
        frames(ceil_div(piece[1], clips)),
        rows(ceil_div(piece[2], tile_side)),
        columns(ceil_div(piece[3], tile_side)) {}

  /// Their number, padded for tensor cores.
  Index pitch() const { return round_up(batch * clips * rows * columns, 8); }

  template <class... Sides>
  auto grid_with(Sides... outer) const {
    return grid(outer..., batch, clips, rows, columns);
  }
  KOKKOS_FORCEINLINE_FUNCTION Index number(Index b, Index clip, Index row, Index column) const {
    return ((b * clips + clip) * rows + row) * columns + column;
  }
  KOKKOS_FORCEINLINE_FUNCTION Position corner(Patch const& patch, Index frame, Index b, Index clip, Index row,
                                              Index column) const {
    return position_in(patch, b, clip * frames + frame, row * tile_side, column * tile_side);
  }

  Index batch;
  Index clips;
  /// Of a clip's outputs.
  Index frames;
  Index rows;
  Index columns;
};

/// float16 has a narrow range. So samples are multiplied by their channel's gain, and scaled tile by tile to leave just
/// room for the transform, which enlarges them up to 28 times, and weights twice. An overflow gives a NaN.
template <class Point>
constexpr bool is_scaled = sizeof(Point) == 2;
constexpr float largest_scaled_sample = 2048;
constexpr float largest_scaled_weight = 16384;
/// Smaller ones are scaled as if they were this, so that no scale overflows.
constexpr float least_magnitude = 0x1p-100F;
/// Two parts of a float16 lose bits if a tile's samples are further below the largest of its clip.
constexpr float most_range_in_clip = 256;

/// `magnitudes` is [group, batch, T, H, W] of the samples that are read: see is_drowned. `gains` is [group, input].
template <class T>
void find_magnitudes(Space const& space, Operands<T> const& operands, In<Real<T>, 2> gains,
                     Out<Real<T>, 5> magnitudes) {
  using R = Real<T>;
  for_each(
      space, "shardops::conv3d::winograd_magnitudes", grid_of(magnitudes),
      KOKKOS_LAMBDA(Index group, Index b, Index t, Index h, Index w) {
        constexpr int at_once = 16;
        auto const& axes = operands.geometry.axes;
        Position const p = position_in(operands.patch, b, t, h, w);
        Channels<T> const samples =
            operands.samples({p.batch, axes[0].sample(p.t), axes[1].sample(p.h), axes[2].sample(p.w)});
        Index const inputs = samples.first == nullptr ? 0 : side(gains, 1);
        R largest = 0;
        auto const take = [&](Index c) {
          R const value = static_cast<R>(samples.first[(group * inputs + c) * samples.step]) * gains(group, c);
          largest = greater(largest, greater(value, -value));
        };
        Index c = 0;
        for (; c + at_once <= inputs; c += at_once) {
          SHARDOPS_UNROLLED
          for (int k = 0; k < at_once; ++k) take(c + k);
        }
        for (; c < inputs; ++c) take(c);
        magnitudes(group, b, t, h, w) = largest;
      });
}

/// `drowned` is [group, frame of a clip, tile], with a bit for each output, and `scales` is [group, tile].
template <class R>
void find_drowned(Space const& space, Tiles const& tiles, In<R, 5> magnitudes, bool for_float16,
                  Out<std::uint16_t, 3> drowned, Out<R, 2> scales) {
  for_each(
      space, "shardops::conv3d::winograd_drowned", tiles.grid_with(side(drowned, 0), tiles.frames),
      KOKKOS_LAMBDA(Index group, Index frame, Index b, Index clip, Index row, Index column) {
        auto const magnitude = [&](Index t, Index i, Index j) {
          return magnitudes(group, b, lesser(clip * tiles.frames + t, side(magnitudes, 2) - 1),
                            lesser(row * tile_side + i, side(magnitudes, 3) - 1),
                            lesser(column * tile_side + j, side(magnitudes, 4) - 1));
        };
        // Over the three frames that this one reads.
        R stacked[tile_points] = {};
        R in_tile = 0;
        R in_clip = least_magnitude;
        for (Index t = 0; t < tiles.frames + 2; ++t) {
          bool const is_read = frame <= t && t < frame + 3;
          SHARDOPS_UNROLLED
          for (int k = 0; k < tile_points; ++k) {
            R const value = magnitude(t, k / tile_span, k % tile_span);
            in_clip = greater(in_clip, value * 0 == 0 ? value : 0);
            stacked[k] = greater(stacked[k], is_read ? value : 0);
            in_tile = greater(in_tile, stacked[k]);
          }
        }
        if (for_float16 && in_tile > 0) in_tile = greater(in_tile, in_clip / most_range_in_clip);
        unsigned bits = 0;
        SHARDOPS_UNROLLED
        for (int k = 0; k < tile_side * tile_side; ++k) {
          R const* const corner = stacked + k / tile_side * tile_span + k % tile_side;
          R largest = 0;
          SHARDOPS_UNROLLED
          for (int tap = 0; tap < 9; ++tap) largest = greater(largest, corner[tap / 3 * tile_span + tap % 3]);
          if (largest < in_tile / most_dynamic_range) bits |= 1U << k;
        }
        Index const number = tiles.number(b, clip, row, column);
        drowned(group, frame, number) = static_cast<std::uint16_t>(bits);
        if (frame == 0) scales(group, number) = largest_scaled_sample / in_clip;
      });
}

}  // namespace shardops::conv3d
