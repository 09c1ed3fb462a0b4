#include "shardops/ops/tiled/plan/tiling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "shardops/core/error.hpp"

namespace shardops::tiled {
namespace {

/// Tables of positions hold 32-bit integers, which vector lanes take.
constexpr Index longest_video_side = std::numeric_limits<std::int32_t>::max();
/// Far below where a float64 stops holding whole numbers.
constexpr Index longest_tile_side = Index{1} << 40;
constexpr char const* axis_names[] = {"T", "H", "W"};

void require_between(char const* key, Index value, Index most) {
  if (value < 1 || value > most) throw InputError(key, fmt::format("{} = {} is outside 1 to {}", key, value, most));
}

void check_options(TiledDecodeOptions const& options, Element operand) {
  if (options.blend == TileBlend::diffusers)
    throw InputError("blend", "blend = \"diffusers\" is a model's own, and needs decoder = \"checkpoint\"");
  for (Index const side : options.tile) require_between("tile", side, longest_tile_side);
  require_between("spatial_upsample", options.spatial_upsample, longest_video_side);
  require_between("temporal_upsample", options.temporal_upsample, longest_video_side);
  require_between("sr_ratio", options.sr_ratio, longest_video_side);
  Element const output = options.output_type;
  if (output != Element::bfloat16 && output != Element::float32 && output != Element::uint8 &&
      output != real_of(operand)) {
    throw InputError("output_type",
                     fmt::format("output_type = {} is not among those of a {} run: uint8, bfloat16, float32{}",
                                 name_of(output), name_of(operand), operand == Element::float64 ? ", float64" : ""));
  }
}

void check_overlap(char const* key, double overlap, Index tile, char const* axis) {
  if (!(overlap >= 0 && overlap < 1)) {
    throw InputError(key, fmt::format("{} = {} must be at least 0 and below 1", key, overlap));
  }
  if (Axis::stride_of(tile, overlap) < 1) {
    throw InputError(key, fmt::format("{} = {} leaves no stride along {}, where a tile has {} latents: "
                                      "tile * (1 - overlap) must be at least 1",
                                      key, overlap, axis, tile));
  }
}

Axis checked_axis(int axis, Index latents, TiledDecodeOptions const& options) {
  bool const time = axis == 0;
  char const* const name = axis_names[axis];
  Index const tile = options.tile[axis] + (time && options.first_frame_as_image ? 1 : 0);
  Index const upsample = time ? options.temporal_upsample : options.spatial_upsample * options.sr_ratio;
  double const overlap = time ? options.temporal_overlap : options.spatial_overlap;
  check_overlap(time ? "temporal_overlap" : "spatial_overlap", overlap, tile, name);
  auto const too_long = [&](char const* key, Index side, Index most) {
    return InputError(key, fmt::format("{} is too large: its {} latents along {}, upsampled by {}, give more than "
                                       "the limit of {} samples",
                                       key, side, name, upsample, most));
  };
  if (latents > longest_video_side / upsample) throw too_long("z", latents, longest_video_side);
  if (tile > longest_tile_side / upsample) throw too_long("tile", tile, longest_tile_side);
  Axis const result(latents, tile, overlap, upsample, options.blend);
  if (result.samples() > longest_video_side) throw too_long("z", latents, longest_video_side);
  return result;
}

}  // namespace

void require_five_sides(char const* key, Shape const& shape) {
  if (shape.size() == 5 && shape[0] >= 0 && *std::min_element(shape.begin() + 1, shape.end()) > 0) return;
  throw InputError(key, fmt::format("{} has the shape {}, but needs five sides [B, C, T, H, W], all but B at least 1",
                                    key, to_string(shape)));
}

Tiling::Tiling(Shape const& z_shape, TiledDecodeOptions const& chosen, Index channels, Element z_type)
    : options(chosen), operand(z_type), z(z_shape) {
  require_five_sides("z", z);
  if (channels < 1) throw InputError("decoder", fmt::format("the decoder has {} channels, not 1 or more", channels));
  check_options(options, operand);
  video = {z[0], channels};
  for (int axis = 0; axis < 3; ++axis) {
    axes[axis] = checked_axis(axis, z[2 + axis], options);
    video.push_back(axes[axis].samples());
  }
  checked_product(greater(volume(z), volume(video)), sizeof(double));
}

Box Tiling::latents_of(Triple const& tile) const {
  Box box = whole(z);
  for (int axis = 0; axis < 3; ++axis) box[2 + axis] = axes[axis].latents_of(tile[axis]);
  return box;
}

Shape Tiling::decoded_shape(Shape const& tile_shape) const {
  Shape shape = video;
  for (int axis = 0; axis < 3; ++axis) shape[2 + axis] = tile_shape[2 + axis] * axes[axis].upsample();
  return shape;
}

Box Tiling::core(Triple const& tile) const {
  Box box = whole(video);
  for (int axis = 0; axis < 3; ++axis) box[2 + axis] = axes[axis].core(tile[axis]);
  return box;
}

Box Tiling::strip(Triple const& tile, Triple const& distance) const {
  Box box = whole(video);
  for (int axis = 0; axis < 3; ++axis) box[2 + axis] = axes[axis].strip(tile[axis], distance[axis]);
  return box;
}

std::vector<std::string> Tiling::warnings() const {
  Shape const exact = decoded_shape(z);
  if (video == exact) return {};
  return {
      fmt::format("blend = \"reference\" rounds stride and crop separately, and gives these settings a video of "
                  "{}, not {}; blend = \"seamless\" gives the exact size",
                  to_string(video), to_string(exact))};
}

}  // namespace shardops::tiled
