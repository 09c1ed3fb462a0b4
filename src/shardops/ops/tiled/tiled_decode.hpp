#pragma once

#include <memory>
#include <string>
#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/ops/tiled/decoder.hpp"
#include "shardops/ops/tiled/options.hpp"

namespace shardops {

/// Where TiledDecode writes. Any LayoutRight view of bfloat16, float, double or std::uint8_t in `Memory` converts to
/// it.
struct VideoOut {
  template <class View, class = Out<typename View::value_type, View::rank>>
  VideoOut(View const& view)
      : data(Out<typename View::value_type, View::rank>(view).data()),
        element(element_of<typename View::value_type>()),
        shape(shape_of(view)),
        contiguous(view.size() == 0 || view.span_is_contiguous()) {}

  void* data;
  Element element;
  Shape shape;
  bool contiguous;
};

/// Decodes a video latent z [B, C, T, H, W] in overlapping tiles, and blends them into one video. Samples are
/// split among the ranks first. A rank holds all of z, or just the part that it needs. T is float, double or bfloat16.
template <class T>
class TiledDecode {
 public:
  /// Collective. Checks the options on every rank and allocates all workspace.
  ///
  /// Without a decoder, tiles are the first three channels of z, repeated if it has fewer, enlarged trilinearly.
  /// With one, each tile is decoded by one rank, and ranks exchange the strips where their tiles overlap.
  TiledDecode(Comm const& comm, Shape const& z_shape, TiledDecodeOptions const& options,
              std::shared_ptr<TileDecoder<T>> decoder = nullptr)
      : TiledDecode(Space(), comm, z_shape, options, std::move(decoder)) {}
  /// The same, with its setup and the decoder's in the order of `space`, which it waits for.
  TiledDecode(Space const& space, Comm const& comm, Shape const& z_shape, TiledDecodeOptions const& options,
              std::shared_ptr<TileDecoder<T>> decoder = nullptr);
  TiledDecode(TiledDecode&& other) noexcept;
  TiledDecode& operator=(TiledDecode&& other) noexcept;
  ~TiledDecode();

  /// [B, channels, T', H', W'] of the whole video.
  Shape const& video_shape() const;

  /// The boxes of the video that a rank gets: the whole with `replicate`, else at most one box without a decoder and
  /// at most five with one.
  std::vector<Box> part(int rank) const;

  /// The boxes of z that a rank needs: at most five, which may overlap.
  std::vector<Box> latent_part(int rank) const;

  /// Collective. `video`, of the options' `output_type`, receives this rank's boxes one after another, each
  /// row-major. It has one axis, of volume(part(rank)) elements, or where there is just one box that box's shape.
  void run(Space const& space, In<T, 5> z, VideoOut const& video);
  /// The same, from the boxes of this rank's latent_part alone, one after another and each row-major.
  void run_on_part(Space const& space, In<T, 1> z_part, VideoOut const& video);

  /// What the caller should be told: that TileBlend::reference gives these options a video of the wrong size.
  std::vector<std::string> warnings() const;

  /// What really runs.
  std::string algorithm() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardops
