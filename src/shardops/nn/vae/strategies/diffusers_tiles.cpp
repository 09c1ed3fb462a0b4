// diffusers blends each tile in place, with neighbours that it has blended before. So a rank decodes all its tiles
// first, and then the blending, which is cheap, passes through the ranks like a wave.

#include <fmt/format.h>

#include "shardops/core/heartbeat.hpp"
#include "shardops/nn/vae/strategies/diffusers_grid.hpp"

namespace shardops::vae {
namespace {

std::array<Index, 3> largest_tile_of(DiffusersGrid const& grid) {
  return {grid.span(0, 0).latents.size(), grid.span(0, 1).latents.size(), grid.span(0, 2).latents.size()};
}

Slab slab_of_tile(DiffusersGrid const& grid, Index tile) {
  return ClipDecoder::alone(grid.span(tile, 0).latents.size(), grid.span(tile, 1).latents.size(),
                            grid.span(tile, 2).latents.size());
}

/// One rank's tiles, and its seams.
struct TileShare {
  TileShare(DiffusersGrid const& grid, int rank) : tiles(grid.tiles_of(rank)), seams(grid.seams_of(rank)) {
    for (Index tile = tiles.begin; tile < tiles.end; ++tile)
      places.push_back(checked_sum(places.back(), volume(grid.decoded_shape(tile))));
    for (DiffusersGrid::Seam const& seam : seams) {
      if (!tiles.contains(seam.own)) sent += static_cast<double>(volume(seam.sides));
      if (!tiles.contains(seam.own) || !tiles.contains(seam.earlier)) strip = greater(strip, volume(seam.sides));
    }
  }

  Range tiles;
  std::vector<DiffusersGrid::Seam> seams;
  /// All in values: where each decoded tile begins, the largest strip that travels, and all that is sent.
  std::vector<Index> places{0};
  Index strip = 0;
  double sent = 0;
};

class TileRunner {
 public:
  TileRunner(Space const& space, Comm comm, Request const& request, DiffusersGrid const& grid)
      : comm_(std::move(comm)),
        request_(request),
        grid_(grid),
        share_(grid, comm_.rank()),
        decoder_(request.recipe, largest_tile_of(grid), 1),
        decoded_("shardops::vae::tiles", share_.places.back()),
        strip_("shardops::vae::strip", share_.strip) {
    if (!share_.tiles.empty()) decoder_.prepare(space);
    space.fence();
  }

  void run(Space const& space, void const* z, char* video) const {
    Range const own = share_.tiles;
    Progress progress(share_.places.back());
    for (Index tile = own.begin; tile < own.end; ++tile) {
      Clip latents = request_.latents(z, request_.z).later(grid_.sample_of(tile) - grid_.sample_of(own.begin));
      for (int axis = 0; axis < 3; ++axis) latents = latents.part(1 + axis, grid_.span(tile, axis).latents);
      decoder_.run(space, nullptr, slab_of_tile(grid_, tile), latents, decoded(tile), false);
      progress.advance(volume(grid_.decoded_shape(tile)));
    }
    for (DiffusersGrid::Seam const& seam : share_.seams) blend(space, seam);
    for (Index tile = own.begin; tile < own.end; ++tile) {
      Shape const core = extents(grid_.core(tile));
      store_video(space, undropped(tile), request_.model().clamps, request_.video(video, core));
      video += volume(core) * size_of(request_.options.output_type);
    }
  }

 private:
  Clip decoded(Index tile) const {
    return {decoded_.data() + share_.places[tile - share_.tiles.begin], Element::float32, grid_.decoded_shape(tile)};
  }
  Clip undropped(Index tile) const {
    return decoded(tile).part(1, {grid_.span(tile, 0).dropped, grid_.span(tile, 0).length});
  }

