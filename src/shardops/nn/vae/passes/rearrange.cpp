#include "shardops/exec/copy.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/nn/vae/passes/pass.hpp"

namespace shardops::vae {

/// The first `skipped` frames of the first blocks are left out. `added` may be empty.
inline void spread_channels(Space const& space, In<float, 4> x, In<int, 4> sources, Index skipped, In<float, 4> added,
                            Out<float, 4> y) {
  Index const time = side(sources, 0), block = side(sources, 1), channels = side(sources, 3);
  Index const run = memory_is_host ? side(y, 3) : 1;
  for_each(
      space, "shardops::vae::rearrange", grid(side(x, 0), time, side(x, 1), block, side(x, 2), block, side(y, 3) / run),
      KOKKOS_LAMBDA(Index t, Index dt, Index h, Index dh, Index w, Index dw, Index piece) {
        Index const frame = t * time + dt - skipped, row = h * block + dh, column = w * block + dw;
        for (Index c = piece * run; frame >= 0 && c < (piece + 1) * run; ++c) {
          float const value = c < channels ? x(t, h, w, sources(dt, dh, dw, c)) : 0;
          y(frame, row, column, c) = side(added, 0) > 0 ? value + added(frame, row, column, c) : value;
        }
      });
}

namespace {

class RearrangePass final : public Pass {
 public:
  RearrangePass(Site const& site, Rearrange const& rearrange) : site_(site), rearrange_(rearrange) {}

  KernelMemory memory() const override { return {static_cast<double>(rearrange_.sources.size() * sizeof(int)), 0}; }
  bool may_overwrite_other() const override { return rearrange_.other == Rearrange::Other::added; }
  void prepare(Space const& space) override {
    sources_ = to_device(space, "shardops::vae::sources", rearrange_.sources);
  }

  void run(Call const& call) const override {
    Enlargement const& block = rearrange_.block;
    bool const begins = call.slab.chunk.begin == 0;
    spread_channels(call.space, call.x.frames,
                    view_of(sources_, block.time, block.space, block.space, site_.y.channels), begins ? block.lag() : 0,
                    may_overwrite_other() ? call.other.frames : Out<float, 4>(), call.y.frames);
    if (begins && rearrange_.other == Rearrange::Other::first_frame) {
      copy_bytes(call.space, call.y.frames.data(), call.other.frames.data(),
                 call.slab.frame_positions(site_.y) * side(call.y.frames, 3) * Index{sizeof(float)});
    }
  }

 private:
  Site site_;
  Rearrange const& rearrange_;
  Buffer<int> sources_;
};

}  // namespace

std::unique_ptr<Pass> make_pass(Site const& site, Rearrange const& rearrange) {
  return std::make_unique<RearrangePass>(site, rearrange);
}

}  // namespace shardops::vae
