// Each rank keeps its queries, and the keys and values of all ranks pass by in a ring.

#include <limits>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/nn/vae/passes/pass.hpp"

namespace shardops::vae {

inline void start_softmax(Space const& space, Out<float, 2> peaks, Out<float, 2> totals) {
  constexpr float lowest = std::numeric_limits<float>::lowest();
  for_each(
      space, "shardops::vae::start_softmax", grid_of(peaks), KOKKOS_LAMBDA(Index query, Index head) {
        peaks(query, head) = lowest;
        totals(query, head) = 0;
      });
}

inline void finish_softmax(Space const& space, In<float, 2> totals, Index head_size, Out<float, 2> y) {
  Index const run = memory_is_host ? head_size : 1;
  for_each(
      space, "shardops::vae::finish_softmax", grid(side(totals, 0), side(totals, 1), head_size / run),
      KOKKOS_LAMBDA(Index query, Index head, Index piece) {
        float const factor = 1 / totals(query, head);
        for (Index i = 0; i < run; ++i) y(query, head * head_size + piece * run + i) *= factor;
      });
}

namespace {

class AttentionPass final : public Pass {
 public:
  AttentionPass(Site const& site, Attend const& attention)
      : site_(site),
        attention_(attention),
        kernel_(site.kernels.attention(site.kernels, {attention.heads, head_size(), segment_size(site.largest)})) {}

  KernelMemory memory() const override {
    return {0, Workspace::bytes_for([&](Workspace& workspace) {
              take_ring(workspace, site_.largest);
              workspace.take_part(kernel_->workspace_bytes());
            })};
  }

  double flops(Slab const& slab) const override {
    auto const count = static_cast<double>(segments(slab)), size = static_cast<double>(segment_size(slab));
    double const pairs = attention_.reach == Reach::earlier_frames ? count * (count + 1) / 2 : count;
    return 4 * pairs * size * size * static_cast<double>(site_.y.channels);
  }

  double sent_bytes(Slab const& slab) const override {
    // All blocks pass through but that of the next rank. The first rank's may have the class token.
    Index const count = slab.ranks.size(), taller = slab.height % count;
    auto const bytes = [&](Index place) {
      return static_cast<double>(block_bytes(slab.of_rank(slab.ranks.begin + place % count)));
    };
    Index const tall = greater<Index>(taller - 1, 0);
    return bytes(0) + static_cast<double>(tall) * bytes(1) + static_cast<double>(count - 1 - tall) * bytes(count - 1) -
           bytes(slab.place() + 1);
  }

  void run(Call const& call) const override {
    Slab const& slab = call.slab;
    Space const& space = call.space;
    Workspace workspace = call.workspace;
    Ring ring = take_ring(workspace, slab);
    Index const size = segment_size(slab), count = slab.ranks.size();
    auto const segment = [&](auto const& all, Index i) {
      return view_of(all.data() + i * size * side(all, 1), size, side(all, 1));
    };
    for (Index i = 0; i < segments(slab); ++i)
      kernel_->pack(space, segment(call.x.positions, i), ring.held + i * kernel_->packed_bytes(size));
    start_softmax(space, ring.peaks, ring.totals);
    zero_bytes(space, call.y.positions.data(), static_cast<Index>(call.y.positions.size() * sizeof(float)));

    auto const behind = [&](Index steps) {
      return slab.of_rank(slab.ranks.begin + (slab.place() + count - steps) % count);
    };
    for (Index step = 0; step < count; ++step) {
      Transfer transfer;
      if (step + 1 < count) {
        transfer = call.comm->start(
            space, {Send(static_cast<int>(behind(count - 1).rank), ring.held, block_bytes(behind(step)))},
            {Receive(static_cast<int>(behind(1).rank), ring.arriving, block_bytes(behind(step + 1)))});
      }
      Index const keys = segment_size(behind(step));
      for (Index i = 0; i < segments(slab); ++i) {
        for (Index j = attention_.reach == Reach::earlier_frames ? 0 : i; j <= i; ++j) {
          kernel_->attend(space, segment(call.x.positions, i), ring.held + j * kernel_->packed_bytes(keys), keys,
                          segment(ring.peaks, i), segment(ring.totals, i), segment(call.y.positions, i), workspace);
        }
      }
      transfer.wait();
      std::swap(ring.held, ring.arriving);
    }
    finish_softmax(space, ring.totals, head_size(), call.y.positions);
  }

 private:
  struct Ring {
    Out<float, 2> peaks, totals;
    char *held, *arriving;
  };

  Index head_size() const { return site_.y.channels / attention_.heads; }
  /// A segment's positions all attend to the same keys.
  Index segments(Slab const& slab) const {
    return attention_.reach == Reach::whole_clip ? 1 : slab.frames_of(site_.x).size();
  }
  Index segment_size(Slab const& slab) const { return slab.positions(site_.x) / segments(slab); }
  Index block_bytes(Slab const& slab) const { return segments(slab) * kernel_->packed_bytes(segment_size(slab)); }

  Ring take_ring(Workspace& workspace, Slab const& slab) const {
    Index const positions = slab.positions(site_.x), bytes = block_bytes(slab.of_rank(slab.ranks.begin));
    return {workspace.take<float>(positions, attention_.heads), workspace.take<float>(positions, attention_.heads),
            workspace.take<char>(bytes).data(), workspace.take<char>(slab.ranks.size() > 1 ? bytes : 0).data()};
  }

  Site site_;
  Attend attention_;
  std::unique_ptr<Attention> kernel_;
};

}  // namespace

std::unique_ptr<Pass> make_pass(Site const& site, Attend const& attention) {
  return std::make_unique<AttentionPass>(site, attention);
}

}  // namespace shardops::vae
