#pragma once

// The operands of one rank's convolution, as host and team kernels both see them.

#include "shardops/core/element.hpp"
#include "shardops/ops/conv3d/plan/geometry.hpp"

namespace shardops::conv3d {

struct Position {
  Index batch;
  Index t;
  Index h;
  Index w;
};

/// The position that comes `i`th in row-major order.
SHARDOPS_HOST_DEVICE inline Position position_in(Patch const& patch, Index i) {
  Index const row = i / patch.sides[2].size();
  Index const frame = row / patch.sides[1].size();
  return {patch.batch.begin + frame / patch.sides[0].size(), patch.sides[0].begin + frame % patch.sides[0].size(),
          patch.sides[1].begin + row % patch.sides[1].size(), patch.sides[2].begin + i % patch.sides[2].size()};
}

/// Memory that holds some channels, counted from 0, of the positions `held` of a whole tensor.
template <class T>
struct Block {
  T* data = nullptr;
  Patch held;
  Index batch_stride = 0;
  Index channel_stride = 0;
  Index frame_stride = 0;
  Index row_stride = 0;

  SHARDOPS_HOST_DEVICE T* at(Index channel, Position const& p) const {
    return data + ((p.batch - held.batch.begin) * batch_stride + channel * channel_stride +
                   (p.t - held.sides[0].begin) * frame_stride + (p.h - held.sides[1].begin) * row_stride +
                   (p.w - held.sides[2].begin));
  }

  SHARDOPS_HOST_DEVICE bool holds(Position const& p) const {
    return held.sides[0].contains(p.t) && held.sides[1].contains(p.h) && held.sides[2].contains(p.w);
  }

  Block from_channel(Index channel) const {
    Block block = *this;
    block.data += channel * channel_stride;
    return block;
  }
};

/// Row-major [batch, channels, T, H, W].
template <class T>
Block<T> block_of(T* data, Index channels, Patch const& held) {
  Index const row = held.sides[2].size();
  Index const frame = held.sides[1].size() * row;
  Index const channel = held.sides[0].size() * frame;
  return {data, held, channels * channel, channel, frame, row};
}

/// Row-major [channels, batch, T, H, W].
template <class T>
Block<T> channels_first_block(T* data, Patch const& held) {
  Block<T> block = block_of(data, 1, held);
  block.channel_stride = held.size();
  return block;
}

/// x as a rank has it: its own shard, and along one axis the halos on both sides of that.
template <class T>
struct Source {
  Block<T const> own;
  int axis = 0;
  Block<T const> before = {};
  Block<T const> after = {};

  /// For a position within x.
  SHARDOPS_HOST_DEVICE T const* at(Index channel, Position const& p) const {
    Index const along = axis == 0 ? p.t : axis == 1 ? p.h : p.w;
    Range const kept = axis == 0 ? own.held.sides[0] : axis == 1 ? own.held.sides[1] : own.held.sides[2];
    if (along < kept.begin) return before.at(channel, p);
    if (along >= kept.end) return after.at(channel, p);
    return own.at(channel, p);
  }
};

/// Calls `visit(i, t, h, w)` with the place in the kernel of the i-th of `taps`.
template <class Visit>
SHARDOPS_HOST_DEVICE void walk_taps(Geometry const& geometry, Range taps, Visit const& visit) {
  Index const height = geometry.axes[1].kernel;
  Index const width = geometry.axes[2].kernel;
  Index const row = taps.begin == 0 ? 0 : taps.begin / width;  // dividing is slow, and seldom needed
  Index t = row == 0 ? 0 : row / height;
  Index h = row - t * height;
  Index w = taps.begin - row * width;
  for (Index i = 0; i < taps.size(); ++i) {
    visit(i, t, h, w);
    if (++w < width) continue;
    w = 0;
    if (++h < height) continue;
    h = 0;
    ++t;
  }
}

/// The positions `patch` of y are to be computed.
template <class T>
struct Job {
  Geometry geometry;
  Source<T> x;
  Block<Real<T>> y;
  Patch patch;

  /// x with its padding.
  SHARDOPS_HOST_DEVICE T sample(Index channel, Position const& p) const {
    Position const inside{p.batch, clamped<Index>(p.t, 0, geometry.axes[0].input - 1),
                          clamped<Index>(p.h, 0, geometry.axes[1].input - 1),
                          clamped<Index>(p.w, 0, geometry.axes[2].input - 1)};
    if (!geometry.replicate && (inside.t != p.t || inside.h != p.h || inside.w != p.w)) return T(0.0F);
    return *x.at(channel, inside);
  }

  /// Calls `visit(i, value)` with what the output at `p` reads from `channel`, for the i-th of `taps`.
  template <class Visit>
  SHARDOPS_HOST_DEVICE void for_each_tap(Index channel, Position const& p, Range taps, Visit const& visit) const {
    Axis const* const axes = geometry.axes;
    auto const tap_of = [&](Index t, Index h, Index w) {
      return Position{p.batch, axes[0].sample(p.t, t), axes[1].sample(p.h, h), axes[2].sample(p.w, w)};
    };
    Position const first = tap_of(0, 0, 0);
    if (!x.own.holds(first) || !x.own.holds(tap_of(axes[0].kernel - 1, axes[1].kernel - 1, axes[2].kernel - 1))) {
      walk_taps(geometry, taps,
                [&](Index i, Index t, Index h, Index w) { visit(i, sample(channel, tap_of(t, h, w))); });
      return;
    }
    // Most stencils meet neither padding nor a halo.
    T const* const corner = x.own.at(channel, first);
    Index const frame_step = axes[0].dilation * x.own.frame_stride;
    Index const row_step = axes[1].dilation * x.own.row_stride;
    walk_taps(geometry, taps, [&](Index i, Index t, Index h, Index w) {
      visit(i, corner[t * frame_step + h * row_step + w * axes[2].dilation]);
    });
  }
};

}  // namespace shardops::conv3d
