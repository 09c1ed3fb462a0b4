#pragma once

#include <vector>

#include "shardops/exec/space.hpp"

namespace shardops {

/// Turns one tile of the latent into video. Ranks decode different numbers of tiles, so a decoder must not talk to
/// other ranks. What it throws on one rank, TiledDecode throws on all.
template <class T>
class TileDecoder {
 public:
  virtual ~TileDecoder() = default;

  /// The channels of the video.
  virtual Index channels() const = 0;

  /// The largest B that `decode` takes, if it treats each batch item by itself. The items are then split among the
  /// ranks first, and tiles of one shape come stacked along B, as far as they fit. With 0 they come one at a time,
  /// each with all items.
  virtual Index largest_batch() const { return 0; }

  /// The place to build plans and allocate. TiledDecode's constructor calls it once, with every distinct shape
  /// [B, C, t, h, w] that this rank will decode, which may be none.
  virtual void prepare(std::vector<Shape> const& /*tile_shapes*/) {}
  /// Override this one instead if that work reads views or launches kernels, which it does in the order of `space`.
  virtual void prepare_on(Space const& /*space*/, std::vector<Shape> const& tile_shapes) { prepare(tile_shapes); }

  /// Fills `decoded` [B, channels(), t', h', w'], whose sides are the tile's times the upsampling factors, in the
  /// order of `space`. Both views are valid during the call and for the work that it leaves on `space`.
  virtual void decode(Space const& space, In<T, 5> tile, Out<Real<T>, 5> decoded) = 0;
};

}  // namespace shardops
