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

Index tile_at(Axis const& axis, Index sample) {
  Range tiles{0, axis.tiles()};
  while (tiles.size() > 1) {
    Index const middle = tiles.begin + tiles.size() / 2;
    (axis.core(middle).begin <= sample ? tiles.begin : tiles.end) = middle;
  }
  return tiles.begin;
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

Range trilinear_latents(Axis const& axis, Range samples) {
  Index const first = tile_at(axis, samples.begin);
  Index const last = tile_at(axis, samples.end - 1);
  Index const furthest = axis.blend() == TileBlend::reference ? 1 : 0;
  Range under{axis.latents(), 0};
  // What whole cores read moves on from tile to tile, so those in the middle add nothing.
  for (Index const tile : {first, lesser(first + 1, last), greater(last - 1, first), last}) {
    Index const start = axis.core(tile).begin;
    for (Index distance = 0; distance <= furthest; ++distance) {
      Range const strip = axis.strip(tile, distance);
      Range const read = intersect(strip, {strip.begin + samples.begin - start, strip.begin + samples.end - start});
      if (read.empty()) continue;
      Index const origin = axis.latents_of(tile - distance).begin;
      under = {lesser(under.begin, origin + read.begin / axis.upsample()),
               greater(under.end, origin + ceil_div(read.end, axis.upsample()))};
    }
  }
  // A sample lies between the latent under it and a neighbour.
  return intersect({under.begin - 1, under.end + 1}, Range{0, axis.latents()});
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
