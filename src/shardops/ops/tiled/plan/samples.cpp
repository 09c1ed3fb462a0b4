// What a plan works out for each sample along an axis of the video.

#include <cmath>

#include "shardops/core/function_ref.hpp"
#include "shardops/core/heartbeat.hpp"
#include "shardops/ops/tiled/plan/axis.hpp"

namespace shardops::tiled {
namespace {

/// Beyond it a float32 position would skip latents.
constexpr Index longest_float32_tile = Index{1} << 20;

void for_each_sample(Axis const& axis, FunctionRef<void(Index tile, Index sample)> visit) {
  for (Index tile = 0, visited = 0; tile < axis.tiles(); ++tile) {
    for (Index sample = 0, size = axis.strip(tile, 0).size(); sample < size; ++sample) {
      if (visited++ % 1024 == 0) heartbeat();
      visit(tile, sample);
    }
  }
}

double total_weight(Axis const& axis, Index tile, Index sample) {
  if (axis.blend() == TileBlend::reference) return 1;
  return axis.weight(tile, 0, sample) + axis.earlier_weights(tile, axis.reach(tile, sample), sample);
}

/// Where a sample lies among its tile's latents, counted from the first, with both ends of the tile held flat.
double position(Axis const& axis, Index tile, Index sample, bool like_float32) {
  double const centre = static_cast<double>(sample) + 0.5;
  auto const upsample = static_cast<double>(axis.upsample());
  double at = centre / upsample - 0.5;
  if (like_float32 && axis.decoded_length(tile) <= longest_float32_tile) {
    at = std::fma(static_cast<float>(centre), static_cast<float>(1 / upsample), -0.5F);
  }
  return clamped(at, 0.0, static_cast<double>(axis.latents_of(tile).size() - 1));
}

/// The weighted mean of the positions in all tiles, counted from the first latent of `tile`. Only in the nearest and
/// the furthest can the sample lie on a flat end, so all between agree.
double mean_position(Axis const& axis, Index tile, Index sample) {
  double const own = position(axis, tile, sample, false);
  auto const pull_of = [&](Index distance) {
    Index const shift = axis.latents_of(tile).begin - axis.latents_of(tile - distance).begin;
    return position(axis, tile - distance, sample + shift * axis.upsample(), false) - static_cast<double>(shift) - own;
  };
  Index const reach = axis.reach(tile, sample);
  if (reach == 0) return own;
  double const pull =
      axis.earlier_weights(tile, reach - 1, sample) * pull_of(1) + axis.weight(tile, reach, sample) * pull_of(reach);
  return own + pull / total_weight(axis, tile, sample);
}

Tap tap_at(Axis const& axis, Index tile, double at) {
  double const share = at - std::floor(at);
  Index const low = axis.latents_of(tile).begin + static_cast<Index>(std::floor(at));
  return {low, share > 0 ? low + 1 : low, share};
}

}  // namespace

std::vector<Tap> trilinear_taps(Axis const& axis, Index distance, bool like_float32) {
  std::vector<Tap> taps;
  taps.reserve(axis.samples());
  for_each_sample(axis, [&](Index tile, Index sample) {
    Tap& tap = taps.emplace_back();
    if (axis.blend() == TileBlend::seamless) {
      tap = tap_at(axis, tile, mean_position(axis, tile, sample));
    } else if (Range const strip = axis.strip(tile, distance); sample < strip.size()) {
      tap = tap_at(axis, tile - distance, position(axis, tile - distance, strip.begin + sample, like_float32));
    }
  });
  return taps;
}

std::vector<double> strip_weights(Axis const& axis, Index distance) {
  std::vector<double> weights;
  weights.reserve(axis.samples());
  for_each_sample(axis, [&](Index tile, Index sample) {
    weights.push_back(axis.weight(tile, distance, sample) / total_weight(axis, tile, sample));
  });
  return weights;
}

}  // namespace shardops::tiled
