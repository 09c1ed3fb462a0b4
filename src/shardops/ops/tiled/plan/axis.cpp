#include "shardops/ops/tiled/plan/axis.hpp"

namespace shardops::tiled {
namespace {

double ratio(Index a, Index b) { return static_cast<double>(a) / static_cast<double>(b); }

}  // namespace

Index Axis::stride_of(Index tile, double overlap) {
  return static_cast<Index>(static_cast<double>(tile) * (1.0 - overlap));
}

Axis::Axis(Index latents, Index tile, double overlap, Index upsample, TileBlend blend)
    : latents_(latents), tile_(tile), stride_(stride_of(tile, overlap)), upsample_(upsample), blend_(blend) {
  if (blend == TileBlend::reference) {
    // Rounded apart from the stride, which is where wrong sizes come from.
    fade_ = static_cast<Index>(static_cast<double>(tile * upsample) * overlap);
    tiles_ = ceil_div(latents, stride_);
  } else {
    fade_ = (tile - stride_) * upsample;
    tiles_ = ceil_div(greater<Index>(latents - tile, 0), stride_) + 1;
  }
}

Index Axis::depth() const {
  return lesser(tiles_ - 1, blend_ == TileBlend::reference ? lesser<Index>(fade_, 1) : ceil_div(fade_, step()));
}

Range Axis::latents_of(Index tile) const { return {tile * stride_, lesser(tile * stride_ + tile_, latents_)}; }

Index Axis::first_short_tile() const { return latents_ < tile_ ? 0 : (latents_ - tile_) / stride_ + 1; }

/// The sum over earlier tiles of what is left of the video from each one's start, but at most `cap` each.
Index Axis::capped_lengths_before(Index tile, Index cap) const {
  Index const whole = latents_ * upsample_;
  Index const capped = whole < cap ? 0 : lesser(tile, (whole - cap) / step() + 1);
  Index const rest = tile - capped;
  return capped * cap + rest * (whole - capped * step()) - rest * (rest - 1) / 2 * step();
}

Range Axis::strip(Index tile, Index distance) const {
  if (distance > tile) return {};
  Index const left = latents_ * upsample_ - tile * step();
  Index const size = blend_ == TileBlend::reference
                         ? lesser(left, distance == 0 ? kept() : lesser(kept(), fade_))
                         : lesser(tile + 1 < tiles_ ? step() : left, tile_ * upsample_ - distance * step());
  // The reference takes the end of the tile before, even where a short tile does not lie there.
  bool const from_end = blend_ == TileBlend::reference && distance > 0;
  Index const begin = from_end ? decoded_length(tile - 1) - fade_length(tile) : distance * step();
  return {begin, begin + size};
}

Index Axis::strips_before(Index tile, Index distance) const {
  if (tile <= distance) return 0;
  if (blend_ == TileBlend::reference) {
    Index const cap = distance == 0 ? kept() : lesser(kept(), fade_);
    return capped_lengths_before(tile, cap) - capped_lengths_before(distance, cap);
  }
  Index const reach = tile_ * upsample_ - distance * step();
  Index const last = tiles_ - 1;
  return (lesser(tile, last) - distance) * lesser(step(), reach) +
         (tile > last ? lesser(decoded_length(last), reach) : 0);
}

Index Axis::longest_strip(Index distance) const {
  return greater(strip(distance, distance).size(), strip(tiles_ - 1, distance).size());
}

double Axis::weight(Index tile, Index distance, Index sample) const {
  if (blend_ == TileBlend::reference) {
    double const rise = tile > 0 && sample < fade_length(tile) ? ratio(sample, fade_length(tile)) : 1;
    return distance == 0 ? rise : 1 - rise;
  }
  Index const source = tile - distance;
  Index const at = sample + distance * step();
  if (source < 0 || at >= decoded_length(source)) return 0;
  double const rise = source > 0 && at < fade_ ? ratio(at, fade_) : 1;
  double const fall = source < tiles_ - 1 && at >= step() ? 1 - ratio(at - step(), fade_) : 1;
  return rise * fall;
}

/// The sample lies at evenly spaced places j of those tiles, which all weigh (length - j) / fade there. The nearer ones
/// are still rising too, by j / fade, and the mean of such products follows from the mean and variance of j.
double Axis::earlier_weights(Index tile, Index last, Index sample) const {
  if (last < 1) return 0;
  Index const rising = lesser(lesser(last, tile - 1), greater<Index>(fade_ - 1 - sample, 0) / step());
  // Twice the mean of j, over the nearer tiles and over the rest.
  Index const near = 2 * sample + (1 + rising) * step();
  Index const far = near + last * step();
  auto const fall = [&](Index twice_j) { return ratio(2 * tile_ * upsample_ - twice_j, 2 * fade_); };
  double const variance = ratio((rising - 1) * step(), fade_) * ratio((rising + 1) * step(), fade_) / 12;
  return static_cast<double>(rising) * (ratio(near, 2 * fade_) * fall(near) - variance) +
         static_cast<double>(last - rising) * fall(far);
}

}  // namespace shardops::tiled
