#include "shardops/ops/tiled/checks.hpp"

#include <fmt/format.h>

#include "shardops/core/error.hpp"

namespace shardops::tiled {

void require_same_options(Comm const& comm, Shape const& z, TiledDecodeOptions const& options, Element operand) {
  comm.require_same("z", z);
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
                                                  {"precision", static_cast<Index>(operand)}};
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

void require_rank(int rank, int ranks) {
  if (rank < 0 || rank >= ranks) throw InputError(fmt::format("rank = {} is outside 0 to {}", rank, ranks - 1));
}

}  // namespace shardops::tiled