  void blend(Space const& space, DiffusersGrid::Seam const& seam) const {
    int const axis = 1 + seam.axis;
    Index const length = seam.sides[axis], values = volume(seam.sides);
    Clip const strip(strip_.data(), Element::float32, seam.sides);
    Clip earlier = strip;
    if (share_.tiles.contains(seam.earlier)) {
      earlier = undropped(seam.earlier);
      earlier = earlier.part(axis, {earlier.sides[axis] - length, earlier.sides[axis]});
    } else {
      comm_.exchange(space, {}, {Receive(grid_.owner(seam.earlier), strip_.data(), values)});
    }
    if (share_.tiles.contains(seam.own)) {
      cross_fade(space, earlier, axis, request_.model().patch, undropped(seam.own).part(axis, {0, length}));
    } else {
      store_video(space, earlier, false, strip);
      comm_.exchange(space, {Send(grid_.owner(seam.own), strip_.data(), values)}, {});
    }
  }

  Comm comm_;
  Request request_;
  DiffusersGrid grid_;
  TileShare share_;
  ClipDecoder decoder_;
  Buffer<float> decoded_, strip_;
};

class DiffusersTiled final : public Strategy {
 public:
  explicit DiffusersTiled(Request const& request) : request_(request), grid_(request) {
    ClipDecoder const decoder(request.recipe, largest_tile_of(grid_), 1);
    decoder_bytes_ = decoder.memory_bytes();
    video = grid_.video();
    // The work of a tile grows about as its size does.
    flops = decoder.flops(slab_of_tile(grid_, 0)) * static_cast<double>(video[0]);
    for (int axis = 0; axis < 3; ++axis) {
      Index length = 0;
      for (Index i = 0; i < grid_.count(axis); ++i) length += grid_.span(i * grid_.lag(axis), axis).length;
      flops *= static_cast<double>(length) / static_cast<double>(grid_.span(0, axis).length);
    }
    decomposition =
        fmt::format("{} x {} x {} tiles, dealt out by size", grid_.count(0), grid_.count(1), grid_.count(2));
    algorithm = "diffusers blend";
    for (int axis = 0; axis < 3; ++axis) warn_of_drift(axis);
  }

  std::vector<Box> part(int rank) const override {
    std::vector<Box> boxes;
    for (Index tile = grid_.tiles_of(rank).begin; tile < grid_.tiles_of(rank).end; ++tile)
      boxes.push_back(grid_.core(tile));
    return boxes;
  }

  std::vector<Box> latent_part(int rank) const override {
    Range const own = grid_.tiles_of(rank);
    if (own.empty()) return {};
    Box box = whole(request_.z);
    box[0] = {grid_.sample_of(own.begin), grid_.sample_of(own.end - 1) + 1};
    return {box};
  }

  Cost cost(int rank) const override {
    TileShare const share(grid_, rank);
    if (share.tiles.empty()) return {};
    return {decoder_bytes_ + static_cast<double>(share.places.back() + share.strip) * sizeof(float),
            share.sent * sizeof(float)};
  }

  Run build(Space const& space, Comm const& comm) const override {
    std::shared_ptr<TileRunner> runner;
    comm.agree([&] { runner = std::make_shared<TileRunner>(space, comm, request_, grid_); });
    return [runner](Space const& on, void const* z, void* frames) { runner->run(on, z, static_cast<char*>(frames)); };
  }

 private:
  void warn_of_drift(int axis) {
    if (grid_.count(axis) == 1 || !warnings.empty()) return;
    DiffusersGrid::Span const& span = grid_.span(grid_.lag(axis), axis);
    Index const factor = axis == 0 ? request_.options.temporal_upsample : request_.options.spatial_upsample;
    if (span.kept.begin == span.latents.begin * factor + span.dropped) return;
    warnings.push_back(fmt::format(
        "tile * (1 - overlap) is no whole number along {}, so as in diffusers the tiles do not line up", "THW"[axis]));
  }

  Request request_;
  DiffusersGrid grid_;
  double decoder_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Strategy> diffusers_tiles(Request const& request) { return std::make_unique<DiffusersTiled>(request); }

}  // namespace shardops::vae
