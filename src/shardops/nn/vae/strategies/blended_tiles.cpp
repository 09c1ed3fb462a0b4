// A model as the decoder of a TiledDecode.

#include <fmt/format.h>

#include "shardops/nn/vae/device/device.hpp"
#include "shardops/nn/vae/strategies/strategy.hpp"
#include "shardops/ops/tiled/kernel.hpp"
#include "shardops/ops/tiled/plan/split.hpp"

namespace shardops::vae {
namespace {

template <class T>
class ModelTiles final : public TileDecoder<T> {
 public:
  ModelTiles(Recipe const& recipe, Shape const& largest)
      : model_(*recipe.model), items_(largest[0]), decoder_(recipe, {largest[2], largest[3], largest[4]}, 1) {}

  Index channels() const override { return model_.forms.back().channels; }
  Index largest_batch() const override { return items_; }
  void prepare_on(Space const& space, std::vector<Shape> const& tile_shapes) override {
    if (!tile_shapes.empty()) decoder_.prepare(space);
  }

  void decode(Space const& space, In<T, 5> tile, Out<float, 5> decoded) override {
    Shape const from = shape_of(tile), to = shape_of(decoded);
    Clip const z(tile.data(), element_of<T>(), {from.begin() + 1, from.end()});
    Clip const video(decoded.data(), Element::float32, {to.begin() + 1, to.end()});
    for (Index i = 0; i < from[0]; ++i)
      decoder_.run(space, nullptr, ClipDecoder::alone(from[2], from[3], from[4]), z.later(i), video.later(i),
                   model_.clamps);
  }

 private:
  Model const& model_;
  Index items_;
  ClipDecoder decoder_;
};

class BlendedTiles final : public Strategy {
 public:
  explicit BlendedTiles(Request const& request)
      : recipe_(request.recipe),
        tiling_(request.z, request.options, request.model().forms.back().channels, recipe_.settings.operand),
        split_(tiling_, request.ranks, true),
        largest_(tiling_.largest_tile()) {
    largest_[0] = greater<Index>(split_.teams()[0].samples.size(), 1);
    tiled::TileAssignment const& tiles = split_.member(0).assignment;
    for (Shape const& tile : tiles.tile_shapes({0, tiling_.tiles()})) require_enlargement(request.model(), tile);
    ClipDecoder const decoder(recipe_, {largest_[2], largest_[3], largest_[4]}, 1);
    tiled::Problem const problem{tiling_, true, true};
    busy_bytes_ = decoder.memory_bytes() + tiled::kernels().choose(problem).memory(problem).total();
    video = tiling_.video;
    flops = decoder.flops(ClipDecoder::alone(largest_[2], largest_[3], largest_[4])) * static_cast<double>(video[0]) *
            static_cast<double>(tiles.load({0, tiling_.tiles()})) /
            static_cast<double>(greater<Index>(tiles.load({0, 1}), 1));
    decomposition = fmt::format("{} x {} x {} tiles, dealt out by size", tiling_.axes[0].tiles(),
                                tiling_.axes[1].tiles(), tiling_.axes[2].tiles());
    algorithm = request.options.blend == TileBlend::reference ? "reference blend" : "seamless blend";
    warnings = tiling_.warnings();
  }

  std::vector<Box> part(int rank) const override { return split_.part(rank); }
  std::vector<Box> latent_part(int rank) const override { return split_.latent_part(rank); }

  Cost cost(int rank) const override {
    Cost cost = split_.cost(rank, largest_[0]);
    if (!split_.member(rank).tiles.empty()) cost.workspace_bytes += busy_bytes_;
    return cost;
  }

  Run build(Space const& space, Comm const& comm) const override {
    return visit_operand(tiling_.operand, [&](auto value) -> Run {
      using T = decltype(value);
      auto const plan = std::make_shared<TiledDecode<T>>(space, comm, tiling_.z, tiling_.options,
                                                         std::make_shared<ModelTiles<T>>(recipe_, largest_));
      return [plan, latents = volume(latent_part(comm.rank())), samples = volume(part(comm.rank())),
              element = tiling_.options.output_type](Space const& on, void const* z, void* frames) {
        VideoOut out(view_of(static_cast<float*>(frames), samples));
        out.element = element;
        plan->run_on_part(on, view_of(static_cast<T const*>(z), latents), out);
      };
    });
  }

 private:
  void require_enlargement(Model const& model, Shape const& tile) const {
    Index const made = model.video_shape(tile)[2], needed = tile[2] * tiling_.options.temporal_upsample;
    if (made == needed) return;
    throw InputError("blend",
                     fmt::format("this {} turns a tile of {} latent frames into {}, where this blend needs {}: {}",
                                 model.family, tile[2], made, needed,
                                 model.makes_stills ? "choose tile and temporal_overlap so that no tile has just one"
                                                    : "set blend = \"diffusers\", or leave tile out"));
  }

  Recipe recipe_;
  tiled::Tiling tiling_;
  tiled::TileSplit split_;
  Shape largest_;
  double busy_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Strategy> blended_tiles(Request const& request) { return std::make_unique<BlendedTiles>(request); }

}  // namespace shardops::vae
