#pragma once

#include <array>

#include "shardops/core/element.hpp"
#include "shardops/exec/kernel.hpp"

namespace shardops {

/// How overlapping tiles become one video.
enum class TileBlend {
  /// As the PyTorch program does, with its roundings. That leaves steps at tile corners, and for some settings gives
  /// a video that is too large, which TiledDecode::warnings reports.
  reference,
  /// The weighted mean of all tiles at each sample, rounded once. The video has exactly the enlarged size.
  seamless,
  /// As the model's own class in diffusers tiles and blends. Only a CheckpointDecode takes it.
  diffusers,
};

struct TiledDecodeOptions {
  /// Latent samples along T, H and W.
  std::array<Index, 3> tile{};
  /// The share of a tile that the next one covers too, from 0 up to 1.
  double spatial_overlap = 0;
  double temporal_overlap = 0;
  Index spatial_upsample = 1;
  Index temporal_upsample = 1;
  /// Multiplies `spatial_upsample`.
  Index sr_ratio = 1;
  /// Makes tiles one frame longer.
  bool first_frame_as_image = false;
  TileBlend blend = TileBlend::reference;
  /// bfloat16, float32 or uint8; a plan for double also takes float64. uint8 is 127.5 * (v + 1), rounded and clamped,
  /// and 0 for a NaN.
  Element output_type = Element::bfloat16;
  /// Every rank gets the whole video, and not just its part.
  bool replicate = false;
  Kernel kernel = Kernel::automatic;
  /// Forces one of the kernels that `shardops info` lists, whatever `kernel` says. Empty leaves the choice to the plan.
  KernelName kernel_name{};
};

}  // namespace shardops
