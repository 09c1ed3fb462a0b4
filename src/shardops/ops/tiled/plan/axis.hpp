#pragma once

#include <vector>

#include "shardops/ops/tiled/options.hpp"

namespace shardops::tiled {

/// How tiles cover one of T, H and W. All in closed form, whatever the number of tiles.
///
/// Each tile owns a stretch of the video, its core, which starts at the tile's own first sample. A core is blended
/// with strips of earlier tiles, which lie over its start; the strip at distance 0 is the core itself.
class Axis {
 public:
  Axis() = default;
  /// `overlap` must leave a stride.
  Axis(Index latents, Index tile, double overlap, Index upsample, TileBlend blend);

  static Index stride_of(Index tile, double overlap);

  TileBlend blend() const { return blend_; }
  Index latents() const { return latents_; }
  Index upsample() const { return upsample_; }
  Index tiles() const { return tiles_; }
  /// The video's side.
  Index samples() const { return strips_before(tiles_, 0); }
  /// The greatest distance from which a strip comes.
  Index depth() const;

  Range latents_of(Index tile) const;
  /// The first tile that the end of the latent cuts short. From it on, no two tiles have one length.
  Index first_short_tile() const;
  Index decoded_length(Index tile) const { return latents_of(tile).size() * upsample_; }
  /// The sum of decoded_length over earlier tiles.
  Index decoded_before(Index tile) const { return capped_lengths_before(tile, tile_ * upsample_); }

  /// In samples of the video.
  Range core(Index tile) const { return {strips_before(tile, 0), strips_before(tile + 1, 0)}; }
  /// The samples of the tile `distance` before `tile` that lie over the core of `tile`; perhaps none.
  Range strip(Index tile, Index distance) const;
  /// The sum of the sizes of those strips over earlier tiles.
  Index strips_before(Index tile, Index distance) const;
  Index longest_strip(Index distance) const;

  /// What `strip(tile, distance)` weighs at `sample` of the core. Seamless weights are not yet divided by their sum.
  double weight(Index tile, Index distance, Index sample) const;
  /// For the seamless blend: the greatest distance whose strip covers that sample, and the sum of the weights at the
  /// distances from 1 to `last`, which is no greater.
  Index reach(Index tile, Index sample) const { return lesser(tile, (tile_ * upsample_ - 1 - sample) / step()); }
  double earlier_weights(Index tile, Index last, Index sample) const;

 private:
  Index capped_lengths_before(Index tile, Index cap) const;
  Index fade_length(Index tile) const { return lesser(decoded_length(tile), fade_); }
  Index step() const { return stride_ * upsample_; }
  Index kept() const { return tile_ * upsample_ - fade_; }

  Index latents_ = 0;
  Index tile_ = 0;
  Index stride_ = 0;
  Index upsample_ = 0;
  TileBlend blend_ = TileBlend::reference;
  /// The samples over which one whole tile gives way to the next.
  Index fade_ = 0;
  Index tiles_ = 0;
};

/// A point between two latents. They are the same latent where `share` is 0.
struct Tap {
  Index low = 0;
  Index high = 0;
  double share = 0;
};

/// Where the trilinear tile that owns each sample reads it (`distance` 0), or the tile before (1). With
/// `like_float32`, positions have the rounding errors of PyTorch's.
///
/// A seamless mean of trilinear tiles is itself an interpolation between two latents, so its taps at distance 0 hold
/// the whole blend.
std::vector<Tap> trilinear_taps(Axis const& axis, Index distance, bool like_float32);

/// Holds the latents that those taps name for some samples of the video, with at most one to spare at either end.
Range trilinear_latents(Axis const& axis, Range samples);

/// What the strip at `distance` weighs at each sample. The weights of all distances sum to 1.
std::vector<double> strip_weights(Axis const& axis, Index distance);

}  // namespace shardops::tiled
