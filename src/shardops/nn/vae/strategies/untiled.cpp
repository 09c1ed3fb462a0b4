// The exact decode. Teams of ranks split the samples, then the frames if those are independent, and then H.

#include <fmt/format.h>

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/target_simd.hpp"
#include "shardops/nn/vae/strategies/strategy.hpp"
#include "shardops/ops/tiled/plan/teams.hpp"

namespace shardops::vae {
namespace {

class Untiled final : public Strategy {
 public:
  explicit Untiled(Request const& request)
      : request_(request),
        z_(request.z),
        clips_(request.model().timing == Timing::own_frame ? z_[2] : 1),
        teams_(tiled::Teams::for_samples(z_[0], request.ranks, clips_ * z_[3])) {
    video = request.model().video_shape(z_);
    Share const first = share_of(0);
    flops = static_cast<double>(z_[0]) * sizer(first).flops(ClipDecoder::alone(z_[2], z_[3], z_[4]));
    algorithm = "untiled";
    decomposition = "untiled";
    if (teams_.count > 1) decomposition += fmt::format("; samples in {} parts", teams_.count);
    if (first.frames.size() < z_[2]) decomposition += "; frames split";
    if (first.slab.ranks.size() > 1)
      decomposition += fmt::format("; H in {} slabs with halos", first.slab.ranks.size());
    if (request.model().timing == Timing::earlier_frames) decomposition += "; streamed through time";
  }

  std::vector<Box> latent_part(int rank) const override {
    Share const share = share_of(rank);
    if (share.is_idle()) return {};
    return {{share.samples, {0, z_[1]}, share.frames, share.slab.rows(), {0, z_[4]}}};
  }

  std::vector<Box> part(int rank) const override {
    std::vector<Box> boxes = latent_part(rank);
    Index const factor = request_.options.spatial_upsample;
    for (Box& box : boxes) {
      box[1].end = video[1];
      if (clips_ == 1) box[2].end = video[2];
      box[3] = {box[3].begin * factor, box[3].end * factor};
      box[4].end = video[4];
    }
    return boxes;
  }

  Cost cost(int rank) const override {
    Share const share = share_of(rank);
    if (share.is_idle()) return {};
    return {sizer(share).memory_bytes(),
            static_cast<double>(share.samples.size()) * sizer(share).sent_bytes(share.slab)};
  }

  Run build(Space const& space, Comm const& comm) const override {
    Share const share = share_of(comm.rank());
    // Halos and keys travel in the kernels' own layouts.
    Kernel const kernel = request_.recipe.settings.kernel;
    comm.require_same("kernel", Shape{static_cast<Index>(kernel)});
    if (kernel == Kernel::simd && comm.min(Index{simd::vector_bytes()}) != comm.max(Index{simd::vector_bytes()}))
      throw InputError(
          "the ranks' processors have vectors of different widths, which an untiled decode cannot mix: set "
          "SHARDOPS_SIMD=avx2");
    std::shared_ptr<ClipDecoder> decoder;
    comm.agree([&] {
      if (share.is_idle()) return;
      decoder = make_decoder(share);
      decoder->prepare(space);
      space.fence();
    });
    if (!decoder) return [](Space const& /*space*/, void const* /*z*/, void* /*video*/) {};
    return [decoder, share, comm, request = request_, z_box = extents(latent_part(comm.rank())[0]),
            video_box = extents(part(comm.rank())[0])](Space const& on, void const* z, void* frames) {
      // One sample shows the progress of its own passes.
      std::optional<Progress> progress;
      if (share.samples.size() > 1) progress.emplace(share.samples.size());
      for (Index i = 0; i < share.samples.size(); ++i) {
        decoder->run(on, &comm, share.slab, request.latents(z, z_box).later(i),
                     request.video(frames, video_box).later(i), request.model().clamps);
        if (progress) progress->advance();
      }
    };
  }

 private:
  struct Share {
    bool is_idle() const { return samples.empty() || !slab.ranks.contains(slab.rank); }

    Range samples, frames;
    Slab slab;
  };

  Share share_of(int rank) const {
    tiled::Team const team = teams_.of_rank(rank);
    auto const members = static_cast<int>(team.ranks.size());
    tiled::Team const crew =
        tiled::Teams::for_samples(clips_, members, z_[3]).of_rank(rank - static_cast<int>(team.ranks.begin));
    Range const frames = clips_ > 1 ? crew.samples : Range{0, z_[2]};
    Index const first = team.ranks.begin + crew.ranks.begin;
    return {team.samples,
            frames,
            {frames.size(), z_[3], z_[4], {0, frames.size()}, {first, first + lesser(crew.ranks.size(), z_[3])}, rank}};
  }

  std::shared_ptr<ClipDecoder> make_decoder(Share const& share) const {
    return std::make_shared<ClipDecoder>(request_.recipe, std::array<Index, 3>{share.slab.frames, z_[3], z_[4]},
                                         share.slab.ranks.size());
  }

  /// One that is never prepared. Thousands of ranks have few different ones.
  ClipDecoder const& sizer(Share const& share) const {
    auto& decoder = sizers_[{share.slab.frames, share.slab.ranks.size()}];
    if (!decoder) decoder = make_decoder(share);
    return *decoder;
  }

  Request request_;
  Shape z_;
  /// The parts of a sample that are decoded apart.
  Index clips_;
  tiled::Teams teams_;
  mutable std::map<std::pair<Index, Index>, std::shared_ptr<ClipDecoder>> sizers_;
};

}  // namespace

std::unique_ptr<Strategy> untiled(Request const& request) { return std::make_unique<Untiled>(request); }

}  // namespace shardops::vae
