#include "shardops/ops/tiled/tiled_decode.hpp"

#include <fmt/core.h>

#include <optional>
#include <utility>

#include "shardops/exec/require.hpp"
#include "shardops/ops/tiled/dist/stitcher.hpp"
#include "shardops/ops/tiled/trilinear.hpp"

namespace shardops {
namespace {

void require_same_job(Comm const& comm, tiled::Tiling const& tiling, bool has_decoder) {
  TiledDecodeOptions const& options = tiling.options;
  comm.require_same("z", tiling.z);
  comm.require_same("tile", {options.tile.begin(), options.tile.end()});
  comm.require_same("spatial_overlap", options.spatial_overlap);
  comm.require_same("temporal_overlap", options.temporal_overlap);
  std::pair<char const*, Index> const others[] = {{"spatial_upsample", options.spatial_upsample},
                                                  {"temporal_upsample", options.temporal_upsample},
                                                  {"sr_ratio", options.sr_ratio},
                                                  {"first_frame_as_image", options.first_frame_as_image},
                                                  {"blend", static_cast<Index>(options.blend)},
                                                  {"output_type", static_cast<Index>(options.output_type)},
                                                  {"replicate", options.replicate},
                                                  {"precision", static_cast<Index>(tiling.operand_type)},
                                                  {"decoder", has_decoder ? tiling.video[1] : 0}};
  for (auto const& [key, value] : others) comm.require_same(key, Shape{value});
}

void require_video(VideoOut const& video, Element element, std::vector<Box> const& part) {
  if (video.element != element) {
    throw InputError("video",
                     fmt::format("video holds {}, but output_type = {}", name_of(video.element), name_of(element)));
  }
  Shape const flat{volume(part)};
  bool const fits = part.empty() ? volume(video.shape) == 0
                                 : video.shape == flat || (part.size() == 1 && video.shape == extents(part[0]));
  if (!fits) {
    throw InputError("video", fmt::format("video has the shape {} on a rank where {} is needed", to_string(video.shape),
                                          to_string(part.size() == 1 ? extents(part[0]) : flat)));
  }
  if (!video.contiguous) throw InputError("video", "video is not contiguous: give it a view of its own");
}

}  // namespace

template <class T>
struct TiledDecode<T>::State {
  State(Comm ranks, tiled::Tiling tiles) : comm(std::move(ranks)), tiling(std::move(tiles)) {}

  Comm comm;
  tiled::Tiling tiling;
  /// Just one of the two.
  std::optional<tiled::Trilinear<T>> trilinear;
  std::optional<tiled::Stitcher<T>> stitcher;
};

template <class T>
TiledDecode<T>::TiledDecode(Comm const& comm, Shape const& z_shape, TiledDecodeOptions const& options,
                            std::shared_ptr<TileDecoder<T>> decoder) {
  comm.agree([&] {
    TiledDecodeOptions resolved = options;
    resolved.kernel = resolve(options.kernel);
    Index const channels = decoder ? decoder->channels() : tiled::trilinear_channels;
    state_ = std::make_unique<State>(comm, tiled::Tiling(z_shape, resolved, channels, element_of<T>()));
  });
  require_same_job(comm, state_->tiling, decoder != nullptr);
  comm.agree([&] {
    if (decoder) {
      state_->stitcher.emplace(comm, state_->tiling, std::move(decoder));
    } else {
      state_->trilinear.emplace(state_->tiling);
    }
  });
}

template <class T>
TiledDecode<T>::TiledDecode(TiledDecode&& other) noexcept = default;
template <class T>
TiledDecode<T>& TiledDecode<T>::operator=(TiledDecode&& other) noexcept = default;
template <class T>
TiledDecode<T>::~TiledDecode() = default;

template <class T>
Shape const& TiledDecode<T>::video_shape() const {
  return state_->tiling.video;
}

template <class T>
std::vector<Box> TiledDecode<T>::part(int rank) const {
  int const ranks = state_->comm.size();
  if (rank < 0 || rank >= ranks) throw InputError(fmt::format("rank = {} is outside 0 to {}", rank, ranks - 1));
  if (auto const& stitcher = state_->stitcher) return tiled::stitched_part(stitcher->schedule(), rank);
  return tiled::trilinear_part(state_->tiling, rank, ranks);
}

template <class T>
void TiledDecode<T>::run(Space const& space, In<T, 5> z, VideoOut const& video) {
  Region const region("shardops::tiled");
  State& state = *state_;
  std::vector<Box> const own = part(state.comm.rank());
  state.comm.agree([&] {
    require_shape("z", z, state.tiling.z);
    require_video(video, state.tiling.options.output_type, own);
  });
  if (state.stitcher) state.stitcher->run(space, z.data(), video.data);
  if (state.trilinear && !own.empty()) state.trilinear->run(space, z.data(), own[0], video.data);
}

template <class T>
std::vector<std::string> TiledDecode<T>::warnings() const {
  return state_->tiling.warnings();
}

template <class T>
std::string TiledDecode<T>::algorithm() const {
  TiledDecodeOptions const& options = state_->tiling.options;
  return fmt::format("{} {} blend, {}", state_->stitcher ? "decoded tiles," : "trilinear fused with the",
                     options.blend == TileBlend::reference ? "reference" : "seamless",
                     options.kernel == Kernel::simd ? "simd" : "team");
}

template class TiledDecode<float>;
template class TiledDecode<double>;
template class TiledDecode<bfloat16>;

}  // namespace shardops
