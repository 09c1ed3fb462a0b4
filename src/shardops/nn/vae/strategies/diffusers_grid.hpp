#pragma once

// The tiles of diffusers' tiled decodes, with their roundings, and who decodes each.

#include "shardops/nn/vae/strategies/strategy.hpp"

namespace shardops::vae {

class DiffusersGrid {
 public:
  /// A tile along one axis.
  struct Span {
    Range latents;
    /// What it decodes to. The first `dropped` of those play no part.
    Index length, dropped;
    /// Where the first of the rest go in the video.
    Range kept;
  };

  /// The start of a tile fades in from the end of the tile before it along an axis: 0 for T, 1 for H and 2 for W.
  struct Seam {
    Index earlier, own;
    int axis;
    /// [C, T, H, W]
    Shape sides;
  };

  /// Throws InputError.
  explicit DiffusersGrid(Request const& request);

  Shape const& video() const { return video_; }
  Index count(int axis) const { return static_cast<Index>(spans_[axis].size()); }
  /// Tiles count through W, H, T and then the samples.
  Index lag(int axis) const { return axis == 2 ? 1 : count(axis + 1) * lag(axis + 1); }
  Index sample_of(Index tile) const { return tile / per_sample(); }
  Span const& span(Index tile, int axis) const { return spans_[axis][tile / lag(axis) % count(axis)]; }
  /// [C, T, H, W], with the frames that are dropped.
  Shape decoded_shape(Index tile) const;
  Box core(Index tile) const;

  Range tiles_of(int rank) const { return {firsts_[rank], firsts_[rank + 1]}; }
  int owner(Index tile) const;
  /// Those that touch a rank's tiles, in the order in which all ranks must take them: each tile is blended with ones
  /// that already are, along H and then W, and last along T.
  std::vector<Seam> seams_of(int rank) const;

 private:
  Index per_sample() const { return count(0) * lag(0); }
  void cut(Request const& request, int axis, bool is_tiled);
  void deal_out(int ranks);

  Shape video_;
  std::array<std::vector<Span>, 3> spans_;
  std::array<Index, 3> fades_{};
  /// By rank, and one more.
  std::vector<Index> firsts_;
};

}  // namespace shardops::vae
