#include "shardops/nn/vae/strategies/diffusers_grid.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace shardops::vae {
namespace {

constexpr Index most_diffusers_tiles = 1 << 20;

[[noreturn]] void refuse_tile_count() {
  throw InputError(
      "tile",
      fmt::format("blend = \"diffusers\" takes at most {} tiles over all samples: make them larger, or set run.batch",
                  most_diffusers_tiles));
}

Index times(Index count, double share) { return static_cast<Index>(static_cast<double>(count) * share); }

}  // namespace

DiffusersGrid::DiffusersGrid(Request const& request) : video_(request.model().video_shape(request.z)) {
  CheckpointDecodeOptions const& options = request.options;
  if (options.first_frame_as_image)
    throw InputError("first_frame_as_image",
                     "blend = \"diffusers\" has its own rule for the first frame: leave first_frame_as_image out");
  for (Index const side : options.tile) {
    if (side < 1 || side > Index{1} << 40)
      throw InputError("tile", fmt::format("tile = {} is outside 1 to 2^40", side));
  }
  Shape const& z = request.z;
  cut(request, 0, request.model().diffusers_tiles == DiffusersTiles::by_stride_and_in_time && z[2] > options.tile[0]);
  for (int const axis : {1, 2}) cut(request, axis, z[3] > options.tile[1] || z[4] > options.tile[2]);
  if (checked_product(z[0], per_sample()) > most_diffusers_tiles) refuse_tile_count();
  deal_out(request.ranks);
}

void DiffusersGrid::cut(Request const& request, int axis, bool is_tiled) {
  Model const& model = request.model();
  Index const latents = request.z[2 + axis], tile = request.options.tile[axis];
  Index& samples = video_[2 + axis];
  if (!is_tiled) return spans_[axis].push_back({{0, latents}, samples, 0, {0, samples}});

  char const* const key = axis == 0 ? "temporal_overlap" : "spatial_overlap";
  double const overlap = axis == 0 ? request.options.temporal_overlap : request.options.spatial_overlap;
  if (!(overlap >= 0 && overlap < 1))
    throw InputError(key, fmt::format("{} = {} must be at least 0 and below 1", key, overlap));
  Form const& form = model.forms.back();
  Index const factor = axis == 0 ? form.time : form.space;
  // The video models are given their stride in samples, which an overlap such as 1/3 is meant to hit.
  Index kept = times(tile * factor, 1 - overlap + 1e-12) / model.patch * model.patch, stride = kept / factor;
  if (model.diffusers_tiles == DiffusersTiles::by_overlap) {
    kept = tile * factor - times(tile * factor, overlap);
    stride = times(tile, 1 - overlap);
    samples = std::numeric_limits<Index>::max();
  }
  if (stride < 1)
    throw InputError(
        key, fmt::format("{} = {} leaves a tile of {} latents no stride: tile * (1 - overlap) must be at least 1", key,
                         overlap, tile));
  if (ceil_div(latents, stride) > most_diffusers_tiles) refuse_tile_count();
  fades_[axis] = tile * factor - kept;

  Index end = 0;
  for (Index first = 0; first < latents; first += stride) {
    // In time a tile has one more latent, whose one frame only the first tile keeps.
    Index const extra = axis == 0 ? 1 : 0, dropped = first > 0 ? extra : 0;
    Range const own{first, lesser(first + tile + extra, latents)};
    Index const length = axis == 0 ? form.frames_before(own.size()) : own.size() * factor;
    Index const size = lesser(lesser(length, kept + extra) - dropped, samples - end);
    if (size == 0) break;
    spans_[axis].push_back({own, length, dropped, {end, end + size}});
    end += size;
  }
  samples = end;
}

void DiffusersGrid::deal_out(int ranks) {
  std::vector<double> before{0};
  for (Index tile = 0; tile < video_[0] * per_sample(); ++tile)
    before.push_back(before.back() + static_cast<double>(volume(decoded_shape(tile))));
  Index tile = 0;
  auto const tiles = static_cast<Index>(before.size()) - 1;
  for (int rank = 0; rank <= ranks; ++rank) {
    while (tile < tiles && (before[tile] + before[tile + 1]) / 2 < before.back() * rank / ranks) ++tile;
    firsts_.push_back(tiles <= ranks ? lesser<Index>(rank, tiles) : tile);
  }
}

Shape DiffusersGrid::decoded_shape(Index tile) const {
  return {video_[1], span(tile, 0).length, span(tile, 1).length, span(tile, 2).length};
}

Box DiffusersGrid::core(Index tile) const {
  return {{sample_of(tile), sample_of(tile) + 1},
          {0, video_[1]},
          span(tile, 0).kept,
          span(tile, 1).kept,
          span(tile, 2).kept};
}

int DiffusersGrid::owner(Index tile) const {
  return static_cast<int>(std::upper_bound(firsts_.begin(), firsts_.end(), tile) - firsts_.begin()) - 1;
}

std::vector<DiffusersGrid::Seam> DiffusersGrid::seams_of(int rank) const {
  Range const own = tiles_of(rank);
  std::vector<Seam> seams;
  for (int axis = 0; axis < 3; ++axis) {
    auto const add = [&](Index tile) {
      if (tile >= firsts_.back() || span(tile, axis).latents.begin == 0 || fades_[axis] == 0) return;
      Seam seam{tile - lag(axis), tile, axis, decoded_shape(tile)};
      Span const& earlier = span(seam.earlier, axis);
      seam.sides[1] -= span(tile, 0).dropped;
      seam.sides[1 + axis] = lesser(lesser(seam.sides[1 + axis], earlier.length - earlier.dropped), fades_[axis]);
      seams.push_back(seam);
    };
    for (Index tile = own.begin; tile < own.end; ++tile) {
      add(tile);
      if (tile + lag(axis) >= own.end) add(tile + lag(axis));
    }
  }
  auto const turn = [](Seam const& seam) { return std::tuple(seam.axis == 0, seam.own, seam.axis); };
  std::sort(seams.begin(), seams.end(), [&](Seam const& a, Seam const& b) { return turn(a) < turn(b); });
  return seams;
}

}  // namespace shardops::vae
