#pragma once

// Latents and videos as callers hold them, with their channels first, and the kernels that move them.

#include "shardops/exec/views.hpp"

namespace shardops::vae {

/// A box [C, T, H, W] of a tensor in device memory.
struct Clip {
  /// A contiguous one.
  Clip(void const* first, Element type, Shape const& shape)
      : data(static_cast<char*>(const_cast<void*>(first))), element(type), sides(shape), steps(strides(shape)) {}

  Clip part(int axis, Range range) const {
    Clip result = *this;
    result.data += range.begin * steps[axis] * size_of(element);
    result.sides[axis] = range.size();
    return result;
  }

  /// The clip of the same shape that lies so many places further on.
  Clip later(Index places) const {
    Clip result = *this;
    result.data += places * volume(sides) * size_of(element);
    return result;
  }

  char* data;
  Element element;
  Shape sides, steps;
};

/// y [T, H, W, channel] = z * affine[0] + affine[1], with zeros in the channels that z lacks.
void load_latents(Space const& space, Clip const& z, In<float, 2> affine, Out<float, 4> y);

/// Copies from the corner of a float32 clip as much as `to` holds, perhaps clamped to the range from -1 to 1.
void store_video(Space const& space, Clip const& from, bool clamps, Clip const& to);

/// Fades from `earlier` to `own` along an axis, in steps of `patch` samples. Both are float32, and of one shape.
void cross_fade(Space const& space, Clip const& earlier, int axis, Index patch, Clip const& own);

}  // namespace shardops::vae
