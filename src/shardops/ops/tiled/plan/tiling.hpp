#pragma once

#include <array>
#include <string>
#include <vector>

#include "shardops/core/shape.hpp"
#include "shardops/ops/tiled/plan/axis.hpp"

namespace shardops::tiled {

/// One number for each of T, H and W.
using Triple = std::array<Index, 3>;

constexpr Index trilinear_channels = 3;

/// Throws InputError unless the shape is [B, C, T, H, W].
void require_five_sides(char const* key, Shape const& shape);

/// Options that have been checked, and the tiles that they give.
struct Tiling {
  /// `channels` are the video's, and `z_type` is that of the operands. Throws InputError.
  Tiling(Shape const& z_shape, TiledDecodeOptions const& chosen, Index channels, Element z_type);

  /// Batch items times the video's channels.
  Index planes() const { return video[0] * video[1]; }
  Index tiles() const { return axes[0].tiles() * axes[1].tiles() * axes[2].tiles(); }
  /// Whether tiles, and each product and sum of the blend, are rounded to bfloat16.
  bool rounds_each_step() const {
    return options.blend == TileBlend::reference && options.output_type == Element::bfloat16;
  }

  /// The box of z that a tile reads.
  Box latents_of(Triple const& tile) const;
  Shape largest_tile() const { return extents(latents_of({0, 0, 0})); }
  /// What a decoder makes of a tile of this shape.
  Shape decoded_shape(Shape const& tile_shape) const;
  /// The box of the video that a tile owns.
  Box core(Triple const& tile) const;
  /// Within the decoded tile `distance` before `tile`, the box that lies over the core of `tile`.
  Box strip(Triple const& tile, Triple const& distance) const;

  std::vector<std::string> warnings() const;

  TiledDecodeOptions options;
  Element operand;
  Shape z;
  Shape video;
  std::array<Axis, 3> axes;
};

}  // namespace shardops::tiled
